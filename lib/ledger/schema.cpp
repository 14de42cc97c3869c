// init: the tables of a new database, and the record of its stock table.

#include <stockcas/schema.hpp>

#include <algorithm>

#include "core/require.hpp"
#include "ledger/ddl.hpp"
#include "ledger/layout.hpp"
#include "ledger/recorded.hpp"
#include "ledger/tables.hpp"
#include "sql/session.hpp"

namespace stockcas {
namespace detail {
namespace {

void create_schema(sql::Connection& connection, const TableOptions& options) {
  const sql::Dialect& dialect = connection.dialect();
  connection.run(connection.begin());
  for (const auto& statement : ddl::create_tables(dialect, options, 0)) connection.run(statement);
  // On MySQL, an interrupted `init` of release 1.0 can have left the table without it.
  if (ddl::lacks_note_column(connection, options))
    connection.run(ddl::add_note_column(dialect, options));
  connection.run(ddl::mark_complete(dialect, options, 0));
  connection.run(sql::commit());
}

bool has_rows(sql::Connection& connection, const std::string& quoted_table) {
  return !connection.run({"SELECT 1 FROM " + quoted_table + " LIMIT 1"}).rows.empty();
}

/// Whether the order tables can be given to the stock table `wanted` without leaving units behind
/// that could be sold from both.
bool may_replace(sql::Connection& connection, const TableOptions& recorded,
                 const TableOptions& wanted) {
  const std::vector<Column> columns = describe(connection, stock_table_name(recorded));
  const auto has_column = [&](const std::string& name) {
    return std::ranges::any_of(
        columns, [&](const Column& column) { return lower_case(column.name) == lower_case(name); });
  };
  if (!has_column(recorded.sku_column) || !has_column(recorded.quantity_column)) return true;

  const OrderTables tables(connection.dialect(), recorded.table_prefix);
  if (has_rows(connection, tables.movements) || has_rows(connection, tables.totals)) return false;
  return same_table(connection, recorded, wanted) ||
         !has_rows(connection, connection.dialect().qualified(stock_table_name(recorded)));
}

/// Records the table that `options` names, if that is a change and is safe. True if it did.
bool record_again(sql::Connection& connection, const TableOptions& options) {
  const auto recorded = read_recorded_table(connection, options);
  if (!recorded) return false;
  const bool new_version_column =
      !options.version_column.empty() && options.version_column != version_column_name(*recorded);
  if (same_stock(connection, *recorded, options) ? !new_version_column
                                                 : !may_replace(connection, *recorded, options)) {
    return false;
  }
  connection.run(std::vector{connection.begin(), ddl::record_table(connection.dialect(), options),
                             sql::commit()});
  return true;
}

bool init_on(sql::Connection& connection, const TableOptions& options) {
  const int version = read_schema_version(connection, options);
  if (version == 0) create_schema(connection, options);
  const bool recorded =
      version == latest_schema && !options.table.empty() && record_again(connection, options);

  // This refuses a forgotten or wrong table, also one that lost a race with another `init`.
  const Layout layout = read_layout(connection, options);
  if (layout.options.table.empty() && describe(connection, stock_table_name(options)).empty()) {
    create_schema(connection, layout.options);  // ours is on record, and has been dropped
    return true;
  }
  return version == 0 || recorded;
}

}  // namespace
}  // namespace detail

bool init(const TableOptions& options) {
  const sql::Database database = detail::database_for(options);
  if (options.table.empty()) {
    detail::require_option(options.sku_column == "sku" && options.quantity_column == "available" &&
                               detail::version_column_name(options) == "version",
                           "column names are for a table of your own; name the table too");
  } else {
    detail::inspect_stock(database, options);
  }
  return sql::Session(database, sql::Access::create)
      .run_with_retries(options.timeout,
                        [&](auto& connection) { return detail::init_on(connection, options); });
}

std::string schema_sql(const TableOptions& options) {
  namespace ddl = detail::ddl;
  const sql::Dialect& dialect = detail::database_for(options).dialect();
  return ddl::to_text(ddl::create_tables(dialect, options, 0)) +
         ddl::to_text(ddl::mark_complete(dialect, options, 0));
}

}  // namespace stockcas
