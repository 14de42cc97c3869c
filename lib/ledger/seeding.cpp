#include "ledger/seeding.hpp"

#include "ledger/totals.hpp"

namespace stockcas::detail {

std::vector<std::string> skus_on_hold(sql::Connection& connection, const OrderTables& tables) {
  std::vector<std::string> skus;
  for (const sql::Row& row :
       connection.run({select_held_units(connection.dialect(), tables)}).rows) {
    if (row.number(1) > 0) skus.push_back(row.text(0));
  }
  return skus;
}

std::vector<std::string> skus_with_orders(sql::Connection& connection, const Layout& layout,
                                          const StockRows& rows,
                                          std::span<const std::string> skus) {
  const OrderTables tables(connection.dialect(), layout.options.table_prefix);
  // SUBSTR keeps PostgreSQL off the index on order ids, which it would read whole.
  std::string ordered = "(SELECT 1 FROM " + tables.movements + " m" + tables.by_sku +
                        " WHERE m.sku = " + rows.sku_bytes() +
                        " AND SUBSTR(m.order_id, 1) IS NOT NULL LIMIT 1)";
  // The orders may all have been pruned.
  ordered = "COALESCE((SELECT 1 FROM " + tables.totals + " t WHERE t.sku = " + rows.sku_bytes() +
            " AND t.ordered > 0), " + ordered + ")";
  std::vector<std::string> found;
  for (const sql::Row& row : connection.run(rows.select(skus, Lock::no, ", " + ordered)).rows) {
    if (row.number(StockRows::columns)) found.push_back(row.text(0));
  }
  return found;
}

void record_overwrites(sql::Connection& connection, const OrderTables& tables,
                       std::span<const Overwrite> overwrites) {
  const sql::Result clock = connection.run({"SELECT " + std::string(connection.dialect().clock)});
  const sql::Value now = sql::or_null(clock.rows.front().number(0));
  std::vector<std::vector<sql::Value>> movements;
  for (const auto& [sku, delta, balance] : overwrites) {
    movements.push_back({sku, "seed", sql::Null(), sql::Null(), delta, balance, now});
  }
  std::vector<sql::Statement> writes;
  sql::insert(writes, tables.movements + std::string(OrderTables::movement_columns), movements);
  connection.run(writes);
}

}  // namespace stockcas::detail
