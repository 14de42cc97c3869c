// The commands that change orders.

#include "stockctl/output.hpp"
#include "stockctl/results.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::Inventory;

Exit change_order(const Arguments& arguments, const std::string& id,
                  std::function<stockcas::OrderResult(Inventory&)> call) {
  return apply(arguments, {"order " + id, std::move(call), id});
}

stockcas::Order order_from(const Arguments& arguments) {
  if (arguments.has("buyer") && arguments.get("buyer").empty()) refuse("--buyer is empty");
  return {arguments.get("order"), parse_lines(arguments.operands), arguments.get_or_empty("buyer")};
}

Exit print_confirm_sql(const Arguments& arguments) {
  if (!arguments.operands.empty() || arguments.has("late")) {
    refuse("--print-sql takes no id and no --late; the id is each statement's parameter");
  }
  for (const std::string& statement : open_inventory(arguments).confirm_sql()) {
    arguments.has("json") ? print_json("statement", {{"sql", statement}})
                          : print_text(statement + ";\n");
  }
  return Exit::done;
}

}  // namespace

Exit run_sell(const Arguments& arguments) {
  const stockcas::Order order = order_from(arguments);
  return change_order(arguments, order.id,
                      [&](Inventory& inventory) { return inventory.sell(order); });
}

Exit run_hold(const Arguments& arguments) {
  const stockcas::Order order = order_from(arguments);
  const auto ttl = parse_duration(arguments, "ttl");
  return change_order(arguments, order.id,
                      [&](Inventory& inventory) { return inventory.hold(order, ttl); });
}

Exit run_amend(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  const std::string& amend_id = arguments.get("id");
  const auto lines = parse_lines(std::span(arguments.operands).subspan(1));
  const auto amend = [&](Inventory& inventory) { return inventory.amend(id, amend_id, lines); };
  return apply(arguments, {fmt::format("order {}, after amend {}", id, amend_id), amend, id});
}

Exit run_confirm(const Arguments& arguments) {
  if (arguments.has("print-sql")) return print_confirm_sql(arguments);
  if (arguments.operands.empty()) refuse("confirm needs an order's id, or --print-sql");
  const std::string& id = arguments.operands.front();
  return change_order(arguments, id, [&](Inventory& inventory) {
    return arguments.has("late") ? inventory.confirm_late(id) : inventory.confirm(id);
  });
}

Exit run_cancel(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  return change_order(arguments, id, [&](Inventory& inventory) { return inventory.cancel(id); });
}

Exit run_extend(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  const auto ttl = parse_duration(arguments, "ttl");
  return change_order(arguments, id,
                      [&](Inventory& inventory) { return inventory.extend(id, ttl); });
}

Exit run_refund(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  const auto lines = parse_lines(std::span(arguments.operands).subspan(1));
  if (arguments.has("id") == lines.empty()) refuse("a partial refund needs both --id and SKU=QTY");
  const auto restock = arguments.has("no-restock") ? stockcas::Restock::no : stockcas::Restock::yes;
  if (lines.empty()) {
    return change_order(arguments, id, [&](Inventory& inventory) {
      return inventory.refund(id, stockcas::CallOptions(), restock);
    });
  }
  const std::string& refund_id = arguments.get("id");
  const auto refund = [&](Inventory& inventory) {
    return inventory.refund(id, refund_id, lines, {}, restock);
  };
  return apply(arguments, {fmt::format("order {}, after refund {}", id, refund_id), refund, id});
}

Exit run_expire(const Arguments& arguments) {
  prepare_to_write();
  const stockcas::ExpireResult result = open_inventory(arguments).expire();
  for (const std::string& id : result.released()) {
    print_either(arguments, "released", {{"order", id}}, "order " + id + ": expired");
  }
  arguments.has("json") ? print_result(stockcas::OrderResult(result))
                        : print_line(count_of(result.released().size(), "hold") + " released");
  return explain(result);
}

}  // namespace stockctl
