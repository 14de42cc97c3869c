#include "sql/lists.hpp"

#include <cassert>

namespace stockcas::sql {
namespace {

void append_element(std::string& literal, const Value& value) {
  literal += literal.empty() ? '{' : ',';
  if (const auto* text = std::get_if<std::string>(&value)) {
    literal += '"';
    for (const char c : *text) {
      if (c == '"' || c == '\\') literal += '\\';
      literal += c;
    }
    literal += '"';
  } else if (const auto* number = std::get_if<std::int64_t>(&value)) {
    literal += std::to_string(*number);
  } else {
    literal += "NULL";
  }
}

/// Binds the elements that `append_element` has collected.
Statement bind_array(std::string literal, Type type) {
  literal += literal.empty() ? "{}" : "}";
  Statement bound{type == Type::column ? "?"
                  : type == Type::text ? "CAST(? AS TEXT[])"
                                       : "CAST(? AS BIGINT[])"};
  bound.values.emplace_back(std::move(literal));
  return bound;
}

}  // namespace

Statement array(std::span<const Value> items, Type type) {
  std::string literal;
  for (const Value& item : items) append_element(literal, item);
  return bind_array(std::move(literal), type);
}

Statement column_array(std::span<const std::vector<Value>> rows, std::size_t column, Type type) {
  std::string literal;
  for (const auto& row : rows) append_element(literal, row[column]);
  return bind_array(std::move(literal), type);
}

Statement position(std::span<const std::string> items, const std::string& expression) {
  return Statement{"array_position("}
      .add(array(std::vector<Value>(items.begin(), items.end()), Type::text))
      .append(", " + expression + ")");
}

Statement in(const Dialect& dialect, std::vector<Value> items, Type type) {
  if (dialect.arrays) return Statement{" = ANY("}.add(array(items, type)).append(")");
  return Statement{" IN "}.append_list(items);
}

Statement in(const Dialect& dialect, std::span<const std::string> items) {
  return in(dialect, {items.begin(), items.end()}, Type::text);
}

Statement inline_table(const Dialect& dialect, std::string_view alias,
                       std::span<const Field> fields, std::span<const std::vector<Value>> rows) {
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

}  // namespace stockcas::sql
