#pragma once

#include <string>

#include <stockcas/table_options.hpp>

#include "ledger/stock_rows.hpp"
#include "sql/connection.hpp"

namespace stockcas::detail {

/// Checks the options, and returns the database that they name. Throws ConfigError.
sql::Database database_for(const TableOptions& options);

std::string stock_table_name(const TableOptions& options);
/// Empty if there is none.
std::string version_column_name(const TableOptions& options);

/// Inspects the stock table: the one that `options` names, or else the one that the database has
/// recorded. The connection is closed again, so the process may still fork. Throws a
/// stockcas::Error.
StockRows inspect_stock(const sql::Database& database, const TableOptions& options);

}  // namespace stockcas::detail
