#pragma once

// Lists of values inside a query: arrays where the database has them, and placeholders elsewhere.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sql/dialect.hpp"
#include "sql/statement.hpp"

namespace stockcas::sql {

/// `column` stands for the type of whichever column the list is compared with.
enum class Type { text, integer, column };

struct Field {
  std::string_view name;
  Type type = Type::text;
  /// What an integer measures, where a query has to know.
  enum class Unit { none, time, stock } unit = Unit::none;
};
using Rows = std::vector<std::vector<Value>>;

/// The second half of "x IN (...)". An empty list matches nothing.
Statement in(const Dialect& dialect, std::vector<Value> items, Type type);
Statement in(const Dialect& dialect, std::span<const std::string> items);

/// `rows` as a table called `alias`, for a FROM clause. REQUIRES: from 1 to `max_inline_rows` rows,
/// unless the dialect has arrays.
Statement inline_table(const Dialect& dialect, std::string_view alias,
                       std::span<const Field> fields, std::span<const std::vector<Value>> rows);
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
Statement column_array(std::span<const std::vector<Value>> rows, std::size_t column, Type type);
/// Where the value of `expression` is in `items`, counted from 1.
Statement position(std::span<const std::string> items, const std::string& expression);

}  // namespace stockcas::sql
