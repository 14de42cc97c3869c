// The commands that look after the order tables: init and prune.

#include <stockcas/prune.hpp>
#include <stockcas/schema.hpp>

#include "stockctl/output.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

Exit print_init_sql(const Arguments& arguments) {
  const stockcas::TableOptions tables = table_options(arguments);
  std::string sql;
  if (arguments.has("upgrade")) {
    sql = stockcas::upgrade_sql(tables);
  } else if (!arguments.has("events")) {
    sql = stockcas::schema_sql(tables);
  }
  if (arguments.has("events")) sql += stockcas::events_sql(tables);
  arguments.has("json") ? print_json("schema", {{"sql", sql}}) : print_text(sql);
  return Exit::done;
}

}  // namespace

Exit run_init(const Arguments& arguments) {
  if (arguments.has("print-sql")) return print_init_sql(arguments);
  prepare_to_write();
  const stockcas::TableOptions tables = table_options(arguments);
  const bool json = arguments.has("json");
  Fields summary;
  const auto report = [&](std::string_view field, bool changed, const char* did, const char* was) {
    if (changed) note_change();
    summary.emplace_back(field, changed);
    if (!json) print_line(changed ? did : was);
  };
  if (arguments.has("upgrade")) {
    report("upgraded", stockcas::upgrade(tables), "upgraded the tables to schema 2",
           "the tables have schema 2 already");
  } else {
    report("created", stockcas::init(tables), "created the tables", "the tables are there already");
  }
  if (arguments.has("events")) {
    report("events_enabled", stockcas::enable_events(tables), "turned events on",
           "events are on already");
  }
  if (json) print_json("summary", summary);
  return Exit::done;
}

Exit run_prune(const Arguments& arguments) {
  const bool dry_run = arguments.has("dry-run");
  const bool forget_ids = arguments.has("forget-ids");
  if (!dry_run) prepare_to_write();
  // A prune goes no further than the database's own clock.
  const stockcas::Time before = parse_time(arguments, "before", stockcas::Time::max);
  const stockcas::PruneReport report = stockcas::prune(
      table_options(arguments), before, {.dry_run = dry_run, .forget_ids = forget_ids});
  if (arguments.has("json")) {
    print_json("summary", {{"orders", report.orders},
                           {"movements", report.movements},
                           {"kept_for_limits", report.kept_for_limits},
                           {"kept_for_events", report.kept_for_events},
                           {"dry_run", dry_run},
                           {"forgotten_ids", report.forgotten_ids}});
  } else {
    print_line(fmt::format("{} {} and {}", dry_run ? "would prune" : "pruned",
                           count_of(report.orders, "order"),
                           count_of(report.movements, "movement")));
    if (forget_ids)
      print_line((dry_run ? "would forget " : "forgot ") +
                 count_of(report.forgotten_ids, "order id"));
    if (report.kept_for_limits > 0) {
      print_line("kept " + count_of(report.kept_for_limits, "order") +
                 " that a per-buyer limit counts");
    }
    if (report.kept_for_events > 0) {
      print_line("kept " + count_of(report.kept_for_events, "order") +
                 " with events not yet acknowledged");
    }
  }
  if (report.forgotten_ids > 0) {
    warn("a forgotten id is new again: a repeat of that order would be sold a second time");
  }
  return Exit::done;
}

}  // namespace stockctl
