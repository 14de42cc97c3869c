#pragma once

// Which tables a caller means, and what the database holds of them. The database records the stock
// table that its orders are sold from, so that a caller need not name it.

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include <stockcas/table_options.hpp>

#include "ledger/stock_rows.hpp"
#include "sql/connection.hpp"

namespace stockcas::detail {

/// The schema that `init` creates and `upgrade` migrates to. Schema 1 is that of release 1.0.
inline constexpr int latest_schema = 2;

/// The options that the database records, in the order of their columns in the settings table.
inline constexpr std::array recorded_names{&TableOptions::table, &TableOptions::sku_column,
                                           &TableOptions::quantity_column,
                                           &TableOptions::version_column};

/// Checks the options, and returns the database that they name. Throws ConfigError.
sql::Database database_for(const TableOptions& options);

/// Returns what `work(Connection&)` does, on a connection that is closed again, so the process may
/// still fork. Throws a stockcas::Error.
template <class Work>
auto with_connection(const TableOptions& options, sql::Access access, Work work) {
  const sql::Database database = database_for(options);
  return sql::Session(database, access).run_with_retries(options.timeout, work);
}

inline std::string stock_table_name(const TableOptions& options) {
  return options.table.empty() ? options.table_prefix + "stock" : options.table;
}
/// Empty if there is none.
inline std::string version_column_name(const TableOptions& options) {
  return options.version_column.empty() && options.table.empty() ? "version"
                                                                 : options.version_column;
}
/// The prefix without its schema, as the names of indexes and the catalogue have it.
inline std::string bare_prefix(const std::string& prefix) {
  return prefix.substr(prefix.find('.') + 1);
}
/// The tables that schema 2 added, for a message.
inline std::string added_tables(const std::string& prefix) {
  return prefix + "settings, " + prefix + "events, " + prefix + "counts and " + prefix + "totals";
}
/// The schema of a table's name, or NULL.
inline sql::Value schema_of(const std::string& name) {
  return name.find('.') == name.npos ? sql::Value() : name.substr(0, name.find('.'));
}

/// Inspects the stock table: the one that `options` names, or else the one that the database has
/// recorded. The connection is closed again, so the process may still fork. Throws a
/// stockcas::Error.
StockRows inspect_stock(const sql::Database& database, const TableOptions& options);

enum class From : bool { oldest, newest };

/// The quoted names of the tables that Inventory keeps beside the stock.
struct OrderTables {
  OrderTables(const sql::Dialect& dialect, const std::string& prefix);

  /// Joins each order `o` to its movements `m`, or to those that meet `condition`.
  [[nodiscard]] std::string with_movements(const std::string& condition = {},
                                           bool keep_unmatched = false) const;
  /// Selects the first `limit` of one SKU's movements `m` that meet `condition`.
  [[nodiscard]] sql::Statement walk(const std::string& columns, const std::string& sku,
                                    sql::Statement condition, From from, std::int64_t limit) const;
  /// Locks the orders that meet `condition`, and gives their ids first. A shop may keep one locked
  /// for seconds, so whoever has locked stock must take them only `if_free`.
  [[nodiscard]] sql::Statement lock_orders(OrderIds ids, Lock lock,
                                           std::string_view condition = {}) const;
  [[nodiscard]] std::string schema_is_ours() const {
    return "(SELECT MAX(version) FROM " + schema + ") = " + std::to_string(latest_schema);
  }
  /// The count is kept in a row of the counts table that has no SKU.
  [[nodiscard]] std::string select_revivals() const {
    return "COALESCE((SELECT as_of FROM " + counts + " WHERE sku = ''), 0)";
  }

  const sql::Dialect& dialect;
  std::string orders, movements, adjustments, rules, schema, settings, events, counts, totals;
  /// Follows `movements` and any alias, and makes the planner use the index on SKU and id. Empty on
  /// PostgreSQL, which takes no hints.
  std::string by_sku;
  /// The same for `orders` by id or buyer and `movements` by order, on MySQL only. With skewed or
  /// old statistics, its planner would read the whole table instead.
  std::string by_id, by_buyer, by_order;
};

/// What a database holds.
struct Layout {
  TableOptions options;  ///< With the recorded stock table and columns filled in.
  int version = 0;       ///< `latest_schema`, or 0 if there are no order tables to use.
  bool events = false;
};

// These throw sql::Error, and must be called outside a transaction.

[[noreturn]] inline void refuse_layout(std::string_view why) {
  throw sql::Error(sql::Fault::misconfigured, why);
}

/// What `read` returns, or nothing if the user has no right to a table that it reads.
template <class Read>
auto if_allowed(sql::Connection& connection, Read read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const sql::Error& error) {
    if (error.fault != sql::Fault::denied) throw;
    connection.rollback();
    return std::nullopt;
  }
}

/// What to do if the order tables belong to another stock table than the one that is named.
enum class OtherTable : bool { refuse, do_without };

/// Refuses any schema but the latest. A missing grant is Fault::denied.
Layout read_layout(sql::Connection& connection, const TableOptions& options,
                   OtherTable other = OtherTable::refuse);

/// The same, and refuses a database with no order tables.
Layout read_layout_with_orders(sql::Connection& connection, const TableOptions& options);

/// Does without order tables that are another stock table's, or that the user may not read.
Layout read_layout_if_allowed(sql::Connection& connection, const TableOptions& options);

/// What is on record, whichever table `options` names.
Layout read_settings(sql::Connection& connection, TableOptions options);

/// Only the version. Refuses a later schema.
int read_schema_version(sql::Connection& connection, const TableOptions& options);

/// Whether the database holds any table but ours. One of them could be a stock table.
bool has_other_tables(sql::Connection& connection, const std::string& prefix);

/// Whether both name one table, however each spells it.
bool same_table(sql::Connection& connection, const TableOptions& a, const TableOptions& b);
/// Whether they also agree on its SKU and quantity columns.
bool same_stock(sql::Connection& connection, const TableOptions& a, const TableOptions& b);

}  // namespace stockcas::detail
