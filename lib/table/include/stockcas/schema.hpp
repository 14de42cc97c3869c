#pragma once

#include <string>

#include <stockcas/errors.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

/// Creates the tables that Inventory needs and, unless `options.table` names your own, the stock
/// table. Safe to repeat; returns false if all were there. Throws an Error.
bool init(const TableOptions& options);

/// The SQL that `init` runs, for a DBA to run instead. Contacts nothing.
[[nodiscard]] std::string schema_sql(const TableOptions& options);

}  // namespace stockcas
