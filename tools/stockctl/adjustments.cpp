// The commands that correct stock during a sale: adjust, restock and count.

#include <algorithm>

#include "stockctl/output.hpp"
#include "stockctl/results.hpp"
#include "stockctl/stock_input.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::CountLine;
using stockcas::Inventory;
using stockcas::Line;

/// The sign is required, so that nobody takes A=5 to mean "set A to 5".
std::vector<Line> parse_changes(std::vector<std::string> pairs) {
  for (std::string& pair : pairs) {
    const std::size_t equals = pair.rfind('=');
    if (equals == pair.npos || pair.find_first_of("+-", equals) != equals + 1) {
      refuse("'{}' is not SKU=+N or SKU=-N; to set a quantity, use count", pair);
    }
    if (pair[equals + 1] == '+' && pair[equals + 2] != '-') pair.erase(equals + 1, 1);
  }
  return parse_lines(pairs);
}

std::string count_note(const CountLine& line) {
  if (line.skipped) return "skipped: a later count or seed stands";
  if (line.shortfall > 0) return fmt::format("{} more missing, but held or sold", line.shortfall);
  if (line.uncertain) return "uncertain: other code changed the row, before or after the count";
  return {};
}

void print_count(const std::vector<CountLine>& lines, const Arguments& arguments) {
  const bool json = arguments.has("json");
  Table table({"SKU", "COUNTED", "EXPECTED", "CHANGE"}, "NOTE");
  std::size_t corrected = 0;
  std::size_t skipped = 0;
  std::size_t short_skus = 0;
  for (const CountLine& line : lines) {
    corrected += line.change != 0;
    skipped += line.skipped;
    short_skus += line.shortfall > 0;
    const std::string note = count_note(line);
    const auto expected = [&] { return line.skipped ? Value() : Value(line.expected); };
    if (json) {
      print_json("item", {{"sku", line.sku},
                          {"counted", line.counted},
                          {"expected", expected()},
                          {"change", line.change},
                          {"shortfall", line.shortfall},
                          {"skipped", line.skipped},
                          {"uncertain", line.uncertain}});
    } else if (line.change != 0 || !note.empty()) {
      table.add({line.sku, line.counted, expected(), line.change, note},
                note.empty() ? Tone::plain : Tone::notable);
    }
  }
  table.flush();

  const bool dry_run = arguments.has("dry-run");
  if (json) {
    print_json("summary", {{"counted", lines.size()},
                           {"corrected", corrected},
                           {"skipped", skipped},
                           {"short", short_skus},
                           {"dry_run", dry_run}});
  } else {
    print_line(fmt::format("{} counted, {} {}{}", count_of(lines.size(), "SKU"), corrected,
                           dry_run ? "to correct" : "corrected",
                           skipped > 0 ? fmt::format(", {} skipped", skipped) : ""));
  }
  if (const auto uncertain = std::ranges::count_if(lines, &CountLine::uncertain); uncertain > 0) {
    warn("other code changed the stock of " + count_of(static_cast<std::size_t>(uncertain), "SKU") +
         " at an unknown time, so only what is wrong either way counts; count again to settle it");
  }
  if (short_skus > 0) {
    warn("too few units are on hand for the orders of " + count_of(short_skus, "SKU") +
         "; cancel or refund some, and count again with a new --id");
  }
}

}  // namespace

Exit run_adjust(const Arguments& arguments) {
  const std::string& id = arguments.get("id");
  const std::vector<Line> changes = parse_changes(arguments.operands);
  const auto create = arguments.has("create") ? stockcas::Create::yes : stockcas::Create::no;
  const auto adjust = [&](Inventory& inventory) {
    return inventory.adjust(id, changes, arguments.get_or_empty("note"), {}, create);
  };
  return apply(arguments, {"adjust " + id, adjust});
}

Exit run_restock(const Arguments& arguments) {
  const std::string& id = arguments.get("id");
  StockInput input = read_stock_input(arguments);
  if (input.from_file) {
    // A delivery note often lists SKUs of which nothing came.
    std::erase_if(input.lines, [](const Line& line) { return line.quantity == 0; });
    if (input.lines.empty()) refuse("every quantity in the file is 0, so there is nothing to add");
  }
  const auto restock = [&](Inventory& inventory) {
    return inventory.restock_many(id, std::move(input.lines));
  };
  return apply(arguments, {"restock " + id, restock});
}

Exit run_count(const Arguments& arguments) {
  const std::string& id = arguments.get("id");
  // "now" is left to the database. Reading its clock would give each repeat a different moment.
  const auto as_of = arguments.get_or_empty("as-of") == "now"
                         ? std::nullopt
                         : optional_time(arguments, "as-of", {});
  const auto dry_run = arguments.has("dry-run") ? stockcas::DryRun::yes : stockcas::DryRun::no;
  StockInput input = read_stock_input(arguments);
  const auto count = [&](Inventory& inventory) -> stockcas::OrderResult {
    stockcas::CountResult result = inventory.count(id, std::move(input.lines), as_of, {}, dry_run);
    if (!result.lines().empty() && !result.replay()) print_count(result.lines(), arguments);
    return result;
  };
  return apply(arguments, {"count " + id, count});
}

}  // namespace stockctl
