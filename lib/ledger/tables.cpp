#include "ledger/tables.hpp"

#include "core/require.hpp"
#include "ledger/recorded.hpp"
#include "sql/session.hpp"

namespace stockcas::detail {
namespace {

void require_name(std::string_view what, const std::string& name) {
  if (const auto problem = id_problem(name)) {
    require_option(false, std::string(what) + " " + in_quotes(name) + " " + std::string(*problem));
  }
}

}  // namespace

sql::Database database_for(const TableOptions& options) {
  require_name("the table", stock_table_name(options));
  require_name("the SKU column", options.sku_column);
  require_name("the quantity column", options.quantity_column);
  if (!options.version_column.empty()) require_name("the version column", options.version_column);
  require_name("the table prefix", options.table_prefix + "stock");
  // PostgreSQL would silently cut the longest of our names short.
  require_option(options.table_prefix.substr(options.table_prefix.find('.') + 1).size() <= 40,
                 "the table prefix is longer than 40 bytes");
  require_timeout("timeout", options.timeout);
  require_backoff(options.backoff);
  require_option(options.connections > 0 && options.max_pending > 0,
                 "connections and max_pending must be positive");
  return {options.database, options.io_timeout, options.log};
}

std::string stock_table_name(const TableOptions& options) {
  return options.table.empty() ? options.table_prefix + "stock" : options.table;
}

std::string version_column_name(const TableOptions& options) {
  return options.version_column.empty() && options.table.empty() ? "version"
                                                                 : options.version_column;
}

StockRows inspect_stock(const sql::Database& database, const TableOptions& options) {
  return sql::Session(database, sql::Access::read)
      .run_with_retries(options.timeout, [&](auto& connection) {
        if (!options.table.empty()) return StockRows(connection, options);
        return StockRows(connection, choose_table(connection, options,
                                                  read_recorded_table(connection, options)));
      });
}

}  // namespace stockcas::detail
