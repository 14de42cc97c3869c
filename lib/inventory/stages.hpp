#pragma once

// The two stages that run SQL for a batch of calls: the probe and the commit.

#include <atomic>
#include <mutex>

#include "core/dispatcher.hpp"
#include "inventory/maintenance.hpp"

namespace stockcas::detail {

/// A call, as it waits for either stage.
struct Request {
  SharedCommand command;
  Deadline asked_at{};
  std::vector<Line> taken{};  // the lines that the cache has given already
  bool sits_out = false;      // it takes no part in this attempt

  // A commit's notes, which last from one attempt to the next.
  std::shared_ptr<const StoredOrder> order{};  // as last seen, to know which rows to lock
  std::optional<Time> books_as_of{};           // of a count
  Deadline may_land_until{};                   // an optimistic commit of it got no answer
  int duplicate_keys = 0;
};

using Stage = Dispatcher<Lane, Request, Answer>;

/// What the workers of one inventory share.
struct StageContext {
  const Ledger& ledger;
  Cache* const cache;  // null if there is none
  const Log log;
  OverdueHolds overdue;
  SkuStates skus{};
  Cells cells{cache, skus, log};
  Maintenance maintenance{ledger, cells, overdue};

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

/// One try at the calls that wait in one lane, on a worker's connection.
struct Round {
  /// The positions of the calls that take part, and their commands.
  [[nodiscard]] std::vector<std::size_t> members() const;
  [[nodiscard]] std::vector<const Command*> commands() const;
  /// All that those commands may read.
  [[nodiscard]] Scope scope() const;

  // Each of these leaves call `i` out of the round.
  void refuse(std::size_t i, Decision refusal) const;
  void send_to(std::size_t i, Lane lane) const;

  /// Ends a round that has failed, so that only the calls to blame suffer.
  void recover(const sql::Error& error) const;
  /// Serves a blocked lane: its calls move on once the row that they wait for is free.
  void poll_blocked() const;

  StageContext& context;
  sql::Session& session;
  Stage::Calls& batch;
};

/// Answers, with one round trip and no lock, the calls that need no write: replays, refusals and
/// peeks. An order that has to go on to a commit is `applied`, with no decision.
void run_probe(const Round& round);

/// Gives all the calls a single transaction. It first tries the optimistic one, of one round trip.
/// Failing that, it locks and reads, decides, and then writes and commits.
void run_commit(const Round& round);

}  // namespace stockcas::detail
