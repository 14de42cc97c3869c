#include "ledger/layout.hpp"

#include "core/require.hpp"
#include "ledger/recorded.hpp"
#include "ledger/tables.hpp"
#include "sql/lists.hpp"

namespace stockcas::detail {
namespace {

std::string table_and_columns(const TableOptions& options) {
  return in_quotes(stock_table_name(options)) + " (columns " + in_quotes(options.sku_column) +
         " and " + in_quotes(options.quantity_column) + ")";
}

/// The first read of a table that schema 2 added, so it is where a user who was granted only the
/// tables of schema 1 is told what is missing.
bool read_events_flag(sql::Connection& connection, const std::string& prefix) {
  const OrderTables tables(connection.dialect(), prefix);
  sql::Result result;
  try {
    result = connection.run({"SELECT events FROM " + tables.settings});
  } catch (const sql::Error& error) {
    if (error.fault != sql::Fault::denied) throw;
    throw sql::Error(error.fault,
                     "this user has no rights to a table that schema 2 added; GRANT on " + prefix +
                         "settings, " + prefix + "events, " + prefix + "counts and " + prefix +
                         "totals what it has on " + prefix + "orders");
  }
  return !result.rows.empty() && result.rows.front().number(0) == 1;
}

enum class OtherTable : bool { refuse, allow };

Layout find_layout(sql::Connection& connection, const TableOptions& options, OtherTable other) {
  const int version = read_schema_version(connection, options);
  if (version == 0) return {options};
  if (version == 1) return {choose_table(connection, options, std::nullopt), version};

  const bool events = read_events_flag(connection, options.table_prefix);
  const std::optional<TableOptions> recorded = read_recorded_table(connection, options);
  if (!recorded) {
    throw sql::Error(sql::Fault::misconfigured,
                     "table " + in_quotes(options.table_prefix + "settings") + " has lost its row");
  }
  TableOptions chosen = choose_table(connection, options, recorded);
  if (same_stock(connection, chosen, *recorded)) return {std::move(chosen), version, events};
  if (other == OtherTable::allow) return {std::move(chosen)};
  throw sql::Error(
      sql::Fault::misconfigured,
      "the order tables belong to the stock table " + table_and_columns(*recorded) + ", not to " +
          table_and_columns(chosen) +
          "; name no table to use theirs. If they have never been used, `stockctl init` "
          "moves them to yours; otherwise give yours a --table-prefix and a --key-prefix of its "
          "own");
}

}  // namespace

OrderTables::OrderTables(const sql::Dialect& dialect, const std::string& prefix)
    : orders(dialect.qualified(prefix + "orders")),
      movements(dialect.qualified(prefix + "movements")),
      adjustments(dialect.qualified(prefix + "adjustments")),
      rules(dialect.qualified(prefix + "rules")),
      schema(dialect.qualified(prefix + "schema")),
      settings(dialect.qualified(prefix + "settings")),
      events(dialect.qualified(prefix + "events")),
      counts(dialect.qualified(prefix + "counts")),
      totals(dialect.qualified(prefix + "totals")) {
  const auto index = [&](const char* name) {
    return dialect.quoted(prefix.substr(prefix.find('.') + 1) + name);
  };
  if (&dialect == &sql::sqlite_dialect) by_sku = " INDEXED BY " + index("movements_sku");
  if (&dialect != &sql::mysql_dialect) return;
  by_sku = " FORCE INDEX (" + index("movements_sku") + ")";
  by_buyer = " FORCE INDEX (" + index("orders_buyer") + ")";
  by_order = " FORCE INDEX (" + index("movements_order") + ")";
}

std::string OrderTables::with_movements(const sql::Dialect& dialect, const std::string& condition,
                                        bool keep_unmatched) const {
  return sql::join_by_index(dialect, movements, "m" + by_order,
                            "m.order_id = o.id" + (condition.empty() ? "" : " AND " + condition),
                            keep_unmatched);
}

Layout read_layout(sql::Connection& connection, const TableOptions& options) {
  return find_layout(connection, options, OtherTable::refuse);
}

Layout read_layout_if_related(sql::Connection& connection, const TableOptions& options) {
  return find_layout(connection, options, OtherTable::allow);
}

Layout read_layout_if_allowed(sql::Connection& connection, const TableOptions& options) {
  try {
    if (read_schema_version(connection, options) > 0) {
      const OrderTables tables(connection.dialect(), options.table_prefix);
      connection.run({"SELECT 1 FROM " + tables.movements + " WHERE 1 = 0"});
    }
  } catch (const sql::Error& error) {
    if (error.fault != sql::Fault::denied) throw;
    connection.rollback();
    return {choose_table(connection, options, read_recorded_table(connection, options))};
  }
  return read_layout_if_related(connection, options);
}

int read_schema_version(sql::Connection& connection, const TableOptions& options) {
  if (describe(connection, options.table_prefix + "schema").empty()) return 0;
  const OrderTables tables(connection.dialect(), options.table_prefix);
  const sql::Result result = connection.run({"SELECT MAX(version) FROM " + tables.schema});
  const std::int64_t version = result.rows.front().number(0).value_or(0);
  if (version > latest_schema) {
    throw sql::Error(sql::Fault::misconfigured,
                     "the database has stockcas schema version " + std::to_string(version) +
                         ", newer than this release's " + std::to_string(latest_schema) +
                         "; upgrade stockcas");
  }
  return static_cast<int>(version);
}

void refuse_second_stock(sql::Connection& connection, const Layout& layout) {
  if (layout.version != 1 || !layout.options.table.empty()) return;
  const std::string ours = stock_table_name(layout.options);
  const OrderTables tables(connection.dialect(), layout.options.table_prefix);
  const auto is_empty = [&](const std::string& table) {
    return connection.run({"SELECT 1 FROM " + table + " LIMIT 1"}).rows.empty();
  };
  if (!is_empty(connection.dialect().qualified(ours)) || is_empty(tables.movements)) return;
  throw sql::Error(sql::Fault::misconfigured, "orders have been placed in this database, but " +
                                                  in_quotes(ours) +
                                                  " is empty; name the table that they were sold "
                                                  "from with --table, or in TableOptions::table");
}

void require_latest_schema(int version) {
  if (version == latest_schema) return;
  throw sql::Error(sql::Fault::misconfigured, version == 0 ? needs_init : needs_upgrade);
}

}  // namespace stockcas::detail
