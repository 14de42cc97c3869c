#pragma once

// What a transaction reads from the order tables, and what it writes to them. No I/O.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/orders.hpp>

#include "core/require.hpp"
#include "core/text.hpp"
#include "sql/dialect.hpp"
#include "sql/statement.hpp"

namespace stockcas::detail {

/// A time is kept as milliseconds since 1970, or NULL.
sql::Value stored(std::optional<Time> time);
std::optional<Time> time_at(const sql::Row& row, std::size_t column);
/// The first column of each row.
std::vector<std::string> texts_in(const sql::Result& result);

template <class Enum>
Enum named(std::string_view name) {
  for (int i = 0; !to_string(static_cast<Enum>(i)).empty(); ++i) {
    if (to_string(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  throw sql::Error(sql::Fault::rejected, "the ledger has the unknown word " + in_quotes(name));
}

/// The value under `key`, or null.
template <class Map, class Key>
auto* find_in(Map& map, const Key& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

template <class Map>
std::vector<std::string> keys_of(const Map& map) {
  std::vector<std::string> keys;
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

/// An order, put together from its row and its movements.
struct StoredOrder : OrderRecord {
  /// `sell` or `hold`. Nothing for an id that was cancelled before its order arrived, or pruned.
  std::optional<MovementKind> placed_by{};
  std::vector<Line> placed_lines{};  // before any amend
  std::vector<Line> stranded{};      // given back while their stock row was missing
  bool cancelled = false;            // its state stays `expired` if the cancel came after that
  std::optional<Time> stub{};        // of a confirm that has yet to be completed (see confirm.cpp)
  std::int64_t refunds = 0;
  std::int64_t write_offs = 0;  // one follows each refund that did not restock
  std::int64_t movements = 0;   // any change to the lines adds to this

  /// Brings the lines up to date with the order's next movement.
  void apply(MovementKind kind, const std::string& sku, Quantity delta, bool had_row);
};

/// Names an amend, partial refund, restock, adjust or count, each of which is applied only once.
struct AdjustmentKey {
  std::string kind;
  std::string id;

  auto operator<=>(const AdjustmentKey&) const = default;
};

struct Adjustment {
  std::string content;  // what was asked for, to tell a replay from a conflict
  std::string note{};
};

/// What holds for the whole database. It can change under a running process.
struct Settings {
  bool events = false;
  /// How many transactions have let a refused order succeed again (see optimistic.cpp).
  std::int64_t revivals = 0;
};

/// What a count needs to know, to work out the units that were on hand at `moment`.
struct Books {
  struct Sku {
    /// The row's quantity just after the moment, and just before it, where those are known. They
    /// differ if other code changed the row at some time in between.
    std::optional<Quantity> stock{};
    std::optional<Quantity> earlier_stock{};
    /// The units that were on hand besides: held ones, and those that later counts have found.
    Quantity off_stock = 0;
    /// The units of shops' confirms that had begun by the moment, and may have committed after it.
    Quantity doubtful = 0;
    bool on_record = false;    // the SKU's history ends at the quantity that its row has
    bool overwritten = false;  // by `seed`, since the moment
    std::optional<Time> latest_count{};
  };

  Time moment{};
  StringMap<Sku> skus{};
  StringMap<std::int64_t> reached{};  // the last movement that was read of each
};

/// One SKU of one order.
struct OrderSku {
  std::string order_id;
  std::string sku;
};

/// A buyer who wants more of a SKU.
struct Purchase {
  std::string sku;
  std::string buyer;

  auto operator<=>(const Purchase&) const = default;
};

/// The part of the database that some commands can touch.
struct Scope {
  std::vector<std::string> skus{};  // sorted, each once
  std::vector<std::string> order_ids{};
  std::vector<AdjustmentKey> adjustments{};
  std::vector<Purchase> purchases{};
  /// Also find the first `max_commands` holds, on any SKU, that have run out since then.
  std::optional<Time> overdue_since{};
  std::vector<std::string> overdue_except{};  // order ids
};

/// The contents of a Scope.
struct Snapshot {
  Time now{};
  Settings settings{};
  bool has_standby = false;  // commits wait for a synchronous standby
  std::optional<Time> pruned_before{};

  StringMap<Quantity> stock{};  // only rows that have a quantity
  StringMap<Rules> rules{};
  StringMap<StoredOrder> orders{};
  /// The other orders that count towards the buyers' limits, with only their limited lines.
  StringMap<StoredOrder> earlier_orders{};
  std::map<AdjustmentKey, Adjustment> adjustments{};
  /// The orders whose rows somebody else has locked, most likely to confirm them.
  std::set<std::string> busy_orders{};
  Books books{};
  std::vector<OrderSku> overdue{};
};

struct OrderUpdate {
  OrderState state = OrderState::held;
  std::optional<Time> expires_at{};
  std::optional<Time> created_at{};  // nothing: unchanged

  auto operator<=>(const OrderUpdate&) const = default;
};

/// All that one transaction writes. The stock rows follow from the movements.
struct Changes {
  /// By id, so that two transactions that insert the same ids cannot deadlock.
  std::vector<OrderRecord> new_orders{};
  std::map<std::string, OrderUpdate> changed_orders{};  // none of them new
  std::vector<std::string> new_skus{};
  std::vector<Movement> movements{};
  std::map<AdjustmentKey, Adjustment> adjustments{};
  std::vector<Event> events{};
  std::map<std::string, Rules> rules{};
  std::map<std::string, Time> counts{};
  std::optional<std::int64_t> revivals{};  // the new count, if this is one of them

  /// The net change of each stock row that moves, by SKU.
  [[nodiscard]] std::vector<Line> stock_deltas() const;
};

}  // namespace stockcas::detail
