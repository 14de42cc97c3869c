#pragma once

#include <map>

#include <stockcas/audit.hpp>
#include <stockcas/inventory.hpp>
#include <stockcas/seed.hpp>

#include "support/checks.hpp"
#include "support/database.hpp"

namespace support {

/// A fixture: an empty database of the kind under test, and a cache.
struct Shop {
  using Audited = std::map<std::string, stockcas::AuditItem>;

  stockcas::SeedReport seed(const std::vector<stockcas::Line>& stock,
                            const stockcas::SeedOptions& options = {}) {
    return stockcas::seed(sql, counter, stock, options);
  }

  [[nodiscard]] stockcas::Inventory inventory() const { return stockcas::Inventory({cache, sql}); }

  /// Seeds, and opens an inventory.
  stockcas::Inventory open(const std::vector<stockcas::Line>& stock) {
    seed(stock);
    return inventory();
  }

  Audited audit(stockcas::AuditOptions options = {}) {
    Audited items;
    options.settle = std::chrono::milliseconds(40);
    options.on_item = [&](const stockcas::AuditItem& item) { items[item.sku] = item; };
    (void)stockcas::audit(sql, counter, options);
    return items;
  }

  /// SQL has `quantity` now, and the cache has it once corrections have landed.
  bool both_have(const std::string& sku, stockcas::Quantity quantity) {
    return db.available(sku) == quantity &&
           eventually([&] { return counter.peek(sku).available() == quantity; });
  }

  Database db{sql_kind()};
  stockcas::TableOptions sql = db.options();
  stockcas::CounterOptions cache = cache_options();
  stockcas::Counter counter{cache};
};

}  // namespace support
