#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include <stockcas/inventory.hpp>

#include "core/intake.hpp"
#include "inventory/commit_worker.hpp"
#include "inventory/probe_worker.hpp"

namespace stockcas::detail {

/// Sees each command through to its answer. An order's first step depends on what this process
/// knows of its SKUs (see `first_step`), and it goes on from there:
///
///     stock is plentiful ---------------------------------------> commit --> answer
///                                                                  ^ ^ |
///     stock is scarce --> take (cache) --admitted------------------' | | short of stock
///                           | refused                                | |
///                           v                                        | v
///     rules are refusing -> probe (SQL, no lock) --a write is needed-' probe
///                           | a replay or a refusal
///                           v
///                         answer
///
/// A `first_attempt` order that a recent probe has shown to be too early, too late or sold out is
/// answered with no SQL. Without a cache, a probe takes the place of the take. Every other command
/// starts at the commit. No step blocks a worker. Thread-safe.
class Checkout {
 public:
  using Callback = std::function<void(Answer&&)>;

  /// `cache` is null if there is none.
  Checkout(const Ledger& ledger, Cache* cache, const TableOptions& options);
  ~Checkout();

  /// Blocks until the answer.
  Answer run(Command&& command, CallTimes times);
  void submit(Command&& command, CallTimes times, Callback&& done);
  /// Expires a hold if it is overdue. This is never `overloaded`, because the orders that fill the
  /// queue may be waiting for that hold's units.
  void expire(const std::string& order_id, Deadline deadline, Callback done);
  void peek(const std::string& sku, Deadline deadline, std::function<void(StockResult)> done);
  /// Has a probe worker and then a commit worker make an empty round trip.
  void ping(Deadline deadline, const std::function<void(Outcome)>& done);

  [[nodiscard]] InventoryStats stats() const;

 private:
  struct Call;
  using SharedCall = std::shared_ptr<Call>;

  void admit(const SharedCall& call, Callback&& done);
  void start(const SharedCall& call);
  void take_next_line(const SharedCall& call);
  void on_take(const SharedCall& call, const TakeResult& result);
  void probe(const SharedCall& call);
  void on_probe(const SharedCall& call, const ProbeResult& result);
  void commit(const SharedCall& call);
  void on_commit(const SharedCall& call, CommitResult result);
  void await_stock(const SharedCall& call, Decision refusal);
  void wait_for_pending_calls(Deadline cutoff) const;
  void put_back(Call& call);
  void count(const Call& call, const Answer& answer);
  void finish(Call& call, Answer&& answer);

  void submit_probe(const SharedCommand& command, Deadline deadline,
                    std::function<void(ProbeResult)> done);
  void on_peek(const SharedCommand& command, const StockResult& cell, Deadline deadline,
               std::function<void(StockResult)> done);
  void peek_in_sql(const SharedCommand& command, Deadline deadline, Reason cell,
                   std::function<void(StockResult)> done);
  /// SQL has units of a SKU whose cell was empty, missing or corrupt.
  void mend_cell(const std::string& sku, Reason cell);

  Cache* const cache_;
  const TableOptions& options_;

  mutable std::mutex mutex_;
  Intake intake_;
  std::uint64_t replays_ = 0;

  SkuStates skus_;
  Cells cells_;
  OverdueHolds holds_;
  Maintenance maintenance_;
  CommitContext commit_context_;
  Probes probes_;
  Commits commits_;
};

}  // namespace stockcas::detail
