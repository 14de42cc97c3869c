#include "ledger/ddl.hpp"

#include <algorithm>

#include "ledger/layout.hpp"
#include "ledger/tables.hpp"

namespace stockcas::detail::ddl {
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
      // totals.hpp explains these.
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

/// A string literal. Whether a backslash in one starts an escape depends on the server's settings,
/// so a backslash is written as a function call instead.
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

Script copy_grants(const sql::Dialect& dialect, const TableOptions& options) {
  if (&dialect != &sql::postgres_dialect) return {};
  const OrderTables tables(dialect, options.table_prefix);
  const std::string added =
      tables.settings + ", " + tables.events + ", " + tables.counts + ", " + tables.totals;
  // The owner of the orders table is among the grantees, in case another role runs this.
  const std::string body =
      "DECLARE g record; BEGIN FOR g IN\n"
      "  SELECT CASE a.privilege_type WHEN 'SELECT' THEN 'SELECT' ELSE 'INSERT, UPDATE, DELETE' "
      "END AS rights,\n"
      "    CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee\n"
      "  FROM pg_class c, aclexplode(COALESCE(c.relacl, acldefault('r', c.relowner))) a\n"
      "  WHERE c.oid = to_regclass(" +
      literal(dialect, tables.orders) +
      ") AND a.privilege_type IN ('SELECT', 'INSERT')\n"
      "LOOP EXECUTE format('GRANT %s ON %s TO %s', g.rights,\n  " +
      literal(dialect, added) + ", g.grantee); END LOOP; END";
  std::string tag = "$grants";
  while (body.find(tag) != std::string::npos) tag += '_';
  return {{"DO " + tag + "$ " + body + " " + tag + "$"}};
}

sql::Statement add_note_column(const sql::Dialect& dialect, const TableOptions& options) {
  sql::Statement alter{"ALTER TABLE " + OrderTables(dialect, options.table_prefix).adjustments};
  alter.append(" ADD COLUMN ");
  if (&dialect == &sql::postgres_dialect) alter.append("IF NOT EXISTS ");
  if (&dialect == &sql::mysql_dialect) alter.append("/*M! IF NOT EXISTS */ ");  // MariaDB reads it
  return alter.append("note TEXT");
}

bool lacks_note_column(sql::Connection& connection, const TableOptions& options) {
  const std::vector<Column> columns = describe(connection, options.table_prefix + "adjustments");
  return std::ranges::find(columns, "note", &Column::name) == columns.end();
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

sql::Statement record_table(const sql::Dialect& dialect, const TableOptions& options) {
  return {"UPDATE " + OrderTables(dialect, options.table_prefix).settings +
              " SET stock_table = ?, sku_column = ?, quantity_column = ?, version_column = ?",
          {options.table, options.sku_column, options.quantity_column, options.version_column}};
}

std::string to_text(const Script& script) {
  std::string text;
  for (const sql::Statement& statement : script) text += statement.text + ";\n";
  return text;
}

}  // namespace stockcas::detail::ddl
