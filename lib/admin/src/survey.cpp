#include "admin/src/survey.hpp"

#include <future>
#include <utility>

#include "core/src/require.hpp"

namespace stockcas::detail {
namespace {

std::vector<std::string> skus_of(const Survey::Page& page) {
  std::vector<std::string> skus;
  skus.reserve(page.size());
  for (const StockLevel& level : page) skus.push_back(level.sku);
  return skus;
}

}  // namespace

Survey::Survey(const TableOptions& options, Counter& counter)
    : options_(options),
      counter_(counter),
      database_(database_for(options)),
      rows_(inspect_stock(database_, options)),
      tables_(database_.dialect(), options.table_prefix),
      session_(database_, sql::Access::read),
      has_movements_(has_movements()) {}

sql::Result Survey::query(sql::Session& session, const sql::Statement& statement) {
  return session.insist(options_.timeout,
                        [&](sql::Connection& connection) { return connection.run(statement); });
}

bool Survey::has_movements() {
  return session_.insist(options_.timeout, [&](sql::Connection& connection) {
    try {
      return read_layout_if_related(connection, options_).version > 0 &&
             !connection.run({"SELECT 1 FROM " + tables_.movements + " LIMIT 1"}).rows.empty();
    } catch (const sql::Error& error) {
      if (error.fault != sql::Fault::denied) throw;
      return false;  // a reader with rights to the stock table alone
    }
  });
}

void Survey::scan(std::span<const std::string> skus, const Visit& visit, const Skip& skip) {
  // One page is read from the cache while the one before is visited, and the next read from SQL.
  std::future<Page> reading;
  const auto finish = [&](std::future<Page> read) {
    if (!read.valid()) return;
    Page page = read.get();
    read_ledger(page);
    visit(std::move(page));
  };
  const auto with_cache = [this](Page page) {
    read_cache(page);
    return page;
  };
  const auto start = [&](Page page) {
    finish(std::exchange(reading, std::async(std::launch::async, with_cache, std::move(page))));
  };
  scan_sql(skus, start, skip);
  finish(std::move(reading));
}

void Survey::scan_sql(std::span<const std::string> skus, const Visit& visit, const Skip& skip) {
  if (!skus.empty()) {
    for (const std::string& sku : skus) require_id("SKU", sku);
    return in_pages(skus, [&](auto some) { visit(read_sql(some)); });
  }
  for (std::optional<std::string> after;;) {
    const sql::Result result = query(session_, rows_.page(after, page_size));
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

Survey::Page Survey::read_sql(std::span<const std::string> skus) {
  StringMap<std::optional<Quantity>> quantities;
  for (const sql::Row& stored : query(session_, rows_.select(skus, Lock::no)).rows) {
    StockRow row = StockRows::parse(stored);
    quantities.emplace(std::move(row.sku), row.quantity);
  }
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

void Survey::read_ledger(Page& page) {
  if (!has_movements_ || page.empty()) return;
  const auto [first, last] = std::ranges::minmax_element(page, {}, &StockLevel::sku);
  const sql::Statement any{
      "SELECT 1 FROM " + tables_.movements + " WHERE sku BETWEEN ? AND ? LIMIT 1",
      {first->sku, last->sku}};
  if (query(session_, any).rows.empty()) return;

  // The sum and the quantity come from one statement, or a sale between two would look external.
  const std::string of_sku = " FROM " + tables_.movements + " m WHERE m.sku = " + rows_.sku_bytes();
  const std::string sums = ", (SELECT SUM(m.delta)" + of_sku +
                           " AND m.balance IS NOT NULL), (SELECT m.balance - m.delta" + of_sku +
                           " ORDER BY m.id LIMIT 1)";
  StringMap<LedgerTotals> totals;
  std::vector<std::string> moved;
  for (const sql::Row& stored :
       query(patient_session_, rows_.select(skus_of(page), Lock::no, sums)).rows) {
    const auto sum = stored.number(StockRows::columns);
    if (!sum) continue;
    const Quantity expected = stored.number(StockRows::columns + 1).value_or(0) + *sum;
    const StockRow row = StockRows::parse(stored);
    totals[row.sku].external = row.quantity.value_or(expected) - expected;
    moved.push_back(row.sku);
  }
  if (moved.empty()) return;

  // An order that stands has units out of stock; one that has ended has given them all back.
  sql::Statement orders{
      "SELECT t.sku, SUM(CASE WHEN o.state = 'held' THEN t.units ELSE 0 END),"
      " SUM(CASE WHEN o.state = 'sold' THEN t.units ELSE 0 END),"
      " SUM(CASE WHEN o.state = 'held' AND t.units > 0 OR o.state = 'sold' AND t.units >= 0"
      " OR o.state IN ('cancelled', 'expired', 'refunded') AND t.units = 0 THEN 0 ELSE 1 END)"
      " FROM (SELECT sku, order_id, -SUM(delta) AS units FROM " +
      tables_.movements + " WHERE sku IN "};
  orders.append_list(moved).append(
      " AND order_id IS NOT NULL GROUP BY sku, order_id) t LEFT JOIN " + tables_.orders +
      " o ON o.id = t.order_id GROUP BY t.sku");
  for (const sql::Row& row : query(patient_session_, orders).rows) {
    LedgerTotals& total = totals[row.text(0)];
    total.held = row.number(1).value_or(0);
    total.sold = row.number(2).value_or(0);
    total.unbalanced_orders = static_cast<std::size_t>(row.number(3).value_or(0));
  }
  for (StockLevel& level : page) {
    if (const auto total = totals.find(level.sku); total != totals.end())
      level.ledger = total->second;
  }
}

}  // namespace stockcas::detail
