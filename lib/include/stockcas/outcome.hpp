#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <stockcas/ids.hpp>

namespace stockcas {

/// What a call did. This set is closed.
enum class Effect {
  applied,      ///< It happened.
  not_applied,  ///< It did not happen, and never will.
  in_doubt,     ///< A write was sent and no answer came in time. It may have happened, or may yet.
};

/// Why a call was not applied, or is in doubt. This set may grow: give a `switch` a `default`.
enum class Reason {
  none,  ///< The call was applied.

  // Stock.
  insufficient,    ///< Too few units are left. The only reason that means "sold out".
  not_seeded,      ///< No quantity is stored for the SKU. This is not zero.
  already_seeded,  ///< `load` found a cell and left it alone.
  stale_receipt,   ///< Nothing is left to put back: that was done, or the cell has been reloaded.
  overflow,        ///< The new quantity would not fit.
  corrupt,         ///< The cache holds something under the SKU's key that is not a cell.

  // Passing trouble: worth another try.
  contended,      ///< Other writers won every race, or kept the lock.
  overloaded,     ///< `max_pending` calls are waiting already.
  timed_out,      ///< The deadline passed.
  unavailable,    ///< A server cannot be reached, or cannot store anything.
  shutting_down,  ///< The object is being destroyed.

  // Trouble that needs a person; `detail()` says what.
  misconfigured,  ///< A server, table or grant is not set up as needed.
  rejected,       ///< A constraint or trigger in the database refused the write.

  // Orders.
  id_conflict,     ///< The id is already used, for other content.
  unknown_order,   ///< No order has this id.
  cancelled,       ///< The order was cancelled.
  expired,         ///< The hold ran out.
  refunded,        ///< The order was refunded in full.
  already_sold,    ///< Only a hold can be cancelled or extended.
  not_sold,        ///< Only a sold order can be refunded.
  over_refund,     ///< The refund names more units than the order has left.
  not_open,        ///< The sale has not opened yet.
  closed,          ///< The sale has closed.
  over_limit,      ///< The buyer would pass the per-buyer limit.
  buyer_required,  ///< The SKU has a per-buyer limit and the order names no buyer.
  too_old,         ///< The order, or the history that a count needs, has been pruned.
  partly_applied,  ///< A long restock or count was refused after some of its parts were applied.
};

/// The enumerator's own name, such as "not_applied".
[[nodiscard]] std::string_view to_string(Effect effect);
[[nodiscard]] std::string_view to_string(Reason reason);

/// The answer to a call. Results that carry more derive from it.
class [[nodiscard]] Outcome {
 public:
  Outcome() = default;
  Outcome(Effect effect, Reason reason, std::string detail = {})
      : effect_(effect), reason_(reason), detail_(std::move(detail)) {}

  [[nodiscard]] Effect effect() const { return effect_; }
  [[nodiscard]] Reason reason() const { return reason_; }
  [[nodiscard]] bool applied() const { return effect_ == Effect::applied; }
  /// The answer is not final: the call met passing trouble, or is in doubt for any reason but
  /// `partly_applied`. Repeat an Inventory call under the same id until this is false. A take has
  /// no id, so repeating one that is in doubt may take twice.
  [[nodiscard]] bool retryable() const;
  /// The cause in words, where a server gave one. For people; never holds a password.
  [[nodiscard]] const std::string& detail() const { return detail_; }

 private:
  Effect effect_ = Effect::not_applied;
  Reason reason_ = Reason::none;
  std::string detail_;
};

/// An outcome, with the stock that the call saw.
class [[nodiscard]] StockResult : public Outcome {
 public:
  StockResult() = default;
  explicit StockResult(Outcome outcome, std::optional<Quantity> available = std::nullopt)
      : Outcome(std::move(outcome)), available_(available) {}

  /// The units left after the call. Nothing if no quantity could be read.
  [[nodiscard]] std::optional<Quantity> available() const { return available_; }

 private:
  std::optional<Quantity> available_;
};

}  // namespace stockcas
