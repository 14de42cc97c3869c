// The commands that say who may buy a SKU, and when.

#include <stockcas/audit.hpp>

#include "stockctl/output.hpp"
#include "stockctl/results.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::Rules;

Rules with_options(Rules rules, const Arguments& arguments, const Now& now) {
  const auto update = [&](auto& rule, std::string_view option, auto parse) {
    if (!arguments.has(option)) return;
    prepare_to_write();
    rule.reset();
    if (arguments.get(option) != "none") rule = parse(arguments, option);
  };
  if (arguments.has("clear")) {
    prepare_to_write();
    rules = {};
  }
  update(rules.per_buyer, "per-buyer", [](const Arguments& given, std::string_view option) {
    return parse_quantity(given.get(option), "--per-buyer");
  });
  const auto time = [&](const Arguments& given, std::string_view option) {
    return parse_time(given, option, now);
  };
  update(rules.opens, "opens", time);
  update(rules.closes, "closes", time);
  return rules;
}

std::vector<std::string> all_skus(const Arguments& arguments) {
  std::vector<std::string> skus;
  stockcas::Counter counter(cache_options(arguments));
  stockcas::show(table_options(arguments), counter, {}, [&](const stockcas::StockLevel& level) {
    if (level.sql) skus.push_back(level.sku);
  });
  return skus;
}

Rules closed_at(stockcas::Time now, Rules rules) {
  rules.closes = now;
  // A sale must open before it closes, so an opening that is still to come has to go.
  if (rules.opens >= now) rules.opens.reset();
  return rules;
}

std::string undo_command(const Arguments& arguments, const std::string& sku, const Rules& before) {
  std::string command = same_stockctl(arguments) + " rules";
  if (before.opens) command += " --opens " + format_time(*before.opens);
  command += " --closes " + (before.closes ? format_time(*before.closes) : "none");
  return command + (sku.starts_with('-') ? " -- " : " ") + shell_quoted(sku);
}

/// Reports a call about one SKU that was not applied.
Exit report_failure(const Arguments& arguments, const stockcas::Outcome& outcome,
                    const std::string& sku) {
  if (arguments.has("json")) print_result(stockcas::OrderResult(outcome));
  return explain(outcome, sku);
}

}  // namespace

Exit run_rules(const Arguments& arguments) {
  const std::string& sku = arguments.operands.front();
  stockcas::Inventory inventory = open_inventory(arguments);
  const Rules before = inventory.rules(sku);
  const Rules rules = with_options(before, arguments, [&] { return inventory.now(); });
  // A mistyped SKU has no rules either. With nothing to set, a peek shows whether the SKU exists.
  const stockcas::Outcome outcome =
      rules != before ? inventory.set_rules(sku, rules) : inventory.peek(sku);
  if (!outcome.applied()) return report_failure(arguments, outcome, sku);
  const auto& [per_buyer, opens, closes] = rules;
  if (arguments.has("json")) {
    print_json("rules",
               {{"sku", sku}, {"per_buyer", per_buyer}, {"opens", opens}, {"closes", closes}});
  } else {
    Table table({"SKU", "PER BUYER", "OPENS", "CLOSES"});
    table.add({sku, per_buyer, opens, closes});
    table.flush();
  }
  return Exit::done;
}

Exit run_close(const Arguments& arguments) {
  if (arguments.has("all") != arguments.operands.empty())
    refuse("close takes either SKUs or --all");
  prepare_to_write();
  stockcas::Inventory inventory = open_inventory(arguments);
  const stockcas::Time now = inventory.now();
  for (const std::string& sku : arguments.operands) {
    if (const auto found = inventory.peek(sku); !found.applied())
      return report_failure(arguments, found, sku);
  }

  std::size_t closed = 0;
  std::size_t closed_before = 0;
  Exit exit = Exit::done;
  for (const std::string& sku : arguments.has("all") ? all_skus(arguments) : arguments.operands) {
    const Rules before = inventory.rules(sku);
    if (before.closes && *before.closes <= now) {
      ++closed_before;
      continue;
    }
    const stockcas::Outcome outcome = inventory.set_rules(sku, closed_at(now, before));
    // A change that is in doubt may have overwritten the old rules, so it needs its undo too.
    if (outcome.effect() != stockcas::Effect::not_applied) {
      note_change();
      const std::string undo = undo_command(arguments, sku, before);
      print_either(arguments, "closed", {{"sku", sku}, {"undo", undo}}, undo);
      flush_output();
    }
    if (outcome.applied()) {
      ++closed;
    } else {
      // One SKU that is stuck, perhaps behind a lock, must not leave the others on sale.
      exit = std::max(exit, report_failure(arguments, outcome, sku));
    }
  }

  // The line is a comment, so that the whole output can be saved and run as a script.
  print_either(
      arguments, "summary", {{"closed", closed}, {"already_closed", closed_before}},
      fmt::format("# closed {}{}{}", count_of(closed, "SKU"),
                  closed_before > 0 ? fmt::format(" ({} already closed)", closed_before) : "",
                  closed > 0 ? "; the commands above undo it" : ""));
  return exit;
}

}  // namespace stockctl
