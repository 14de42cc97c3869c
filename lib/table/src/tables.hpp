#pragma once

#include <string>

#include <stockcas/table_options.hpp>

#include "core/src/batcher.hpp"
#include "sql/src/connection.hpp"
#include "table/src/stock_rows.hpp"

namespace stockcas::detail {

/// Checks the options, and returns the database that they name. Throws ConfigError.
sql::Database database_for(const TableOptions& options);
BatcherOptions queue_options(const TableOptions& options);

std::string stock_table_name(const TableOptions& options);
/// Empty if there is none.
std::string version_column_name(const TableOptions& options);

/// Inspects the stock table on a connection that is closed again, so the process may still fork.
/// Throws a stockcas::Error.
StockRows inspect_stock(const sql::Database& database, const TableOptions& options);

/// The quoted names of the tables that Inventory keeps beside the stock.
struct SideTables {
  SideTables(const sql::Dialect& dialect, const std::string& prefix);

  static constexpr std::string_view movement_columns =
      " (sku, kind, order_id, adjustment_id, delta, balance, created_at)";

  std::string orders, movements, adjustments, rules, schema;
};

inline constexpr std::int64_t schema_version = 1;

/// Whether the side tables exist. Throws sql::Error if a later release made them.
bool has_side_tables(sql::Connection& connection, const TableOptions& options);

}  // namespace stockcas::detail
