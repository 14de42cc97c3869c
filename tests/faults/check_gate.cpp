// A gate writes nothing, so its answers are judged by what the shop's own transactions wrote.

#include <algorithm>

#include "faults/checker.hpp"

namespace faults {
namespace {

/// Whether the order had been committed when `admit` began. A transaction of the shop's has either
/// committed or failed by the time that it ends, even if the shop cannot tell which.
bool existed_before(const Call& admit, const Evidence& evidence) {
  const auto may_be_later_author = [&](const Call* call) {
    return call->own_sql && !call->refused() && call->end >= admit.start;
  };
  return evidence.tables.orders.contains(admit.order) &&
         std::ranges::none_of(evidence.calls_of(admit.order), may_be_later_author);
}

bool existed_by_end(const Call& admit, const Evidence& evidence) {
  const auto order = evidence.tables.orders.find(admit.order);
  return order != evidence.tables.orders.end() && order->second.created <= admit.end;
}

void check_admit(const Call& admit, const Evidence& evidence, Verdict& verdict) {
  if (admit.replay) {
    verdict.require_of(admit, evidence.history, existed_by_end(admit, evidence),
                       promise::true_replays, "a replay of no order");
  } else if (admit.reason == "insufficient") {
    verdict.require(!existed_before(admit, evidence), promise::last_word, admit.order,
                    "sold out, said the gate of an order that exists");
  } else if (admit.reason != "unanswered") {
    // Every SKU has a row, and a gate is never in doubt.
    verdict.require(admit.applied() || (admit.refused() && admit.retryable()),
                    promise::true_reasons, admit.order, admit.reason.c_str());
  }
}

}  // namespace

void check_gate(const Catalogue& catalogue, const History& history, const Tables& tables,
                Verdict& verdict) {
  const Evidence evidence(catalogue, history, history.gate_calls, tables);
  check_balances(evidence, verdict);
  check_sold_out(evidence, verdict);
  for (const Call& call : evidence.calls) {
    if (call.action == "admit") check_admit(call, evidence, verdict);
  }
}

}  // namespace faults
