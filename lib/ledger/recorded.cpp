#include "ledger/recorded.hpp"

#include "core/require.hpp"
#include "ledger/tables.hpp"

namespace stockcas::detail {
namespace {

/// A text that is the same for each spelling of a table's name, such as "goods" and "public.goods".
std::string table_identity(sql::Connection& connection, const std::string& table) {
  const sql::Dialect* dialect = &connection.dialect();
  const char* query = "SELECT LOWER(COALESCE(?, 'main') || '.' || ?)";
  if (dialect == &sql::mysql_dialect) query = "SELECT CONCAT(COALESCE(?, DATABASE()), '.', ?)";
  if (dialect == &sql::postgres_dialect) {
    query = "SELECT to_regclass(concat_ws('.', quote_ident(?), quote_ident(?)))";
  }
  const std::size_t dot = table.find('.');
  const sql::Value schema = dot == table.npos ? sql::Value() : table.substr(0, dot);
  return connection.run({query, {schema, table.substr(dot + 1)}}).rows.front().text(0);
}

}  // namespace

std::optional<TableOptions> read_recorded_table(sql::Connection& connection, TableOptions options) {
  const std::string settings = options.table_prefix + "settings";
  if (describe(connection, settings).empty()) return std::nullopt;
  sql::Result result;
  try {
    result =
        connection.run({"SELECT stock_table, sku_column, quantity_column, version_column FROM " +
                        connection.dialect().qualified(settings)});
  } catch (const sql::Error& error) {
    if (error.fault != sql::Fault::denied) throw;
    connection.rollback();
  }
  if (result.rows.empty()) return std::nullopt;
  const sql::Row& row = result.rows.front();
  options.table = row.text(0);
  options.sku_column = row.text(1);
  options.quantity_column = row.text(2);
  options.version_column = row.text(3);
  return options;
}

TableOptions choose_table(sql::Connection& connection, TableOptions options,
                          const std::optional<TableOptions>& recorded) {
  if (!options.table.empty()) return options;
  if (recorded) {
    const TableOptions defaults;
    for (const auto name : {&TableOptions::table, &TableOptions::sku_column,
                            &TableOptions::quantity_column, &TableOptions::version_column}) {
      if (options.*name == defaults.*name) options.*name = (*recorded).*name;
    }
    return options;
  }
  // `init` creates our stock table before the others, unless it was given the user's. Creating ours
  // afterwards would give the same units a second row to be sold from. The schema table is looked
  // for first, so that an `init` that runs between the two queries is not mistaken for that case.
  const std::string ours = stock_table_name(options);
  if (!describe(connection, options.table_prefix + "schema").empty() &&
      describe(connection, ours).empty()) {
    throw sql::Error(sql::Fault::misconfigured,
                     "this database was set up for a stock table of your own (it has order tables, "
                     "but no " +
                         in_quotes(ours) +
                         "); name that table with --table, or in "
                         "TableOptions::table");
  }
  return options;
}

bool same_table(sql::Connection& connection, const TableOptions& a, const TableOptions& b) {
  if (stock_table_name(a) == stock_table_name(b)) return true;
  const std::string identity = table_identity(connection, stock_table_name(a));
  return !identity.empty() && identity == table_identity(connection, stock_table_name(b));
}

bool same_stock(sql::Connection& connection, const TableOptions& a, const TableOptions& b) {
  return lower_case(a.sku_column) == lower_case(b.sku_column) &&
         lower_case(a.quantity_column) == lower_case(b.quantity_column) &&
         same_table(connection, a, b);
}

}  // namespace stockcas::detail
