#pragma once

#include "core/src/outcomes.hpp"
#include "inventory/src/commit_worker.hpp"
#include "inventory/src/healer.hpp"

namespace stockcas::detail {

/// Applied means that SQL was read.
struct ProbeResult : Outcome {
  explicit ProbeResult(Outcome outcome) : Outcome(std::move(outcome)) {}

  std::optional<Decision> answer;  // nothing: SQL may be able to serve the order
  std::vector<Line> stock;         // of the order's SKUs that have any row
  bool just_closed = false;        // refused so soon after closing that a sale may be in flight
};

using ProbeBatcher = Batcher<SharedCommand, ProbeResult>;

/// Answers, with one read and no lock, all the orders that need no write: replays and refusals.
class ProbeWorker final : public ProbeBatcher::Worker {
 public:
  ProbeWorker(const Ledger& ledger, Healer& healer)
      : ledger_(ledger), healer_(healer), session_(ledger.database(), sql::Access::read) {}

  void serve(Batch<SharedCommand, ProbeResult>& batch) override;

 private:
  const Ledger& ledger_;
  Healer& healer_;
  sql::Session session_;
};

}  // namespace stockcas::detail
