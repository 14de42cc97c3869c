// `decide` against a model that is too simple to be wrong in the same way: it keeps no stock, only
// a list of orders, and works everything out afresh from that.

#include "inventory/src/decide.hpp"

#include <algorithm>

#include <doctest/doctest.h>
#include <rapidcheck.h>

using namespace stockcas;
using namespace stockcas::detail;
using std::chrono::milliseconds;

namespace {

using Units = std::map<std::string, Quantity>;

struct Model {
  struct Placed {
    Command command;
    OrderState state;
    Time at;
    Time until;
    Units kept;
  };

  Units supplied;
  std::map<std::string, Rules> rules;
  std::map<std::string, Placed> orders;
  std::map<std::pair<Action, std::string>, Command> adjustments;
  Time now;

  [[nodiscard]] Quantity stock(const std::string& sku) const {
    Quantity left = supplied.at(sku);
    for (const auto& [id, order] : orders)
      left -= order.kept.contains(sku) ? order.kept.at(sku) : 0;
    return left;
  }

  [[nodiscard]] bool late(const Placed& order) const {
    return order.state == OrderState::held && now >= order.until;
  }

  Reason check_rules(const Command& command, const Line& line) {
    if (!supplied.contains(line.sku)) return Reason::not_seeded;
    const Rules& rule = rules[line.sku];
    if (now < rule.opens.value_or(Time::min())) return Reason::not_open;
    if (now >= rule.closes.value_or(Time::max())) return Reason::closed;
    if (!rule.per_buyer) return Reason::none;
    if (command.buyer.empty()) return Reason::buyer_required;
    Quantity total = line.quantity;
    for (auto& [id, order] : orders) {
      const bool counts = order.command.buyer == command.buyer && !late(order) &&
                          order.at >= rule.opens.value_or(Time::min());
      if (counts && order.kept.contains(line.sku)) total += order.kept[line.sku];
    }
    return total > *rule.per_buyer ? Reason::over_limit : Reason::none;
  }

  Reason place(const Command& command) {
    Units kept;
    for (const Line& line : command.lines) {
      if (const Reason reason = check_rules(command, line); reason != Reason::none) return reason;
      kept[line.sku] = line.quantity;
    }
    for (const auto& [sku, quantity] : kept) {
      if (stock(sku) < quantity) return Reason::insufficient;
    }
    const auto state = command.action == Action::sell ? OrderState::sold : OrderState::held;
    orders[command.order_id] = {command, state, now, now + command.ttl, kept};
    return Reason::none;
  }

  static void end(Placed& order, OrderState state) {
    order.state = state;
    order.kept.clear();
  }

  Reason refund(Placed& order, const Command& command) {
    const bool whole = command.lines.empty();
    if (order.state == OrderState::refunded) return whole ? Reason::none : Reason::refunded;
    if (order.state != OrderState::sold) return Reason::not_sold;
    Units kept = whole ? Units() : order.kept;
    for (const Line& line : command.lines) {
      if ((kept[line.sku] -= line.quantity) < 0) return Reason::over_refund;
      if (kept[line.sku] == 0) kept.erase(line.sku);
    }
    order.kept = kept;
    if (kept.empty()) order.state = OrderState::refunded;
    return Reason::none;
  }

  Reason change(Placed& order, const Command& command) {
    using enum OrderState;
    const Action action = command.action;
    if (action == Action::refund) return refund(order, command);
    if (action == Action::cancel) {
      if (order.state == held) end(order, cancelled);
      return order.state == sold       ? Reason::already_sold
             : order.state == refunded ? Reason::refunded
                                       : Reason::none;
    }
    if (command.places_order() && order.command.action != Action::cancel &&
        std::tie(action, command.buyer, command.lines) !=
            std::tie(order.command.action, order.command.buyer, order.command.lines)) {
      return Reason::id_conflict;
    }
    if (late(order)) end(order, expired);
    if (action == Action::expire) return Reason::none;
    if (order.state == cancelled) return Reason::cancelled;
    if (order.state == expired) return Reason::expired;
    if (order.state == refunded) return Reason::refunded;
    if (action == Action::extend && order.state == sold) return Reason::already_sold;
    if (action == Action::extend) order.until = std::max(order.until, now + command.ttl);
    if (action == Action::confirm) order.state = sold;
    return Reason::none;
  }

  Reason apply_once(const Command& command) {
    if (command.action == Action::restock || command.action == Action::set_rules) {
      for (const Line& line : command.lines) {
        if (!supplied.contains(line.sku)) return Reason::not_seeded;
      }
      for (const Line& line : command.lines) supplied[line.sku] += line.quantity;
      if (command.action == Action::set_rules) rules[command.lines[0].sku] = command.rules;
      return Reason::none;
    }
    if (orders.contains(command.order_id)) return change(orders[command.order_id], command);
    if (command.places_order()) return place(command);
    if (command.action != Action::cancel) return Reason::unknown_order;
    orders[command.order_id] = {command, OrderState::cancelled, now, now, {}};
    return Reason::none;
  }

  Reason apply(const Command& command) {
    const std::pair key(command.action, command.adjustment_id);
    const bool reachable = command.order_id.empty() || orders.contains(command.order_id);
    if (reachable && adjustments.contains(key)) {
      const bool same =
          adjustments[key].order_id == command.order_id && adjustments[key].lines == command.lines;
      return same ? Reason::none : Reason::id_conflict;
    }
    const Reason reason = apply_once(command);
    if (reason == Reason::none && !command.adjustment_id.empty()) adjustments[key] = command;
    return reason;
  }
};

int pick(int count) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, count)); }

/// Few ids and small numbers, so that commands collide.
Command any_command(Time now) {
  const std::array actions{Action::sell,    Action::sell,   Action::hold,    Action::hold,
                           Action::confirm, Action::extend, Action::cancel,  Action::expire,
                           Action::refund,  Action::refund, Action::restock, Action::set_rules};
  Command command{actions[pick(actions.size())]};
  const bool partial = command.action == Action::refund && pick(3) > 0;
  if (command.action == Action::set_rules) {
    command.lines = {{pick(2) == 0 ? "A" : "B"}};
    if (pick(4) > 0) command.rules.per_buyer = 1 + pick(3);
    if (pick(3) == 0) command.rules.opens = now + milliseconds(pick(8) - 5);
    if (pick(4) == 0) command.rules.closes = now + milliseconds(3 + pick(10));
    return command;
  }
  if (command.action != Action::restock) command.order_id = std::to_string(pick(12));
  if (command.action == Action::restock || partial) command.adjustment_id = std::to_string(pick(5));
  if (command.places_order()) command.buyer = std::array{"", "x", "x", "y"}[pick(4)];
  if (command.places_order() || !command.adjustment_id.empty()) {
    if (pick(3) > 0) command.lines.push_back({"A", 1 + pick(2)});
    if (command.lines.empty() || pick(3) == 0) command.lines.push_back({"B", 1 + pick(2)});
    if (pick(15) == 0) command.lines.push_back({"unknown", 1});
  }
  command.ttl = milliseconds(1 + pick(8));
  return command;
}

/// What a store would hold after writing only what the plan lists.
Books written(Books books, const Plan& plan) {
  for (const Decision& decision : plan.decisions) {
    for (const Movement& movement : decision.movements) {
      RC_ASSERT((books.stock[movement.sku] += movement.delta) == *movement.balance);
      RC_ASSERT(*movement.balance >= 0);
      if (movement.kind != MovementKind::refund || plan.new_orders.contains(movement.order_id))
        continue;
      auto& lines = books.orders.at(movement.order_id).lines;
      std::ranges::find(lines, movement.sku, &OrderLine::sku)->refunded += movement.delta;
    }
  }
  for (const auto& id : plan.changed_orders) {
    books.orders.at(id).state = plan.books.orders.at(id).state;
    books.orders.at(id).expires_at = plan.books.orders.at(id).expires_at;
  }
  for (const auto& id : plan.new_orders)
    RC_ASSERT(books.orders.emplace(id, plan.books.orders.at(id)).second);
  for (const auto& key : plan.new_adjustments)
    books.adjustments[key] = plan.books.adjustments.at(key);
  for (const auto& sku : plan.changed_rules) books.rules[sku] = plan.books.rules.at(sku);
  return books;
}

}  // namespace

TEST_CASE("decide agrees with the model, however commands fall into batches") {
  std::set<Reason> seen;
  CHECK(rc::check([&] {
    Model model;
    model.supplied = {{"A", pick(8)}, {"B", pick(5)}};
    Books books{.stock = {model.supplied.begin(), model.supplied.end()}};
    for (int round = 0; round < 15; ++round) {
      books.now = model.now += milliseconds(pick(4));
      std::vector<Command> commands(static_cast<std::size_t>(1 + pick(5)));
      std::vector<const Command*> batch;
      for (Command& command : commands) batch.push_back(&(command = any_command(model.now)));

      const Plan plan = decide(books, batch);
      if (commands[0].places_order()) {
        // A probe answers exactly the orders that need no write, and as a commit would.
        const auto screened = screen(books, {batch.data(), 1})[0];
        RC_ASSERT(screened.has_value() != plan.decisions[0].writes);
        if (screened) RC_ASSERT(screened->reason == plan.decisions[0].reason);
      }
      for (std::size_t i = 0; i < commands.size(); ++i) {
        const Decision& decision = plan.decisions[i];
        RC_ASSERT(to_string(decision.reason) == to_string(model.apply(commands[i])));
        if (decision.state)
          RC_ASSERT(*decision.state == model.orders.at(commands[i].order_id).state);
        RC_ASSERT(decision.writes || decision.movements.empty());
        seen.insert(decision.reason);
      }
      books = written(books, plan);
      RC_ASSERT(books.stock.at("A") == model.stock("A"));
      RC_ASSERT(books.stock.at("B") == model.stock("B"));
    }
  }));
  CHECK_MESSAGE(seen.size() == 15, "the commands should reach every answer");
}
