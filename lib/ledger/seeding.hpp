#pragma once

// What `seed` asks of the order tables, and adds to them. These throw sql::Error.

#include <span>
#include <string>
#include <vector>

#include "ledger/layout.hpp"
#include "ledger/stock_rows.hpp"

namespace stockcas::detail {

/// Every SKU that a live hold has units of, whether or not it still has a row.
std::vector<std::string> skus_on_hold(sql::Connection& connection, const OrderTables& tables);

/// Those of `skus` whose rows have had orders, in no order.
std::vector<std::string> skus_with_orders(sql::Connection& connection, const Layout& layout,
                                          const StockRows& rows, std::span<const std::string> skus);

struct Overwrite {
  std::string sku;
  Quantity delta = 0;
  Quantity balance = 0;
};

/// Writes a `seed` movement for each. REQUIRES: this transaction has locked their stock rows.
void record_overwrites(sql::Connection& connection, const OrderTables& tables,
                       std::span<const Overwrite> overwrites);

}  // namespace stockcas::detail
