#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/errors.hpp>
#include <stockcas/ids.hpp>
#include <stockcas/limits.hpp>
#include <stockcas/options.hpp>
#include <stockcas/outcome.hpp>
#include <stockcas/stats.hpp>

namespace stockcas {

class Counter;
namespace detail {
class Cache;
struct Receipts;
Cache& cache_of(Counter& counter);

/// A flag that its copies share. Most receipts are never copied or put back, so it is made only
/// then.
class SharedFlag {
 public:
  SharedFlag() = default;
  SharedFlag(const SharedFlag& other) : flag_(other.share()) {}
  SharedFlag(SharedFlag&&) = default;
  SharedFlag& operator=(const SharedFlag& other) { return *this = SharedFlag(other); }
  SharedFlag& operator=(SharedFlag&&) = default;

  [[nodiscard]] std::shared_ptr<std::atomic<bool>> share() const;

 private:
  mutable std::shared_ptr<std::atomic<bool>> flag_;
};
}  // namespace detail

struct CounterOptions {
  /// "host", "host:port", "[::1]:port", a socket path, "memcached://user:password@host:port" or
  /// "redis://[user:password@]host:port[/db]". The order is free, but every client must spell each
  /// host the same way. "memory:" is a store inside this object, for tests and first tries.
  std::vector<std::string> servers{};
  std::string key_prefix = "stock:";
  /// For calls that give no timeout of their own.
  std::chrono::milliseconds timeout{2000};
  /// How long a connection may stay silent before it is replaced. Keep it well under `timeout`,
  /// so that there is time left to find out what became of a write.
  std::chrono::milliseconds io_timeout{500};
  Backoff backoff{};
  std::size_t connections = 8;                      ///< For selling, per server. Opened on demand.
  std::size_t max_pending = limits::pending_calls;  ///< Per server.
  Log log{};
  /// The most spare units of one SKU that this process may hold. A take of a busy SKU then fetches
  /// some more, and later takes are answered from them with no round trip. They shrink to nothing
  /// as stock runs out, and go back within about 100 ms, or at destruction.
  ///
  /// The price: `available()` is approximate, another process may briefly hear `insufficient`, and
  /// a process that is killed hides its spare units until the cell is repaired.
  Quantity take_ahead = 0;
};

/// Proof of an applied take. A receipt and its copies return their units only once.
class Receipt {
 public:
  [[nodiscard]] const std::string& sku() const { return sku_; }
  [[nodiscard]] Quantity quantity() const { return quantity_; }

 private:
  friend struct detail::Receipts;

  std::string sku_;
  Quantity quantity_ = 0;
  std::uint64_t generation_ = 0;
  detail::SharedFlag used_;
};

class [[nodiscard]] TakeResult : public StockResult {
 public:
  using StockResult::StockResult;

  /// Throws std::logic_error unless the take was applied.
  [[nodiscard]] const Receipt& receipt() const;

 private:
  friend struct detail::Receipts;
  Receipt receipt_;
};

/// Stock in memcached or Redis, one cell per SKU, that never goes below zero.
///
/// A cache can lose or forget a write. Let the counter turn the crowd away, and confirm each sale
/// with a guarded SQL write.
///
/// Make one per process and share it: it is thread-safe, and calls for one SKU share a write.
/// Threads and sockets start at the first call, so a process may fork until then; afterwards,
/// calls in a child throw std::logic_error. A bad SKU or quantity throws std::invalid_argument.
/// Destruction answers every pending call first, and must not happen inside a callback.
class Counter {
 public:
  /// Throws ConfigError. Contacts no server.
  explicit Counter(CounterOptions options);

  /// Takes all of `quantity`, or none. If the result is in doubt, do not sell: at worst the units
  /// stay hidden until the cell is raised again.
  TakeResult take(std::string_view sku, Quantity quantity, CallOptions call = {});
  /// Undoes a take. It is a `stale_receipt` if the cell has been reloaded or corrected since, or
  /// if the receipt has been put back already. A put-back that was not applied can be repeated.
  StockResult put_back(const Receipt& receipt, CallOptions call = {});

  /// `done` runs exactly once: on one of the counter's threads or, for a call refused at once or
  /// served by `take_ahead`, on this one. It should be brief. It may make asynchronous calls, but
  /// no blocking ones.
  void async_take(std::string_view sku, Quantity quantity, CallOptions call,
                  std::function<void(TakeResult)> done);
  void async_put_back(const Receipt& receipt, CallOptions call,
                      std::function<void(StockResult)> done);

  /// Reads the cell into `available()`.
  StockResult peek(std::string_view sku, CallOptions call = {});
  /// Creates the cell if it is absent or corrupt. Otherwise: `already_seeded`.
  StockResult load(std::string_view sku, Quantity quantity, CallOptions call = {});
  /// Adds new units to an existing cell.
  StockResult restock(std::string_view sku, Quantity quantity, CallOptions call = {});
  /// Moves an existing cell to at least `quantity`.
  StockResult raise_to(std::string_view sku, Quantity quantity, CallOptions call = {});
  /// Moves an existing cell to at most `quantity`.
  StockResult lower_to(std::string_view sku, Quantity quantity, CallOptions call = {});
  /// Removes the cell, if there is one.
  Outcome erase(std::string_view sku, CallOptions call = {});

  /// `peek` and `load` for many SKUs in few round trips; one result each, in order. About a
  /// thousand at a time is a good size. `load_many` leaves a corrupt cell as it is.
  [[nodiscard]] std::vector<StockResult> peek_many(const std::vector<std::string>& skus,
                                                   CallOptions call = {});
  [[nodiscard]] std::vector<StockResult> load_many(const std::vector<Line>& stock,
                                                   CallOptions call = {});

  /// Checks that every server answers, has room for a cell, and supports cas.
  Outcome ping(CallOptions call = {});

  /// Each SKU of a `peek_many` or `load_many` counts as one call.
  [[nodiscard]] Stats stats() const;

 private:
  friend detail::Cache& detail::cache_of(Counter& counter);

  struct Impl;
  std::unique_ptr<Impl, void (*)(Impl*)> impl_;
};

}  // namespace stockcas
