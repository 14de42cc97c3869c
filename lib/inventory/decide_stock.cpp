// Changes to stock and to rules, and the checks that orders share with them.

#include "inventory/decide_stock.hpp"

#include <algorithm>
#include <cassert>
#include <limits>

namespace stockcas::detail {
namespace {

constexpr std::string_view moment_label = "\n\tas of ";

/// Stored with an adjustment's id, to tell a replay from a conflict. Ids hold no tab or newline.
std::string content_of(const Command& command, const Snapshot& snapshot) {
  std::string content = command.order_id;
  for (const auto& [sku, quantity] : command.lines) {
    content.append("\n").append(sku).append("\t").append(std::to_string(quantity));
  }
  if (command.write_off) content += "\n\tnot restocked";
  if (!command.digest.empty()) content += "\n\tpart of " + command.digest;
  if (command.action == Action::count) {
    const auto moment = counted_moment(snapshot, command).time_since_epoch();
    content.append(moment_label).append(std::to_string(moment / std::chrono::milliseconds(1)));
  }
  return content;
}

/// `difference` takes it that other code changed the row before the moment counted. This is as much
/// of it as also holds if that change came afterwards. It is never a rise, because the balances
/// show only the sum of such changes, and that can hide a sale.
Quantity certain_part(Quantity difference, const Books::Sku& book) {
  Quantity other = 0;
  const bool unknown =
      !book.earlier_stock ||
      __builtin_sub_overflow(book.stock.value_or(0), *book.earlier_stock, &other) ||
      __builtin_add_overflow(difference, other, &other);
  return std::min<Quantity>(unknown ? difference : std::max(difference, other), 0);
}

}  // namespace

Time counted_moment(const Snapshot& snapshot, const Command& count) {
  if (count.as_of) return *count.as_of;
  const Adjustment* first = find_in(snapshot.adjustments, count.adjustment_key());
  if (first == nullptr) return snapshot.books.moment;
  const std::string digits = first->content.substr(first->content.rfind(' ') + 1);
  return Time(std::chrono::milliseconds(parse_number<std::int64_t>(digits).value_or(0)));
}

Decision StockDecider::refuse(Reason reason, const std::string& sku, Quantity needed) const {
  const Quantity* stock = find_in(stored_.stock, sku);
  return {.reason = reason,
          .sku = sku,
          .available = stock != nullptr ? std::optional(*stock) : std::nullopt,
          .needed = needed};
}

std::optional<Decision> StockDecider::check_seeded(std::span<const Line> lines) const {
  for (const Line& line : lines) {
    if (!stored_.stock.contains(line.sku)) return refuse(Reason::not_seeded, line.sku);
  }
  return std::nullopt;
}

std::optional<Decision> StockDecider::check_stock(std::span<const Line> deltas) const {
  for (const auto& [sku, delta] : deltas) {
    const Quantity* stock = find_in(stored_.stock, sku);
    if (delta < 0 && stock == nullptr) return refuse(Reason::not_seeded, sku);
    if (delta < 0 && *stock < -delta) return refuse(Reason::insufficient, sku, -delta);
    if (delta > 0 && stock != nullptr && *stock > std::numeric_limits<Quantity>::max() - delta) {
      return refuse(Reason::overflow, sku);
    }
  }
  return std::nullopt;
}

std::optional<Decision> StockDecider::check_id(const Command& command) const {
  if (command.adjustment_id.empty()) return std::nullopt;
  const Adjustment* used = find_in(stored_.adjustments, command.adjustment_key());
  if (used == nullptr) return std::nullopt;
  return used->content == content_of(command, stored_) ? Decision{.replay = true}
                                                       : Decision{Reason::id_conflict};
}

void StockDecider::use_id(const Command& command) {
  if (command.adjustment_id.empty()) return;
  const Adjustment adjustment{content_of(command, stored_), command.note};
  stored_.adjustments[command.adjustment_key()] = adjustment;
  changes_.adjustments[command.adjustment_key()] = adjustment;
}

void StockDecider::move(MovementKind kind, const Command& command, std::span<const Line> deltas) {
  StoredOrder* order = find_in(stored_.orders, command.order_id);
  // An amend that finds its hold overdue expires it. That is not the amend, so it gets no id.
  const bool is_adjustment = kind != MovementKind::expire;
  for (const auto& [sku, delta] : deltas) {
    std::optional<Quantity> balance;
    // A confirm may be written without the stock row's lock, so it has no balance.
    Quantity* stock = kind == MovementKind::confirm ? nullptr : find_in(stored_.stock, sku);
    if (stock != nullptr && *stock < plenty && *stock + delta >= plenty) count_revival();
    if (stock != nullptr) balance = *stock += delta;
    assert(delta >= 0 || balance >= 0 || kind == MovementKind::write_off);  // never oversold
    if (order != nullptr) order->apply(kind, sku, delta, balance.has_value());
    changes_.movements.push_back({.sku = sku,
                                  .kind = kind,
                                  .order_id = command.order_id,
                                  .adjustment_id = is_adjustment ? command.adjustment_id : "",
                                  .delta = delta,
                                  .balance = balance,
                                  .created_at = stored_.now});
  }
}

// Changes to stock and rules that belong to no order.

// A restock is an adjust that only adds, and a count is one whose lines are worked out first.
Decision StockDecider::adjust(const Command& command) {
  if (auto answer = check_id(command)) return *answer;
  for (const auto& [sku, delta] : command.lines) {
    const bool may_create = command.create && delta >= 0;
    if (!may_create && !stored_.stock.contains(sku)) return refuse(Reason::not_seeded, sku);
  }
  if (auto refused = check_stock(command.lines)) return *refused;

  for (const Line& line : command.lines) {
    if (stored_.stock.try_emplace(line.sku, 0).second) changes_.new_skus.push_back(line.sku);
  }
  use_id(command);
  move(command.action == Action::adjust ? MovementKind::adjust : MovementKind::restock, command,
       command.lines);
  return {.writes = true};
}

Decision StockDecider::count(const Command& command) {
  Decision decision = check_id(command).value_or(Decision());
  if (decision.reason != Reason::none) return decision;
  if (auto refused = check_seeded(command.lines)) return decision.replay ? decision : *refused;
  decision.as_of = counted_moment(stored_, command);
  const Time moment = stored_.books.moment;
  if (moment < stored_.pruned_before) return decision.replay ? decision : Decision{Reason::too_old};

  std::vector<Line> deltas;
  for (const auto& [sku, counted] : command.lines) {
    const Books::Sku& book = stored_.books.skus[sku];
    const Quantity available = stored_.stock.at(sku);
    CountLine& line = decision.counted.emplace_back(CountLine{sku, counted});
    Quantity difference = 0;
    if (__builtin_add_overflow(book.stock.value_or(0), book.off_stock, &line.expected) ||
        __builtin_sub_overflow(counted, line.expected, &difference)) {
      return refuse(Reason::overflow, sku);
    }
    line.skipped = !book.stock || book.overwritten || moment < book.latest_count;
    if (line.skipped) continue;
    // A count that names no moment says what is there now, after whatever other code has done.
    if (command.as_of && book.earlier_stock != book.stock) {
      line.uncertain = book.earlier_stock || difference > 0;
      difference = certain_part(difference, book);
    }
    // Units whose confirm had not committed were still on the shelf, and are no surplus.
    if (difference > 0 && book.doubtful > 0) {
      line.uncertain = true;
      difference = std::max<Quantity>(difference - book.doubtful, 0);
    }
    if (!decision.replay) line.change = std::max(difference, -std::max<Quantity>(available, 0));
    line.shortfall = std::max<Quantity>(line.change - difference, 0);
    // Even a movement of nothing has a balance, which the next count can go by.
    if (line.change != 0 || !book.on_record) deltas.push_back({sku, line.change});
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

Decision StockDecider::set_rules(const Command& command) {
  if (auto refused = check_seeded(command.lines)) return *refused;
  const std::string& sku = command.lines.front().sku;
  stored_.rules[sku] = command.rules;
  changes_.rules[sku] = command.rules;
  count_revival();
  return {.writes = true};
}

}  // namespace stockcas::detail
