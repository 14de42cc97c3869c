#pragma once

// The tables after a run, as plain rows, and their movements grouped into what single calls wrote.

#include <map>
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

struct OrderRow {
  std::string state{};
  std::string buyer{};
  Moment created{};
};

struct MovementRow {
  std::string sku{};
  std::string kind{};
  std::string order{};
  std::string adjustment{};
  std::int64_t delta = 0;
  std::int64_t balance = 0;
  Moment created{};
};

struct Tables {
  Cart stock{};
  std::unordered_map<std::string, OrderRow> orders{};
  std::vector<MovementRow> movements{};  // oldest first
};

/// The movements with one kind, order and adjustment id. An order that was cancelled before it
/// arrived has no movements, and gets an empty "cancel".
struct Entry {
  std::string kind{};
  std::string adjustment{};
  Moment created{};
  Cart cart{};  // without their signs
  bool repeated = false;
};

/// Entries by order id or, for a restock, by its own.
class Ledger {
 public:
  explicit Ledger(const Tables& tables);

  [[nodiscard]] const auto& all() const { return entries_; }
  [[nodiscard]] const std::vector<Entry>& of(const std::string& id) const;
  /// Null if there is none.
  [[nodiscard]] const Entry* find(const std::string& id, const std::string& kind,
                                  const std::string& adjustment = {}) const;
  /// Whether a movement left the SKU with fewer than `units` at any time from `from` to `to`.
  [[nodiscard]] bool ran_short(const std::string& sku, std::int64_t units, Moment from,
                               Moment to) const;

 private:
  std::unordered_map<std::string, std::vector<Entry>> entries_;
  std::map<std::string, std::multimap<Moment, std::int64_t>> balances_;
};

/// The id under which the ledger files a request or a movement.
const std::string& subject(const auto& item) {
  return item.order.empty() ? item.adjustment : item.order;
}

}  // namespace faults
