#pragma once

// A model of the rules that is too simple to be wrong in the same way as `decide`. It keeps no
// stock and no movements, only a list of orders, and works everything out afresh from that.

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <set>

#include "inventory/decide.hpp"

namespace support {

struct Model {
  using Action = stockcas::detail::Action;
  using Command = stockcas::detail::Command;
  using Line = stockcas::Line;
  using OrderState = stockcas::OrderState;
  using Quantity = stockcas::Quantity;
  using Reason = stockcas::Reason;
  using Time = stockcas::Time;
  using Units = std::map<std::string, Quantity>;
  using enum stockcas::OrderState;

  struct Placed {
    Command command;
    OrderState state;
    Time at;
    Time until;
    Units units;
    bool told_to_cancel = false;
    std::set<bool> write_off_choices{};

    [[nodiscard]] Quantity keeps(const std::string& sku) const {
      return (state == held || state == sold) && units.contains(sku) ? units.at(sku) : 0;
    }
  };
  struct Answer {
    Reason reason = Reason::none;
    std::optional<OrderState> state;
  };

  Units supplied;
  std::map<std::string, stockcas::Rules> rules;
  std::map<std::string, Placed> orders;
  std::map<std::pair<Action, std::string>, Command> adjustments;
  std::vector<std::pair<std::string, OrderState>> events;
  Time now;

  [[nodiscard]] Quantity stock(const std::string& sku) const {
    Quantity left = supplied.at(sku);
    for (const auto& [id, order] : orders) left -= order.keeps(sku);
    return left;
  }

  /// One transaction: new orders go first, and changes of rules last.
  std::vector<Answer> apply(stockcas::detail::Commands batch) {
    std::multimap<int, std::size_t> turns;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const bool is_new = batch[i]->places_order() && !orders.contains(batch[i]->order_id);
      turns.emplace(is_new ? 0 : batch[i]->action == Action::set_rules ? 2 : 1, i);
    }
    std::vector<Answer> answers(batch.size());
    for (const auto& [turn, i] : turns) {
      const Command& command = *batch[i];
      const auto before = summary(command.order_id);
      const std::size_t ids_used = adjustments.size();
      answers[i].reason = apply(command);
      if (!orders.contains(command.order_id)) continue;
      answers[i].state = orders[command.order_id].state;
      if (summary(command.order_id) != before || adjustments.size() != ids_used) {
        events.emplace_back(command.order_id, orders[command.order_id].state);
      }
    }
    return answers;
  }

 private:
  std::optional<std::pair<OrderState, Time>> summary(const std::string& id) {
    if (!orders.contains(id)) return std::nullopt;
    return std::pair(orders[id].state, orders[id].until);
  }

  [[nodiscard]] bool late(const Placed& order) const {
    return order.state == held && now >= order.until;
  }

  bool over_limit(const std::string& id, const std::string& buyer, const Line& line) {
    const stockcas::Rules& rule = rules[line.sku];
    Quantity total = line.quantity;
    for (const auto& [other_id, other] : orders) {
      if (other_id != id && other.command.buyer == buyer && !late(other) &&
          other.at >= rule.opens) {
        total += other.keeps(line.sku);
      }
    }
    return rule.per_buyer && total > *rule.per_buyer;
  }

  /// Whether an order that has `before` may have the command's lines instead.
  Reason may_have(const Command& command, const std::string& buyer, Units before) {
    for (const Line& line : command.lines) {
      if (line.quantity <= before[line.sku]) continue;
      if (!supplied.contains(line.sku)) return Reason::not_seeded;
      const stockcas::Rules& rule = rules[line.sku];
      if (now < rule.opens.value_or(Time::min())) return Reason::not_open;
      if (now >= rule.closes.value_or(Time::max())) return Reason::closed;
      if (rule.per_buyer && buyer.empty()) return Reason::buyer_required;
      if (over_limit(command.order_id, buyer, line)) return Reason::over_limit;
    }
    for (const auto& [sku, quantity] : command.lines) {
      if (stock(sku) + before[sku] < quantity) return Reason::insufficient;
    }
    return Reason::none;
  }

  static Units units_of(const Command& command) {
    Units units;
    for (const auto& [sku, quantity] : command.lines) units[sku] = quantity;
    return units;
  }

  Reason amend(Placed& order, const Command& command) {
    const Reason reason = may_have(command, order.command.buyer, order.units);
    if (reason != Reason::none) return reason;
    for (const auto& [sku, quantity] : command.lines) {
      if (quantity > order.keeps(sku) && rules[sku].per_buyer && order.at < rules[sku].opens)
        order.at = now;
    }
    order.units = units_of(command);
    return Reason::none;
  }

  Reason confirm_late(Placed& order) {
    if (order.told_to_cancel) return Reason::cancelled;
    if (order.state == refunded) return Reason::refunded;
    const std::string& buyer = order.command.buyer;
    for (const auto& [sku, quantity] : order.units) {
      if ((late(order) || order.state == expired) && !buyer.empty() &&
          order.at >= rules[sku].opens &&
          over_limit(order.command.order_id, buyer, {sku, quantity})) {
        return Reason::over_limit;
      }
    }
    for (const auto& [sku, quantity] : order.units) {
      if (order.state == expired && stock(sku) < quantity) return Reason::insufficient;
    }
    order.state = sold;
    return Reason::none;
  }

  Reason refund(Placed& order, const Command& command) {
    const bool whole = command.lines.empty();
    if (order.state == refunded) {
      return whole && order.write_off_choices.contains(command.write_off) ? Reason::none
                                                                          : Reason::refunded;
    }
    if (order.state != sold) return Reason::not_sold;
    const Units returned = whole ? order.units : units_of(command);
    for (const auto& [sku, quantity] : returned) {
      if (order.keeps(sku) < quantity) return Reason::over_refund;
    }
    for (const auto& [sku, quantity] : returned) {
      if ((order.units[sku] -= quantity) == 0) order.units.erase(sku);
      if (command.write_off) supplied[sku] -= quantity;
    }
    order.write_off_choices.insert(command.write_off);
    if (order.units.empty()) order.state = refunded;
    return Reason::none;
  }

  Reason change(Placed& order, const Command& command, bool repeated) {
    const Action action = command.action;
    if (action == Action::refund) return repeated ? Reason::none : refund(order, command);
    if (action == Action::confirm_late) return confirm_late(order);
    if (action == Action::cancel) {
      if (order.state == sold) return Reason::already_sold;
      if (order.state == refunded) return Reason::refunded;
      if (order.state == held) order.state = cancelled;
      order.told_to_cancel = true;
      return Reason::none;
    }
    if (command.places_order() && order.command.action != Action::cancel &&
        std::tie(action, command.buyer, command.lines) !=
            std::tie(order.command.action, order.command.buyer, order.command.lines)) {
      return Reason::id_conflict;
    }
    if (late(order)) order.state = expired;
    if (action == Action::expire) return Reason::none;
    if (order.state == cancelled) return Reason::cancelled;
    if (order.state == expired) return Reason::expired;
    if (order.state == refunded) return Reason::refunded;
    if (action == Action::confirm) order.state = sold;
    if (repeated || (action != Action::extend && action != Action::amend)) return Reason::none;
    if (order.state == sold) return Reason::already_sold;
    if (action == Action::amend) return amend(order, command);
    order.until = std::max(order.until, now + command.ttl);
    return Reason::none;
  }

  Reason change_stock(const Command& command) {
    for (const Line& line : command.lines) {
      if (!supplied.contains(line.sku)) return Reason::not_seeded;
    }
    for (const auto& [sku, quantity] : command.lines) {
      if (stock(sku) + quantity < 0) return Reason::insufficient;
    }
    for (const auto& [sku, quantity] : command.lines) supplied[sku] += quantity;
    if (command.action == Action::set_rules) rules[command.lines[0].sku] = command.rules;
    return Reason::none;
  }

  Reason place(const Command& command) {
    const Reason reason = may_have(command, command.buyer, {});
    const Action action = command.action;
    const OrderState state = action == Action::sell   ? sold
                             : action == Action::hold ? held
                                                      : cancelled;
    if (reason == Reason::none) {
      orders[command.order_id] = {
          command, state, now, now + command.ttl, units_of(command), state == cancelled};
    }
    return reason;
  }

  Reason apply(const Command& command) {
    const std::string& id = command.order_id;
    if (!id.empty() && !orders.contains(id)) {
      const bool places = command.places_order() || command.action == Action::cancel;
      return places ? place(command) : Reason::unknown_order;
    }
    const std::pair key(command.action, command.adjustment_id);
    const auto first = adjustments.find(key);
    const bool repeated = first != adjustments.end();
    if (repeated &&
        std::tie(id, command.lines, command.write_off) !=
            std::tie(first->second.order_id, first->second.lines, first->second.write_off)) {
      return Reason::id_conflict;
    }
    const Reason reason = !id.empty() ? change(orders[id], command, repeated)
                          : repeated  ? Reason::none
                                      : change_stock(command);
    if (reason == Reason::none && !command.adjustment_id.empty()) adjustments[key] = command;
    return reason;
  }
};

/// A random number from 0 to `count` - 1.
using Pick = std::function<int(int count)>;

/// Few ids and small numbers, so that commands collide. Times are a few `tick`s from `now`.
inline Model::Command any_command(const Pick& pick, stockcas::Time now,
                                  std::chrono::milliseconds tick) {
  using enum stockcas::detail::Action;
  const std::array actions{sell,   sell,    hold,         hold,   hold,     amend,
                           amend,  confirm, confirm_late, extend, cancel,   expire,
                           refund, refund,  restock,      adjust, set_rules};
  Model::Command command{actions[pick(actions.size())]};
  const auto action = command.action;
  if (action == set_rules) {
    command.lines = {{pick(2) == 0 ? "A" : "B"}};
    if (pick(4) > 0) command.rules.per_buyer = 1 + pick(3);
    if (pick(3) == 0) command.rules.opens = now + tick * (pick(8) - 5);
    if (pick(4) == 0) command.rules.closes = now + tick * (3 + pick(10));
    return command;
  }
  if (action != restock && action != adjust) command.order_id = std::to_string(pick(12));
  if (command.order_id.empty() || action == amend || (action == refund && pick(3) > 0)) {
    command.adjustment_id = std::to_string(pick(6));
  }
  if (command.places_order()) command.buyer = std::array{"", "x", "x", "y"}[pick(4)];
  if (command.places_order() || !command.adjustment_id.empty()) {
    if (pick(3) > 0) command.lines.push_back({"A", 1 + pick(2)});
    if (command.lines.empty() || pick(3) == 0) command.lines.push_back({"B", 1 + pick(2)});
    if (pick(15) == 0) command.lines.push_back({"unknown", 1});
    if (action == adjust && pick(3) > 0) command.lines[0].quantity *= -1;
  }
  command.write_off = action == refund && pick(3) == 0;
  command.ttl = tick * (1 + pick(8));
  return command;
}

}  // namespace support
