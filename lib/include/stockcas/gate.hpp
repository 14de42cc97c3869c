#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <stockcas/counter.hpp>

namespace stockcas {

namespace detail {
class AdmitCall;
struct Cart;
struct GateImpl;
}  // namespace detail

/// How a gate reads your shop's records. `sql_source`, in stock_table.hpp, makes one from a table.
///
/// A gate calls these on threads of its own, one call at a time, with from 1 to 1,000 keys. Each
/// returns one answer for each key, in order, and must see every commit made before it was called.
/// They may throw. Give them a timeout, because the gate's destructor waits for them.
struct Source {
  /// The units that each SKU has on sale, or nothing for a SKU that does not exist.
  std::function<std::vector<std::optional<Quantity>>(std::span<const std::string> skus)> stock{};
  /// Whether each order exists. Without it, the gate ignores order ids.
  std::function<std::vector<bool>(std::span<const std::string> order_ids)> orders{};
  /// Why `sql_source` could not make the two. The gate's constructor throws this.
  std::exception_ptr failure{};
};

struct GateOptions {
  /// Its `timeout`, `max_pending` and `log` are the gate's own.
  CounterOptions cache{};
  Source source{};
  /// How long units may be gone from the cache, and still be in the source, before they go back on
  /// sale. Keep it above your slowest transaction: a slower one lets extra buyers through.
  std::chrono::milliseconds patience{1000};
};

/// The answer to `Gate::admit`. If it is `applied()`, run your transaction, and then call `sold` or
/// `sold_out`. If you call neither, the destructor puts every unit back.
///
/// Nothing here blocks. It may move to another thread, and may outlive its gate.
class [[nodiscard]] Admission : public StockResult {
 public:
  Admission() = default;
  Admission(Admission&&) noexcept = default;
  Admission& operator=(Admission&&) noexcept = default;

  /// The line that was refused as `insufficient` or `not_seeded`. `available()` is its stock.
  [[nodiscard]] const std::string& sku() const { return sku_; }
  /// The cart would have been refused, but its order exists already. It is `applied()`, and holds
  /// no units.
  [[nodiscard]] bool replay() const { return replay_; }

  // Both do nothing if the admission holds no units, so only the first call counts.

  /// Your transaction has committed.
  void sold();
  /// Your transaction found too few of `sku`. That cell is corrected, and the other lines go back.
  /// Throws std::invalid_argument if the cart has no such line.
  void sold_out(std::string_view sku);

 private:
  friend class detail::AdmitCall;
  explicit Admission(const Outcome& outcome, std::optional<Quantity> available = std::nullopt)
      : StockResult(outcome, available) {}

  std::string sku_;
  bool replay_ = false;
  std::shared_ptr<detail::Cart> cart_;  // never shared; null if it holds no units
};

struct GateStats {
  Stats calls;  ///< Outcomes and latency of `admit`, and how many are pending.
  Stats cache;  ///< The gets/cas loop.
  std::uint64_t replays = 0;
  std::uint64_t uncached = 0;     ///< Carts admitted on the source's word, as the cache had failed.
  std::uint64_t stock_reads = 0;  ///< Calls of `Source::stock`.
  std::uint64_t order_reads = 0;  ///< Calls of `Source::orders`.
  std::uint64_t failed_reads = 0;
  std::uint64_t cells_loaded = 0;     ///< Cells that were missing or corrupt.
  std::uint64_t cells_corrected = 0;  ///< Cells that had drifted from the source.
};

/// Stands in front of your own order transaction, and lets through about as many buyers as there
/// are units. Your guarded UPDATE still decides each sale.
///
///     Admission admission = gate.admit({{"PHONE", 1}, {"CASE", 2}}, order_id);
///     if (admission.reason() == Reason::insufficient) return sold_out(admission.sku());
///     if (!admission.applied()) return try_again();
///     if (run_my_transaction()) admission.sold();
///
/// It keeps the cache right by reading the source, so it needs no seeding and no repair, and it
/// never writes to your database. Threads, fork, callbacks and bad arguments are as for Counter.
class Gate {
 public:
  /// Throws ConfigError, or the source's `failure`. Contacts no server.
  explicit Gate(GateOptions options);

  /// Admits the whole cart, or none of it. The answer is never in doubt. A refusal is one of these:
  ///
  /// - `insufficient`: the source had too few, at most 250 ms before the call, and has no order
  ///   with this id.
  /// - `not_seeded`: the source does not know the SKU.
  /// - `contended`: the last units were with other buyers until the deadline.
  /// - `unavailable`: the cache could not admit the cart, and the source could not be read.
  /// - `overloaded`, `timed_out` or `shutting_down`.
  Admission admit(std::vector<Line> cart, std::string_view order_id = {}, CallOptions call = {});
  Admission admit(std::vector<Line> cart, CallOptions call) {
    return admit(std::move(cart), {}, call);
  }
  /// An empty `order_id` means none.
  void async_admit(std::vector<Line> cart, std::string_view order_id, CallOptions call,
                   std::function<void(Admission)> done);

  /// For a listing page: each SKU's stock in `available()`, in order. It comes from the cache, or
  /// else from the source. SKUs that are being read are compared with the source every 10 s.
  [[nodiscard]] std::vector<StockResult> peek_many(const std::vector<std::string>& skus,
                                                   CallOptions call = {});
  /// Sets the cell from the source now, for when you have just changed a row and cannot wait.
  StockResult refresh(std::string_view sku, CallOptions call = {});

  /// Checks the cache as `Counter::ping` does, and asks the source about the SKU and order "0".
  Outcome ping(CallOptions call = {});

  [[nodiscard]] GateStats stats() const;

 private:
  std::unique_ptr<detail::GateImpl, void (*)(detail::GateImpl*)> impl_;
};

}  // namespace stockcas
