// The commands that read orders and movements.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "stockctl/csv.hpp"
#include "stockctl/output.hpp"
#include "stockctl/results.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::OrderRecord;

void print_order_json(const OrderRecord& order) {
  print_json("order", {{"order", order.id},
                       {"state", to_string(order.state)},
                       {"buyer", unless_empty(order.buyer)},
                       {"created_at", order.created_at},
                       {"expires_at", order.expires_at}});
  for (const auto& [sku, quantity, refunded] : order.lines) {
    print_json("line",
               {{"sku", sku}, {"quantity", quantity}, {"refunded", refunded}, {"order", order.id}});
  }
}

bool is_overdue(const OrderRecord& order, stockcas::Time now) {
  return order.expires_at && order.expires_at <= now;
}

stockcas::OrderState parse_state(const std::string& name) {
  using enum stockcas::OrderState;
  constexpr std::array states{held, sold, cancelled, expired, refunded};
  const auto* state = std::ranges::find(states, name, [](auto each) { return to_string(each); });
  if (state == states.end()) {
    refuse("--state takes held, sold, cancelled, expired or refunded, not '{}'", name);
  }
  return *state;
}

stockcas::OrderFilter filter_from(const Arguments& arguments, const Now& now) {
  // To the library an empty filter matches everything, which an unset shell variable should not.
  for (const char* name : {"buyer", "sku"}) {
    if (arguments.has(name) && arguments.get(name).empty()) refuse("--{} is empty", name);
  }
  stockcas::OrderFilter filter{.buyer = arguments.get_or_empty("buyer"),
                               .sku = arguments.get_or_empty("sku"),
                               .since = optional_time(arguments, "since", now),
                               .until = optional_time(arguments, "until", now)};
  if (arguments.has("state")) filter.state = parse_state(arguments.get("state"));
  return filter;
}

/// One row for each line. An order with no lines, pruned or never placed, gets one row.
void print_order_csv(const OrderRecord& order) {
  const auto print = [&](const Value& sku, const Value& quantity, const Value& refunded) {
    print_csv({order.id, to_string(order.state), order.buyer, order.created_at, order.expires_at,
               sku, quantity, refunded});
  };
  for (const auto& [sku, quantity, refunded] : order.lines) print(sku, quantity, refunded);
  if (order.lines.empty()) print({}, {}, {});
}

void add_order_row(Table& table, const OrderRecord& order, stockcas::Time now) {
  std::vector<std::string> lines;
  for (const auto& [sku, quantity, refunded] : order.lines) {
    lines.push_back(fmt::format("{}={}{}", sku, quantity,
                                refunded > 0 ? fmt::format(" ({} refunded)", refunded) : ""));
  }
  table.add(
      {order.id,
       fmt::format("{}{}", to_string(order.state), is_overdue(order, now) ? " (overdue)" : ""),
       unless_empty(order.buyer), order.created_at,
       unless_empty(fmt::to_string(fmt::join(lines, ", ")))});
}

}  // namespace

Exit run_order(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  stockcas::Inventory inventory = open_inventory(arguments);
  const auto order = inventory.order(id);
  const bool json = arguments.has("json");
  if (!order) {
    const stockcas::Outcome unknown(stockcas::Effect::not_applied, stockcas::Reason::unknown_order);
    if (json) print_result(stockcas::OrderResult(unknown));
    warn("there is no order '" + id + "'");
    return exit_for(unknown);
  }
  if (json) {
    print_order_json(*order);
    return Exit::done;
  }
  const auto until = order->expires_at;
  print_line(fmt::format("order {}: {}{}{}; placed {}{}", id, to_string(order->state),
                         until ? " until " + format_time(*until) : "",
                         is_overdue(*order, inventory.now()) ? " (overdue)" : "",
                         format_time(order->created_at),
                         order->buyer.empty() ? "" : " by " + order->buyer));
  Table table({"SKU", "QUANTITY", "REFUNDED"});
  for (const auto& [sku, quantity, refunded] : order->lines) table.add({sku, quantity, refunded});
  table.flush();
  return Exit::done;
}

Exit run_orders(const Arguments& arguments) {
  const bool csv = arguments.has("csv");
  if (csv && arguments.typed.contains("json")) refuse("give --json or --csv, not both");
  stockcas::Inventory inventory = open_inventory(arguments);
  const stockcas::Time now = inventory.now();
  stockcas::OrderFilter filter = filter_from(arguments, [now] { return now; });
  std::vector<OrderRecord> page = inventory.orders(filter);
  if (page.empty()) warn("no order matches");
  if (csv)
    print_csv(
        {"order", "state", "buyer", "created_at", "expires_at", "sku", "quantity", "refunded"});
  Table table({"ORDER", "STATE", "BUYER", "PLACED", "LINES"});
  for (; !page.empty(); page = inventory.orders(filter)) {
    for (const OrderRecord& order : page) {
      if (csv) {
        print_order_csv(order);
      } else if (arguments.has("json")) {
        print_order_json(order);
      } else {
        add_order_row(table, order, now);
      }
    }
    filter.after = page.back().id;
  }
  table.flush();
  return Exit::done;
}

Exit run_history(const Arguments& arguments) {
  const std::string& sku = arguments.operands.front();
  stockcas::Inventory inventory = open_inventory(arguments);
  Table table({"TIME", "KIND", "DELTA", "BALANCE", "ORDER", "ADJUSTMENT"}, "NOTE");
  stockcas::HistoryOptions page;
  for (auto movements = inventory.history(sku); !movements.empty();
       movements = inventory.history(sku, page)) {
    for (const stockcas::Movement& movement : movements) {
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
                                {"created_at", movement.created_at},
                                {"note", unless_empty(movement.note)}});
      } else {
        table.add({movement.created_at, to_string(movement.kind), movement.delta, movement.balance,
                   order, adjustment, movement.note});
      }
    }
    page.after = movements.back().id;
  }
  table.flush();
  if (page.after == 0) warn("'" + sku + "' has no movements");
  return Exit::done;
}

}  // namespace stockctl
