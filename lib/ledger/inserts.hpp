#pragma once

#include <span>
#include <string>
#include <vector>

#include "ledger/layout.hpp"
#include "ledger/records.hpp"
#include "sql/lists.hpp"

namespace stockcas::detail {

/// New rows for one table.
struct Insert {
  std::string table;
  std::span<const sql::Field> fields;
  sql::Rows rows{};

  /// "table (field, ...)"
  [[nodiscard]] std::string into() const;
};

/// The orders, movements and events in `changes`. Tables that get no rows are left out.
std::vector<Insert> inserts(const OrderTables& tables, const Changes& changes);

}  // namespace stockcas::detail
