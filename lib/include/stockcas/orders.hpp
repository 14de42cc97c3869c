#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/ids.hpp>
#include <stockcas/outcome.hpp>

namespace stockcas {

namespace detail {
struct Decision;
}

/// Stored to the millisecond, and judged by the database's clock.
using Time = std::chrono::system_clock::time_point;

struct Order {
  /// Yours to choose. Sending the same id and content again is always safe.
  std::string id{};
  /// All or nothing. Lines for the same SKU add up.
  std::vector<Line> lines{};
  /// Needed only where a SKU has a per-buyer limit.
  std::string buyer{};
  /// Promises that `id` was made for this very call, so it cannot be a retry. Once SQL has shown
  /// that a SKU is sold out, such orders are refused from the cache alone. SQL is asked again a few
  /// times a second, so units that bypass the cache, or whose hold has just run out, are found
  /// within a quarter of a second.
  bool first_attempt = false;
};

/// A held order becomes sold, cancelled or expired. An expired one can still be sold by
/// `confirm_late`. A sold one becomes refunded once every unit is.
enum class OrderState { held, sold, cancelled, expired, refunded };

/// For the calls that place, change or confirm an order, `applied()` means that it stands now. The
/// replay of one that has since ended is not applied, and says how it ended.
class [[nodiscard]] OrderResult : public Outcome {
 public:
  OrderResult() = default;
  explicit OrderResult(Outcome outcome) : Outcome(std::move(outcome)) {}

  /// The order's state after the call, if there is such an order.
  [[nodiscard]] std::optional<OrderState> state() const { return state_; }
  /// It was on record already: from an earlier call, or from this one's commit whose answer was
  /// lost.
  [[nodiscard]] bool replay() const { return replay_; }
  /// The SKU of the line that caused a refusal, if one did.
  [[nodiscard]] const std::string& sku() const { return sku_; }
  /// When the hold runs out, while the order is held.
  [[nodiscard]] std::optional<Time> expires_at() const { return expires_at_; }
  /// With `insufficient`: the units of `sku()` that were left.
  [[nodiscard]] std::optional<Quantity> available() const { return available_; }
  /// Units that the order gave back but that had nowhere to go, because their SKU's row had been
  /// renamed or deleted. `detail()` says so too, and `audit` lists the SKU.
  [[nodiscard]] const std::vector<Line>& stranded() const { return stranded_; }

 private:
  friend struct detail::Decision;

  std::optional<OrderState> state_;
  bool replay_ = false;
  std::string sku_;
  std::optional<Time> expires_at_;
  std::optional<Quantity> available_;
  std::vector<Line> stranded_;
};

/// If it was not applied, there may be more overdue holds than those `released`.
class [[nodiscard]] ExpireResult : public Outcome {
 public:
  ExpireResult(Outcome outcome, std::vector<std::string> released)
      : Outcome(std::move(outcome)), released_(std::move(released)) {}

  /// The ids of the orders that this call expired.
  [[nodiscard]] const std::vector<std::string>& released() const { return released_; }

 private:
  std::vector<std::string> released_;
};

/// Who may buy a SKU, and when.
struct Rules {
  /// Units that one buyer may hold or own from orders placed since `opens`.
  std::optional<Quantity> per_buyer{};
  std::optional<Time> opens{};   ///< The first moment of the sale.
  std::optional<Time> closes{};  ///< The first moment after it. Holds can still be confirmed.

  bool operator==(const Rules&) const = default;
};

struct OrderLine {
  std::string sku{};
  Quantity quantity = 0;
  Quantity refunded = 0;

  bool operator==(const OrderLine&) const = default;
};

/// An order as stored. One that was cancelled before it arrived, or was pruned, has no lines.
struct OrderRecord {
  std::string id{};
  OrderState state = OrderState::held;
  std::string buyer{};
  std::vector<OrderLine> lines{};  ///< By SKU.
  Time created_at{};
  std::optional<Time> expires_at{};  ///< While held. If it has passed, the hold awaits release.
};

/// This set may grow.
enum class MovementKind {
  sell,
  hold,
  confirm,
  cancel,
  expire,
  refund,
  restock,
  seed,
  amend,
  confirm_late,  ///< An expired hold was sold, and took its units again.
  write_off,     ///< Follows a `refund` whose units stay out of stock.
  adjust,
  count,
};

/// One entry in a SKU's history. Entries are never changed, and only `prune` deletes them.
struct Movement {
  std::int64_t id = 0;  ///< Rises with each entry.
  std::string sku{};
  MovementKind kind = MovementKind::sell;
  std::string order_id{};
  std::string adjustment_id{};        ///< Of an amend, partial refund, restock, adjust or count.
  Quantity delta = 0;                 ///< The change in available units.
  std::optional<Quantity> balance{};  ///< Available afterwards; nothing if the row was gone.
  Time created_at{};
  std::string note{};  ///< Of an adjust.
};

/// Which orders `Inventory::orders` lists. An empty field matches all.
struct OrderFilter {
  std::string buyer{};
  std::string sku{};
  std::optional<OrderState> state{};
  std::optional<Time> since{};  ///< Placed at or after.
  std::optional<Time> until{};  ///< Placed before.
  std::string after{};          ///< For the next page: the id of the last order already seen.
  std::size_t limit = 1000;
};

/// What happened to an order. This set may grow.
enum class OrderChange { sell, hold, confirm, extend, amend, cancel, expire, refund };

/// One change of one order, from the outbox.
struct Event {
  std::int64_t id = 0;  ///< Rises with each event of one order, and is never used again.
  std::string order_id{};
  OrderChange change = OrderChange::sell;
  OrderState state = OrderState::held;  ///< After the change.
  std::string buyer{};
  Time created_at{};
};

/// What a stock count did to one SKU.
struct CountLine {
  std::string sku{};
  Quantity counted = 0;
  /// The units on hand by the books at the moment of the count, held ones included.
  Quantity expected = 0;
  /// What this call added to the stock or, if negative, took from it.
  Quantity change = 0;
  /// Missing units that could not be taken, because they are held or have been sold since.
  Quantity shortfall = 0;
  /// The SKU has a later count, or a later `seed --overwrite`, so it was left alone.
  bool skipped = false;
  /// Other code may have changed the row either before or after the moment counted. So the stock
  /// was not raised, and was lowered only as far as is right in both cases. Or a confirm in the
  /// shop's own transaction may have been open at that moment, so the stock was not raised by its
  /// units. A later count settles it.
  bool uncertain = false;

  bool operator==(const CountLine&) const = default;
};

class [[nodiscard]] CountResult : public OrderResult {
 public:
  CountResult() = default;
  CountResult(OrderResult result, std::vector<CountLine> lines)
      : OrderResult(std::move(result)), lines_(std::move(lines)) {}

  /// By SKU. If a long count stopped part of the way, these are the SKUs that were done.
  [[nodiscard]] const std::vector<CountLine>& lines() const { return lines_; }

 private:
  std::vector<CountLine> lines_;
};

/// The enumerator's own name.
[[nodiscard]] std::string_view to_string(OrderState state);
[[nodiscard]] std::string_view to_string(MovementKind kind);
[[nodiscard]] std::string_view to_string(OrderChange change);

}  // namespace stockcas
