#include "inventory/decide.hpp"

#include <algorithm>
#include <cassert>
#include <limits>

#include "inventory/decider.hpp"

namespace stockcas::detail {
namespace {

constexpr std::string_view moment_label = "\n\tas of ";

/// Stored with an adjustment's id, to tell a replay from a conflict. Ids hold no tab or newline.
std::string content_of(const Command& command, const Snapshot& snapshot) {
  std::string content = command.order_id;
  for (const auto& [sku, quantity] : command.lines) {
    content.append("\n").append(sku).append("\t").append(std::to_string(quantity));
  }
  if (command.write_off) content += "\n\tnot restocked";
  if (!command.digest.empty()) content += "\n\tpart of " + command.digest;
  if (command.action == Action::count) {
    const auto moment = counted_moment(snapshot, command).time_since_epoch();
    content.append(moment_label).append(std::to_string(moment / std::chrono::milliseconds(1)));
  }
  return content;
}

}  // namespace

Time counted_moment(const Snapshot& snapshot, const Command& count) {
  if (count.as_of) return *count.as_of;
  const Adjustment* first = find_in(snapshot.adjustments, count.adjustment_key());
  if (first == nullptr) return snapshot.now;
  const std::string digits = first->content.substr(first->content.rfind(' ') + 1);
  return Time(std::chrono::milliseconds(parse_number<std::int64_t>(digits).value_or(0)));
}

Decider::Decider(Snapshot snapshot) : stored_(std::move(snapshot)) {
  for (const auto& [id, order] : stored_.orders) {
    if (!order.buyer.empty()) by_buyer_.emplace(order.buyer, &order);
  }
  for (const auto& [id, order] : stored_.earlier_orders) {
    if (!stored_.orders.contains(id)) by_buyer_.emplace(order.buyer, &order);
  }
}

Plan Decider::run(Commands commands) && {
  // New orders are decided before the cancels, refunds and restocks in the same transaction. A
  // probe takes no lock, and judges a retry by what is committed. If an order could rest on units
  // that its own transaction gives back, its retry could hear "sold out" while it commits.
  //
  // Rules change last, because the buyers' earlier orders were read by the old ones.
  enum Phase { new_orders, the_rest, rules };
  std::vector<Phase> phases;
  for (const Command* command : commands) {
    const bool is_new = command->places_order() && !stored_.orders.contains(command->order_id);
    phases.push_back(is_new ? new_orders : command->action == Action::set_rules ? rules : the_rest);
  }

  std::vector<Decision> decisions(commands.size());
  for (const Phase phase : {new_orders, the_rest, rules}) {
    for (std::size_t i = 0; i < commands.size(); ++i) {
      if (phases[i] == phase) decisions[i] = decide(*commands[i]);
    }
  }
  for (const std::string_view id : new_orders_) {
    changes_.new_orders.push_back(*find_in(stored_.orders, id));
  }
  return {std::move(decisions), std::move(changes_), std::move(stored_)};
}

Decision Decider::decide(const Command& command) {
  switch (command.action) {
    case Action::restock:
    case Action::adjust: return adjust(command);
    case Action::count: return count(command);
    case Action::set_rules: return set_rules(command);
    case Action::peek:
    case Action::await_stock: return screen(command).value_or(Decision());
    default: return decide_order(command);
  }
}

std::optional<Decision> Decider::screen(const Command& command) const {
  if (command.places_order()) return screen_order(command);
  if (auto refused = check_seeded(command.lines)) return refused;
  if (auto refused = check_stock(times(-1, command.lines))) return refused;
  if (command.lines.empty()) return Decision();
  return Decision{.available = stored_.stock.at(command.lines.front().sku)};
}

Decision Decider::refuse(Reason reason, const std::string& sku, Quantity needed) const {
  const Quantity* stock = find_in(stored_.stock, sku);
  return {.reason = reason,
          .sku = sku,
          .available = stock != nullptr ? std::optional(*stock) : std::nullopt,
          .needed = needed};
}

std::optional<Decision> Decider::check_seeded(std::span<const Line> lines) const {
  for (const Line& line : lines) {
    if (!stored_.stock.contains(line.sku)) return refuse(Reason::not_seeded, line.sku);
  }
  return std::nullopt;
}

std::optional<Decision> Decider::check_stock(std::span<const Line> deltas) const {
  for (const auto& [sku, delta] : deltas) {
    const Quantity* stock = find_in(stored_.stock, sku);
    if (delta < 0 && stock == nullptr) return refuse(Reason::not_seeded, sku);
    if (delta < 0 && *stock < -delta) return refuse(Reason::insufficient, sku, -delta);
    if (delta > 0 && stock != nullptr && *stock > std::numeric_limits<Quantity>::max() - delta) {
      return refuse(Reason::overflow, sku);
    }
  }
  return std::nullopt;
}

std::optional<Decision> Decider::check_id(const Command& command) const {
  if (command.adjustment_id.empty()) return std::nullopt;
  const Adjustment* used = find_in(stored_.adjustments, command.adjustment_key());
  if (used == nullptr) return std::nullopt;
  return used->content == content_of(command, stored_) ? Decision{.replay = true}
                                                       : Decision{Reason::id_conflict};
}

void Decider::use_id(const Command& command) {
  if (command.adjustment_id.empty()) return;
  const Adjustment adjustment{content_of(command, stored_), command.note};
  stored_.adjustments[command.adjustment_key()] = adjustment;
  changes_.adjustments[command.adjustment_key()] = adjustment;
}

void Decider::move(MovementKind kind, const Command& command, std::span<const Line> deltas) {
  StoredOrder* order = find_in(stored_.orders, command.order_id);
  // An amend that finds its hold overdue expires it. That is not the amend, so it gets no id.
  const bool is_adjustment = kind != MovementKind::expire;
  for (const auto& [sku, delta] : deltas) {
    std::optional<Quantity> balance;
    if (Quantity* stock = find_in(stored_.stock, sku)) balance = *stock += delta;
    assert(delta >= 0 || balance >= 0 || kind == MovementKind::write_off);  // never oversold
    if (order != nullptr) order->apply(kind, sku, delta, balance.has_value());
    changes_.movements.push_back({.sku = sku,
                                  .kind = kind,
                                  .order_id = command.order_id,
                                  .adjustment_id = is_adjustment ? command.adjustment_id : "",
                                  .delta = delta,
                                  .balance = balance,
                                  .created_at = stored_.now});
  }
}

Plan decide(Snapshot snapshot, Commands commands) {
  return Decider(std::move(snapshot)).run(commands);
}

std::vector<std::optional<Decision>> screen(Snapshot snapshot, Commands commands) {
  const Decider decider(std::move(snapshot));
  std::vector<std::optional<Decision>> decisions;
  for (const Command* command : commands) decisions.push_back(decider.screen(*command));
  return decisions;
}

}  // namespace stockcas::detail
