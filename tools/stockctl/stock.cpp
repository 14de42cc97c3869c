// The commands that take stock from the operator: seed, and during a sale adjust, restock and
// count.

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <new>

#include <stockcas/seed.hpp>

#include "stockctl/output.hpp"
#include "stockctl/results.hpp"
#include "stockctl/stock_file/stock_file.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::CountLine;
using stockcas::Inventory;
using stockcas::Line;
using stockcas::SeedAction;

bool names_a_file(const Arguments& arguments) {
  if (arguments.operands.size() != 1) return false;
  const std::string& operand = arguments.operands.front();
  std::error_code unreadable;
  return operand.find('=') == operand.npos || std::filesystem::exists(operand, unreadable);
}

StockFileOptions file_options_from(const Arguments& arguments) {
  const std::string mark = arguments.get_or_empty("decimal-mark");
  if (arguments.has("decimal-mark") && mark != "." && mark != ",") {
    refuse("--decimal-mark takes '.' or ',', not '{}'", mark);
  }
  return {.encoding = arguments.has("encoding") ? arguments.get("encoding") : "UTF-8",
          .sku_header = arguments.get_or_empty("sku-header"),
          .quantity_header = arguments.get_or_empty("quantity-header"),
          .sum_duplicates = arguments.has("sum-duplicates"),
          .skip_invalid = arguments.has("skip-invalid"),
          .decimal_mark = mark.empty() ? '\0' : mark.front(),
          .negative_as_zero = arguments.has("negative-as-zero")};
}

StockFile load_file(const std::string& path, const StockFileOptions& options) {
  try {
    if (path == "-") return read_stock_file(std::cin, options);
    std::ifstream opened = open_file(path);
    return read_stock_file(opened, options);
  } catch (const std::bad_alloc&) {
    refuse(
        "ran out of memory while reading the file, and nothing was changed; split it into "
        "smaller files that each start with the header, or allow stockctl more memory");
  }
}

void print_notes(const std::vector<RowNote>& notes, std::string_view prefix) {
  for (const RowNote& note : notes)
    warn(fmt::format("line {}: {}{}", note.line, prefix, note.text));
}

/// The stock from a CSV file, standard input or SKU=QTY pairs. Prints which columns were read, and
/// any notes on rows. Throws std::invalid_argument if the stock cannot be used.
std::vector<Line> read_stock_input(const Arguments& arguments) {
  if (!names_a_file(arguments)) {
    for (const Option& option : stock_file_options()) {
      if (arguments.has(option.name)) refuse("--{} needs a stock file", option.name);
    }
    return parse_lines(arguments.operands);
  }
  StockFile file = load_file(arguments.operands.front(), file_options_from(arguments));
  print_notes(file.refused, "");
  if (!file.refused.empty()) {
    refuse("{} refused, and nothing was changed; --skip-invalid leaves such rows out",
           count_of(file.refused.size(), "row"));
  }
  print_notes(file.skipped, "skipped: ");
  print_notes(file.warnings, "warning: ");
  if (!arguments.has("json")) {
    print_line(
        fmt::format("read the columns '{}' and '{}'", file.sku_header, file.quantity_header));
  }
  return std::move(file.stock);
}

/// The table shows this many SKUs for each action. JSON and a dry run show them all.
constexpr std::size_t rows_shown = 50;

void print_seed_summary(const stockcas::SeedReport& report, const Arguments& arguments) {
  const bool dry_run = arguments.has("dry-run");
  const Fields fields{
      {"created", report.created}, {"overwritten", report.overwritten},   {"kept", report.kept},
      {"skipped", report.skipped}, {"cells_loaded", report.cells_loaded}, {"dry_run", dry_run}};
  if (arguments.has("json")) return print_json("summary", fields);
  print_line(fmt::format(
      "{} created, {} overwritten, {} kept{}; {}", report.created, report.overwritten, report.kept,
      report.skipped > 0 ? fmt::format(", {} skipped", report.skipped) : "",
      count_of(report.cells_loaded, "cache cell") +
          (dry_run ? " to load; a dry run, so nothing was changed" : " loaded")));
}

void advise(const stockcas::SeedReport& report, const Arguments& arguments, bool from_sql) {
  if (report.cells_differing > 0) {
    warn("the cache and SQL differ for " + count_of(report.cells_differing, "kept SKU") +
         "; run: " + same_stockctl(arguments) + " audit --repair");
  }
  if (const std::size_t selling = report.had_orders.size(); selling > 0) {
    warn(
        fmt::format("'{}'{} been selling, and --overwrite puts sold units back on sale; to correct "
                    "stock during a sale, use count",
                    report.had_orders.front(),
                    selling > 1 ? " and " + count_of(selling - 1, "other SKU") + " have" : " has"));
  }
  if (!from_sql && !arguments.has("json") && report.kept + report.skipped > 0) {
    warn(
        "SKUs that exist keep their quantity; restock adds to it, count corrects it, and "
        "--overwrite replaces it");
  }
}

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
  print_either(arguments, "summary",
               {{"counted", lines.size()},
                {"corrected", corrected},
                {"skipped", skipped},
                {"short", short_skus},
                {"dry_run", dry_run}},
               fmt::format("{} counted, {} {}{}", count_of(lines.size(), "SKU"), corrected,
                           dry_run ? "to correct" : "corrected",
                           skipped > 0 ? fmt::format(", {} skipped", skipped) : ""));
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

Exit run_seed(const Arguments& arguments) {
  const bool only = arguments.has("only");
  if (only && arguments.operands.empty()) refuse("--only needs the SKUs whose cells to load");
  const bool from_sql = only || arguments.operands.empty();
  for (const char* name : {"overwrite", "create"}) {
    if (arguments.has(name) && from_sql) refuse("--{} needs a stock file, or SKU=QTY", name);
  }
  const stockcas::TableOptions table = table_options(arguments);
  stockcas::Counter counter(cache_options(arguments));
  Arguments for_input = arguments;
  if (only) for_input.operands.clear();
  std::vector<Line> stock = read_stock_input(for_input);

  const bool json = arguments.has("json");
  stockcas::SeedOptions options{.overwrite = arguments.has("overwrite"),
                                .create = arguments.has("create"),
                                .dry_run = arguments.has("dry-run")};
  if (!options.dry_run) prepare_to_write();
  Table rows({"SKU", "OLD", "NEW", "ACTION"});
  std::map<SeedAction, std::size_t> seen;
  std::size_t unlisted = 0;
  std::vector<std::string> unknown;
  Progress progress("seeding");
  if (stock.size() > 20'000) progress.show();
  options.on_item = [&](const stockcas::SeedItem& item) {
    progress.step();
    if (!options.dry_run) note_change();
    if (only && item.action == SeedAction::skipped) unknown.push_back(item.sku);
    const std::string_view action = to_string(item.action);
    if (json) {
      print_json(
          "item",
          {{"sku", item.sku}, {"action", action}, {"old", item.before}, {"new", item.after}});
    } else if (from_sql && item.action == SeedAction::kept) {
      // With no stock given, every SKU is kept, and the summary counts them.
      return;
    } else if (options.dry_run || ++seen[item.action] <= rows_shown) {
      rows.add({item.sku, item.before, item.after, action},
               item.action == SeedAction::created ? Tone::plain : Tone::notable);
    } else {
      ++unlisted;
    }
  };
  const stockcas::SeedReport report =
      from_sql ? stockcas::seed_cache(table, counter, options, arguments.operands)
               : stockcas::seed(table, counter, std::move(stock), options);
  for (const std::string& sku : report.blocked_by_holds) {
    warn(fmt::format(
        "'{}' has holds, so nothing was changed; confirm, cancel or expire them first{}", sku,
        options.overwrite ? ", or correct its stock with count" : ""));
  }
  if (!report.blocked_by_holds.empty()) return Exit::refused;

  rows.flush();
  if (unlisted > 0) print_line(fmt::format("and {} more (--json lists all)", unlisted));
  print_seed_summary(report, arguments);
  advise(report, arguments, from_sql);
  for (const std::string& sku : unknown) {
    warn("unknown SKU '" + sku + "': the stock table has no quantity for it");
  }
  return unknown.empty() ? Exit::done : Exit::refused;
}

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
  std::vector<Line> stock = read_stock_input(arguments);
  if (names_a_file(arguments)) {
    // A delivery note often lists SKUs of which nothing came.
    std::erase_if(stock, [](const Line& line) { return line.quantity == 0; });
    if (stock.empty()) refuse("every quantity in the file is 0, so there is nothing to add");
  }
  const auto restock = [&](Inventory& inventory) {
    return inventory.restock_many(id, std::move(stock));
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
  std::vector<Line> stock = read_stock_input(arguments);
  const auto count = [&](Inventory& inventory) -> stockcas::OrderResult {
    stockcas::CountResult result = inventory.count(id, std::move(stock), as_of, {}, dry_run);
    if (!result.lines().empty() && !result.replay()) print_count(result.lines(), arguments);
    return result;
  };
  return apply(arguments, {"count " + id, count});
}

}  // namespace stockctl
