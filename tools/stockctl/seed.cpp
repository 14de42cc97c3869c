// The seed command.

#include <stockcas/seed.hpp>

#include "stockctl/output.hpp"
#include "stockctl/stock_input.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::SeedAction;

/// The table shows this many SKUs for each action. JSON and a dry run show them all.
constexpr std::size_t rows_shown = 50;

void print_seed_summary(const stockcas::SeedReport& report, const Arguments& arguments) {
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
  StockInput input = read_stock_input(for_input);

  const bool json = arguments.has("json");
  stockcas::SeedOptions options{.overwrite = arguments.has("overwrite"),
                                .create = arguments.has("create"),
                                .dry_run = arguments.has("dry-run")};
  Table rows({"SKU", "OLD", "NEW", "ACTION"});
  std::map<SeedAction, std::size_t> seen;
  std::size_t unlisted = 0;
  std::vector<std::string> unknown;
  Progress progress("seeding");
  if (input.lines.size() > 20'000) progress.show();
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
               : stockcas::seed(table, counter, std::move(input.lines), options);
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

}  // namespace stockctl
