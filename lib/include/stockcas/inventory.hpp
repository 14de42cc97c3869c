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
#include <stockcas/prune.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

struct InventoryOptions {
  /// With no servers, every order goes straight to SQL. `take_ahead` is ignored: an order does not
  /// wait for the cache while stock is plentiful.
  CounterOptions cache{};
  /// Its `timeout`, `max_pending` and `log` are the inventory's own.
  TableOptions sql{};
};

struct InventoryStats {
  Stats calls;    ///< Outcomes and latency of the calls that write, and how many are pending.
  Stats cache;    ///< The gets/cas loop.
  Stats probes;   ///< Read-only checks of orders that may need no write.
  Stats commits;  ///< Transactions.
  std::uint64_t replays = 0;
  std::uint64_t sql_statements = 0;
  std::uint64_t cells_loaded = 0;  ///< Cells that were missing or corrupt.
  std::uint64_t holds_expired = 0;
  std::uint64_t optimistic_commits = 0;  ///< Transactions that took a single round trip.
  std::uint64_t lock_timeouts = 0;       ///< Transactions that gave up waiting for a lock.
};

struct HistoryOptions {
  std::int64_t after = 0;  ///< The id of the last movement already seen.
  std::size_t limit = 1000;
};

/// Whether refunded units go back on sale.
enum class Restock : bool { no, yes };
/// Whether `adjust` may add a row for a SKU that has none.
enum class Create : bool { no, yes };

/// Whether `count` only reports what it would change.
enum class DryRun : bool { no, yes };

/// Durable orders. The cache turns the crowd away; only a SQL commit confirms a sale.
///
/// Every call that writes is safe to repeat. While its answer is `retryable()`, repeat it with the
/// same id (and without `first_attempt`), or `cancel` the order. The cache heals by itself, and
/// sales go on while it is down. Threads, callbacks, fork and bad arguments are as for Counter.
class Inventory {
 public:
  using Callback = std::function<void(OrderResult)>;

  /// Inspects the tables, which `init` must have created. Throws an Error.
  explicit Inventory(InventoryOptions options);

  /// Opens the connections that a sale will use, and checks SQL and then every cache server. Call
  /// it at start-up, so that the first buyer does not wait for a connection.
  Outcome ping(CallOptions call = {});

  // Orders.

  /// Holds and confirms at once.
  OrderResult sell(Order order, CallOptions call = {});
  /// Sets the units aside until `confirm`, `cancel`, or the end of `ttl`.
  OrderResult hold(Order order, std::chrono::milliseconds ttl, CallOptions call = {});
  /// Replaces the lines of a live hold, once for each `amend_id`, which no other order may share.
  /// If it is refused, the hold stands as it was. The rules apply only to the units that are added.
  OrderResult amend(std::string_view order_id, std::string_view amend_id, std::vector<Line> lines,
                    CallOptions call = {});
  /// Makes a hold last at least `ttl` from now.
  OrderResult extend(std::string_view order_id, std::chrono::milliseconds ttl,
                     CallOptions call = {});
  /// Sells a hold, unless it has run out.
  OrderResult confirm(std::string_view order_id, CallOptions call = {});
  /// `confirm` as SQL for your own connection, so that your rows and the sale commit together. Run
  /// the statements in order, in your transaction, with the order's id as the one parameter of
  /// each. If the first changes no row, the hold is not live, and you must roll back. They work at
  /// any isolation level, and lock only that order. Contacts no server.
  [[nodiscard]] std::vector<std::string> confirm_sql() const;
  /// Sells a hold even if it has run out, provided that the stock and the buyer's limit still allow
  /// it. A cancelled hold is never sold.
  OrderResult confirm_late(std::string_view order_id, CallOptions call = {});
  /// Releases a hold. An unknown id is marked cancelled, so that a delayed order cannot land later.
  OrderResult cancel(std::string_view order_id, CallOptions call = {});
  /// Releases every overdue hold. Optional: they are also released when their SKU runs short, or
  /// when they pile up. So `released()` is no full list of the orders that have expired; `events`
  /// gives that.
  ExpireResult expire(CallOptions call = {});
  /// Refunds all that is left of a sold order. `Restock::no` keeps the units out of stock.
  OrderResult refund(std::string_view order_id, CallOptions call = {},
                     Restock restock = Restock::yes);
  /// Refunds part of one, once for each `refund_id`.
  OrderResult refund(std::string_view order_id, std::string_view refund_id, std::vector<Line> lines,
                     CallOptions call = {}, Restock restock = Restock::yes);

  // The same calls for an event loop. None of them blocks.

  void async_sell(Order order, CallOptions call, Callback done);
  void async_hold(Order order, std::chrono::milliseconds ttl, CallOptions call, Callback done);
  void async_amend(std::string_view order_id, std::string_view amend_id, std::vector<Line> lines,
                   CallOptions call, Callback done);
  void async_extend(std::string_view order_id, std::chrono::milliseconds ttl, CallOptions call,
                    Callback done);
  void async_confirm(std::string_view order_id, CallOptions call, Callback done);
  void async_confirm_late(std::string_view order_id, CallOptions call, Callback done);
  void async_cancel(std::string_view order_id, CallOptions call, Callback done);
  void async_refund(std::string_view order_id, CallOptions call, Callback done,
                    Restock restock = Restock::yes);
  void async_refund(std::string_view order_id, std::string_view refund_id, std::vector<Line> lines,
                    CallOptions call, Callback done, Restock restock = Restock::yes);

  // Stock. Each of these is applied once for each id.

  /// Adds units to seeded SKUs, or takes them away: a write-off, or a transfer between two SKUs.
  /// All or nothing, never below zero, and whatever the rules say.
  OrderResult adjust(std::string_view adjust_id, std::vector<Line> changes,
                     std::string_view note = {}, CallOptions call = {}, Create create = Create::no);
  /// Adds units to seeded SKUs, all or nothing.
  OrderResult restock(std::string_view restock_id, std::vector<Line> lines, CallOptions call = {});
  /// `restock` for a list of any length. It tries the whole list without committing, and then
  /// applies it in parts, each with the whole timeout. If it still stops part of the way,
  /// the answer is `in_doubt`, and repeating the call finishes it. The reason `partly_applied` says
  /// that the cause in `detail()` has to be removed first.
  OrderResult restock_many(std::string_view restock_id, std::vector<Line> lines,
                           CallOptions call = {});
  /// A stocktake: `on_hand` gives the units that there were at `as_of`, held ones included. Only
  /// the difference from the books at that moment is applied, so later sales stay sold, even those
  /// made straight in the table. Without `as_of`, the moment is when this id is first applied. A
  /// long list is applied in parts, as by `restock_many`.
  CountResult count(std::string_view count_id, std::vector<Line> on_hand,
                    std::optional<Time> as_of = {}, CallOptions call = {},
                    DryRun dry_run = DryRun::no);
  /// Replaces all the rules of a seeded SKU.
  Outcome set_rules(std::string_view sku, const Rules& rules, CallOptions call = {});

  /// The units on sale, for a product page. They come from the cache if it has any, and leave out
  /// all that this process has sold. Zero always comes from SQL, at most a quarter of a second ago.
  StockResult peek(std::string_view sku, CallOptions call = {});
  /// `peek` for a listing page: one result for each SKU, in order.
  [[nodiscard]] std::vector<StockResult> peek_many(const std::vector<std::string>& skus,
                                                   CallOptions call = {});
  void async_peek_many(const std::vector<std::string>& skus, CallOptions call,
                       std::function<void(std::vector<StockResult>)> done);

  // Look-ups read SQL, and throw an Error if they cannot. One may miss a commit still in flight, so
  // settle a doubt by repeating the call instead.

  [[nodiscard]] std::optional<OrderRecord> order(std::string_view order_id, CallOptions call = {});
  /// One page of orders, by id.
  [[nodiscard]] std::vector<OrderRecord> orders(const OrderFilter& filter = {},
                                                CallOptions call = {});
  [[nodiscard]] Rules rules(std::string_view sku, CallOptions call = {});
  /// The database's clock, which judges rules and holds. Use it to open or close a sale "now".
  [[nodiscard]] Time now(CallOptions call = {});
  /// Oldest first.
  [[nodiscard]] std::vector<Movement> history(std::string_view sku, HistoryOptions options = {},
                                              CallOptions call = {});

  /// The oldest changes of orders that nobody has acknowledged, whichever process made them. Each
  /// comes at least once, and those of one order come in order. Events are off, and this throws
  /// ConfigError, until `enable_events` has been called.
  [[nodiscard]] std::vector<Event> events(std::size_t limit = 1000, CallOptions call = {});
  /// Removes the events from the outbox. Call it once you have stored what they say.
  Outcome acknowledge(const std::vector<Event>& events, CallOptions call = {});

  /// Runs `stockcas::prune` on this inventory's tables.
  PruneReport prune(Time before, const PruneOptions& options = {});

  [[nodiscard]] InventoryStats stats() const;

 private:
  struct Impl;
  std::unique_ptr<Impl, void (*)(Impl*)> impl_;
};

}  // namespace stockcas
