// The commands that report each SKU's stock in SQL and in the cache: show and audit.

#include <algorithm>
#include <array>
#include <iomanip>
#include <sstream>
#include <utility>

#include <stockcas/audit.hpp>

#include "stockctl/output.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::AuditItem;
using stockcas::AuditReport;
using stockcas::AuditStatus;
using stockcas::Quantity;
using stockcas::StockLevel;
using enum stockcas::AuditStatus;

/// Gives one line for each cache server that is down, however many SKUs it has.
class Outages {
 public:
  /// Whether the SKU's server is down.
  bool note(const stockcas::StockLevel& level) {
    if (exit_for(level.cache) != Exit::unavailable) return false;
    causes_.insert(level.cache.detail().empty() ? "the cache did not answer in time"
                                                : level.cache.detail());
    return true;
  }

  [[nodiscard]] Exit report() const {
    for (const std::string& cause : causes_) warn(cause);
    return causes_.empty() ? Exit::done : Exit::unavailable;
  }

 private:
  std::set<std::string> causes_;
};

/// Whether --prometheus was given. Throws std::invalid_argument if --json was typed too.
bool wants_metrics(const Arguments& arguments) {
  if (!arguments.has("prometheus")) return false;
  if (arguments.typed.contains("json")) refuse("give --json or --prometheus, not both");
  return true;
}

/// A label's value is an id, which cannot hold the line break that would also need an escape.
std::string label(std::string_view name, std::string_view value) {
  std::ostringstream text;
  text << '{' << name << '=' << std::quoted(value) << '}';
  return text.str();
}

std::optional<std::int64_t> in_seconds(std::optional<stockcas::Time> time) {
  return time ? std::optional(std::chrono::system_clock::to_time_t(*time)) : std::nullopt;
}

/// Gauges in Prometheus's text format. That wants all the samples of a gauge together, so they are
/// kept until `print`.
class Gauges {
 public:
  /// An absent value gives no sample.
  void add(std::string_view name, std::string_view help, std::optional<std::int64_t> value,
           std::string_view label = {}) {
    const std::size_t place = places_.emplace(name, places_.size()).first->second;
    std::string& text = texts_[place];
    if (text.empty()) text = fmt::format("# HELP {0} {1}\n# TYPE {0} gauge\n", name, help);
    if (value) text += fmt::format("{}{} {}\n", name, label, *value);
  }
  /// Ends with a gauge of the present time.
  void print(std::string_view name, std::string_view help) {
    add(name, help, in_seconds(std::chrono::system_clock::now()));
    for (const auto& [place, text] : texts_) print_text(text);
  }

 private:
  std::map<std::string_view, std::size_t> places_;  // in the order of first use
  std::map<std::size_t, std::string> texts_;
};

/// Zero for a SKU with no history, and nothing if the ledger cannot be read.
std::pair<std::optional<Quantity>, std::optional<Quantity>> held_and_sold(const StockLevel& level) {
  if (!level.ledger_known) return {};
  const stockcas::LedgerTotals totals = level.ledger.value_or(stockcas::LedgerTotals());
  return {totals.held, totals.sold};
}

bool knows_rules(const StockLevel& level) { return level.sql && level.rules_read_at; }

void add_gauges(Gauges& gauges, const StockLevel& level) {
  if (!level.sql) return;
  const std::string sku = label("sku", level.sku);
  const auto [held, sold] = held_and_sold(level);
  const auto& [per_buyer, opens, closes] = level.rules;
  gauges.add("stockcas_stock_available", "Units on sale, in SQL.", level.sql, sku);
  gauges.add("stockcas_stock_cached", "Units on sale, in the cache.", level.cache.available(), sku);
  gauges.add("stockcas_stock_held", "Units in holds.", held, sku);
  gauges.add("stockcas_stock_sold", "Units sold, less refunds.", sold, sku);
  if (!knows_rules(level)) return;
  gauges.add("stockcas_stock_open", "1 if the sale is open, else 0.", level.open ? 1 : 0, sku);
  gauges.add("stockcas_stock_per_buyer", "Units that one buyer may have.", per_buyer, sku);
  gauges.add("stockcas_stock_opens_seconds", "When the sale opens.", in_seconds(opens), sku);
  gauges.add("stockcas_stock_closes_seconds", "When the sale closes.", in_seconds(closes), sku);
}

/// Such as "open until 2030-11-12T00:00:00.000Z, 2 per buyer".
std::string sale_in_words(const StockLevel& level) {
  const auto& [per_buyer, opens, closes] = level.rules;
  std::string text = level.open ? "open" : "closed";
  if (!level.open && opens && (!closes || level.rules_read_at < closes)) {
    text = "opens " + format_time(*opens);
  }
  if (closes) text += (text == "closed" ? " since " : " until ") + format_time(*closes);
  if (per_buyer) text += fmt::format(", {} per buyer", *per_buyer);
  return text;
}

void print_level(const StockLevel& level, bool unreadable) {
  const auto [held, sold] = held_and_sold(level);
  Fields fields{{"sku", level.sku},
                {"sql", level.sql},
                {"cache", level.cache.available()},
                {"held", held},
                {"sold", sold}};
  if (unreadable) fields.emplace_back("reason", to_string(level.cache.reason()));
  fields.insert(fields.end(), {{"open", knows_rules(level) ? Value(level.open) : Value()},
                               {"per_buyer", level.rules.per_buyer},
                               {"opens", level.rules.opens},
                               {"closes", level.rules.closes}});
  print_json("item", fields);
}

Exit show_once(const Arguments& arguments, stockcas::Counter& counter) {
  const bool metrics = wants_metrics(arguments);
  const bool json = arguments.has("json") && !metrics;
  const bool watch = arguments.has("watch");
  Table table({"SKU", "SQL", "CACHE", "HELD", "SOLD"}, "SALE");
  Gauges gauges;
  Outages outages;
  std::vector<std::string> unknown;
  Progress progress("reading");
  // The screen is cleared as late as possible, so that it does not flicker.
  bool screen_is_stale = watch && !json;
  const auto refresh_screen = [&] {
    if (std::exchange(screen_is_stale, false))
      start_screen(format_time(std::chrono::system_clock::now()));
  };

  stockcas::show(
      table_options(arguments), counter, arguments.operands, [&](const StockLevel& level) {
        progress.step();
        refresh_screen();
        if (!level.sql && !arguments.operands.empty()) unknown.push_back(level.sku);
        const bool unreadable =
            outages.note(level) || level.cache.reason() == stockcas::Reason::corrupt;
        if (metrics) return add_gauges(gauges, level);
        if (json) return print_level(level, unreadable);
        const auto [held, sold] = held_and_sold(level);
        const bool describe = knows_rules(level) && (watch || level.rules != stockcas::Rules());
        table.add(
            {level.sku, level.sql,
             unreadable ? Value(to_string(level.cache.reason())) : Value(level.cache.available()),
             held, sold, describe ? sale_in_words(level) : ""});
      });
  refresh_screen();
  table.flush();
  if (metrics) gauges.print("stockcas_stock_timestamp_seconds", "When the stock was read.");
  for (const std::string& sku : unknown) {
    warn("unknown SKU '" + sku + "': the stock table has no quantity for it");
  }
  return outages.report();
}

constexpr std::array statuses{ok,      moving,   missing,     low,     high,
                              corrupt, negative, unavailable, orphaned};

std::size_t count(const std::map<AuditStatus, std::size_t>& counts, AuditStatus status) {
  const auto found = counts.find(status);
  return found == counts.end() ? 0 : found->second;
}

std::set<AuditStatus> parse_fail_on(const std::string& list) {
  std::set<AuditStatus> chosen;
  for (const std::string& name : split_list(list == "none" ? "" : list)) {
    const auto* status =
        std::ranges::find(statuses, name, [](AuditStatus s) { return to_string(s); });
    if (status == statuses.end() || *status == ok) {
      refuse(
          "--fail-on takes none, or some of moving,missing,low,high,corrupt,negative,unavailable,"
          "orphaned; not '{}'",
          name);
    }
    chosen.insert(*status);
  }
  return chosen;
}

std::string note_for(const AuditItem& item, bool dry_run) {
  std::string note;
  const auto add = [&](const std::string& part) { note += (note.empty() ? "" : "; ") + part; };
  if (item.repaired) add("repaired the cache");
  if (item.repairable && dry_run) {
    add(!item.sql ? "would erase the cell"
        : item.drift != 0
            ? fmt::format("would move the cache by {:+}", item.drift)
            : fmt::format("would set the cache to {}", std::max<stockcas::Quantity>(*item.sql, 0)));
  }
  if (!item.sql) add("no quantity in SQL");
  if (item.status == orphaned && item.ledger) {
    add(fmt::format("{} held, {} returned with nowhere to go", item.ledger->held,
                    item.ledger->stranded));
  }
  if (item.status == moving) {
    add(fmt::format("smallest gap {}",
                    std::abs(item.sql.value_or(0) - item.cache.available().value_or(0))));
  }
  if (item.ledger && item.ledger->external != 0)
    add(fmt::format("{:+} external", item.ledger->external));
  if (item.ledger && item.ledger->unbalanced_orders > 0) {
    add(count_of(item.ledger->unbalanced_orders, "order") + " at odds with the movements");
  }
  return note;
}

void print_item(const AuditItem& item) {
  const stockcas::LedgerTotals ledger = item.ledger.value_or(stockcas::LedgerTotals());
  Fields fields{{"sku", item.sku},
                {"sql", item.sql},
                {"cache", item.cache.available()},
                {"status", to_string(item.status)}};
  if (item.status != ok) {
    fields.emplace_back("repairable", item.repairable);
    fields.emplace_back("repaired", item.repaired);
    fields.emplace_back("drift", item.drift);
  }
  if (item.ledger) {
    fields.emplace_back("external", ledger.external);
    fields.emplace_back("unbalanced_orders", ledger.unbalanced_orders);
    fields.emplace_back("held", ledger.held);
    fields.emplace_back("stranded", ledger.stranded);
  }
  print_json("item", fields);
}

void print_summary(const AuditReport& report, bool json) {
  Fields fields{{"checked", report.checked}};
  std::string counts;
  for (const AuditStatus status : statuses) {
    const std::size_t found = count(report.found, status);
    fields.emplace_back(to_string(status), found);
    if (found > 0)
      counts += fmt::format("{}{} {}", counts.empty() ? ": " : ", ", found, to_string(status));
  }
  fields.emplace_back("repaired", report.repaired);
  fields.emplace_back("skipped", report.skipped);
  if (json) return print_json("summary", fields);
  if (report.repaired > 0) counts += fmt::format("; {} repaired", report.repaired);
  print_line("checked " + count_of(report.checked, "SKU") + counts);
}

void print_metrics(const AuditReport& report) {
  Gauges gauges;
  for (const AuditStatus status : statuses) {
    gauges.add("stockcas_audit_skus", "SKUs by status, before any repair.",
               count(report.found, status), label("status", to_string(status)));
  }
  gauges.add("stockcas_audit_repaired_skus", "SKUs that this audit repaired.", report.repaired);
  gauges.print("stockcas_audit_timestamp_seconds", "When this audit ended.");
}

/// The same audit of the same servers, with --repair.
std::string repair_command(const Arguments& arguments) {
  std::string command = same_stockctl(arguments);
  command += arguments.has("lower-only") ? " audit --repair --lower-only" : " audit --repair";
  if (arguments.has("cached-only")) command += " --cached-only";
  if (arguments.typed.contains("settle")) command += " --settle " + arguments.get("settle");
  const auto dashed = [](const std::string& sku) { return sku.starts_with('-'); };
  if (std::ranges::any_of(arguments.operands, dashed)) command += " --";
  for (const std::string& sku : arguments.operands) command += " " + shell_quoted(sku);
  return command;
}

}  // namespace

Exit run_show(const Arguments& arguments) {
  const bool watch = arguments.has("watch");
  if (wants_metrics(arguments) && watch) refuse("give --watch or --prometheus, not both");
  stockcas::Counter counter(cache_options(arguments));
  const auto once = [&] { return show_once(arguments, counter); };
  return watch ? repeat_every(std::chrono::seconds(1), once) : once();
}

Exit run_audit(const Arguments& arguments) {
  for (const char* name : {"lower-only", "dry-run"}) {
    if (arguments.has(name) && !arguments.has("repair")) refuse("--{} needs --repair", name);
  }
  const bool metrics = wants_metrics(arguments);
  const bool json = arguments.has("json") && !metrics;
  const bool dry_run = arguments.has("dry-run");
  const std::set<AuditStatus> fail_on = parse_fail_on(arguments.get("fail-on"));

  stockcas::Counter counter(cache_options(arguments));
  stockcas::AuditOptions options{.skus = arguments.operands,
                                 .repair = arguments.has("repair") && !dry_run,
                                 .lower_only = arguments.has("lower-only"),
                                 .settle = parse_duration(arguments, "settle"),
                                 .cached_only = arguments.has("cached-only")};
  if (options.repair) prepare_to_write();
  Table table({"SKU", "SQL", "CACHE", "STATUS", "NOTE"});
  Outages outages;
  Progress progress("auditing");
  options.on_item = [&](const AuditItem& item) {
    progress.step();
    outages.note(item);
    if (item.repaired) note_change();
    if (json) print_item(item);
    const bool notable = (item.status != ok && item.status != unavailable) ||
                         (item.ledger && item.ledger->external != 0) || !options.skus.empty();
    if (json || metrics || !notable) return;
    const bool in_sql =
        item.status == negative || item.status == orphaned;  // a repair leaves these
    table.add({item.sku, item.sql, item.cache.available(), to_string(item.status),
               note_for(item, dry_run)},
              item.status == ok || (item.repaired && !in_sql) ? Tone::good
              : item.status == moving                         ? Tone::notable
                                                              : Tone::bad);
  };
  const AuditReport report = stockcas::audit(table_options(arguments), counter, options);
  table.flush();
  metrics ? print_metrics(report) : print_summary(report, json);

  if (report.skipped > 0) {
    warn("passed over " + count_of(report.skipped, "row") +
         " with a key that is not a valid SKU; "
         "seed --dry-run lists them as skipped");
  }
  Exit exit = outages.report();
  if (report.repairable > report.repaired && options.repair) {
    const stockcas::Outcome health = counter.ping();
    warn("the cache did not take every repair; " +
         (health.applied() ? "it may be too small" : health.detail()));
    exit = Exit::unavailable;
  } else if (report.repairable > report.repaired) {
    warn("to repair the cache, run: " + repair_command(arguments));
  }
  if (options.repair && count(report.found, moving) > 0) {
    warn("SKUs that are moving were left alone, because their sales can explain the gap");
  }
  if (count(report.found, orphaned) > 0) {
    warn(
        "an orphaned SKU has orders but no row; restore the row, or cancel its holds and seed it "
        "again");
  }
  const auto failing = [&](AuditStatus status) { return count(report.unrepaired, status) > 0; };
  return std::max(exit, std::ranges::any_of(fail_on, failing) ? Exit::refused : Exit::done);
}

}  // namespace stockctl
