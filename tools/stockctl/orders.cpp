// The commands that go through Inventory.

#include "stockctl/output.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::Inventory;
using stockcas::OrderResult;

Inventory open(const Arguments& arguments) {
  stockcas::InventoryOptions options{cache_options(arguments), table_options(arguments)};
  options.cache.log = options.sql.log = [](stockcas::LogLevel level, std::string_view message) {
    if (level == stockcas::LogLevel::warning) warn(message);
  };
  return Inventory(std::move(options));
}

Value time_value(std::optional<stockcas::Time> time) {
  return time ? Value(format_time(*time)) : Value();
}

/// Reports what went wrong, if anything did.
Exit explain(const stockcas::Outcome& outcome, const std::string& context = {}) {
  if (!outcome.applied()) {
    const bool doubt = outcome.effect() == stockcas::Effect::in_doubt;
    warn(fmt::format("{}: {}{}{}",
                     doubt ? "in doubt, so run the same command again" : "not applied",
                     to_string(outcome.reason()), context,
                     outcome.detail().empty() ? "" : " (" + outcome.detail() + ")"));
  }
  return exit_for(outcome);
}

void print_result(const OrderResult& result) {
  print_json("result", {{"effect", to_string(result.effect())},
                        {"reason", to_string(result.reason())},
                        {"state", result.state() ? Value(to_string(*result.state())) : Value()},
                        {"replay", result.replay()},
                        {"sku", unless_empty(result.sku())},
                        {"expires_at", time_value(result.expires_at())}});
}

/// Runs a call that writes, and reports it as `subject`.
template <class Call>
Exit change(const Arguments& arguments, const std::string& subject, Call call) {
  OrderResult result;
  try {
    Inventory inventory = open(arguments);
    result = call(inventory);
  } catch (const stockcas::UnavailableError& error) {
    result =
        OrderResult({stockcas::Effect::not_applied, stockcas::Reason::unavailable, error.what()});
  }

  const std::string state = result.state() ? std::string(to_string(*result.state())) : "done";
  if (arguments.has("json")) {
    print_result(result);
  } else if (result.applied()) {
    print_line(fmt::format("{}: {}{}{}", subject, state,
                           result.expires_at() ? " until " + format_time(*result.expires_at()) : "",
                           result.replay() ? " (a repeat; nothing changed)" : ""));
  }
  return explain(result, (result.sku().empty() ? "" : " for '" + result.sku() + "'") +
                             (result.state() ? "; the order is " + state : ""));
}

stockcas::Order order_from(const Arguments& arguments) {
  if (arguments.has("buyer") && arguments.get("buyer").empty()) refuse("--buyer is empty");
  return {arguments.get("order"), parse_lines(arguments.operands), arguments.get_or_empty("buyer")};
}

}  // namespace

Exit run_sell(const Arguments& arguments) {
  const stockcas::Order order = order_from(arguments);
  return change(arguments, "order " + order.id,
                [&](Inventory& inventory) { return inventory.sell(order); });
}

Exit run_hold(const Arguments& arguments) {
  const stockcas::Order order = order_from(arguments);
  const auto ttl = parse_duration(arguments, "ttl");
  return change(arguments, "order " + order.id,
                [&](Inventory& inventory) { return inventory.hold(order, ttl); });
}

Exit run_confirm(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  return change(arguments, "order " + id,
                [&](Inventory& inventory) { return inventory.confirm(id); });
}

Exit run_cancel(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  return change(arguments, "order " + id,
                [&](Inventory& inventory) { return inventory.cancel(id); });
}

Exit run_extend(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  const auto ttl = parse_duration(arguments, "ttl");
  return change(arguments, "order " + id,
                [&](Inventory& inventory) { return inventory.extend(id, ttl); });
}

Exit run_refund(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  const auto lines = parse_lines(std::span(arguments.operands).subspan(1));
  if (arguments.has("id") == lines.empty()) refuse("a partial refund needs both --id and SKU=QTY");
  if (lines.empty()) {
    return change(arguments, "order " + id,
                  [&](Inventory& inventory) { return inventory.refund(id); });
  }
  const std::string& refund_id = arguments.get("id");
  return change(arguments, fmt::format("order {}, after refund {}", id, refund_id),
                [&](Inventory& inventory) { return inventory.refund(id, refund_id, lines); });
}

Exit run_restock(const Arguments& arguments) {
  const std::string& id = arguments.get("id");
  const auto lines = parse_lines(arguments.operands);
  return change(arguments, "restock " + id,
                [&](Inventory& inventory) { return inventory.restock(id, lines); });
}

Exit run_expire(const Arguments& arguments) {
  const stockcas::ExpireResult result = open(arguments).expire();
  const bool json = arguments.has("json");
  for (const std::string& id : result.released()) {
    json ? print_json("released", {{"order", id}}) : print_line("order " + id + ": expired");
  }
  json ? print_result(OrderResult(result))
       : print_line(count_of(result.released().size(), "hold") + " released");
  return explain(result);
}

Exit run_order(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  const auto order = open(arguments).order(id);
  const bool json = arguments.has("json");
  if (!order) {
    const OrderResult unknown({stockcas::Effect::not_applied, stockcas::Reason::unknown_order});
    if (json) print_result(unknown);
    warn("there is no order '" + id + "'");
    return exit_for(unknown);
  }
  if (json) {
    print_json("order", {{"order", id},
                         {"state", to_string(order->state)},
                         {"buyer", unless_empty(order->buyer)},
                         {"created_at", format_time(order->created_at)},
                         {"expires_at", time_value(order->expires_at)}});
  } else {
    print_line(fmt::format(
        "order {}: {}{}{}; placed {}{}", id, to_string(order->state),
        order->expires_at ? " until " + format_time(*order->expires_at) : "",
        order->expires_at && order->expires_at < std::chrono::system_clock::now() ? " (overdue)"
                                                                                  : "",
        format_time(order->created_at), order->buyer.empty() ? "" : " by " + order->buyer));
  }
  Table table({"SKU", "QUANTITY", "REFUNDED"});
  for (const auto& [sku, quantity, refunded] : order->lines) {
    json ? print_json("line", {{"sku", sku}, {"quantity", quantity}, {"refunded", refunded}})
         : table.add({sku, quantity, refunded});
  }
  table.flush();
  return Exit::done;
}

Exit run_history(const Arguments& arguments) {
  const std::string& sku = arguments.operands.front();
  Inventory inventory = open(arguments);
  Table table({"TIME", "KIND", "DELTA", "BALANCE", "ORDER", "ADJUSTMENT"});
  stockcas::HistoryOptions page;
  for (auto movements = inventory.history(sku); !movements.empty();
       movements = inventory.history(sku, page)) {
    for (const stockcas::Movement& movement : movements) {
      const std::string time = format_time(movement.created_at);
      const Value order = unless_empty(movement.order_id);
      const Value adjustment = unless_empty(movement.adjustment_id);
      if (arguments.has("json")) {
        print_json("movement", {{"id", movement.id},
                                {"sku", sku},
                                {"kind", to_string(movement.kind)},
                                {"delta", movement.delta},
                                {"balance", movement.balance},
                                {"order", order},
                                {"adjustment", adjustment},
                                {"created_at", time}});
      } else {
        table.add(
            {time, to_string(movement.kind), movement.delta, movement.balance, order, adjustment});
      }
    }
    page.after = movements.back().id;
  }
  table.flush();
  if (page.after == 0) warn("'" + sku + "' has no movements");
  return Exit::done;
}

Exit run_rules(const Arguments& arguments) {
  const std::string& sku = arguments.operands.front();
  Inventory inventory = open(arguments);
  const stockcas::Rules before = inventory.rules(sku);
  stockcas::Rules rules = arguments.has("clear") ? stockcas::Rules() : before;
  if (arguments.has("per-buyer"))
    rules.per_buyer = parse_quantity(arguments.get("per-buyer"), "--per-buyer");
  if (arguments.has("opens")) rules.opens = parse_time(arguments, "opens");
  if (arguments.has("closes")) rules.closes = parse_time(arguments, "closes");
  // A SKU that does not exist has no rules either, so a typo must be told from that.
  const OrderResult result(rules != before ? inventory.set_rules(sku, rules) : inventory.peek(sku));
  if (!result.applied() && arguments.has("json")) print_result(result);
  if (!result.applied()) return explain(result, " for '" + sku + "'");

  const Value opens = time_value(rules.opens);
  const Value closes = time_value(rules.closes);
  if (arguments.has("json")) {
    print_json(
        "rules",
        {{"sku", sku}, {"per_buyer", rules.per_buyer}, {"opens", opens}, {"closes", closes}});
  } else {
    Table table({"SKU", "PER BUYER", "OPENS", "CLOSES"});
    table.add({sku, rules.per_buyer, opens, closes});
    table.flush();
  }
  return Exit::done;
}

}  // namespace stockctl
