#include "ledger/survey.hpp"

#include <set>
#include <utility>

#include "core/require.hpp"
#include "ledger/ledger.hpp"

namespace stockcas::detail {
namespace {

/// What a SKU's movements add up to, through one id.
struct Totals {
  std::int64_t through_id = 0;
  Quantity balance = 0;  // what the stock row would have with no external change
  Quantity ordered = 0;  // units held or sold
  Quantity stranded = 0;
};

StringMap<Totals> read_checkpoints(sql::Connection& connection, const OrderTables& tables,
                                   Skus skus) {
  sql::Statement query{"SELECT sku, through_id, balance, ordered FROM " + tables.totals};
  query.append(" WHERE sku").add(sql::in(connection.dialect(), skus));
  StringMap<Totals> totals;
  for (const sql::Row& row : connection.run(query).rows) {
    totals[row.text(0)] = {row.number(1).value_or(0), row.number(2).value_or(0),
                           row.number(3).value_or(0)};
  }
  return totals;
}

/// Adds the movements `m` that `from` names. A SKU with no totals yet starts from the quantity that
/// the first of them found.
void add_up(sql::Connection& connection, const OrderTables& tables, sql::Statement from,
            StringMap<Totals>& totals) {
  sql::Statement query{"SELECT s.*, (SELECT balance - delta FROM " + tables.movements +
                       " WHERE id = first_id) FROM (SELECT m.sku, MIN(m.id) AS first_id,"};
  query.append(" MAX(m.id) AS last_id, SUM(").append(stock_change).append(") AS net, SUM(");
  query.append(order_change).append(") AS ordered,");
  query.append(" SUM(CASE WHEN m.balance IS NULL THEN m.delta END) AS stranded");
  query.add(std::move(from)).append(" GROUP BY m.sku) s");
  for (const sql::Row& row : connection.run(query).rows) {
    const auto number = [&](std::size_t column) { return row.number(column).value_or(0); };
    Totals& sums = totals.try_emplace(row.text(0), Totals{.balance = number(6)}).first->second;
    sums = {number(2), sums.balance + number(3), sums.ordered + number(4), number(5)};
  }
}

/// Whether there are fewer live holds than these `movements`, roughly. It reads about as much of
/// each as the shorter has.
bool holds_are_fewer(sql::Connection& connection, const OrderTables& tables,
                     const sql::Statement& movements, std::int64_t guess) {
  for (;; guess *= 8) {
    const std::vector<sql::Result> beyond = connection.run(sql::Script{
        {"SELECT 1 FROM " + tables.orders + " WHERE expires_at > 0 LIMIT 1 OFFSET ?", {guess}},
        // If the index had every column, MySQL might read it from its start.
        sql::Statement{"SELECT m.kind"}.add(movements).append(" LIMIT 1 OFFSET ?", {guess})});
    if (beyond[0].rows.empty() || beyond[1].rows.empty()) return beyond[0].rows.empty();
  }
}

/// Moves a checkpoint towards the movement `end`. False if it is there already.
bool roll_some(sql::Connection& connection, const OrderTables& tables, const std::string& sku,
               std::int64_t end) {
  StringMap<Totals> totals = read_checkpoints(connection, tables, {&sku, 1});
  const bool exists = !totals.empty();
  const std::int64_t start = exists ? totals[sku].through_id : 0;
  // Few enough that one statement adds them up well within any I/O timeout.
  sql::Statement next{" FROM ("};
  next.add(tables.walk("*", sku, {"id > ?", {start}}, From::oldest, 20'000));
  if (start < end) add_up(connection, tables, next.append(") m WHERE m.id <= ?", {end}), totals);
  const Totals& sums = totals[sku];
  if (sums.through_id == start) return false;

  // Neither write has an effect if another process has moved the checkpoint since it was read.
  // Pruning deletes only behind the checkpoint, so it cannot have cut the sums short.
  sql::Statement write{{}, {sums.through_id, sums.balance, sums.ordered, sku}, true};
  if (exists) {
    write.append("UPDATE " + tables.totals + " SET through_id = ?, balance = ?, ordered = ?");
    write.append(" WHERE sku = ? AND through_id = ?", {start});
  } else {
    const bool mysql = &connection.dialect() == &sql::mysql_dialect;
    write.append("INSERT INTO " + tables.totals + " (through_id, balance, ordered, sku) VALUES");
    write.append(" (?, ?, ?, ?) ON ");
    write.append(mysql ? "DUPLICATE KEY UPDATE sku = sku" : "CONFLICT DO NOTHING");
  }
  connection.run(write);
  return true;
}

}  // namespace

void begin_snapshot(sql::Connection& connection) {
  const sql::Dialect* dialect = &connection.dialect();
  const std::string level = " ISOLATION LEVEL REPEATABLE READ";
  if (dialect == &sql::mysql_dialect) connection.run({"SET TRANSACTION" + level});
  connection.run({dialect == &sql::postgres_dialect ? "BEGIN" + level : "BEGIN"});
}

sql::Statement movements_of(const OrderTables& tables, Skus skus, StringMap<std::int64_t> reached) {
  const sql::Dialect& dialect = tables.dialect;
  if (&dialect == &sql::mysql_dialect) {
    // MySQL reads a range of an index only between constants. It tries each row against them in
    // turn, so the SKUs that need none are given as a list.
    std::vector<std::string> whole(skus.begin(), skus.end());
    std::erase_if(whole, [&](const std::string& sku) { return reached.contains(sku); });
    sql::Statement from{" FROM " + tables.movements + " m" + tables.by_sku + " WHERE (m.sku"};
    from.add(sql::in(dialect, whole));
    for (const auto& [sku, id] : reached) from.append(" OR m.sku = ? AND m.id > ?", {sku, id});
    return from.append(")");
  }
  sql::Rows rows;
  for (const std::string& sku : skus) rows.push_back({sku, reached[sku]});
  const sql::Fields fields{{"sku"}, {"id", sql::Type::integer}};
  // These mean the same, but the second leaves PostgreSQL no way to read all later movements by id.
  // Without both bounds and with no statistics, it would walk the whole index on order and SKU.
  const char* later = "m.sku = p.sku AND m.id > p.id";
  if (dialect.arrays) later = "(m.sku, m.id) > (p.sku, p.id) AND m.sku BETWEEN p.sku AND p.sku";
  sql::Statement from = sql::Statement{" FROM "}.add(sql::inline_table(dialect, "p", fields, rows));
  return from.append(sql::join_by_index(dialect, tables.movements, "m" + tables.by_sku, later));
}

std::string select_held_units(const OrderTables& tables) {
  // Only holds have an expiry, so its index lists them. The join must start from there.
  return "SELECT m.sku, -SUM(m.delta) AS units FROM " + tables.orders + " o" +
         tables.with_movements() + " WHERE o.expires_at > 0 AND o.state = 'held' GROUP BY m.sku";
}

// No index lists one SKU's holds. They are found from these SKUs' orders or from all the live
// holds, so that neither a long history nor the holds of a large catalogue are read for every page.
StringMap<LedgerTotals> read_holds(sql::Connection& connection, const OrderTables& tables,
                                   Skus skus, CheckOrders check) {
  const sql::Dialect& dialect = connection.dialect();
  const sql::Statement movements = movements_of(tables, skus);
  sql::Statement query;
  if (check == CheckOrders::no &&
      holds_are_fewer(connection, tables, movements, 4 * std::ssize(skus))) {
    query.append("SELECT h.sku, h.units, 0 FROM (" + select_held_units(tables) + ") h");
    // SUBSTR hides the SKU from its index, or the planner could start there and walk all its sales.
    query.append(" WHERE SUBSTR(h.sku, 1)").add(sql::in(dialect, skus));
  } else {
    // A sold order has units out of stock, and one that has ended has given them all back. Any of
    // them may have none of a SKU that was amended away.
    query.append(
        "SELECT t.sku, SUM(CASE WHEN o.state = 'held' THEN t.units END),"
        " SUM(CASE WHEN o.state = 'held' AND (t.units > 0 OR t.units = 0 AND t.amends > 0)"
        " OR o.state = 'sold' AND t.units >= 0"
        " OR o.state IN ('cancelled', 'expired', 'refunded') AND t.units = 0 THEN 0 ELSE 1 END)"
        " FROM (SELECT m.sku, m.order_id, COUNT(CASE WHEN m.kind = 'amend' THEN 1 END) AS amends,");
    query.append(" SUM(").append(order_change).append(") AS units").add(movements);
    query.append(" AND m.order_id IS NOT NULL GROUP BY m.sku, m.order_id) t");
    query.append(sql::join_by_index(dialect, tables.orders, "o", "o.id = t.order_id", true));
    query.append(" GROUP BY t.sku");
  }
  StringMap<LedgerTotals> holds;
  for (const sql::Row& row : connection.run(query).rows) {
    holds[row.text(0)] = {.held = row.number(1).value_or(0),
                          .unbalanced_orders = static_cast<std::size_t>(row.number(2).value_or(0))};
  }
  return holds;
}

void roll_totals(sql::Connection& connection, const OrderTables& tables, Skus skus) {
  for (const std::string& sku : skus) {
    const sql::Statement latest = tables.walk("id", sku, {"balance IS NOT NULL"}, From::newest, 1);
    for (const sql::Row& end : connection.run(latest).rows) {
      while (roll_some(connection, tables, sku, end.number(0).value_or(0))) continue;
    }
  }
}

Survey::Survey(const TableOptions& options)
    : options_(options),
      layout_(query([&](auto& connection) { return read_layout_if_allowed(connection, options); })),
      rows_(query([&](auto& connection) { return StockRows(connection, layout_.options); })) {}

void Survey::scan(Skus skus, const Visit& visit, const Skip& skip) {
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
    const sql::Result result = run(rows_.page(after));
    Page page;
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
  if (layout_.version == 0) return;
  for (std::string after;;) {
    const std::vector<std::string> skus = texts_in(run(select_moved_after(after)));
    if (skus.empty()) return;
    after = skus.back();
    Page page = read_sql(skus);
    std::erase_if(page, [](const StockLevel& level) { return level.sql.has_value(); });
    visit(std::move(page));
  }
}

Survey::Page Survey::read_sql(Skus skus) {
  auto stock = query([&](sql::Connection& connection) { return rows_.read(connection, skus); });
  Page page;
  for (const std::string& sku : skus) page.push_back({sku, stock[sku].quantity});
  return page;
}

void Survey::read_totals(sql::Connection& connection, Page& page, CheckOrders check) const {
  const std::vector<std::string> skus = skus_of(page);
  StringMap<Totals> totals = read_checkpoints(connection, tables_, skus);
  StringMap<std::int64_t> reached;
  for (const auto& [sku, checkpoint] : totals) reached[sku] = checkpoint.through_id;
  add_up(connection, tables_, movements_of(tables_, skus, reached), totals);
  if (totals.empty()) return;  // most pages of a large catalogue have no history at all

  auto stock = rows_.read(connection, skus);
  auto holds = read_holds(connection, tables_, skus, check);
  for (StockLevel& level : page) {
    if (!totals.contains(level.sku)) continue;
    const Totals& sums = totals[level.sku];
    LedgerTotals& ledger = level.ledger.emplace(holds[level.sku]);
    level.sql = stock[level.sku].quantity;
    ledger.sold = sums.ordered - ledger.held;
    ledger.external = level.sql ? *level.sql - sums.balance : 0;
    ledger.stranded = level.sql ? 0 : sums.stranded;
  }
}

sql::Statement Survey::select_moved_after(const std::string& sku) const {
  return {"SELECT DISTINCT sku FROM (SELECT sku FROM " + tables_.movements +
              " WHERE sku > ? ORDER BY sku LIMIT ?) m ORDER BY sku",
          {sku, std::int64_t{page_size}}};
}

void Survey::read_ledger(Page& page, CheckOrders check) {
  if (page.empty() || layout_.version == 0) return;
  patient_session_.run_with_retries(options_.timeout, [&](sql::Connection& connection) {
    begin_snapshot(connection);
    read_totals(connection, page, check);
    connection.rollback();
    return true;
  });
  for (StockLevel& level : page) level.ledger_known = true;
}

void Survey::read_rules(Page& page) {
  if (layout_.version == 0) return;
  auto rules = query([&](sql::Connection& db) {
    return if_allowed(db, [&] { return detail::read_rules(db, tables_, skus_of(page)); });
  });
  if (!rules) return;
  const Time now = query(read_clock);
  for (StockLevel& level : page) {
    level.rules = (*rules)[level.sku];
    level.open = level.rules.opens <= now && (!level.rules.closes || now < level.rules.closes);
    level.rules_read_at = now;
  }
}

}  // namespace stockcas::detail
