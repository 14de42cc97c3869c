// The show command: a table, JSON or metrics of each SKU's stock and rules.

#include <utility>

#include <stockcas/audit.hpp>

#include "stockctl/metrics.hpp"
#include "stockctl/outages.hpp"
#include "stockctl/output.hpp"
#include "stockctl/repeat.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::StockLevel;

/// Units held or sold: zero for a SKU with no history, and nothing if the ledger cannot be read.
std::optional<stockcas::Quantity> ledger_units(const StockLevel& level,
                                               stockcas::Quantity stockcas::LedgerTotals::*total) {
  if (!level.ledger_known) return std::nullopt;
  return level.ledger.value_or(stockcas::LedgerTotals()).*total;
}
auto units_held(const StockLevel& level) {
  return ledger_units(level, &stockcas::LedgerTotals::held);
}
auto units_sold(const StockLevel& level) {
  return ledger_units(level, &stockcas::LedgerTotals::sold);
}

bool knows_rules(const StockLevel& level) { return level.sql && level.rules_read_at; }

class StockGauges {
 public:
  void add(const StockLevel& level) {
    if (!level.sql) return;
    available_.add(level.sql, level.sku);
    cached_.add(level.cache.available(), level.sku);
    held_.add(units_held(level), level.sku);
    sold_.add(units_sold(level), level.sku);
    if (knows_rules(level)) open_.add(level.open ? 1 : 0, level.sku);
    per_buyer_.add(level.rules.per_buyer, level.sku);
    opens_.add_time(level.rules.opens, level.sku);
    closes_.add_time(level.rules.closes, level.sku);
  }

  void print() const {
    for (const Gauge* gauge :
         {&available_, &cached_, &held_, &sold_, &open_, &per_buyer_, &opens_, &closes_}) {
      gauge->print();
    }
    Gauge("stockcas_stock_timestamp_seconds", "", "When the stock was read.")
        .add_time(std::chrono::system_clock::now())
        .print();
  }

 private:
  Gauge available_{"stockcas_stock_available", "sku", "Units on sale, in SQL."};
  Gauge cached_{"stockcas_stock_cached", "sku", "Units on sale, in the cache."};
  Gauge held_{"stockcas_stock_held", "sku", "Units in holds."};
  Gauge sold_{"stockcas_stock_sold", "sku", "Units sold, less refunds."};
  Gauge open_{"stockcas_stock_open", "sku", "1 if the sale is open, else 0."};
  Gauge per_buyer_{"stockcas_stock_per_buyer", "sku", "Units that one buyer may have."};
  Gauge opens_{"stockcas_stock_opens_seconds", "sku", "When the sale opens."};
  Gauge closes_{"stockcas_stock_closes_seconds", "sku", "When the sale closes."};
};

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
  Fields fields{{"sku", level.sku},
                {"sql", level.sql},
                {"cache", level.cache.available()},
                {"held", units_held(level)},
                {"sold", units_sold(level)}};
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
  StockGauges gauges;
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
        if (metrics) return gauges.add(level);
        if (json) return print_level(level, unreadable);
        const bool describe = knows_rules(level) && (watch || level.rules != stockcas::Rules());
        table.add(
            {level.sku, level.sql,
             unreadable ? Value(to_string(level.cache.reason())) : Value(level.cache.available()),
             units_held(level), units_sold(level), describe ? sale_in_words(level) : ""});
      });
  refresh_screen();
  table.flush();
  if (metrics) gauges.print();
  for (const std::string& sku : unknown) {
    warn("unknown SKU '" + sku + "': the stock table has no quantity for it");
  }
  return outages.report();
}

}  // namespace

Exit run_show(const Arguments& arguments) {
  const bool watch = arguments.has("watch");
  if (wants_metrics(arguments) && watch) refuse("give --watch or --prometheus, not both");
  stockcas::Counter counter(cache_options(arguments));
  const auto once = [&] { return show_once(arguments, counter); };
  return watch ? repeat_every(std::chrono::seconds(1), once) : once();
}

}  // namespace stockctl
