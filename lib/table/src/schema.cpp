#include <stockcas/schema.hpp>

#include "core/src/require.hpp"
#include "sql/src/session.hpp"
#include "table/src/tables.hpp"

namespace stockcas {
namespace {

struct Index {
  std::string name;
  std::string columns;
  std::string nullable{};  // rows where this is NULL are never looked up
};

struct Table {
  std::string name;
  std::vector<std::string> columns;
  std::vector<Index> indexes{};
};

std::vector<Table> tables(const sql::Dialect& dialect, const TableOptions& options) {
  const std::string id = " " + std::string(dialect.id_type);
  std::vector<Table> tables{
      {"orders",
       {"id" + id + " NOT NULL PRIMARY KEY", "state VARCHAR(16) NOT NULL", "buyer" + id,
        "created_at BIGINT NOT NULL", "expires_at BIGINT"},
       {{"orders_buyer", "buyer, created_at", "buyer"},
        {"orders_expiry", "expires_at", "expires_at"}}},
      {"movements",
       {"id " + std::string(dialect.serial_key), "sku" + id + " NOT NULL",
        "kind VARCHAR(16) NOT NULL", "order_id" + id, "adjustment_id" + id, "delta BIGINT NOT NULL",
        "balance BIGINT", "created_at BIGINT NOT NULL"},
       {{"movements_sku", "sku, id"}, {"movements_order", "order_id, sku"}}},
      {"adjustments",
       {"kind VARCHAR(16) NOT NULL", "id" + id + " NOT NULL", "content TEXT NOT NULL",
        "PRIMARY KEY (kind, id)"}},
      {"rules",
       {"sku" + id + " NOT NULL PRIMARY KEY", "per_buyer BIGINT", "opens BIGINT", "closes BIGINT"}},
      {"schema", {"version BIGINT NOT NULL PRIMARY KEY"}}};
  if (options.table.empty()) {
    tables.insert(tables.begin(),
                  {"stock",
                   {"sku" + id + " NOT NULL PRIMARY KEY", "available BIGINT NOT NULL",
                    "version BIGINT NOT NULL DEFAULT 0"}});
  }
  return tables;
}

std::vector<sql::Statement> statements(const sql::Dialect& dialect, const TableOptions& options) {
  const std::string& prefix = options.table_prefix;
  const std::string bare_prefix = prefix.substr(prefix.find('.') + 1);
  std::vector<sql::Statement> all;
  for (Table& table : tables(dialect, options)) {
    const std::string name = dialect.qualified(prefix + table.name);
    std::vector<sql::Statement> indexes;
    for (const Index& index : table.indexes) {
      const std::string index_name = dialect.quoted(bare_prefix + index.name);
      if (dialect.indexes == sql::Dialect::Indexes::in_table) {
        table.columns.push_back("INDEX " + index_name + " (" + index.columns + ")");
        continue;
      }
      indexes.push_back({"CREATE INDEX IF NOT EXISTS "});
      if (dialect.indexes == sql::Dialect::Indexes::schema_on_index) {
        indexes.back().append(dialect.qualified(prefix + index.name) + " ON " +
                              dialect.quoted(bare_prefix + table.name));
      } else {
        indexes.back().append(index_name + " ON " + name);
      }
      indexes.back().append(" (" + index.columns + ")");
      if (!index.nullable.empty())
        indexes.back().append(" WHERE " + index.nullable + " IS NOT NULL");
    }

    sql::Statement& create = all.emplace_back().append("CREATE TABLE IF NOT EXISTS " + name + " (");
    for (const std::string& column : table.columns) {
      create.append("\n  " + column).append(&column == &table.columns.back() ? "\n)" : ",");
    }
    const bool serial = table.columns.front().ends_with(dialect.serial_key);
    create.append(serial ? dialect.serial_table_suffix : dialect.keyed_table_suffix);
    all.insert(all.end(), indexes.begin(), indexes.end());
  }
  // Last, because MySQL commits each CREATE by itself: the version says that all are there.
  const std::string schema = detail::SideTables(dialect, prefix).schema;
  all.push_back({"INSERT INTO " + schema + " (version)\n  SELECT v FROM (SELECT " +
                 std::to_string(detail::schema_version) +
                 " AS v) AS one WHERE NOT EXISTS (SELECT 1 FROM " + schema + ")"});
  return all;
}

}  // namespace

bool init(const TableOptions& options) {
  const sql::Database database = detail::database_for(options);
  if (options.table.empty()) {
    detail::require_option(options.sku_column == "sku" && options.quantity_column == "available" &&
                               detail::version_column_name(options) == "version",
                           "column names are for a table of your own; name the table too");
  } else {
    detail::inspect_stock(database, options);
  }
  return sql::Session(database, sql::Access::create).insist(options.timeout, [&](auto& connection) {
    if (detail::has_side_tables(connection, options) &&
        !detail::describe(connection, detail::stock_table_name(options)).empty()) {
      return false;
    }
    connection.run(connection.begin());
    for (const auto& statement : statements(database.dialect(), options)) connection.run(statement);
    connection.run(sql::commit());
    return true;
  });
}

std::string schema_sql(const TableOptions& options) {
  std::string text;
  for (const auto& statement : statements(detail::database_for(options).dialect(), options)) {
    text += statement.text + ";\n";
  }
  return text;
}

}  // namespace stockcas
