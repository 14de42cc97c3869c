#pragma once

// The tables after a run, as plain rows, and their movements grouped into what single calls wrote.

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "faults/history.hpp"

namespace faults {

struct Product {
  std::int64_t seeded = 0;
  std::int64_t per_buyer = 0;  // 0: no limit
};
using Catalogue = std::map<std::string, Product>;

/// If the order was pruned, its state and buyer are those from just before.
struct OrderRow {
  std::string state{};
  std::string buyer{};
  Moment created{};
  Moment pruned = Moment::max();
  std::size_t lost_movements = 0;  // those that are no longer in the library's table
  std::size_t payments = 0;        // the shop's own rows, each written beside `confirm_sql`
};

struct MovementRow {
  std::string sku{};
  std::string kind{};
  std::string order{};
  std::string adjustment{};
  std::int64_t delta = 0;
  std::int64_t balance = 0;
  Moment created{};
  /// Only for a confirm in the shop's transaction: when the library saw that it had committed.
  std::optional<Moment> seen{};
};

struct Tables {
  Cart stock{};
  std::unordered_map<std::string, OrderRow> orders{};
  /// Oldest first. They include the pruned ones, and the shop's record of its own writes.
  std::vector<MovementRow> movements{};
  Cart shown_as_sold{};  // by `show`
};

/// The movements with one kind, order and adjustment id. An order that was cancelled before it
/// arrived has no movements, and gets an empty "cancel".
struct Entry {
  std::string kind{};
  std::string adjustment{};
  Moment created{};
  Cart deltas{};
  Cart written_off{};     // by the write_off movements that follow a refund, without their signs
  bool repeated = false;  // some SKU has two such movements
  Cart units{};           // what the order has after this entry
  std::string state{};    // likewise; "impossible" once a step has broken the state machine

  /// The lines that the call which wrote this must have given, if it gave any.
  [[nodiscard]] const Cart& cart() const {
    return kind == "sell" || kind == "hold" || kind == "amend" ? units : deltas;
  }
};

/// Entries by order id or, for a restock, adjust or count, by its own.
class Ledger {
 public:
  explicit Ledger(const Tables& tables);

  [[nodiscard]] const auto& all() const { return entries_; }
  [[nodiscard]] const std::vector<Entry>& of(const std::string& id) const;
  /// Null if there is none.
  [[nodiscard]] const Entry* find(const std::string& id, const std::string& kind,
                                  const std::string& adjustment = {}) const;
  /// The order's lines after its last amend. Empty if it has none.
  [[nodiscard]] Cart last_cart(const std::string& id) const;

 private:
  std::unordered_map<std::string, std::vector<Entry>> entries_;
};

/// The id under which the ledger files a request or a movement.
const std::string& subject(const auto& item) {
  return item.order.empty() ? item.adjustment : item.order;
}

/// `cart` without its lines of no units.
inline Cart nonzero(Cart cart) {
  std::erase_if(cart, [](const auto& line) { return line.second == 0; });
  return cart;
}

}  // namespace faults
