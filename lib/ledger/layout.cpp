#include "ledger/layout.hpp"

#include "core/backoff.hpp"
#include "core/require.hpp"

namespace stockcas::detail {
namespace {

void require_name(std::string_view what, const std::string& name) {
  if (const auto problem = id_problem(name)) {
    require_option(false, std::string(what) + " " + in_quotes(name) + " " + std::string(*problem));
  }
}

std::string table_and_columns(const TableOptions& options) {
  return in_quotes(stock_table_name(options)) + " (columns " + in_quotes(options.sku_column) +
         " and " + in_quotes(options.quantity_column) + ")";
}

/// `options` with the recorded table filled in, for a user who may have no right to the record.
TableOptions find_stock_table(sql::Connection& connection, const TableOptions& options) {
  if (!options.table.empty()) return options;
  const auto layout = if_allowed(
      connection, [&] { return read_layout(connection, options, OtherTable::do_without); });
  return layout ? layout->options : options;
}

}  // namespace

sql::Database database_for(const TableOptions& options) {
  require_name("the table", stock_table_name(options));
  require_name("the SKU column", options.sku_column);
  require_name("the quantity column", options.quantity_column);
  if (!options.version_column.empty()) require_name("the version column", options.version_column);
  require_name("the table prefix", options.table_prefix + "stock");
  // PostgreSQL would silently cut the longest of our names short.
  require_option(bare_prefix(options.table_prefix).size() <= 40,
                 "the table prefix is longer than 40 bytes");
  require_timeout("timeout", options.timeout);
  require_backoff(options.backoff);
  require_option(options.connections > 0 && options.max_pending > 0,
                 "connections and max_pending must be positive");
  return {options.database, options.io_timeout, options.log};
}

StockRows inspect_stock(const sql::Database& database, const TableOptions& options) {
  return sql::Session(database, sql::Access::read)
      .run_with_retries(options.timeout, [&](sql::Connection& connection) {
        return StockRows(connection, find_stock_table(connection, options));
      });
}

OrderTables::OrderTables(const sql::Dialect& dialect, const std::string& prefix)
    : dialect(dialect),
      orders(dialect.qualified(prefix + "orders")),
      movements(dialect.qualified(prefix + "movements")),
      adjustments(dialect.qualified(prefix + "adjustments")),
      rules(dialect.qualified(prefix + "rules")),
      schema(dialect.qualified(prefix + "schema")),
      settings(dialect.qualified(prefix + "settings")),
      events(dialect.qualified(prefix + "events")),
      counts(dialect.qualified(prefix + "counts")),
      totals(dialect.qualified(prefix + "totals")) {
  const auto index = [&](const char* name) { return dialect.quoted(bare_prefix(prefix) + name); };
  if (&dialect == &sql::sqlite_dialect) by_sku = " INDEXED BY " + index("movements_sku");
  if (&dialect != &sql::mysql_dialect) return;
  by_sku = " FORCE INDEX (" + index("movements_sku") + ")";
  by_id = " FORCE INDEX (PRIMARY)";
  by_buyer = " FORCE INDEX (" + index("orders_buyer") + ")";
  by_order = " FORCE INDEX (" + index("movements_order") + ")";
}

std::string OrderTables::with_movements(const std::string& condition, bool keep_unmatched) const {
  return sql::join_by_index(dialect, movements, "m" + by_order,
                            "m.order_id = o.id" + (condition.empty() ? "" : " AND " + condition),
                            keep_unmatched);
}

sql::Statement OrderTables::walk(const std::string& columns, const std::string& sku,
                                 sql::Statement condition, From from, std::int64_t limit) const {
  // Given "sku = ?", or an order by id alone, PostgreSQL may read every SKU's by the primary key.
  // MariaDB, given an order by SKU too, would sort them all.
  const std::string way = from == From::newest ? " DESC" : "";
  sql::Statement query{"SELECT " + columns + " FROM " + movements + " m" + by_sku + " WHERE sku"};
  query.add(sql::in(dialect, Skus{&sku, 1})).append(" AND ").add(std::move(condition));
  query.append(dialect.arrays ? " ORDER BY sku" + way + ", id" : " ORDER BY id");
  return query.append(way + " LIMIT ?", {limit});
}

sql::Statement OrderTables::lock_orders(OrderIds ids, Lock lock, std::string_view condition) const {
  // Asked for the key alone, MySQL may read a small table whole, and so lock every order.
  sql::Statement query{"SELECT id, state FROM " + orders + by_id + " WHERE id"};
  query.add(sql::in(dialect, ids))
      .append(condition)
      .append(lock == Lock::yes ? " ORDER BY id" : "");
  return query.append(lock_clause(dialect, lock));
}

Layout read_layout(sql::Connection& connection, const TableOptions& options, OtherTable other) {
  const int version = read_schema_version(connection, options);
  if (version == 0) return {options};
  if (version < latest_schema) {
    refuse_layout("the database has release 1.0's tables; run `stockctl init --upgrade`");
  }

  const Layout recorded = read_settings(connection, options);
  TableOptions chosen = options;
  for (const auto name : recorded_names) {
    const bool unnamed = options.table.empty() && options.*name == TableOptions().*name;
    if (unnamed) chosen.*name = recorded.options.*name;
  }
  if (same_stock(connection, chosen, recorded.options)) {
    return {std::move(chosen), version, recorded.events};
  }
  if (other == OtherTable::do_without) return {std::move(chosen)};
  refuse_layout(
      "the order tables belong to the stock table " + table_and_columns(recorded.options) +
      ", not to " + table_and_columns(chosen) +
      "; name no table to use theirs. If they have never been used, `stockctl init` "
      "moves them to yours; otherwise give yours a --table-prefix and a --key-prefix of its "
      "own");
}

Layout read_layout_with_orders(sql::Connection& connection, const TableOptions& options) {
  Layout layout = read_layout(connection, options);
  if (layout.version > 0) return layout;
  const StockRows must_exist(connection, layout.options);  // a missing table is the better clue
  refuse_layout("the database has no tables for orders; run `stockctl init`");
}

Layout read_layout_if_allowed(sql::Connection& connection, const TableOptions& options) {
  const OrderTables tables(connection.dialect(), options.table_prefix);
  const auto has_orders = [&] {
    if (read_schema_version(connection, options) == 0) return false;
    connection.run({"SELECT 1 FROM " + tables.movements + ", " + tables.orders + " WHERE 1 = 0"});
    return true;
  };
  if (if_allowed(connection, has_orders) == true)
    return read_layout(connection, options, OtherTable::do_without);
  return {find_stock_table(connection, options)};
}

// This is the first read of a table that `upgrade` adds, so it is where a user who was granted only
// the older ones is told what is missing.
Layout read_settings(sql::Connection& connection, TableOptions options) {
  const std::string& prefix = options.table_prefix;
  const auto result = if_allowed(connection, [&] {
    return connection.run(
        {"SELECT stock_table, sku_column, quantity_column, version_column, events FROM " +
         connection.dialect().qualified(prefix + "settings")});
  });
  if (!result) {
    throw sql::Error(sql::Fault::denied,
                     "this user has no rights to a table that schema 2 added; GRANT on " +
                         added_tables(prefix) + " what it has on " + prefix + "orders");
  }
  if (result->rows.empty())
    refuse_layout("table " + in_quotes(prefix + "settings") + " has lost its row");
  const sql::Row& row = result->rows.front();
  for (std::size_t i = 0; i < recorded_names.size(); ++i) options.*recorded_names[i] = row.text(i);
  return {std::move(options), latest_schema, row.number(4) == 1};
}

int read_schema_version(sql::Connection& connection, const TableOptions& options) {
  if (describe(connection, options.table_prefix + "schema").empty()) return 0;
  const OrderTables tables(connection.dialect(), options.table_prefix);
  const sql::Result result = connection.run({"SELECT MAX(version) FROM " + tables.schema});
  const std::int64_t version = result.rows.front().number(0).value_or(0);
  if (version > latest_schema) {
    refuse_layout("the database has stockcas schema version " + std::to_string(version) +
                  ", newer than this release's " + std::to_string(latest_schema) +
                  "; upgrade stockcas");
  }
  return static_cast<int>(version);
}

bool same_table(sql::Connection& connection, const TableOptions& a, const TableOptions& b) {
  const auto identity = [&](const std::string& table) {
    const sql::Statement query{std::string(connection.dialect().identity),
                               {schema_of(table), bare_prefix(table)}};
    return connection.run(query).rows.front().fields.front();
  };
  if (stock_table_name(a) == stock_table_name(b)) return true;
  const std::optional<std::string> first = identity(stock_table_name(a));
  return first && first == identity(stock_table_name(b));
}

bool same_stock(sql::Connection& connection, const TableOptions& a, const TableOptions& b) {
  return lower_case(a.sku_column) == lower_case(b.sku_column) &&
         lower_case(a.quantity_column) == lower_case(b.quantity_column) &&
         same_table(connection, a, b);
}

}  // namespace stockcas::detail
