#pragma once

#include <atomic>
#include <functional>

#include "core/src/batcher.hpp"
#include "core/src/outcomes.hpp"
#include "counter/src/cache.hpp"
#include "inventory/src/ledger.hpp"
#include "inventory/src/recent.hpp"

namespace stockcas::detail {

/// Keeps the cache in step with SQL. Nothing here blocks or reports failure: whatever is lost is
/// found again by a later call. Thread-safe.
class Healer {
 public:
  using Expire =
      std::function<void(const std::string& order_id, std::function<void(OrderResult)> done)>;

  /// `cache` is null if there is none.
  Healer(const Ledger& ledger, Cache* cache, const TableOptions& options, Expire expire);

  /// Sends a correction to a cell. Later calls of this process will see it.
  void correct(std::string_view sku, const CellRequest& request);
  /// Creates a cell that was missing or corrupt.
  void load(const Line& stock);
  /// The cell, which holds `cached` units, refused a buyer or read as empty. At most once a second,
  /// this releases the SKU's overdue holds, and raises the cell if SQL has more.
  void suspect(const std::string& sku, Quantity cached);
  /// Starts to expire the holds. Returns the SKUs that will get units back.
  std::set<std::string_view> release(std::span<const OrderSku> overdue);

  void stop() { checks_.stop(); }
  [[nodiscard]] std::uint64_t cells_loaded() const { return cells_loaded_; }

 private:
  struct Check {
    std::string sku;
    Quantity cached = 0;
    int readings = 0;
    Quantity last_reading = 0;
  };
  class Worker;

  const Ledger& ledger_;
  Cache* const cache_;
  const TableOptions& options_;
  const Expire expire_;
  std::atomic<std::uint64_t> cells_loaded_{0};
  Recent checked_;
  Recent releasing_;
  Recent stuck_{std::chrono::seconds(10)};  // holds whose units the stock table would not take back
  Batcher<Check, Outcome> checks_;
};

}  // namespace stockcas::detail
