#pragma once

// How times and enumerators are kept in the order tables.

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>

#include <stockcas/orders.hpp>

#include "core/require.hpp"
#include "sql/connection.hpp"

namespace stockcas::detail {

/// Milliseconds since 1970, or NULL.
inline sql::Value stored(std::optional<Time> time) {
  if (!time) return {};
  return std::chrono::floor<std::chrono::milliseconds>(time->time_since_epoch()).count();
}

inline std::optional<Time> time_at(const sql::Row& row, std::size_t column) {
  using std::chrono::milliseconds;
  const auto count = row.number(column);
  if (!count) return std::nullopt;
  constexpr auto most = std::chrono::floor<milliseconds>(Time::duration::max());
  return Time(std::clamp(milliseconds(*count), -most, most));
}

/// Orders one SKU's movements by their index. PostgreSQL has to be given the SKU too, or it may use
/// the primary key, while MariaDB would then sort them all.
inline std::string newest_first(const sql::Dialect& dialect) {
  return &dialect == &sql::postgres_dialect ? " ORDER BY sku DESC, id DESC" : " ORDER BY id DESC";
}

template <class Enum>
sql::Value stored_name(Enum value) {
  return std::string(to_string(value));
}

template <class Enum>
Enum named(std::string_view name) {
  for (int i = 0; !to_string(static_cast<Enum>(i)).empty(); ++i) {
    if (to_string(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  throw sql::Error(sql::Fault::rejected, "the ledger has the unknown word " + in_quotes(name));
}

}  // namespace stockcas::detail
