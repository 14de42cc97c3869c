#pragma once

#include <chrono>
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
  /// Promises that `id` was made for this very call, so it cannot be a retry. A sold-out cache
  /// then refuses the order with no SQL at all. That refusal can be momentary: the units may be
  /// with an order that is about to fail (as all do before opening), or hidden for about a second
  /// by a crash or an overdue hold.
  bool first_attempt = false;
};

/// held -> sold | cancelled | expired;  sold -> refunded, once every unit is.
enum class OrderState { held, sold, cancelled, expired, refunded };

/// For `sell`, `hold`, `confirm` and `extend`, `applied()` means that the order stands now. The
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

 private:
  friend struct detail::Decision;

  std::optional<OrderState> state_;
  bool replay_ = false;
  std::string sku_;
  std::optional<Time> expires_at_;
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

/// An order as stored. One that was cancelled before it arrived has no lines.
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

/// One entry in a SKU's history. Entries are never changed or deleted.
struct Movement {
  std::int64_t id = 0;  ///< Rises with each entry.
  std::string sku{};
  MovementKind kind = MovementKind::sell;
  std::string order_id{};
  std::string adjustment_id{};        ///< The id of a restock, or of a partial refund.
  Quantity delta = 0;                 ///< The change in available units.
  std::optional<Quantity> balance{};  ///< Available afterwards; nothing if the row was gone.
  Time created_at{};
};

/// The enumerator's own name.
[[nodiscard]] std::string_view to_string(OrderState state);
[[nodiscard]] std::string_view to_string(MovementKind kind);

}  // namespace stockcas
