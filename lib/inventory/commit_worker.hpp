#pragma once

#include <atomic>
#include <mutex>

#include "core/dispatcher.hpp"
#include "inventory/maintenance.hpp"
#include "inventory/steps.hpp"

namespace stockcas::detail {

struct CommitRequest {
  SharedCommand command;
  Deadline asked_at{};
  /// The put-backs for its takes from the cache. The worker sees to them if it commits the call.
  std::vector<CellWrite> undo{};

  // The worker's notes, which last from one attempt to the next.
  std::optional<StoredOrder> order{};  // as last seen, to know which rows to lock
  std::optional<Books> books{};        // of a count
  Deadline may_land_until{};           // an optimistic commit of it got no answer
  int duplicate_keys = 0;

  // Set if the call sits this attempt out.
  std::optional<Lane> belongs_in{};
  std::optional<Decision> refusal{};
};

/// A decision, which may be a refusal, or else the failure that kept SQL from making one.
struct CommitResult : Outcome {
  explicit CommitResult(Outcome failure) : Outcome(std::move(failure)) {}
  explicit CommitResult(Decision made) : Outcome(detail::applied()), decision(std::move(made)) {}

  [[nodiscard]] bool decided() const { return applied(); }

  Decision decision;
  bool set_aside = false;  // it was refused outside the transaction, and still has its cache units
};

using Commits = Dispatcher<Lane, CommitRequest, CommitResult>;

/// What the commit workers of one inventory share.
struct CommitContext {
  const Ledger& ledger;
  SkuStates& skus;
  Cells& cells;
  Maintenance& maintenance;
  Log log;

  /// The live holds that this process has placed, so that their confirms need no look-up.
  StringMap<StoredOrder> own_holds{};
  std::mutex own_holds_mutex{};

  /// After wrong guesses, a growing number of batches go straight to the locked transaction.
  std::atomic<int> wrong_guesses{0};
  std::atomic<int> batches_until_next_guess{0};

  /// The shared lane's last transaction. Only the worker that has that lane touches this.
  struct LastTransaction {
    Deadline ended{};
    Clock::duration took{};
    std::size_t calls = 0;
  } last{};

  std::atomic<std::uint64_t> holds_expired{0};
  std::atomic<std::uint64_t> optimistic_commits{0};
  std::atomic<std::uint64_t> lock_timeouts{0};
};

/// Gives all the commands that wait in one lane a single transaction. It first tries the optimistic
/// one, of one round trip. Failing that, it locks and reads, decides, and then writes and commits.
class CommitWorker final : public Commits::Worker {
 public:
  explicit CommitWorker(CommitContext& shared)
      : shared_(shared), ledger_(shared.ledger), session_(ledger_.database(), sql::Access::write) {}

  void serve(Batch<Lane, CommitRequest, CommitResult>& batch) override;

 private:
  using Calls = Batch<Lane, CommitRequest, CommitResult>;

  /// The calls that take part in this attempt.
  struct Members {
    explicit Members(Calls& batch);

    std::vector<std::size_t> indexes;
    std::vector<const Command*> commands;
  };
  static Scope scope_of(Calls& batch);

  // commit_worker.cpp
  void wait_for_returning_callers(Calls& batch) const;
  std::optional<sql::Error> transact(Calls& batch);
  std::optional<sql::Error> look_up_orders(Calls& batch);
  void read_books(Calls& batch, sql::Connection& connection);
  void set_aside(Calls& batch);
  bool commit_optimistically(Calls& batch, sql::Connection& connection);
  void commit_under_lock(Calls& batch, sql::Connection& connection);
  static void take_in_orders(Calls& batch, const Scope& scope, const Snapshot& snapshot);
  void finish(Calls& batch, const Members& members, std::span<const std::string> skus, Plan plan,
              Deadline read_at);
  void remember_holds(Plan& plan);

  // commit_recovery.cpp
  void recover(Calls& batch, const sql::Error& error);
  void isolate(Calls& batch, const sql::Error& error);
  void find_locked_rows(const Scope& scope);
  void poll_locked_row(Calls& batch);
  void poll_locked_orders(Calls& batch);
  void move_on(Calls& batch, std::size_t i) const;

  CommitContext& shared_;
  const Ledger& ledger_;
  sql::Session session_;
};

}  // namespace stockcas::detail
