// show and audit.

#include <algorithm>
#include <array>

#include <stockcas/audit.hpp>

#include "stockctl/output.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::AuditItem;
using stockcas::AuditReport;
using stockcas::AuditStatus;
using stockcas::StockLevel;
using enum stockcas::AuditStatus;

constexpr std::array statuses{ok, moving, missing, low, high, corrupt, negative, unavailable};

std::size_t count(const std::map<AuditStatus, std::size_t>& counts, AuditStatus status) {
  const auto found = counts.find(status);
  return found == counts.end() ? 0 : found->second;
}

/// Gives one line for each cache server that is down, however many SKUs it has.
class Outages {
 public:
  bool note(const StockLevel& level) {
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

Fields fields_of(const StockLevel& level) {
  return {{"sku", level.sku}, {"sql", level.sql}, {"cache", level.cache.available()}};
}

std::set<AuditStatus> parse_fail_on(const std::string& list) {
  std::set<AuditStatus> chosen;
  for (const std::string& name : split_list(list == "none" ? "" : list)) {
    const auto* status =
        std::ranges::find(statuses, name, [](AuditStatus s) { return to_string(s); });
    if (status == statuses.end() || *status == ok) {
      refuse(
          "--fail-on takes none, or some of moving,missing,low,high,corrupt,negative,unavailable; "
          "not '{}'",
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
    add(item.sql
            ? fmt::format("would set the cache to {}", std::max<stockcas::Quantity>(*item.sql, 0))
            : "would erase the cell");
  }
  if (!item.sql) add("no quantity in SQL");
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
  Fields fields = fields_of(item);
  fields.emplace_back("status", to_string(item.status));
  if (item.status != ok) {
    fields.emplace_back("repairable", item.repairable);
    fields.emplace_back("repaired", item.repaired);
  }
  if (item.ledger) {
    fields.emplace_back("external", ledger.external);
    fields.emplace_back("unbalanced_orders", ledger.unbalanced_orders);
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
  const auto gauge = [](std::string_view name, std::string_view help) {
    print_text(fmt::format("# HELP stockcas_audit_{0} {1}\n# TYPE stockcas_audit_{0} gauge\n", name,
                           help));
  };
  gauge("skus", "SKUs by status, before any repair.");
  for (const AuditStatus status : statuses) {
    print_line(fmt::format(R"(stockcas_audit_skus{{status="{}"}} {})", to_string(status),
                           count(report.found, status)));
  }
  gauge("repaired_skus", "SKUs that this audit repaired.");
  print_line(fmt::format("stockcas_audit_repaired_skus {}", report.repaired));
  gauge("timestamp_seconds", "When this audit ended.");
  print_line(fmt::format("stockcas_audit_timestamp_seconds {}",
                         std::chrono::system_clock::to_time_t(std::chrono::system_clock::now())));
}

/// The same audit of the same servers, with --repair.
std::string repair_command(const Arguments& arguments) {
  std::string command = same_stockctl(arguments);
  command += arguments.has("lower-only") ? " audit --repair --lower-only" : " audit --repair";
  if (arguments.typed.contains("settle")) command += " --settle " + arguments.get("settle");
  const auto dashed = [](const std::string& sku) { return sku.starts_with('-'); };
  if (std::ranges::any_of(arguments.operands, dashed)) command += " --";
  for (const std::string& sku : arguments.operands) command += " " + shell_quoted(sku);
  return command;
}

}  // namespace

Exit run_show(const Arguments& arguments) {
  const bool json = arguments.has("json");
  stockcas::Counter counter(cache_options(arguments));
  Table table({"SKU", "SQL", "CACHE", "HELD", "SOLD"});
  Outages outages;
  std::vector<std::string> unknown;
  Progress progress("reading");
  stockcas::show(
      table_options(arguments), counter, arguments.operands, [&](const StockLevel& level) {
        progress.step();
        if (!level.sql && !arguments.operands.empty()) unknown.push_back(level.sku);
        const stockcas::LedgerTotals ledger = level.ledger.value_or(stockcas::LedgerTotals());
        const bool unreadable =
            outages.note(level) || level.cache.reason() == stockcas::Reason::corrupt;
        if (json) {
          Fields fields = fields_of(level);
          fields.insert(fields.end(), {{"held", ledger.held}, {"sold", ledger.sold}});
          if (unreadable) fields.emplace_back("reason", to_string(level.cache.reason()));
          return print_json("item", fields);
        }
        table.add(
            {level.sku, level.sql,
             unreadable ? Value(to_string(level.cache.reason())) : Value(level.cache.available()),
             ledger.held, ledger.sold});
      });
  table.flush();
  for (const std::string& sku : unknown)
    warn("unknown SKU '" + sku + "': the stock table has no quantity for it");
  return outages.report();
}

Exit run_audit(const Arguments& arguments) {
  for (const char* name : {"lower-only", "dry-run"}) {
    if (arguments.has(name) && !arguments.has("repair")) refuse("--{} needs --repair", name);
  }
  const bool metrics = arguments.has("prometheus");
  if (metrics && arguments.typed.contains("json")) refuse("give --json or --prometheus, not both");
  const bool json = arguments.has("json") && !metrics;
  const bool dry_run = arguments.has("dry-run");
  const std::set<AuditStatus> fail_on = parse_fail_on(arguments.get("fail-on"));

  stockcas::Counter counter(cache_options(arguments));
  stockcas::AuditOptions options{.skus = arguments.operands,
                                 .repair = arguments.has("repair") && !dry_run,
                                 .lower_only = arguments.has("lower-only"),
                                 .settle = parse_duration(arguments, "settle")};
  Table table({"SKU", "SQL", "CACHE", "STATUS", "NOTE"});
  Outages outages;
  Progress progress("auditing");
  options.on_item = [&](const AuditItem& item) {
    progress.step();
    outages.note(item);
    if (json) print_item(item);
    const bool notable = (item.status != ok && item.status != unavailable) ||
                         (item.ledger && item.ledger->external != 0) || !options.skus.empty();
    if (json || metrics || !notable) return;
    table.add({item.sku, item.sql, item.cache.available(), to_string(item.status),
               note_for(item, dry_run)},
              item.status == ok || (item.repaired && item.status != negative) ? Tone::good
              : item.status == moving                                         ? Tone::notable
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
    warn("SKUs that are moving were left alone; repair them once their sales pause");
  }
  const auto failing = [&](AuditStatus status) { return count(report.unrepaired, status) > 0; };
  return std::max(exit, std::ranges::any_of(fail_on, failing) ? Exit::refused : Exit::done);
}

}  // namespace stockctl
