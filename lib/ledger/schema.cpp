// The definitions of our tables, and `init`, which creates them and records the stock table.

#include "ledger/schema.hpp"

#include <algorithm>

#include <stockcas/schema.hpp>

#include "core/require.hpp"
#include "sql/session.hpp"

namespace stockcas {
namespace detail {
namespace ddl {
namespace {

struct Index {
  std::string name;
  std::string columns;
  std::string nullable{};  // rows where this is NULL are never looked up
};

struct Table {
  std::string name;
  int schema;  // the version that added it
  std::vector<std::string> columns;
  std::vector<Index> indexes{};
};

/// Times are milliseconds since 1970.
std::vector<Table> definitions(const sql::Dialect& dialect) {
  const std::string id = " " + std::string(dialect.id_type);
  const std::string key = id + " NOT NULL PRIMARY KEY";
  const std::string serial = "id " + std::string(dialect.serial_key);
  // Without this, SQLite would give the id of an acknowledged event to the next one.
  const std::string never_reused = &dialect == &sql::sqlite_dialect ? " AUTOINCREMENT" : "";
  return {
      {"stock", 1, {"sku" + key, "available BIGINT NOT NULL", "version BIGINT NOT NULL DEFAULT 0"}},
      {"orders",
       1,
       {"id" + key, "state VARCHAR(16) NOT NULL", "buyer" + id, "created_at BIGINT NOT NULL",
        "expires_at BIGINT"},
       {{"orders_buyer", "buyer, created_at", "buyer"},
        {"orders_expiry", "expires_at", "expires_at"}}},
      {"movements",
       1,
       {serial, "sku" + id + " NOT NULL", "kind VARCHAR(16) NOT NULL", "order_id" + id,
        "adjustment_id" + id, "delta BIGINT NOT NULL", "balance BIGINT",
        "created_at BIGINT NOT NULL"},
       {{"movements_sku", "sku, id"}, {"movements_order", "order_id, sku"}}},
      {"adjustments",
       1,
       {"kind VARCHAR(16) NOT NULL", "id" + id + " NOT NULL", "content TEXT NOT NULL", "note TEXT",
        "PRIMARY KEY (kind, id)"}},
      {"rules", 1, {"sku" + key, "per_buyer BIGINT", "opens BIGINT", "closes BIGINT"}},
      {"schema", 1, {"version BIGINT NOT NULL PRIMARY KEY"}},
      // One row. The names are as in TableOptions, so an empty stock_table means ours.
      {"settings",
       2,
       {"id BIGINT NOT NULL PRIMARY KEY", "stock_table TEXT NOT NULL", "sku_column TEXT NOT NULL",
        "quantity_column TEXT NOT NULL", "version_column TEXT NOT NULL", "events BIGINT NOT NULL",
        "pruned_before BIGINT"}},
      {"events",
       2,
       {serial + never_reused, "order_id" + id + " NOT NULL", "kind VARCHAR(16) NOT NULL",
        "state VARCHAR(16) NOT NULL", "buyer" + id, "created_at BIGINT NOT NULL"},
       {{"events_order", "order_id"}}},
      {"counts", 2, {"sku" + key, "as_of BIGINT NOT NULL"}},
      // survey.hpp explains these.
      {"totals",
       2,
       {"sku" + key, "through_id BIGINT NOT NULL", "balance BIGINT NOT NULL",
        "ordered BIGINT NOT NULL"}}};
}

void add_table(Script& script, const sql::Dialect& dialect, const std::string& prefix,
               Table table) {
  const std::string name = dialect.qualified(prefix + table.name);
  Script indexes;
  for (const Index& index : table.indexes) {
    const std::string index_name = dialect.quoted(bare_prefix(prefix) + index.name);
    if (dialect.indexes == sql::Dialect::Indexes::in_table) {
      table.columns.push_back("INDEX " + index_name + " (" + index.columns + ")");
      continue;
    }
    sql::Statement& create = indexes.emplace_back().append("CREATE INDEX IF NOT EXISTS ");
    if (dialect.indexes == sql::Dialect::Indexes::schema_on_index) {
      create.append(dialect.qualified(prefix + index.name)).append(" ON ");
      create.append(dialect.quoted(bare_prefix(prefix) + table.name));
    } else {
      create.append(index_name).append(" ON ").append(name);
    }
    create.append(" (" + index.columns + ")");
    if (!index.nullable.empty()) create.append(" WHERE " + index.nullable + " IS NOT NULL");
  }

  sql::Statement& create =
      script.emplace_back().append("CREATE TABLE IF NOT EXISTS " + name + " (");
  for (const std::string& column : table.columns) {
    create.append("\n  " + column).append(&column == &table.columns.back() ? "\n)" : ",");
  }
  const bool serial = table.columns.front().find(dialect.serial_key) != std::string::npos;
  create.append(serial ? dialect.serial_table_suffix : dialect.keyed_table_suffix);
  script.insert(script.end(), indexes.begin(), indexes.end());
}

}  // namespace

Script create_tables(const sql::Dialect& dialect, const TableOptions& options, int since) {
  Script script;
  for (Table& table : definitions(dialect)) {
    if (table.schema <= since || (table.name == "stock" && !options.table.empty())) continue;
    add_table(script, dialect, options.table_prefix, std::move(table));
  }
  return script;
}

std::vector<std::string> table_names(const std::string& prefix, int since) {
  std::vector<std::string> names;
  for (const Table& table : definitions(sql::sqlite_dialect)) {
    if (table.schema > since) names.push_back(bare_prefix(prefix) + table.name);
  }
  return names;
}

bool has_other_tables(sql::Connection& connection, const std::string& prefix) {
  const char* query =
      "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'";
  if (&connection.dialect() == &sql::mysql_dialect) {
    query = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()";
  } else if (&connection.dialect() == &sql::postgres_dialect) {
    query =
        "SELECT tablename FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', "
        "'information_schema')";
  }
  const std::vector<std::string> ours = table_names(prefix, 0);
  return std::ranges::any_of(connection.run({query}).rows, [&](const sql::Row& row) {
    return std::ranges::find(ours, row.text(0)) == ours.end();
  });
}

Script mark_complete(const sql::Dialect& dialect, const TableOptions& options, int from) {
  const OrderTables tables(dialect, options.table_prefix);
  const std::string one_row = " FROM (SELECT COALESCE(MAX(version), 0) AS version FROM " +
                              tables.schema +
                              ") AS found\n  WHERE found.version = " + std::to_string(from);
  sql::Statement settings{"INSERT INTO " + tables.settings};
  settings.append(
      "\n  (id, stock_table, sku_column, quantity_column, version_column, events)\n  SELECT 1");
  for (const std::string* name :
       {&options.table, &options.sku_column, &options.quantity_column, &options.version_column}) {
    settings.append(", " + literal(dialect, *name));
  }
  settings.append(", 0\n " + one_row + " AND NOT EXISTS (SELECT 1 FROM " + tables.settings + ")");
  if (from > 0) {
    // If the script was printed without the right --table, this fails and nothing is recorded.
    settings.append("\n  AND NOT EXISTS (SELECT 1 FROM " +
                    dialect.qualified(stock_table_name(options)) + " WHERE 1 = 0)");
  }
  return {
      settings,
      {"INSERT INTO " + tables.schema + " (version)\n  SELECT " + std::to_string(latest_schema) +
       one_row + " AND EXISTS (SELECT 1 FROM " + tables.settings + ")"}};
}

// Whether a backslash starts an escape depends on the server's settings, so a backslash is written
// as a function call instead.
std::string literal(const sql::Dialect& dialect, std::string_view text) {
  const bool mysql = &dialect == &sql::mysql_dialect;
  const bool split = &dialect != &sql::sqlite_dialect && text.find('\\') != text.npos;
  std::string quoted = "'";
  for (const char c : text) {
    if (c == '\\' && split) {
      quoted += mysql ? "', CHAR(92 USING utf8mb4), '" : "', CHR(92), '";
    } else {
      quoted.append(c == '\'' ? 2 : 1, c);
    }
  }
  return split ? "CONCAT(" + quoted + "')" : quoted + "'";
}

std::string to_text(const Script& script) {
  std::string text;
  for (const sql::Statement& statement : script) text += statement.text + ";\n";
  return text;
}

}  // namespace ddl

namespace {

void create_schema(sql::Connection& connection, const TableOptions& options) {
  const sql::Dialect& dialect = connection.dialect();
  connection.run(connection.begin());
  for (const auto& statement : ddl::create_tables(dialect, options, 0)) connection.run(statement);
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
  const TableOptions recorded = read_settings(connection, options).options;
  const bool new_version_column =
      !options.version_column.empty() && options.version_column != version_column_name(recorded);
  if (same_stock(connection, recorded, options) ? !new_version_column
                                                : !may_replace(connection, recorded, options)) {
    return false;
  }
  connection.run(
      {.text = "UPDATE " + OrderTables(connection.dialect(), options.table_prefix).settings +
               " SET stock_table = ?, sku_column = ?, quantity_column = ?, version_column = ?",
       .values = {options.table, options.sku_column, options.quantity_column,
                  options.version_column},
       .commits = true});
  return true;
}

bool init_on(sql::Connection& connection, const TableOptions& options) {
  const int version = read_schema_version(connection, options);
  if (version == 0) create_schema(connection, options);
  const bool recorded =
      version == latest_schema && !options.table.empty() && record_again(connection, options);

  // This refuses schema 1 and a wrong table, also one that lost a race with another `init`.
  const Layout layout = read_layout(connection, options);
  if (layout.options.table.empty() && describe(connection, stock_table_name(options)).empty()) {
    create_schema(connection, layout.options);  // ours is on record, and has been dropped
    return true;
  }
  return version == 0 || recorded;
}

}  // namespace

void require_usable_table(const TableOptions& options) {
  const sql::Database database = database_for(options);
  if (options.table.empty()) {
    require_option(options.sku_column == "sku" && options.quantity_column == "available" &&
                       version_column_name(options) == "version",
                   "column names are for a table of your own; name the table too");
  } else {
    inspect_stock(database, options);
  }
}

}  // namespace detail

bool init(const TableOptions& options) {
  detail::require_usable_table(options);
  const sql::Database database = detail::database_for(options);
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
