#include "admin/survey.hpp"

#include <future>
#include <memory>
#include <set>
#include <system_error>
#include <utility>

#include "core/require.hpp"

namespace stockcas::detail {

Survey::Survey(const TableOptions& options, Counter& counter)
    : options_(options),
      counter_(counter),
      database_(database_for(options)),
      rows_(inspect_stock(database_, options)) {}

std::optional<Summaries> Survey::open_ledger() {
  return query([&](sql::Connection& connection) -> std::optional<Summaries> {
    const Layout layout = read_layout_if_allowed(connection, options_);
    if (layout.version == 0) return std::nullopt;
    return Summaries(connection, layout);
  });
}

void Survey::scan(Purpose purpose, std::span<const std::string> skus, const Visit& visit,
                  const Skip& skip) {
  const std::optional<Summaries> ledger = open_ledger();
  const auto finish = [&](std::future<Page> read) {
    if (!read.valid()) return;
    Page page = read.get();
    if (ledger) add_ledger(*ledger, page, purpose);
    visit(std::move(page));
  };

  // One page is read from the cache while the one before is visited, and the next read from SQL.
  std::future<Page> reading;
  const auto start = [&](Page page) {
    const auto with_cache = [this, shared = std::make_shared<Page>(std::move(page))] {
      read_cache(*shared);
      return std::move(*shared);
    };
    std::future<Page> next;
    try {
      next = std::async(std::launch::async, with_cache);
    } catch (const std::system_error&) {
      next = std::async(std::launch::deferred, with_cache);  // no thread can be had
    }
    finish(std::exchange(reading, std::move(next)));
  };
  scan_sql(skus, start, skip);
  finish(std::move(reading));
}

void Survey::scan_orphans(const Visit& visit) {
  const std::optional<Summaries> ledger = open_ledger();
  if (!ledger) return;
  for (std::string after;;) {
    const std::vector<std::string> skus =
        query([&](auto& connection) { return ledger->moved_after(connection, after); });
    if (skus.empty()) return;
    after = skus.back();

    const auto rows = read_rows(skus);
    Page page;
    for (const std::string& sku : skus) {
      if (!rows.contains(sku)) page.push_back({sku});
    }
    add_ledger(*ledger, page, Purpose::orphans);
    std::erase_if(page, std::not_fn(is_orphaned));
    if (page.empty()) continue;
    read_cache(page);
    visit(std::move(page));
  }
}

void Survey::scan_sql(std::span<const std::string> skus, const Visit& visit, const Skip& skip) {
  if (!skus.empty()) {
    std::set<std::string_view> seen;
    std::vector<std::string> distinct;
    for (const std::string& sku : skus) {
      require_id("SKU", sku);
      if (seen.insert(sku).second) distinct.push_back(sku);
    }
    return in_pages(std::span(distinct), [&](auto some) { visit(read_sql(some)); });
  }
  for (std::optional<std::string> after;;) {
    const sql::Result result =
        query([&](auto& connection) { return connection.run(rows_.page(after, page_size)); });
    Page page;
    page.reserve(result.rows.size());
    for (const sql::Row& stored : result.rows) {
      StockRow row = StockRows::parse(stored);
      if (id_problem(row.sku) || !rows_.can_hold(row.sku)) {
        skip(row);
      } else {
        page.push_back({std::move(row.sku), row.quantity});
      }
    }
    visit(std::move(page));
    if (result.rows.size() < page_size || after == result.rows.back().text(0)) return;
    after = result.rows.back().text(0);
  }
}

StringMap<std::optional<Quantity>> Survey::read_rows(std::span<const std::string> skus) {
  const sql::Result result =
      query([&](auto& connection) { return connection.run(rows_.select(skus, Lock::no)); });
  StringMap<std::optional<Quantity>> quantities;
  for (const sql::Row& stored : result.rows) {
    StockRow row = StockRows::parse(stored);
    quantities.emplace(std::move(row.sku), row.quantity);
  }
  return quantities;
}

Survey::Page Survey::read_sql(std::span<const std::string> skus) {
  auto quantities = read_rows(skus);
  Page page;
  for (const std::string& sku : skus) page.push_back({sku, quantities[sku]});
  return page;
}

void Survey::read_cache(Page& page) {
  std::vector<StockResult> cells = counter_.peek_many(skus_of(page));
  for (std::size_t i = 0; i < page.size(); ++i) {
    if (cells[i].reason() == Reason::misconfigured) {
      throw ConfigError(in_quotes(page[i].sku) + ": " + cells[i].detail());
    }
    page[i].cache = std::move(cells[i]);
  }
}

void Survey::add_ledger(const Summaries& ledger, Page& page, Purpose purpose) {
  const auto summaries = patient_session_.run_with_retries(options_.timeout, [&](auto& connection) {
    return ledger.read(connection, skus_of(page), CheckOrders(purpose == Purpose::audit));
  });
  for (StockLevel& level : page) {
    level.ledger_known = true;
    const auto summary = summaries.find(level.sku);
    if (summary == summaries.end()) continue;
    level.ledger = summary->second.totals;
    if (purpose != Purpose::audit) level.sql = summary->second.quantity;
  }
  if (purpose != Purpose::show) return;
  query([&](sql::Connection& connection) { return ledger.read_rules(connection, page); });
}

}  // namespace stockcas::detail
