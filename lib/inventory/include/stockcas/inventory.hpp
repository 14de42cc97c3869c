#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/counter.hpp>
#include <stockcas/orders.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

struct InventoryOptions {
  /// With no servers, every order goes straight to SQL.
  CounterOptions cache{};
  /// Its `timeout`, `max_pending` and `log` are the inventory's own.
  TableOptions sql{};
};

struct InventoryStats {
  Stats calls;    ///< Outcomes of the calls that write, and how many are pending.
  Stats cache;    ///< The gets/cas loop.
  Stats probes;   ///< Read-only checks of orders that the cache could not admit.
  Stats commits;  ///< Transactions.
  std::uint64_t replays = 0;
  std::uint64_t sql_statements = 0;
  std::uint64_t cells_loaded = 0;  ///< Cells that were missing or corrupt.
  std::uint64_t holds_expired = 0;
};

struct HistoryOptions {
  std::int64_t after = 0;  ///< The id of the last movement already seen.
  std::size_t limit = 1000;
};

/// Durable orders. The cache turns the crowd away; only a SQL commit confirms a sale.
///
/// Every call that writes is safe to repeat. After `in_doubt`, repeat it with the same id (and
/// without `first_attempt`), or `cancel` a hold. The cache heals by itself, and sales go on while
/// it is down. Threads, callbacks, fork and bad arguments are as for Counter.
class Inventory {
 public:
  /// Inspects the tables, which `init` must have created. Throws an Error.
  explicit Inventory(InventoryOptions options);

  /// Holds and confirms at once.
  OrderResult sell(Order order, CallOptions call = {});
  /// Sets the units aside until `confirm`, `cancel`, or the end of `ttl`.
  OrderResult hold(Order order, std::chrono::milliseconds ttl, CallOptions call = {});
  void async_sell(Order order, CallOptions call, std::function<void(OrderResult)> done);
  void async_hold(Order order, std::chrono::milliseconds ttl, CallOptions call,
                  std::function<void(OrderResult)> done);

  /// Sells a hold, unless it has run out.
  OrderResult confirm(std::string_view order_id, CallOptions call = {});
  /// Makes a hold last at least `ttl` from now.
  OrderResult extend(std::string_view order_id, std::chrono::milliseconds ttl,
                     CallOptions call = {});
  /// Releases a hold. An unknown id is marked cancelled, so that a delayed order cannot land later.
  OrderResult cancel(std::string_view order_id, CallOptions call = {});
  /// Releases every overdue hold. Optional: they are also released when their SKU runs short, or
  /// when they pile up. So `released()` is no full list of the orders that have expired.
  ExpireResult expire(CallOptions call = {});

  /// Returns to stock all that is left of a sold order.
  OrderResult refund(std::string_view order_id, CallOptions call = {});
  /// Returns part of one, once for each `refund_id`.
  OrderResult refund(std::string_view order_id, std::string_view refund_id, std::vector<Line> lines,
                     CallOptions call = {});
  /// Adds units to seeded SKUs, once for each `restock_id`.
  OrderResult restock(std::string_view restock_id, std::vector<Line> lines, CallOptions call = {});
  /// Replaces all the rules of a seeded SKU.
  Outcome set_rules(std::string_view sku, const Rules& rules, CallOptions call = {});

  /// The units on sale, for a product page: from the cache if it has them, else from SQL.
  StockResult peek(std::string_view sku, CallOptions call = {});

  // Look-ups read SQL, and throw an Error if they cannot. One may miss a commit still in flight, so
  // settle a doubt by repeating the call instead.
  [[nodiscard]] std::optional<OrderRecord> order(std::string_view order_id, CallOptions call = {});
  [[nodiscard]] Rules rules(std::string_view sku, CallOptions call = {});
  /// Oldest first.
  [[nodiscard]] std::vector<Movement> history(std::string_view sku, HistoryOptions options = {},
                                              CallOptions call = {});

  [[nodiscard]] InventoryStats stats() const;

 private:
  struct Impl;
  struct Close {
    void operator()(Impl* impl) const;
  };
  std::unique_ptr<Impl, Close> impl_;
};

}  // namespace stockcas
