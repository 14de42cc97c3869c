#pragma once

#include <functional>
#include <memory>

#include "inventory/stages.hpp"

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
  using Callback = std::function<void(Answer)>;

  /// `cache` is null if there is none.
  Checkout(const Ledger& ledger, Cache* cache, const TableOptions& options);
  ~Checkout();

  /// Blocks until the answer.
  Answer run(Command&& command, const CallOptions& options);
  void submit(Command&& command, const CallOptions& options, Callback&& done);
  /// Expires a hold if it is overdue. This is never `overloaded`, because the orders that fill the
  /// queue may be waiting for that hold's units.
  void expire(const std::string& order_id, Deadline deadline, Callback done);
  void peek(const std::string& sku, Deadline deadline,
            const std::function<void(StockResult)>& done);
  /// Has a probe and then a commit make an empty round trip. Blocks.
  Outcome ping(Deadline deadline);

  [[nodiscard]] InventoryStats stats() const;

 private:
  struct Call;
  using SharedCall = std::shared_ptr<Call>;

  void accept(const SharedCall& call, Callback&& done);
  void start(const SharedCall& call);
  void take_next_line(const SharedCall& call);
  void on_take(const SharedCall& call, const TakeResult& result);
  /// `refused` is the line that the cache did not admit, if any, and `cell` is why.
  void probe(const SharedCall& call, const Line* refused = nullptr, Reason cell = Reason::none);
  void commit(const SharedCall& call);
  void on_commit(const SharedCall& call, Answer answer);
  void put_back(Call& call);
  void finish(Call& call, Answer&& answer);
  void wait_for_pending_calls(Deadline cutoff) const;

  void submit_probe(const SharedCommand& command, Deadline deadline, Callback done);
  void on_peek(const std::string& sku, const StockResult& cell, Deadline deadline,
               const std::function<void(StockResult)>& done);

  const TableOptions& options_;

  Intake intake_;
  std::atomic<std::uint64_t> replays_{0};

  StageContext context_;
  Stage probes_;   // whose workers call `run_probe`
  Stage commits_;  // and `run_commit`
};

}  // namespace stockcas::detail
