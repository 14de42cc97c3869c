#pragma once

#include <map>
#include <set>
#include <string_view>

#include "inventory/decide.hpp"

namespace stockcas::detail {

/// The inside of `decide`. It applies each command to the snapshot, and notes what has changed.
class Decider {
 public:
  explicit Decider(Snapshot snapshot);

  Plan run(Commands commands) &&;
  [[nodiscard]] std::optional<Decision> screen(const Command& command) const;

 private:
  // decide.cpp: what all commands share.
  Decision decide(const Command& command);
  [[nodiscard]] Decision refuse(Reason reason, const std::string& sku, Quantity needed = 0) const;
  /// Why the signed `deltas` cannot be made, if they cannot. Units may go back to a missing row.
  [[nodiscard]] std::optional<Decision> check_stock(std::span<const Line> deltas) const;
  [[nodiscard]] std::optional<Decision> check_seeded(std::span<const Line> lines) const;
  /// The answer, if the command's adjustment id has been used.
  [[nodiscard]] std::optional<Decision> check_id(const Command& command) const;
  void use_id(const Command& command);
  /// REQUIRES: `check_stock` has passed.
  void move(MovementKind kind, const Command& command, std::span<const Line> deltas);
  /// An order that was refused could now pass an optimistic transaction's checks.
  void count_revival() { changes_.revivals = stored_.settings.revivals + 1; }

  // decide_orders.cpp
  [[nodiscard]] std::optional<Decision> screen_order(const Command& command) const;
  [[nodiscard]] bool overdue(const StoredOrder& order) const;
  [[nodiscard]] std::optional<Decision> check_rules(const Line& total, const std::string& buyer,
                                                    const std::string& order_id) const;
  [[nodiscard]] bool over_limit(const Line& total, const std::string& buyer,
                                const std::string& order_id) const;
  Decision decide_order(const Command& command);
  Decision place(const Command& command);
  Decision change(StoredOrder& order, const Command& command);
  Decision amend(StoredOrder& order, const Command& command);
  Decision extend(StoredOrder& order, const Command& command);
  Decision confirm(StoredOrder& order, const Command& command);
  Decision confirm_late(StoredOrder& order, const Command& command);
  Decision cancel(StoredOrder& order, const Command& command);
  Decision release(StoredOrder& order, OrderState state, const Command& command);
  Decision refund(StoredOrder& order, const Command& command);
  void update(StoredOrder& order, OrderState state, std::optional<Time> expires_at = {});

  // decide.cpp: stock and rules.
  Decision adjust(const Command& command);
  Decision count(const Command& command);
  Decision set_rules(const Command& command);

  Snapshot stored_;
  Changes changes_;
  std::set<std::string_view> new_orders_;
  std::multimap<std::string_view, const StoredOrder*> by_buyer_;
};

/// The value under `key`, or null.
template <class Map, class Key>
auto* find_in(Map& map, const Key& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

/// `lines`, with each quantity multiplied by `factor`.
inline std::vector<Line> times(Quantity factor, std::vector<Line> lines) {
  for (Line& line : lines) line.quantity *= factor;
  return lines;
}

}  // namespace stockcas::detail
