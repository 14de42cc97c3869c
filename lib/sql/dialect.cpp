#include "sql/dialect.hpp"

#include <cassert>

namespace stockcas::sql {

std::string Dialect::quoted(std::string_view name) const {
  return quote + replaced(name, quote, std::string(2, quote)) + quote;
}

std::string Dialect::qualified(std::string_view name) const {
  const std::size_t dot = name.find('.');
  if (dot == std::string_view::npos) return quoted(name);
  return quoted(name.substr(0, dot)) + "." + quoted(name.substr(dot + 1));
}

Statement array(std::span<const Value> items, Type type) {
  std::string literal = "{";
  for (const Value& item : items) {
    if (&item != items.data()) literal += ',';
    if (const auto* text = std::get_if<std::string>(&item)) {
      literal.append("\"")
          .append(replaced(replaced(*text, '\\', "\\\\"), '"', "\\\""))
          .append("\"");
    } else {
      const auto* number = std::get_if<std::int64_t>(&item);
      literal += number != nullptr ? std::to_string(*number) : "NULL";
    }
  }
  const char* cast = type == Type::text ? "CAST(? AS TEXT[])" : "CAST(? AS BIGINT[])";
  return {type == Type::column ? "?" : cast, {std::move(literal) + "}"}};
}

Statement column_array(const Rows& rows, std::size_t column, Type type) {
  std::vector<Value> items;
  for (const auto& row : rows) items.push_back(row[column]);
  return array(items, type);
}

Statement in(const Dialect& dialect, std::vector<Value> items, Type type) {
  if (dialect.arrays) return Statement{" = ANY("}.add(array(items, type)).append(")");
  return Statement{" IN "}.append_list(items);
}

Statement in(const Dialect& dialect, std::span<const std::string> items) {
  return in(dialect, {items.begin(), items.end()}, Type::text);
}

Statement inline_table(const Dialect& dialect, std::string_view alias, const Fields& fields,
                       const Rows& rows) {
  Statement table;
  if (dialect.arrays) {
    std::string names;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      table.append(i == 0 ? "unnest(" : ", ").add(column_array(rows, i, fields[i].type));
      names.append(i == 0 ? "(" : ", ").append(fields[i].name);
    }
    table.append(") ").append(alias).append(names + ")");
    return table;
  }
  assert(!rows.empty() && rows.size() <= max_inline_rows);
  for (const auto& row : rows) {
    const bool first = &row == rows.data();
    table.append(first ? "(SELECT " : " UNION ALL SELECT ");
    for (std::size_t i = 0; i < fields.size(); ++i) {
      table.append(i == 0 ? "?" : ", ?", {row[i]});
      if (first) table.append(" AS ").append(fields[i].name);
    }
  }
  table.append(") ").append(alias);
  return table;
}

std::string join_by_index(const Dialect& dialect, const std::string& table,
                          const std::string& alias, const std::string& condition,
                          bool keep_unmatched) {
  const std::string join =
      keep_unmatched ? " LEFT JOIN " : " " + std::string(dialect.ordered_join) + " ";
  if (!dialect.arrays) return join + table + " " + alias + " ON " + condition;
  // OFFSET keeps PostgreSQL from flattening the subquery into a plain join.
  return join + "LATERAL (SELECT * FROM " + table + " " + alias + " WHERE " + condition +
         " OFFSET 0) " + alias + " ON true";
}

constexpr Dialect sqlite_dialect{
    .quote = '"',
    .begin = "BEGIN IMMEDIATE",
    .for_update = "",
    .arrays = false,
    .ordered_join = "CROSS JOIN",
    .has_standby = "0",
    .clock = "CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
    .integer = "?",
    .bytes = "CAST($ AS TEXT) COLLATE BINARY",
    .id_type = "TEXT",
    .serial_key = "INTEGER PRIMARY KEY",
    .tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'",
    .identity = "SELECT LOWER(COALESCE(?, 'main') || '.' || ?)",
    // Any SQLite column can hold a number, and none insists on one.
    .describe = R"(
      SELECT c.name, 'number',
        (c.pk = 1 AND (SELECT MAX(pk) FROM pragma_table_info(n.t, n.s)) = 1) OR EXISTS (
          SELECT 1 FROM pragma_index_list(n.t, n.s) l WHERE l."unique" AND NOT l.partial
          AND (SELECT COUNT(*) = 1 AND MAX(name) = c.name FROM pragma_index_info(l.name, n.s))),
        1, ''
      FROM (SELECT COALESCE(?, 'main') AS s, ? AS t) n, pragma_table_info(n.t, n.s) c)",
};

constexpr Dialect postgres_dialect{
    .quote = '"',
    .begin = "BEGIN",
    // FOR UPDATE would also wait for any transaction that has inserted a row referring to this one.
    .for_update = " FOR NO KEY UPDATE",
    .arrays = true,
    .ordered_join = "JOIN",
    .has_standby = "LENGTH(current_setting('synchronous_standby_names'))",
    .clock = "(SELECT CAST(FLOOR(EXTRACT(EPOCH FROM clock_timestamp()) * 1000) AS BIGINT))",
    .integer = "CAST(? AS BIGINT)",
    .bytes = "CAST($ AS TEXT) COLLATE \"C\"",
    .id_type = "TEXT COLLATE \"C\"",
    .serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    .tables = "SELECT tablename FROM pg_tables WHERE schemaname !~ '^(pg_|information_schema$)'",
    .identity = "SELECT to_regclass(concat_ws('.', quote_ident(?), quote_ident(?)))",
    .describe = R"(
      SELECT a.attname,
        CASE WHEN b.typname IN ('int2', 'int4', 'int8') THEN 'integer'
             WHEN b.typname IN ('numeric', 'float8') THEN 'number' ELSE 'other' END,
        (SELECT COUNT(*) FROM pg_index i WHERE i.indrelid = a.attrelid AND i.indkey[0] = a.attnum
          AND i.indnkeyatts = 1 AND i.indisunique AND i.indisvalid AND i.indpred IS NULL),
        1, a.atttypid
      FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
        JOIN pg_type b ON b.oid = COALESCE(NULLIF(t.typbasetype, 0), t.oid)
      WHERE a.attrelid = to_regclass(concat_ws('.', quote_ident(?), quote_ident(?)))
        AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum)",
};

constexpr Dialect mysql_dialect{
    .quote = '`',
    .begin = "BEGIN",
    .for_update = " FOR UPDATE",
    .arrays = false,
    .ordered_join = "STRAIGHT_JOIN",
    .has_standby = "COALESCE(@stockcas_standby, 0)",  // the driver keeps it up to date
    .clock = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)",
    .integer = "?",
    .bytes = "CAST(CONVERT($ USING utf8mb4) AS BINARY)",
    .id_type = "VARBINARY(128)",
    .serial_key = "BIGINT AUTO_INCREMENT PRIMARY KEY",
    .tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()",
    .identity = "SELECT CONCAT(COALESCE(?, DATABASE()), '.', ?)",
    .describe = R"(
      SELECT c.column_name,
        CASE WHEN c.data_type IN ('tinyint', 'smallint', 'mediumint', 'int', 'bigint') THEN 'integer'
             WHEN c.data_type IN ('decimal', 'double') THEN 'number'
             WHEN c.data_type IN ('binary', 'varbinary') THEN 'binary' ELSE 'other' END,
        c.column_name IN (SELECT MAX(column_name) FROM information_schema.statistics
          WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ? AND non_unique = 0
          GROUP BY index_name HAVING COUNT(*) = 1),
        (SELECT COUNT(*) FROM information_schema.tables t JOIN information_schema.engines e
          ON e.engine = t.engine AND e.transactions = 'YES'
          WHERE t.table_schema = COALESCE(?, DATABASE()) AND t.table_name = ?), ''
      FROM information_schema.columns c
      WHERE c.table_schema = COALESCE(?, DATABASE()) AND c.table_name = ?
      ORDER BY c.ordinal_position)",
};

}  // namespace stockcas::sql
