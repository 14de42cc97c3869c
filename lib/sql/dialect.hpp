#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sql/statement.hpp"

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
  /// The exact bytes of the column $, whatever its type or collation.
  std::string_view bytes;

  std::string_view id_type;
  std::string_view serial_key;

  /// The bare name of each table in the database.
  std::string_view tables;
  /// From a schema (or NULL) and a table, a text that is the same for each spelling of that table.
  std::string_view identity;
  /// A row for each column of a table: name; 'integer', 'number', 'binary' or 'other'; whether it
  /// is a unique key by itself; whether the table has transactions; on PostgreSQL, its type's id.
  /// The placeholders alternate between the schema (or NULL) and the table.
  std::string_view describe;

  [[nodiscard]] std::string quoted(std::string_view name) const;
  /// Quotes "table" or "schema.table".
  [[nodiscard]] std::string qualified(std::string_view name) const;
  [[nodiscard]] std::string bytes_of(std::string_view column) const {
    return replaced(bytes, '$', column);
  }
};

extern const Dialect sqlite_dialect;
extern const Dialect postgres_dialect;
extern const Dialect mysql_dialect;

// Lists of values inside a query: arrays where the database has them, and placeholders elsewhere.

/// `column` stands for the type of whichever column the list is compared with.
enum class Type { text, integer, column };

struct Field {
  std::string_view name;
  Type type = Type::text;
  /// What an integer measures, where a query has to know.
  enum class Unit { none, time, stock } unit = Unit::none;
};
using Fields = std::vector<Field>;

/// The second half of "x IN (...)". An empty list matches nothing.
Statement in(const Dialect& dialect, std::vector<Value> items, Type type);
Statement in(const Dialect& dialect, std::span<const std::string> items);

/// `rows` as a table called `alias`, for a FROM clause. REQUIRES: from 1 to `max_inline_rows` rows,
/// unless the dialect has arrays.
Statement inline_table(const Dialect& dialect, std::string_view alias, const Fields& fields,
                       const Rows& rows);
inline constexpr std::size_t max_inline_rows = 500;  // SQLite's limit on the parts of a UNION

/// Joins `table` as `alias`, and looks its rows up by `condition` once for each row on the left.
///
/// A plain join would leave the planner a choice. With statistics from when the tables were empty,
/// as they are before a sale, it chooses to read a whole index, and gets slower with each order.
std::string join_by_index(const Dialect& dialect, const std::string& table,
                          const std::string& alias, const std::string& condition,
                          bool keep_unmatched = false);

// For dialects with arrays.

Statement array(std::span<const Value> items, Type type);
Statement column_array(const Rows& rows, std::size_t column, Type type);

}  // namespace stockcas::sql
