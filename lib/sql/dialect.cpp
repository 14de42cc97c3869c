#include "sql/dialect.hpp"

namespace stockcas::sql {

std::string Dialect::quoted(std::string_view name) const {
  std::string text(1, quote);
  for (const char c : name) text.append(c == quote ? 2 : 1, c);
  return text + quote;
}

std::string Dialect::qualified(std::string_view name) const {
  const std::size_t dot = name.find('.');
  if (dot == std::string_view::npos) return quoted(name);
  return quoted(name.substr(0, dot)) + "." + quoted(name.substr(dot + 1));
}

std::string Dialect::bytes_of(std::string_view column) const {
  return std::string(bytes_before).append(column).append(bytes_after);
}

constexpr Dialect sqlite_dialect{
    .quote = '"',
    .begin = "BEGIN IMMEDIATE",
    .for_update = "",
    .arrays = false,
    .ordered_join = "CROSS JOIN",
    .has_standby = "0",
    .empty_write = "",
    .clock = "CAST(ROUND((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
    .integer = "?",
    .bytes_before = "CAST(",
    .bytes_after = " AS TEXT) COLLATE BINARY",
    .id_type = "TEXT",
    .serial_key = "INTEGER PRIMARY KEY",
    .keyed_table_suffix = " WITHOUT ROWID",
    .serial_table_suffix = "",
    .indexes = Dialect::Indexes::schema_on_index,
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
    .empty_write = "SELECT pg_logical_emit_message(true, 'stockcas', '')",
    .clock = "(SELECT CAST(FLOOR(EXTRACT(EPOCH FROM clock_timestamp()) * 1000) AS BIGINT))",
    .integer = "CAST(? AS BIGINT)",
    .bytes_before = "CAST(",
    .bytes_after = " AS TEXT) COLLATE \"C\"",
    .id_type = "TEXT COLLATE \"C\"",
    .serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    .keyed_table_suffix = "",
    .serial_table_suffix = "",
    .indexes = Dialect::Indexes::schema_on_table,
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
    .has_standby = "0",
    .empty_write = "",
    .clock = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)",
    .integer = "?",
    .bytes_before = "CAST(CONVERT(",
    .bytes_after = " USING utf8mb4) AS BINARY)",
    .id_type = "VARBINARY(128)",
    .serial_key = "BIGINT AUTO_INCREMENT PRIMARY KEY",
    .keyed_table_suffix = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4",
    .serial_table_suffix = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4",
    .indexes = Dialect::Indexes::in_table,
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
