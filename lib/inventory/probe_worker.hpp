#pragma once

#include "core/dispatcher.hpp"
#include "inventory/maintenance.hpp"
#include "inventory/steps.hpp"

namespace stockcas::detail {

struct ProbeRequest {
  SharedCommand command;
  Deadline asked_at;
};

/// What SQL showed, or else the failure that kept it from being read.
struct ProbeResult : Outcome {
  explicit ProbeResult(Outcome failure) : Outcome(std::move(failure)) {}
  explicit ProbeResult(std::optional<Decision> found)
      : Outcome(detail::applied()), answer(std::move(found)) {}

  [[nodiscard]] bool was_read() const { return applied(); }

  std::optional<Decision> answer;  // nothing: the order has to go on to a commit
};

using Probes = Dispatcher<Lane, ProbeRequest, ProbeResult>;

/// Answers, with one round trip and no lock, the calls that need no write: replays, refusals and
/// peeks.
class ProbeWorker final : public Probes::Worker {
 public:
  static constexpr std::size_t max_batch = 4 * max_commands;

  ProbeWorker(const Ledger& ledger, SkuStates& skus, OverdueHolds& holds)
      : ledger_(ledger),
        skus_(skus),
        holds_(holds),
        session_(ledger.database(), sql::Access::read) {}

  void serve(Batch<Lane, ProbeRequest, ProbeResult>& batch) override;

 private:
  /// Reads `scope`, with at least one overdue hold for each of its SKUs that has any.
  Snapshot read(sql::Connection& connection, Scope scope);
  [[nodiscard]] bool needs_lock(const Command& command, const Decision& answer,
                                const Snapshot& snapshot) const;

  const Ledger& ledger_;
  SkuStates& skus_;
  OverdueHolds& holds_;
  sql::Session session_;
};

}  // namespace stockcas::detail
