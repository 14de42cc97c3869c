#include "faults/checker.hpp"

namespace faults {

void check_prunes(const Evidence& evidence, Verdict& verdict) {
  std::unordered_map<std::string, std::size_t> written;
  for (const MovementRow& row : evidence.tables.movements) ++written[row.order];

  Cart sold;
  for (const auto& [id, order] : evidence.tables.orders) {
    const Entry& last = evidence.ledger.of(id).back();
    for (const auto& [sku, units] : last.units) sold[sku] += order.state == "sold" ? units : 0;
    if (order.pruned == Moment::max()) {
      verdict.require(order.lost_movements == 0, promise::safe_prune, id, "lost movements");
      continue;
    }
    verdict.require(order.lost_movements == written[id], promise::safe_prune, id, "pruned in part");
    verdict.require(order.state != "held", promise::safe_prune, id, "pruned while it was held");
    verdict.require(last.created < evidence.pruned_before(order.pruned + rounding),
                    promise::safe_prune, id, "pruned, though it had changed since the cut-off");
  }

  for (const auto& [sku, units] : evidence.tables.shown_as_sold) {
    verdict.require(units == sold[sku], promise::true_figures, sku,
                    "the wrong total of units sold");
  }
}

}  // namespace faults
