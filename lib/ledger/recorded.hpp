#pragma once

// Which stock table a caller means. From schema 2 on, the database records the table that its
// orders are sold from, so that a caller need not name it. These throw sql::Error.

#include <optional>

#include <stockcas/table_options.hpp>

#include "sql/connection.hpp"

namespace stockcas::detail {

/// `options` with the recorded table and columns in place of its own. Nothing if the database has
/// no record, or the user may not read it. Call it outside a transaction.
std::optional<TableOptions> read_recorded_table(sql::Connection& connection, TableOptions options);

/// `options` as they are if they name a table, and otherwise completed from `recorded`. With no
/// record, refuses a caller who has evidently forgotten to name the table.
TableOptions choose_table(sql::Connection& connection, TableOptions options,
                          const std::optional<TableOptions>& recorded);

/// Whether both name one table, however each spells it.
bool same_table(sql::Connection& connection, const TableOptions& a, const TableOptions& b);
/// Whether they also agree on its SKU and quantity columns.
bool same_stock(sql::Connection& connection, const TableOptions& a, const TableOptions& b);

}  // namespace stockcas::detail
