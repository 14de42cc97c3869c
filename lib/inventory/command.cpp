#include "inventory/command.hpp"

#include <algorithm>
#include <cassert>

#include "core/outcomes.hpp"
#include "core/require.hpp"

namespace stockcas::detail {
namespace {

template <class Item>
void sort_unique(std::vector<Item>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

std::string explain(const Decision& decision) {
  std::string words;
  for (const auto& [sku, quantity] : decision.stranded) {
    words += words.empty() ? "units had nowhere to go, because their stock row is gone: " : ", ";
    words += std::to_string(quantity) + " of " + in_quotes(sku);
  }
  return words;
}

}  // namespace

AdjustmentKey Command::adjustment_key() const {
  assert(!adjustment_id.empty());
  const MovementKind kind = action == Action::amend     ? MovementKind::amend
                            : action == Action::refund  ? MovementKind::refund
                            : action == Action::restock ? MovementKind::restock
                            : action == Action::adjust  ? MovementKind::adjust
                                                        : MovementKind::count;
  return {std::string(to_string(kind)) + (part > 0 ? "/" + std::to_string(part) : ""),
          adjustment_id};
}

OrderResult Decision::result() const {
  OrderResult result(Outcome(reason == Reason::none ? Effect::applied : Effect::not_applied, reason,
                             explain(*this)));
  result.state_ = state;
  result.replay_ = replay;
  result.sku_ = sku;
  result.expires_at_ = expires_at;
  if (reason == Reason::insufficient)
    result.available_ = std::max<Quantity>(available.value_or(0), 0);
  result.stranded_ = stranded;
  return result;
}

void add_to_scope(Scope& scope, const Command& command, const StoredOrder* order) {
  if (!command.order_id.empty()) scope.order_ids.push_back(command.order_id);
  if (!command.adjustment_id.empty()) scope.adjustments.push_back(command.adjustment_key());

  const bool buys = command.places_order() || command.action == Action::amend ||
                    command.action == Action::confirm_late;
  const std::string& buyer = order && !command.places_order() ? order->buyer : command.buyer;
  const auto add = [&](const auto& lines) {
    for (const auto& line : lines) {
      if (scope.skus.empty() || scope.skus.back() != line.sku) scope.skus.push_back(line.sku);
      if (buys && !buyer.empty()) scope.purchases.push_back({line.sku, buyer});
    }
  };
  add(command.lines);
  if (order != nullptr) add(order->lines);
}

void sort_scope(Scope& scope) {
  sort_unique(scope.skus);
  sort_unique(scope.purchases);
}

}  // namespace stockcas::detail
