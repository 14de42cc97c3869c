#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include <stockcas/inventory.hpp>

#include "core/src/clock.hpp"
#include "core/src/outcomes.hpp"
#include "counter/src/cache.hpp"
#include "inventory/src/commit_worker.hpp"
#include "inventory/src/healer.hpp"
#include "inventory/src/probe_worker.hpp"
#include "inventory/src/recent.hpp"

namespace stockcas::detail {

/// Sees each command through to its answer. An order goes
///
///     admit (cache) --admitted--> commit (SQL, locks) --> answer
///        |    ^
///     refused |  SQL could serve it
///        v    |
///     probe (SQL, read-only) --replay or refusal--> answer
///
/// and every other command goes straight to commit. No step blocks. Thread-safe.
class Checkout {
 public:
  using Callback = std::function<void(OrderResult)>;

  /// `cache` is null if there is none.
  Checkout(const Ledger& ledger, Cache* cache, const TableOptions& options);
  ~Checkout();

  void submit(Command command, bool first_attempt, Deadline deadline, Callback done);

  Healer& healer() { return healer_; }
  /// SKUs that SQL lately did not have.
  Recent& unknown_skus() { return unknown_; }
  [[nodiscard]] InventoryStats stats() const;

 private:
  struct Call;
  using SharedCall = std::shared_ptr<Call>;

  void admit(const SharedCall& call);
  void take_next_line(const SharedCall& call);
  void on_take(const SharedCall& call, const TakeResult& result);
  void probe(const SharedCall& call);
  void on_probe(const SharedCall& call, const ProbeResult& result);
  void commit(const SharedCall& call);
  void on_commit(const SharedCall& call, const CommitResult& result);
  void put_back(Call& call);
  void remember(const Decision& decision);
  void finish(Call& call, OrderResult result);

  Cache* const cache_;
  const TableOptions& options_;

  Recent screened_;  // SKUs whose rules refuse orders: probe before taking from the cache
  Recent unknown_;
  Recent closed_;  // SKUs found closed under the row lock, so no earlier sale is still in flight
  Recent busy_{std::chrono::seconds(3)};  // SKUs in a transaction that gave up on a lock

  mutable std::mutex mutex_;
  InventoryStats stats_;
  bool closing_ = false;

  Healer healer_;
  ProbeBatcher probes_;
  CommitBatcher commits_;
};

/// The cache's share of the time until `deadline`. The rest is kept for SQL, in case it hangs.
inline Deadline cache_deadline(Deadline deadline) {
  const Deadline now = Clock::now();
  return now + (deadline - now) / 4;
}

}  // namespace stockcas::detail
