#pragma once

// Every rule about orders, as a pure function from what is stored to what must be written.

#include <map>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <stockcas/orders.hpp>

#include "core/src/outcomes.hpp"
#include "core/src/text.hpp"

namespace stockcas::detail {

enum class Action { sell, hold, confirm, extend, cancel, expire, refund, restock, set_rules };

struct Command {
  Action action = Action::sell;
  std::string order_id{};
  std::string adjustment_id{};  // a restock's, or a partial refund's
  std::string buyer{};
  std::vector<Line> lines{};  // one for each SKU, sorted; set_rules has one, for its SKU
  std::chrono::milliseconds ttl{};
  Rules rules{};

  [[nodiscard]] bool places_order() const {
    return action == Action::sell || action == Action::hold;
  }
};

struct StoredOrder : OrderRecord {
  Action placed_by = Action::cancel;  // sell or hold; cancel for a tombstone
};

/// A restock or partial refund: its kind and id.
using AdjustmentKey = std::pair<MovementKind, std::string>;

/// All of the database that some commands can touch.
struct Books {
  Time now{};
  StringMap<Quantity> stock{};  // only rows that have a quantity
  StringMap<Rules> rules{};
  /// The orders that the commands name and, under a limit, all that their buyers hold or own.
  StringMap<StoredOrder> orders{};
  std::map<AdjustmentKey, std::string> adjustments{};  // with their content
};

struct Decision {
  Reason reason = Reason::none;
  bool replay = false;
  std::string sku{};                    // the line that was refused
  std::optional<Quantity> available{};  // that line's stock
  std::optional<OrderState> state{};
  std::optional<Time> expires_at{};
  /// Even a refusal can write: a late `confirm` expires its hold.
  bool writes = false;
  std::vector<Movement> movements{};

  [[nodiscard]] OrderResult result() const;
};

/// The decisions, the books after them, and which entries have to be written.
struct Plan {
  std::vector<Decision> decisions;
  Books books;
  std::set<std::string> new_orders;
  std::set<std::string> changed_orders;  // none of them new
  std::set<AdjustmentKey> new_adjustments;
  std::set<std::string> changed_rules;
};

/// Decides each command in turn, on the books as the one before left them.
Plan decide(Books books, std::span<const Command* const> commands);

/// For orders, judged each by itself: the answer if it takes no write, and nothing if it does.
std::vector<std::optional<Decision>> screen(Books books, std::span<const Command* const> orders);

}  // namespace stockcas::detail
