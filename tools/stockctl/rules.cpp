// The commands that say who may buy a SKU, and when.

#include "stockctl/output.hpp"
#include "stockctl/results.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::Rules;

Rules with_options(Rules rules, const Arguments& arguments) {
  const auto update = [&](auto& rule, std::string_view option, auto parse) {
    if (!arguments.has(option)) return;
    rule.reset();
    if (arguments.get(option) != "none") rule = parse(arguments, option);
  };
  if (arguments.has("clear")) rules = {};
  update(rules.per_buyer, "per-buyer", [](const Arguments& given, std::string_view option) {
    return parse_quantity(given.get(option), "--per-buyer");
  });
  update(rules.opens, "opens", parse_time);
  update(rules.closes, "closes", parse_time);
  return rules;
}

Fields rule_fields(const std::string& sku, const Rules& rules) {
  return {{"sku", sku},
          {"per_buyer", rules.per_buyer},
          {"opens", rules.opens},
          {"closes", rules.closes}};
}

}  // namespace

Exit run_rules(const Arguments& arguments) {
  const std::string& sku = arguments.operands.front();
  stockcas::Inventory inventory = open_inventory(arguments);
  const Rules before = inventory.rules(sku);
  const Rules rules = with_options(before, arguments);
  // A mistyped SKU has no rules either. With nothing to set, a peek shows whether the SKU exists.
  const stockcas::OrderResult result(rules != before ? inventory.set_rules(sku, rules)
                                                     : inventory.peek(sku));
  if (!result.applied()) {
    if (arguments.has("json")) print_result(result);
    return explain(result, sku);
  }
  if (arguments.has("json")) {
    print_json("rules", rule_fields(sku, rules));
  } else {
    Table table({"SKU", "PER BUYER", "OPENS", "CLOSES"});
    table.add({sku, rules.per_buyer, rules.opens, rules.closes});
    table.flush();
  }
  return Exit::done;
}

}  // namespace stockctl
