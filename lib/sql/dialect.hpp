#pragma once

#include <string>
#include <string_view>

namespace stockcas::sql {

/// All that differs between the databases' SQL, so that each query is written once.
struct Dialect {
  char quote;
  std::string_view begin;
  std::string_view for_update;
  /// Lists are bound as arrays, so that one prepared statement serves every batch size.
  bool arrays;
  /// A join that the planner must make in the order written.
  std::string_view ordered_join;
  /// Above 0 if commits wait for a standby: a synchronous one, or in MySQL a semi-synchronous one.
  std::string_view has_standby;
  /// Milliseconds since 1970, as of this statement rather than its transaction.
  std::string_view clock;
  /// A placeholder that takes any 64-bit integer, whatever column it meets.
  std::string_view integer;
  /// Around a column of any type or collation, these give its exact bytes.
  std::string_view bytes_before, bytes_after;

  std::string_view id_type;
  std::string_view serial_key;
  std::string_view keyed_table_suffix, serial_table_suffix;
  /// Inside CREATE TABLE, or by CREATE INDEX with any schema on the table's name or on its own.
  enum class Indexes { in_table, schema_on_table, schema_on_index } indexes;

  /// A row for each column of a table: name; 'integer', 'number', 'binary' or 'other'; whether it
  /// is a unique key by itself; whether the table has transactions; on PostgreSQL, its type's id.
  /// The placeholders alternate between the schema (or NULL) and the table.
  std::string_view describe;

  [[nodiscard]] std::string quoted(std::string_view name) const;
  /// Quotes "table" or "schema.table".
  [[nodiscard]] std::string qualified(std::string_view name) const;
  [[nodiscard]] std::string bytes_of(std::string_view column) const;
};

extern const Dialect sqlite_dialect;
extern const Dialect postgres_dialect;
extern const Dialect mysql_dialect;

}  // namespace stockcas::sql
