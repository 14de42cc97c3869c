// Deciding without a lock, for the optimistic transaction. No I/O.

#include <algorithm>

#include "inventory/decider.hpp"
#include "sql/lists.hpp"

namespace stockcas::detail {
namespace {

void finish_before(Assumptions& assumptions, std::optional<Time> time) {
  if (time) assumptions.latest = std::min(assumptions.latest, *time - std::chrono::milliseconds(1));
}

/// False if the order would leave less than `plenty`. Also if it asks for more than that, because
/// it could then be refused, and be possible again, without a revival.
bool assume_order(Assumptions& assumptions, const Snapshot& likely, const Command& order) {
  assumptions.new_ids.push_back(order.order_id);
  for (const auto& [sku, quantity] : order.lines) {
    const auto stock = assumptions.stock.find(sku);
    if (stock == assumptions.stock.end() || quantity > plenty) return false;
    auto& [assumed, least] = stock->second;
    least = std::max(least, plenty);
    if (assumed < least || assumed - least < quantity) return false;
    least += quantity;

    Rules& rules = assumptions.rules[sku];
    if (const Rules* known = find_in(likely.rules, sku)) rules = *known;
    finish_before(assumptions, rules.closes);
    if (!rules.per_buyer) continue;
    const Assumptions::Allowance whole{rules.opens.value_or(Time()), *rules.per_buyer};
    assumptions.allowances.try_emplace({sku, order.buyer}, whole).first->second.units -= quantity;
  }
  return true;
}

/// False if the order is known, but is not a hold.
bool assume_hold(Assumptions& assumptions, const Snapshot& likely, const Command& command) {
  const StoredOrder* order = find_in(likely.orders, command.order_id);
  if (order == nullptr) return true;  // the primary key checks that the id is new
  if (!order->expires_at) return false;
  assumptions.holds[order->id] = {order->created_at, *order->expires_at, order->movements};
  if (command.action == Action::confirm) finish_before(assumptions, order->expires_at);
  if (command.action != Action::cancel) return true;
  // Units that return to a scarce SKU may make a revival, which only a locked transaction counts.
  return std::ranges::all_of(order->lines, [&](const OrderLine& line) {
    Assumptions::Stock* stock = find_in(assumptions.stock, line.sku);
    if (stock != nullptr) stock->least = std::max(stock->least, plenty);
    return stock != nullptr && stock->assumed >= plenty;
  });
}

}  // namespace

std::optional<Guess> guess(Snapshot likely, Time latest, Commands commands) {
  Assumptions assumptions{likely.now, latest, likely.settings};
  for (const auto& [sku, quantity] : likely.stock) assumptions.stock[sku] = {.assumed = quantity};
  for (const Command* command : commands) {
    const bool ends_hold = command->action == Action::confirm || command->action == Action::cancel;
    const bool possible = command->places_order()
                              ? assume_order(assumptions, likely, *command)
                              : ends_hold && assume_hold(assumptions, likely, *command);
    if (!possible) return std::nullopt;
  }
  if (assumptions.latest < assumptions.earliest || assumptions.stock.empty() ||
      std::max(assumptions.stock.size(), assumptions.allowances.size()) > sql::max_inline_rows) {
    return std::nullopt;
  }

  Plan plan = decide(std::move(likely), commands);
  const auto succeeds = [](const Decision& decision) {
    return decision.writes && decision.reason == Reason::none && decision.stranded.empty();
  };
  if (!std::ranges::all_of(plan.decisions, succeeds)) return std::nullopt;
  return Guess{std::move(plan), std::move(assumptions)};
}

Plan as_committed(Guess guess, const Snapshot& found) {
  Plan plan = std::move(guess.plan);
  const Assumptions& assumptions = guess.assumptions;
  const Time::duration later = found.now - assumptions.earliest;
  plan.after.now = found.now;
  std::erase_if(plan.after.stock,
                [&](const auto& row) { return !found.stock.contains(row.first); });
  for (auto& [sku, quantity] : plan.after.stock) {
    quantity = found.stock.at(sku) + (quantity - assumptions.stock.at(sku).assumed);
  }
  // Only the holds that this transaction placed are still held.
  for (Decision& decision : plan.decisions) {
    if (decision.expires_at) *decision.expires_at += later;
  }
  for (auto& [id, order] : plan.after.orders) {
    if (!order.expires_at) continue;
    order.created_at += later;
    *order.expires_at += later;
  }
  return plan;
}

}  // namespace stockcas::detail
