// The audit command.

#include <algorithm>
#include <array>

#include <stockcas/audit.hpp>

#include "stockctl/metrics.hpp"
#include "stockctl/outages.hpp"
#include "stockctl/output.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::AuditItem;
using stockcas::AuditReport;
using stockcas::AuditStatus;
using enum stockcas::AuditStatus;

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
  Gauge skus("stockcas_audit_skus", "status", "SKUs by status, before any repair.");
  for (const AuditStatus status : statuses)
    skus.add(count(report.found, status), to_string(status));
  skus.print();
  Gauge("stockcas_audit_repaired_skus", "", "SKUs that this audit repaired.")
      .add(report.repaired)
      .print();
  Gauge("stockcas_audit_timestamp_seconds", "", "When this audit ended.")
      .add_time(std::chrono::system_clock::now())
      .print();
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
  if (metrics) {
    print_metrics(report);
  } else {
    print_summary(report, json);
  }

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
