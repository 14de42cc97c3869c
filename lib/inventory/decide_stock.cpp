// Changes to stock and rules that belong to no order.

#include <algorithm>

#include "inventory/decider.hpp"

namespace stockcas::detail {

// A restock is an adjust that only adds, and a count is one whose lines are worked out first.
Decision Decider::adjust(const Command& command) {
  if (auto answer = check_id(command)) return *answer;
  std::vector<Line> existing;
  std::vector<std::string> created;
  for (const Line& line : command.lines) {
    if (command.create && line.quantity >= 0 && !stored_.stock.contains(line.sku)) {
      created.push_back(line.sku);
    } else {
      existing.push_back(line);
    }
  }
  if (auto refused = check_seeded(existing)) return *refused;
  if (auto refused = check_stock(existing)) return *refused;

  for (const std::string& sku : created) {
    stored_.stock[sku] = 0;
    changes_.new_skus.push_back(sku);
  }
  use_id(command);
  move(command.action == Action::adjust ? MovementKind::adjust : MovementKind::restock, command,
       command.lines);
  return {.writes = true};
}

Decision Decider::count(const Command& command) {
  Decision decision = check_id(command).value_or(Decision());
  if (decision.reason != Reason::none) return decision;
  if (auto refused = check_seeded(command.lines)) return decision.replay ? decision : *refused;
  decision.as_of = counted_moment(stored_, command);
  // The caller's clock may be a little ahead of the database's.
  const Time moment = std::min(counted_moment(stored_, command), stored_.now);
  if (moment < stored_.pruned_before) return decision.replay ? decision : Decision{Reason::too_old};

  std::vector<Line> deltas;
  for (const auto& [sku, counted] : command.lines) {
    const SinceCount& since = stored_.since_count[sku];
    const Quantity available = stored_.stock.at(sku);
    CountLine& line = decision.counted.emplace_back(CountLine{sku, counted});
    Quantity difference = 0;
    if (__builtin_add_overflow(available, since.held_now - since.on_hand_change, &line.expected) ||
        __builtin_sub_overflow(counted, line.expected, &difference)) {
      return refuse(Reason::overflow, sku);
    }
    line.skipped = since.overwritten || moment < since.latest_count;
    if (line.skipped) continue;
    if (!decision.replay) line.change = std::max(difference, -std::max<Quantity>(available, 0));
    line.shortfall = std::max<Quantity>(line.change - difference, 0);
    if (line.change != 0) deltas.push_back({sku, line.change});
  }
  if (auto refused = check_stock(deltas)) return *refused;
  if (decision.replay || command.dry_run) return decision;

  use_id(command);
  move(MovementKind::count, command, deltas);
  for (const CountLine& line : decision.counted) {
    if (!line.skipped) changes_.counts[line.sku] = moment;
  }
  decision.writes = true;
  return decision;
}

Decision Decider::set_rules(const Command& command) {
  if (auto refused = check_seeded(command.lines)) return *refused;
  const std::string& sku = command.lines.front().sku;
  stored_.rules[sku] = command.rules;
  changes_.rules[sku] = command.rules;
  return {.writes = true};
}

}  // namespace stockcas::detail
