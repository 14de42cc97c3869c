#include "ledger/survey.hpp"

#include <cassert>
#include <set>
#include <utility>

#include "core/require.hpp"
#include "ledger/stored.hpp"
#include "ledger/totals.hpp"
#include "sql/lists.hpp"

namespace stockcas::detail {
namespace {

// A summary is read by one statement, so that no sale can fall between two of its numbers. That
// statement is a UNION. Each row has the columns of a stock row, then the name of the part that it
// comes from, then that part's three numbers.
constexpr std::size_t part_column = StockRows::columns;

sql::Statement& add_part(sql::Statement& query, const std::string& sku, const std::string& part) {
  return query.append(" UNION ALL SELECT " + sku + ", 0, 0, '" + part + "', ");
}

/// What the movements `m` add to the stock row, to the stranded units and to those of orders.
std::string movement_sums() {
  return "SUM(" + std::string(stock_change) +
         ") AS net,"
         " SUM(CASE WHEN m.balance IS NULL THEN m.delta ELSE 0 END) AS stranded, SUM(" +
         std::string(order_change) + ") AS ordered";
}

/// All that the parts say of one SKU.
struct SummaryParts {
  std::optional<Quantity> quantity;
  std::optional<Quantity> expected;  // what the quantity would be with no external change
  bool has_checkpoint = false;
  Quantity ordered = 0;  // units held or sold
  LedgerTotals totals;

  void add(const sql::Row& row) {
    const std::string& part = row.text(part_column);
    const auto number = [&](std::size_t i) { return row.number(part_column + i).value_or(0); };
    if (part == "row") {
      quantity = StockRows::parse(row).quantity;
    } else if (part == "held") {
      totals.held = number(1);
      totals.unbalanced_orders = static_cast<std::size_t>(number(2));
    } else {
      expected = expected.value_or(0) + number(1);
      totals.stranded += number(2);
      ordered += number(3);
      has_checkpoint |= part == "checkpoint";
    }
  }

  void fill(StockLevel& level) const {
    if (!expected) return;
    level.sql = quantity;
    level.ledger = totals;
    level.ledger->sold = ordered - totals.held;
    if (!quantity) return;
    level.ledger->external = *quantity - *expected;
    level.ledger->stranded = 0;
  }
};

}  // namespace

sql::Database patient_database(const TableOptions& options) {
  return {options.database,
          std::max<std::chrono::milliseconds>(options.io_timeout, std::chrono::minutes(10))};
}

Summaries::Summaries(sql::Connection& connection, const Layout& layout)
    : dialect_(&connection.dialect()),
      tables_(*dialect_, layout.options.table_prefix),
      rows_(connection, layout.options) {
  assert(layout.version > 0);
  const sql::Statement holds{"SELECT COUNT(*) FROM " + tables_.orders + " WHERE expires_at > 0"};
  live_holds_ = connection.run(holds).rows.front().number(0).value_or(0);
}

void Summaries::read(sql::Connection& connection, std::span<StockLevel> levels,
                     CheckOrders check) const {
  const std::vector<std::string> skus = skus_of(levels);
  std::vector<sql::Statement> probes(2);
  probes[0]
      .append("SELECT COUNT(*) FROM (SELECT sku FROM " + tables_.movements + tables_.by_sku +
              " WHERE sku")
      .add(sql::in(*dialect_, skus))
      .append(" ORDER BY sku LIMIT ?) m", {live_holds_ + 1});
  probes[1]
      .append("SELECT sku, through_id FROM " + tables_.totals + " WHERE sku")
      .add(sql::in(*dialect_, skus));
  const std::vector<sql::Result> probed = connection.run(probes);
  const std::int64_t movements = probed[0].rows.front().number(0).value_or(0);
  // Most pages of a large catalogue have no history at all.
  if (movements == 0 && probed[1].rows.empty()) return;

  Checkpoints checkpoints;
  for (const sql::Row& row : probed[1].rows) checkpoints[row.text(0)] = row.number(1).value_or(0);
  std::vector<std::string> without = skus;
  std::erase_if(without, [&](const std::string& sku) { return checkpoints.contains(sku); });

  sql::Statement query = rows_.select(skus, Lock::no, ", 'row', 0, 0, 0");
  add_part(query, "sku", "checkpoint").append("balance, 0, ordered FROM " + tables_.totals);
  query.append(" WHERE sku").add(sql::in(*dialect_, skus));
  add_since_checkpoints(query, skus, checkpoints);
  add_from_start(query, without);
  // The units on hold are found from these SKUs' orders or from all the live holds, whichever are
  // fewer. So neither a long history nor the holds of a large catalogue are read for every page.
  if (check == CheckOrders::yes || movements <= live_holds_) {
    add_every_order(query, skus);
  } else {
    add_part(query, "h.sku", "held")
        .append("h.units, 0, 0 FROM (" + select_held_units(*dialect_, tables_) + ") h");
    // SUBSTR hides the SKU from its index, or the planner could start there and walk all its sales.
    query.append(" WHERE SUBSTR(h.sku, 1)").add(sql::in(*dialect_, skus));
  }
  StringMap<SummaryParts> parts;
  for (const sql::Row& row : connection.run(query).rows) parts[row.text(0)].add(row);

  for (const std::string& sku : without) {
    // It got its first checkpoint after the probe, so its history may have been pruned since.
    if (parts[sku].has_checkpoint) return read(connection, levels, check);
  }
  for (StockLevel& level : levels) parts[level.sku].fill(level);
}

void Summaries::add_since_checkpoints(sql::Statement& query, Skus skus,
                                      const Checkpoints& checkpoints) const {
  if (checkpoints.empty()) return;
  add_part(query, "t.sku", "since").append(movement_sums());
  const std::string totals = tables_.totals + " t";
  const std::string movements = tables_.movements + " m" + tables_.by_sku;
  const std::string_view later = " ON m.sku = t.sku AND m.id > t.through_id";
  if (dialect_ == &sql::mysql_dialect) {
    // MySQL reads a range of an index only between constants, so it is given the ids that the probe
    // saw. A checkpoint can only have moved forward since then.
    query.append(" FROM " + movements + " STRAIGHT_JOIN " + totals).append(later);
    std::string_view separator = " WHERE ";
    for (const auto& [sku, id] : checkpoints) {
      query.append(std::exchange(separator, " OR ")).append("m.sku = ? AND m.id > ?", {sku, id});
    }
  } else {
    // This means the same, but leaves PostgreSQL no way to read all later movements by their ids.
    const std::string_view by_pair = " ON (m.sku, m.id) > (t.sku, t.through_id) AND m.sku <= t.sku";
    query.append(" FROM " + totals + " LEFT JOIN " + movements);
    query.append(dialect_ == &sql::postgres_dialect ? by_pair : later);
    query.append(" WHERE t.sku").add(sql::in(*dialect_, skus));
  }
  query.append(" GROUP BY t.sku");
}

void Summaries::add_from_start(sql::Statement& query, Skus skus) const {
  if (skus.empty()) return;
  add_part(query, "s.sku", "start")
      .append("COALESCE(f.balance - f.delta, 0) + s.net, s.stranded, s.ordered")
      .append(" FROM (SELECT m.sku, MIN(m.id) AS first_id, " + movement_sums())
      .append(" FROM " + tables_.movements + " m" + tables_.by_sku + " WHERE m.sku")
      .add(sql::in(*dialect_, skus))
      .append(" GROUP BY m.sku) s JOIN " + tables_.movements + " f ON f.id = s.first_id");
}

void Summaries::add_every_order(sql::Statement& query, Skus skus) const {
  // A sold order has units out of stock, and one that has ended has given them all back. Any of
  // them may have none of a SKU that was amended away. SUBSTR keeps PostgreSQL off the index on
  // order ids, which it would read whole.
  add_part(query, "t.sku", "held")
      .append(
          "SUM(CASE WHEN o.state = 'held' THEN t.units ELSE 0 END),"
          " SUM(CASE WHEN o.state = 'held' AND (t.units > 0 OR t.units = 0 AND t.amends > 0)"
          " OR o.state = 'sold' AND t.units >= 0"
          " OR o.state IN ('cancelled', 'expired', 'refunded') AND t.units = 0 THEN 0 ELSE 1 END), "
          "0")
      .append(" FROM (SELECT m.sku, SUBSTR(m.order_id, 1) AS order_id, SUM(")
      .append(order_change)
      .append(") AS units,")
      .append(" SUM(CASE WHEN m.kind = 'amend' THEN 1 ELSE 0 END) AS amends")
      .append(" FROM " + tables_.movements + " m" + tables_.by_sku + " WHERE m.sku")
      .add(sql::in(*dialect_, skus))
      .append(" AND SUBSTR(m.order_id, 1) IS NOT NULL GROUP BY 1, 2) t")
      .append(" LEFT JOIN " + tables_.orders + " o ON o.id = t.order_id GROUP BY t.sku");
}

std::vector<std::string> Summaries::moved_after(sql::Connection& connection,
                                                const std::string& sku) const {
  const sql::Statement query{"SELECT DISTINCT sku FROM (SELECT sku FROM " + tables_.movements +
                                 " WHERE sku > ? ORDER BY sku LIMIT 1000) m ORDER BY sku",
                             {sku}};
  std::vector<std::string> skus;
  for (const sql::Row& row : connection.run(query).rows) skus.push_back(row.text(0));
  return skus;
}

Survey::Survey(const TableOptions& options)
    : options_(options),
      layout_(query([&](auto& connection) { return read_layout_if_allowed(connection, options); })),
      rows_(query([&](auto& connection) { return StockRows(connection, layout_.options); })) {
  if (layout_.version == 0) return;
  ledger_ = query([&](auto& connection) { return Summaries(connection, layout_); });
}

void Survey::scan(std::span<const std::string> skus, const Visit& visit, const Skip& skip) {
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

void Survey::scan_rowless(const Visit& visit) {
  if (!ledger_) return;
  for (std::string after;;) {
    const auto skus =
        query([&](auto& connection) { return ledger_->moved_after(connection, after); });
    if (skus.empty()) return;
    after = skus.back();
    Page page = read_sql(skus);
    std::erase_if(page, [](const StockLevel& level) { return level.sql.has_value(); });
    visit(std::move(page));
  }
}

Survey::Page Survey::read_sql(std::span<const std::string> skus) {
  const sql::Result result =
      query([&](auto& connection) { return connection.run(rows_.select(skus, Lock::no)); });
  StringMap<std::optional<Quantity>> quantities;
  for (const sql::Row& stored : result.rows) {
    StockRow row = StockRows::parse(stored);
    quantities.emplace(std::move(row.sku), row.quantity);
  }
  Page page;
  for (const std::string& sku : skus) page.push_back({sku, quantities[sku]});
  return page;
}

void Survey::read_ledger(Page& page, CheckOrders check) {
  if (page.empty() || !ledger_) return;
  patient_session_.run_with_retries(options_.timeout, [&](sql::Connection& connection) {
    ledger_->read(connection, page, check);
    return true;
  });
  for (StockLevel& level : page) level.ledger_known = true;
}

void Survey::read_rules(Page& page) {
  if (!ledger_) return;
  const sql::Dialect& dialect = database_.dialect();
  std::vector<sql::Statement> queries{{"SELECT " + std::string(dialect.clock)},
                                      {"SELECT sku, per_buyer, opens, closes FROM " +
                                       OrderTables(dialect, options_.table_prefix).rules}};
  queries[1].append(" WHERE sku").add(sql::in(dialect, skus_of(page)));
  const auto results = query([&](sql::Connection& connection) {
    return if_allowed(connection, [&] { return connection.run(queries); })
        .value_or(std::vector<sql::Result>());
  });
  if (results.empty()) return;
  const auto now = time_at(results.front().rows.front(), 0);
  StringMap<Rules> found;
  for (const sql::Row& row : results.back().rows) {
    found[row.text(0)] = {row.number(1), time_at(row, 2), time_at(row, 3)};
  }
  for (StockLevel& level : page) {
    level.rules = found[level.sku];
    level.open = level.rules.opens <= now && (!level.rules.closes || now < level.rules.closes);
    level.rules_read_at = now;
  }
}

}  // namespace stockcas::detail
