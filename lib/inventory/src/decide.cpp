#include "inventory/src/decide.hpp"

#include <algorithm>
#include <limits>

#include "core/src/outcomes.hpp"

namespace stockcas::detail {
namespace {

using enum OrderState;

bool stands(const StoredOrder& order) { return order.state == held || order.state == sold; }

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
  return decision;
}

bool same_content(const StoredOrder& order, const Command& command) {
  return order.placed_by == command.action && order.buyer == command.buyer &&
         std::ranges::equal(order.lines, command.lines, [](const OrderLine& a, const Line& b) {
           return a.sku == b.sku && a.quantity == b.quantity;
         });
}

/// Stored with an adjustment's id, to tell a replay from a conflict. Ids hold no tab or newline.
std::string content_of(const Command& command) {
  std::string content = command.order_id;
  for (const auto& [sku, quantity] : command.lines) {
    content.append("\n").append(sku).append("\t").append(std::to_string(quantity));
  }
  return content;
}

/// The units that the order still has.
std::vector<Line> remaining(const StoredOrder& order) {
  std::vector<Line> lines;
  for (const OrderLine& line : order.lines) {
    if (line.refunded < line.quantity) lines.push_back({line.sku, line.quantity - line.refunded});
  }
  return lines;
}

template <class Map>
auto* find(Map& map, const std::string& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

class Clerk {
 public:
  explicit Clerk(Books books) {
    books_ = std::move(books);
    for (const auto& [id, order] : books_.orders) note_buyer(order);
  }

  Plan run(std::span<const Command* const> commands) && {
    for (const Command* command : commands) plan_.decisions.push_back(decide(*command));
    return std::move(plan_);
  }

  [[nodiscard]] std::optional<Decision> screen(const Command& command) const {
    const StoredOrder* order = find(books_.orders, command.order_id);
    if (order == nullptr) return refusal(command);
    if (order->lines.empty()) return about(*order, {Reason::cancelled});
    if (!same_content(*order, command)) return about(*order, {Reason::id_conflict});
    if (overdue(*order)) return std::nullopt;
    return about(*order, {.reason = how_it_ended(*order), .replay = true});
  }

 private:
  Decision decide(const Command& command) {
    if (command.action == Action::restock) return restock(command);
    if (command.action == Action::set_rules) return set_rules(command);
    if (command.places_order()) {
      if (auto settled = screen(command)) return *settled;
    }
    StoredOrder* order = find(books_.orders, command.order_id);
    if (order != nullptr) return about(*order, change(*order, command));
    if (command.places_order() || command.action == Action::cancel) return place(command);
    return {Reason::unknown_order};
  }

  [[nodiscard]] bool overdue(const StoredOrder& order) const {
    return order.state == held && order.expires_at <= books_.now;
  }

  // New orders.

  [[nodiscard]] std::optional<Decision> refusal(const Command& command) const {
    // Rules first, on every line: "not open yet" is truer than "sold out".
    for (const Line& line : command.lines) {
      const Reason reason = broken_rule(line, command.buyer);
      if (reason != Reason::none) return refuse(reason, line.sku);
    }
    for (const auto& [sku, quantity] : command.lines) {
      if (books_.stock.at(sku) < quantity) return refuse(Reason::insufficient, sku);
    }
    return std::nullopt;
  }

  [[nodiscard]] Decision refuse(Reason reason, const std::string& sku) const {
    const Quantity* stock = find(books_.stock, sku);
    return {
        .reason = reason, .sku = sku, .available = stock ? std::optional(*stock) : std::nullopt};
  }

  [[nodiscard]] Reason broken_rule(const Line& line, const std::string& buyer) const {
    if (!books_.stock.contains(line.sku)) return Reason::not_seeded;
    const Rules* rules = find(books_.rules, line.sku);
    if (rules == nullptr) return Reason::none;
    if (rules->opens && books_.now < *rules->opens) return Reason::not_open;
    if (rules->closes && books_.now >= *rules->closes) return Reason::closed;
    if (!rules->per_buyer) return Reason::none;
    if (buyer.empty()) return Reason::buyer_required;

    Quantity allowance = *rules->per_buyer - line.quantity;
    const auto [first, last] = by_buyer_.equal_range(buyer);
    for (auto entry = first; entry != last && allowance >= 0; ++entry) {
      const StoredOrder& order = *entry->second;
      if (!stands(order) || overdue(order) || order.created_at < rules->opens) continue;
      const auto bought = std::ranges::find(order.lines, line.sku, &OrderLine::sku);
      if (bought != order.lines.end()) allowance -= bought->quantity - bought->refunded;
    }
    return allowance < 0 ? Reason::over_limit : Reason::none;
  }

  /// A `cancel` places a tombstone: an order with no lines.
  Decision place(const Command& command) {
    const Action action = command.action;
    StoredOrder& order = books_.orders[command.order_id];
    order.id = command.order_id;
    order.state = action == Action::sell ? sold : action == Action::hold ? held : cancelled;
    order.buyer = command.buyer;
    order.created_at = books_.now;
    order.placed_by = action;
    if (action == Action::hold) order.expires_at = books_.now + command.ttl;
    for (const auto& [sku, quantity] : command.lines) order.lines.push_back({sku, quantity});
    note_buyer(order);
    plan_.new_orders.insert(order.id);
    const auto kind = action == Action::sell ? MovementKind::sell : MovementKind::hold;
    return about(order, move(kind, command, command.lines, -1));
  }

  void note_buyer(const StoredOrder& order) {
    if (!order.buyer.empty()) by_buyer_.emplace(order.buyer, &order);
  }

  // Existing orders.

  Decision change(StoredOrder& order, const Command& command) {
    if (command.action == Action::refund) return refund(order, command);
    if (command.action == Action::cancel) {
      if (order.state == held) return end(order, cancelled, MovementKind::cancel, command);
      if (order.state == sold) return {Reason::already_sold};
      return order.state == refunded ? Decision{Reason::refunded} : Decision{.replay = true};
    }
    if (overdue(order)) {
      Decision decision = end(order, expired, MovementKind::expire, command);
      if (command.action != Action::expire && decision.writes) decision.reason = Reason::expired;
      decision.replay = command.places_order();
      return decision;
    }
    if (command.action == Action::expire) return {.replay = true};
    if (!stands(order)) return {how_it_ended(order)};
    return command.action == Action::confirm ? confirm(order, command) : extend(order, command);
  }

  Decision confirm(StoredOrder& order, const Command& command) {
    if (order.state == sold) return {.replay = true};
    const std::vector<Line> lines = remaining(order);
    // With its stock row deleted, there is no lock to keep a cancel out.
    if (auto refused = unseeded(lines)) return *refused;
    update(order, sold);
    return move(MovementKind::confirm, command, lines, 0);
  }

  Decision extend(StoredOrder& order, const Command& command) {
    if (order.state == sold) return {Reason::already_sold};
    if (auto refused = unseeded(remaining(order))) return *refused;
    update(order, held, std::max<std::optional<Time>>(order.expires_at, books_.now + command.ttl));
    return {.writes = true};
  }

  Decision end(StoredOrder& order, OrderState state, MovementKind kind, const Command& command) {
    Decision decision = give_back(kind, command, remaining(order));
    if (decision.writes) update(order, state);
    return decision;
  }

  Decision refund(StoredOrder& order, const Command& command) {
    const bool whole = command.adjustment_id.empty();
    if (auto seen = seen_before(MovementKind::refund, command)) return *seen;
    if (order.state == refunded)
      return whole ? Decision{.replay = true} : Decision{Reason::refunded};
    if (order.state != sold) return {Reason::not_sold};

    const std::vector<Line> lines = whole ? remaining(order) : command.lines;
    std::vector<OrderLine> after = order.lines;
    for (const auto& [sku, quantity] : lines) {
      const auto line = std::ranges::find(after, sku, &OrderLine::sku);
      if (line == after.end() || quantity > line->quantity - line->refunded) {
        return refuse(Reason::over_refund, sku);
      }
      line->refunded += quantity;
    }
    Decision decision = give_back(MovementKind::refund, command, lines);
    if (!decision.writes) return decision;
    order.lines = std::move(after);
    if (remaining(order).empty()) update(order, refunded);
    return decision;
  }

  void update(StoredOrder& order, OrderState state, std::optional<Time> expires_at = {}) {
    order.state = state;
    order.expires_at = expires_at;
    if (!plan_.new_orders.contains(order.id)) plan_.changed_orders.insert(order.id);
  }

  // Stock.

  Decision restock(const Command& command) {
    if (auto seen = seen_before(MovementKind::restock, command)) return *seen;
    if (auto refused = unseeded(command.lines)) return *refused;
    return give_back(MovementKind::restock, command, command.lines);
  }

  Decision set_rules(const Command& command) {
    if (auto refused = unseeded(command.lines)) return *refused;
    const std::string& sku = command.lines.front().sku;
    books_.rules[sku] = command.rules;
    plan_.changed_rules.insert(sku);
    return {.writes = true};
  }

  [[nodiscard]] std::optional<Decision> unseeded(std::span<const Line> lines) const {
    for (const Line& line : lines) {
      if (!books_.stock.contains(line.sku)) return refuse(Reason::not_seeded, line.sku);
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<Decision> seen_before(MovementKind kind,
                                                    const Command& command) const {
    const auto found = books_.adjustments.find({kind, command.adjustment_id});
    if (found == books_.adjustments.end()) return std::nullopt;
    return found->second == content_of(command) ? Decision{.replay = true}
                                                : Decision{Reason::id_conflict};
  }

  Decision give_back(MovementKind kind, const Command& command, std::span<const Line> lines) {
    for (const auto& [sku, quantity] : lines) {
      const Quantity* stock = find(books_.stock, sku);
      if (stock != nullptr && *stock > std::numeric_limits<Quantity>::max() - quantity) {
        return refuse(Reason::overflow, sku);
      }
    }
    if (!command.adjustment_id.empty()) {
      books_.adjustments[{kind, command.adjustment_id}] = content_of(command);
      plan_.new_adjustments.emplace(kind, command.adjustment_id);
    }
    return move(kind, command, lines, +1);
  }

  Decision move(MovementKind kind, const Command& command, std::span<const Line> lines, int sign) {
    Decision decision{.writes = true};
    for (const auto& [sku, quantity] : lines) {
      Quantity* stock = find(books_.stock, sku);
      const Quantity delta = sign * quantity;
      decision.movements.push_back(
          {.sku = sku,
           .kind = kind,
           .order_id = command.order_id,
           .adjustment_id = command.adjustment_id,
           .delta = delta,
           .balance = stock ? std::optional(*stock += delta) : std::nullopt,
           .created_at = books_.now});
    }
    return decision;
  }

  Plan plan_;
  Books& books_ = plan_.books;
  std::multimap<std::string_view, const StoredOrder*> by_buyer_;
};

}  // namespace

OrderResult Decision::result() const {
  OrderResult result(reason == Reason::none ? applied() : refused(reason));
  result.state_ = state;
  result.replay_ = replay;
  result.sku_ = sku;
  result.expires_at_ = expires_at;
  return result;
}

Plan decide(Books books, std::span<const Command* const> commands) {
  return Clerk(std::move(books)).run(commands);
}

std::vector<std::optional<Decision>> screen(Books books, std::span<const Command* const> orders) {
  const Clerk clerk(std::move(books));
  std::vector<std::optional<Decision>> decisions;
  for (const Command* order : orders) decisions.push_back(clerk.screen(*order));
  return decisions;
}

}  // namespace stockcas::detail
