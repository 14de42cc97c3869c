// The commands that read orders and movements.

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
    print_json("line", {{"sku", sku}, {"quantity", quantity}, {"refunded", refunded}});
  }
}

bool is_overdue(const OrderRecord& order) {
  return order.expires_at && order.expires_at < std::chrono::system_clock::now();
}

}  // namespace

Exit run_order(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  const auto order = open_inventory(arguments).order(id);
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
                         is_overdue(*order) ? " (overdue)" : "", format_time(order->created_at),
                         order->buyer.empty() ? "" : " by " + order->buyer));
  Table table({"SKU", "QUANTITY", "REFUNDED"});
  for (const auto& [sku, quantity, refunded] : order->lines) table.add({sku, quantity, refunded});
  table.flush();
  return Exit::done;
}

Exit run_history(const Arguments& arguments) {
  const std::string& sku = arguments.operands.front();
  stockcas::Inventory inventory = open_inventory(arguments);
  Table table({"TIME", "KIND", "DELTA", "BALANCE", "ORDER", "ADJUSTMENT"});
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
                                {"created_at", movement.created_at}});
      } else {
        table.add({movement.created_at, to_string(movement.kind), movement.delta, movement.balance,
                   order, adjustment});
      }
    }
    page.after = movements.back().id;
  }
  table.flush();
  if (page.after == 0) warn("'" + sku + "' has no movements");
  return Exit::done;
}

}  // namespace stockctl
