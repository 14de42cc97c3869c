#pragma once

#include <cstddef>

#include <stockcas/ids.hpp>

namespace stockcas {

/// What Inventory's movements say of a SKU.
struct LedgerTotals {
  Quantity held = 0;
  Quantity sold = 0;  ///< Less refunds.
  /// Units added to the stock table (or, if negative, taken) with no movement, since the first one.
  Quantity external = 0;
  /// Orders whose state contradicts their movements. Only a hand edit makes one. `audit` always
  /// looks for them; `show` does not once a SKU's history is long.
  std::size_t unbalanced_orders = 0;
  /// While the SKU has no row: units that were cancelled, expired or refunded with nowhere to go.
  Quantity stranded = 0;
};

}  // namespace stockcas
