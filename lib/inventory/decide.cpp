// The life of an order.

#include "inventory/decide.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "inventory/decide_stock.hpp"

namespace stockcas::detail {
namespace {

using enum OrderState;

/// `none` while the order stands.
Reason how_it_ended(const StoredOrder& order) {
  switch (order.state) {
    case cancelled: return Reason::cancelled;
    case expired: return Reason::expired;
    case refunded: return Reason::refunded;
    default: return Reason::none;
  }
}

Decision about(const StoredOrder& order, Decision decision) {
  decision.state = order.state;
  decision.expires_at = order.expires_at;
  decision.stranded = order.stranded;
  return decision;
}

Decision changed(OrderChange change) { return {.change = change, .writes = true}; }

MovementKind placing_kind(const Command& command) {
  return command.action == Action::sell ? MovementKind::sell : MovementKind::hold;
}

/// The units that have not been refunded.
std::vector<Line> remaining(const StoredOrder& order) {
  std::vector<Line> lines;
  for (const OrderLine& line : order.lines) {
    if (line.refunded < line.quantity) lines.push_back({line.sku, line.quantity - line.refunded});
  }
  return lines;
}

Quantity remaining(const StoredOrder& order, const std::string& sku) {
  const auto line = std::ranges::find(order.lines, sku, &OrderLine::sku);
  return line == order.lines.end() ? 0 : line->quantity - line->refunded;
}

/// Applies each command to the snapshot, and notes what has changed.
class Decider : StockDecider {
 public:
  explicit Decider(Snapshot snapshot) : StockDecider(std::move(snapshot)) {
    for (const auto& [id, order] : stored_.orders) {
      if (!order.buyer.empty()) by_buyer_.emplace(order.buyer, &order);
    }
    for (const auto& [id, order] : stored_.earlier_orders) {
      if (!stored_.orders.contains(id)) by_buyer_.emplace(order.buyer, &order);
    }
  }

  Plan run(Commands commands) && {
    // New orders are decided before the cancels, refunds and restocks in the same transaction. A
    // probe takes no lock, and judges a retry by what is committed. If an order could rest on units
    // that its own transaction gives back, its retry could hear "sold out" while it commits.
    //
    // Rules change last, because the buyers' earlier orders were read by the old ones.
    enum Phase { new_orders, the_rest, rules };
    std::vector<Phase> phases;
    for (const Command* command : commands) {
      const bool is_new = command->places_order() && !stored_.orders.contains(command->order_id);
      phases.push_back(is_new                                 ? new_orders
                       : command->action == Action::set_rules ? rules
                                                              : the_rest);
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

  [[nodiscard]] std::optional<Decision> screen(const Command& command) const {
    if (command.places_order()) return screen_order(command);
    if (auto refused = check_seeded(command.lines)) return refused;
    if (auto refused = check_stock(times(-1, command.lines))) return refused;
    if (command.lines.empty()) return Decision();
    return Decision{.available = stored_.stock.at(command.lines.front().sku)};
  }

 private:
  Decision decide(const Command& command) {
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

  Decision decide_order(const Command& command) {
    if (command.places_order()) {
      if (auto answer = screen_order(command)) return *answer;
    }
    StoredOrder* order = find_in(stored_.orders, command.order_id);
    if (order == nullptr && !command.places_order() && command.action != Action::cancel) {
      return {Reason::unknown_order};
    }
    Decision decision = order != nullptr ? change(*order, command) : place(command);
    if (order == nullptr) order = &stored_.orders.at(command.order_id);
    if (decision.change && stored_.settings.events) {
      changes_.events.push_back(
          {0, order->id, *decision.change, order->state, order->buyer, stored_.now});
    }
    return about(*order, std::move(decision));
  }

  [[nodiscard]] bool overdue(const StoredOrder& order) const {
    return order.state == held && order.expires_at <= stored_.now;
  }

  // New orders.

  [[nodiscard]] std::optional<Decision> screen_order(const Command& command) const {
    const StoredOrder* order = find_in(stored_.orders, command.order_id);
    if (order == nullptr) {
      // Rules come first, on every line: "not open yet" is truer than "sold out".
      for (const Line& line : command.lines) {
        if (auto refused = check_rules(line, command.buyer, command.order_id)) return refused;
      }
      return check_stock(times(-1, command.lines));
    }
    if (!order->placed_by) {  // it was cancelled before it arrived, or has been pruned
      return about(*order, {order->state == cancelled ? Reason::cancelled : Reason::too_old});
    }
    if (order->placed_by != placing_kind(command) || order->buyer != command.buyer ||
        order->placed_lines != command.lines) {
      return about(*order, {Reason::id_conflict});
    }
    if (overdue(*order)) return std::nullopt;  // "expired" is final only once it has been written
    return about(*order, {.reason = how_it_ended(*order), .replay = true});
  }

  /// Whether an order may come to have `total` of a SKU.
  [[nodiscard]] std::optional<Decision> check_rules(const Line& total, const std::string& buyer,
                                                    const std::string& order_id) const {
    if (!stored_.stock.contains(total.sku)) return refuse(Reason::not_seeded, total.sku);
    const Rules* rules = find_in(stored_.rules, total.sku);
    if (rules == nullptr) return std::nullopt;
    if (rules->opens && stored_.now < *rules->opens) return refuse(Reason::not_open, total.sku);
    if (rules->closes && stored_.now >= *rules->closes) return refuse(Reason::closed, total.sku);
    if (!rules->per_buyer) return std::nullopt;
    if (buyer.empty()) return refuse(Reason::buyer_required, total.sku);
    if (over_limit(total, buyer, order_id)) return refuse(Reason::over_limit, total.sku);
    return std::nullopt;
  }

  /// REQUIRES: the SKU has a per-buyer limit.
  [[nodiscard]] bool over_limit(const Line& total, const std::string& buyer,
                                const std::string& order_id) const {
    const Rules& rules = stored_.rules.at(total.sku);
    Quantity allowance = rules.per_buyer.value_or(0) - total.quantity;
    const auto [first, last] = by_buyer_.equal_range(buyer);
    for (auto entry = first; entry != last && allowance >= 0; ++entry) {
      const StoredOrder& other = *entry->second;
      const bool lapsed = overdue(other) && !stored_.busy_orders.contains(other.id);
      const bool counts = other.id != order_id && how_it_ended(other) == Reason::none && !lapsed &&
                          other.created_at >= rules.opens;
      if (counts) allowance -= remaining(other, total.sku);
    }
    return allowance < 0;
  }

  /// A `cancel` of an unknown id places an order with no lines, which keeps the id from being sold.
  Decision place(const Command& command) {
    const Action action = command.action;
    StoredOrder& order = stored_.orders[command.order_id];
    order.id = command.order_id;
    order.state = action == Action::sell ? sold : action == Action::hold ? held : cancelled;
    order.buyer = command.buyer;
    order.created_at = stored_.now;
    if (action == Action::hold) order.expires_at = stored_.now + command.ttl;
    new_orders_.insert(order.id);
    if (action == Action::cancel) return changed(OrderChange::cancel);

    if (!order.buyer.empty()) by_buyer_.emplace(order.buyer, &order);
    move(placing_kind(command), command, times(-1, command.lines));
    return changed(action == Action::sell ? OrderChange::sell : OrderChange::hold);
  }

  // Existing orders.

  Decision change(StoredOrder& order, const Command& command) {
    if (command.action == Action::refund) return refund(order, command);
    if (command.action == Action::cancel) return cancel(order, command);
    if (command.action == Action::confirm_late) return confirm_late(order, command);

    const std::optional<Decision> used_id = check_id(command);
    if (used_id && !used_id->replay) return *used_id;
    const bool replay = used_id || command.places_order();
    if (overdue(order)) {
      Decision decision = release(order, expired, command);
      if (command.action != Action::expire && decision.writes) decision.reason = Reason::expired;
      decision.replay = replay;
      return decision;
    }
    if (command.action == Action::expire) return {.replay = true};
    if (replay || how_it_ended(order) != Reason::none) return {how_it_ended(order), replay};
    if (command.action == Action::confirm) return confirm(order, command);
    if (order.state == sold) return {Reason::already_sold};
    return command.action == Action::amend ? amend(order, command) : extend(order, command);
  }

  Decision amend(StoredOrder& order, const Command& command) {
    std::map<std::string, Quantity> by_sku;
    for (const auto& [sku, quantity] : remaining(order)) by_sku[sku] = quantity;
    bool joins_later_sale = false;
    for (const Line& line : command.lines) {
      const bool adds = (by_sku[line.sku] -= line.quantity) < 0;
      if (!adds) continue;
      if (auto refused = check_rules(line, order.buyer, order.id)) return *refused;
      const Rules* rules = find_in(stored_.rules, line.sku);
      joins_later_sale |= rules != nullptr && rules->per_buyer && order.created_at < rules->opens;
    }
    std::vector<Line> deltas;
    for (const auto& [sku, delta] : by_sku) deltas.push_back({sku, delta});
    if (auto refused = check_stock(deltas)) return *refused;

    use_id(command);
    move(MovementKind::amend, command, deltas);
    // The row is written even if it is the same, so that a shop's confirm can tell that the lines
    // which its snapshot shows are out of date.
    update(order, held, order.expires_at);
    // A limit counts the orders placed since the sale opened. Without a new date, carts that were
    // started beforehand would escape it.
    if (joins_later_sale) {
      order.created_at = stored_.now;
      if (auto* row = find_in(changes_.changed_orders, order.id)) row->created_at = stored_.now;
    }
    return changed(OrderChange::amend);
  }

  Decision extend(StoredOrder& order, const Command& command) {
    if (auto refused = check_seeded(remaining(order))) return *refused;
    if (order.expires_at >= stored_.now + command.ttl) return {};
    update(order, held, stored_.now + command.ttl);
    return changed(OrderChange::extend);
  }

  Decision confirm(StoredOrder& order, const Command& command) {
    if (order.state == sold) return {.replay = true};
    update(order, sold);
    move(MovementKind::confirm, command, times(0, remaining(order)));
    return changed(OrderChange::confirm);
  }

  Decision confirm_late(StoredOrder& order, const Command& command) {
    if (order.state == cancelled || order.cancelled) return {Reason::cancelled};
    if (order.state == refunded) return {Reason::refunded};
    if (order.state != expired && !overdue(order)) return confirm(order, command);

    // A hold that has run out no longer counts, so its buyer may have bought again since.
    const std::vector<Line> lines = remaining(order);
    for (const Line& line : lines) {
      const Rules* rules = find_in(stored_.rules, line.sku);
      const bool limited = rules != nullptr && rules->per_buyer && order.created_at >= rules->opens;
      if (limited && !order.buyer.empty() && over_limit(line, order.buyer, order.id)) {
        return refuse(Reason::over_limit, line.sku);
      }
    }
    if (order.state == held) return confirm(order, command);  // it still has its units

    // Units that had no row to go back to were never returned, so they cannot be taken again.
    if (!order.stranded.empty()) return refuse(Reason::not_seeded, order.stranded.front().sku);
    if (auto refused = check_stock(times(-1, lines))) return *refused;
    update(order, sold);
    move(MovementKind::confirm_late, command, times(-1, lines));
    return changed(OrderChange::confirm);
  }

  Decision cancel(StoredOrder& order, const Command& command) {
    switch (order.state) {
      case held: return release(order, cancelled, command);
      case sold: return {Reason::already_sold};
      case refunded: return {Reason::refunded};
      case cancelled: return {.replay = true};
      case expired: break;
    }
    // The units are back already. The movement only keeps a `confirm_late` from selling them.
    if (order.cancelled) return {.replay = true};
    move(MovementKind::cancel, command, times(0, remaining(order)));
    return {.replay = true, .writes = true};
  }

  Decision release(StoredOrder& order, OrderState state, const Command& command) {
    const std::vector<Line> lines = remaining(order);
    if (auto refused = check_stock(lines)) return *refused;
    update(order, state);
    move(state == expired ? MovementKind::expire : MovementKind::cancel, command, lines);
    return changed(state == expired ? OrderChange::expire : OrderChange::cancel);
  }

  Decision refund(StoredOrder& order, const Command& command) {
    const bool whole = command.adjustment_id.empty();
    if (auto answer = check_id(command)) return *answer;
    if (!order.placed_by && order.state == sold) return {Reason::too_old};  // its lines were pruned
    if (order.state == refunded) {
      // It is no repeat if every unit has gone the other way, back into stock or out of it.
      const bool repeat =
          whole && (command.write_off ? order.write_offs > 0 : order.write_offs < order.refunds);
      return repeat ? Decision{.replay = true} : Decision{Reason::refunded};
    }
    if (order.state != sold) return {Reason::not_sold};

    const std::vector<Line> lines = whole ? remaining(order) : command.lines;
    for (const auto& [sku, quantity] : lines) {
      if (quantity > remaining(order, sku)) return refuse(Reason::over_refund, sku);
    }
    if (auto refused = check_stock(lines)) return *refused;
    use_id(command);
    move(MovementKind::refund, command, lines);
    if (command.write_off) move(MovementKind::write_off, command, times(-1, lines));
    if (remaining(order).empty()) update(order, refunded);
    return changed(OrderChange::refund);
  }

  void update(StoredOrder& order, OrderState state, std::optional<Time> expires_at = {}) {
    order.state = state;
    order.expires_at = expires_at;
    if (new_orders_.contains(order.id)) return;  // its row is inserted as it ends up
    OrderUpdate& update = changes_.changed_orders[order.id];
    update.state = state;
    update.expires_at = expires_at;
  }

  std::set<std::string_view> new_orders_;
  std::multimap<std::string_view, const StoredOrder*> by_buyer_;
};

}  // namespace

Plan decide(Snapshot snapshot, Commands commands) {
  return Decider(std::move(snapshot)).run(commands);
}

std::vector<std::optional<Decision>> screen(Snapshot snapshot, Commands commands) {
  const Decider decider(std::move(snapshot));
  std::vector<std::optional<Decision>> decisions;
  for (const Command* command : commands) decisions.push_back(decider.screen(*command));
  return decisions;
}

std::optional<Plan> guess(Snapshot likely, Time latest, Commands commands) {
  for (const Command* command : commands) {
    const bool ends_hold = command->action == Action::confirm || command->action == Action::cancel;
    if (!ends_hold && !command->places_order()) return std::nullopt;
    const StoredOrder* order = find_in(likely.orders, command->order_id);
    if (order != nullptr && order->expires_at <= latest) return std::nullopt;
  }
  Plan plan = decide(std::move(likely), commands);
  for (const Decision& made : plan.decisions) {
    if (!made.writes || made.reason != Reason::none || !made.stranded.empty()) return std::nullopt;
  }
  // An order for more than `plenty` could be refused, and be possible again, without a revival.
  for (const Movement& movement : plan.changes.movements) {
    const bool is_scarce = movement.balance.value_or(plenty) < plenty;
    if (is_scarce || std::abs(movement.delta) > plenty) return std::nullopt;
  }
  if (plan.changes.revivals) return std::nullopt;
  return plan;
}

}  // namespace stockcas::detail
