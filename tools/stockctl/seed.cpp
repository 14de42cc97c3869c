// init and seed.

#include <filesystem>
#include <fstream>
#include <iostream>

#include <stockcas/schema.hpp>
#include <stockcas/seed.hpp>

#include "stockctl/output.hpp"
#include "stockctl/stock_file/stock_file.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::Line;
using stockcas::SeedAction;

/// Of each kind of row, a table shows only so many. JSON and a dry run show all.
constexpr std::size_t rows_shown = 50;

bool names_a_file(const Arguments& arguments) {
  if (arguments.operands.size() != 1) return false;
  const std::string& operand = arguments.operands.front();
  std::error_code unreadable;
  return operand.find('=') == operand.npos || std::filesystem::exists(operand, unreadable);
}

StockFile read_stock(const Arguments& arguments) {
  const StockFileOptions options{
      .encoding = arguments.has("encoding") ? arguments.get("encoding") : "UTF-8",
      .sku_header = arguments.get_or_empty("sku-header"),
      .quantity_header = arguments.get_or_empty("quantity-header"),
      .sum_duplicates = arguments.has("sum-duplicates"),
      .skip_invalid = arguments.has("skip-invalid")};
  const std::string& path = arguments.operands.front();
  std::ifstream opened = path == "-" ? std::ifstream() : open_file(path);
  StockFile file = read_stock_file(path == "-" ? std::cin : opened, options);

  for (const RowNote& note : file.refused) warn(fmt::format("line {}: {}", note.line, note.text));
  if (!file.refused.empty())
    refuse("{} refused; nothing was changed", count_of(file.refused.size(), "row"));
  for (const RowNote& note : file.skipped)
    warn(fmt::format("line {}: skipped: {}", note.line, note.text));
  return file;
}

void print_summary(const stockcas::SeedReport& report, const Arguments& arguments) {
  const bool dry_run = arguments.has("dry-run");
  if (arguments.has("json")) {
    return print_json("summary", {{"created", report.created},
                                  {"overwritten", report.overwritten},
                                  {"kept", report.kept},
                                  {"skipped", report.skipped},
                                  {"cells_loaded", report.cells_loaded},
                                  {"dry_run", dry_run}});
  }
  print_line(fmt::format(
      "{} created, {} overwritten, {} kept{}; {}", report.created, report.overwritten, report.kept,
      report.skipped > 0 ? fmt::format(", {} skipped", report.skipped) : "",
      count_of(report.cells_loaded, "cache cell") +
          (dry_run ? " to load; a dry run, so nothing was changed" : " loaded")));
}

}  // namespace

Exit run_init(const Arguments& arguments) {
  const bool json = arguments.has("json");
  if (arguments.has("print-sql")) {
    const std::string sql = stockcas::schema_sql(table_options(arguments));
    json ? print_json("schema", {{"sql", sql}}) : print_raw(sql);
  } else {
    const bool created = stockcas::init(table_options(arguments));
    json ? print_json("summary", {{"created", created}})
         : print_line(created ? "created the tables" : "the tables are there already");
  }
  return Exit::done;
}

Exit run_seed(const Arguments& arguments) {
  const bool from_file = names_a_file(arguments);
  const bool from_sql = arguments.operands.empty();
  for (const char* name :
       {"encoding", "sku-header", "quantity-header", "sum-duplicates", "skip-invalid"}) {
    if (arguments.has(name) && !from_file) refuse("--{} needs a stock file", name);
  }
  for (const char* name : {"overwrite", "create"}) {
    if (arguments.has(name) && from_sql) refuse("--{} needs a stock file, or SKU=QTY", name);
  }
  const stockcas::TableOptions table = table_options(arguments);
  stockcas::Counter counter(cache_options(arguments));
  StockFile file;
  if (from_file) file = read_stock(arguments);
  std::vector<Line> stock = from_file ? std::move(file.stock) : parse_lines(arguments.operands);

  const bool json = arguments.has("json");
  stockcas::SeedOptions options{.overwrite = arguments.has("overwrite"),
                                .create = arguments.has("create"),
                                .dry_run = arguments.has("dry-run")};
  Table rows({"SKU", "OLD", "NEW", "ACTION"});
  std::map<SeedAction, std::size_t> seen;
  std::size_t unlisted = 0;
  Progress progress("seeding");
  if (stock.size() > 20'000) progress.show();
  options.on_item = [&](const stockcas::SeedItem& item) {
    progress.step();
    const std::string_view action = to_string(item.action);
    if (json) {
      print_json(
          "item",
          {{"sku", item.sku}, {"action", action}, {"old", item.before}, {"new", item.after}});
    } else if (options.dry_run || ++seen[item.action] <= rows_shown) {
      rows.add({item.sku, item.before, item.after, action},
               item.action == SeedAction::created ? Tone::plain : Tone::notable);
    } else {
      ++unlisted;
    }
  };
  const stockcas::SeedReport report =
      from_sql ? stockcas::seed_cache(table, counter, options)
               : stockcas::seed(table, counter, std::move(stock), options);
  for (const std::string& sku : report.blocked_by_holds) {
    warn(fmt::format("'{}' has holds: confirm, cancel or expire them first; nothing was changed",
                     sku));
  }
  if (!report.blocked_by_holds.empty()) return Exit::refused;

  rows.flush();
  if (unlisted > 0) print_line(fmt::format("and {} more (--json lists all)", unlisted));
  if (from_file && !json) {
    print_line(
        fmt::format("read the columns '{}' and '{}'", file.sku_header, file.quantity_header));
  }
  print_summary(report, arguments);
  if (report.cells_differing > 0) {
    warn("the cache and SQL differ for " + count_of(report.cells_differing, "kept SKU") +
         "; run stockctl audit --repair");
  }
  if (!from_sql && !json && report.kept + report.skipped > 0) {
    warn("SKUs that exist keep their quantity; --overwrite replaces it, and restock adds to it");
  }
  return Exit::done;
}

}  // namespace stockctl
