#include "ledger/records.hpp"

#include <algorithm>
#include <chrono>

namespace stockcas::detail {
namespace {

/// The line for `sku`, which is added in its place if there is none.
template <class AnyLine>
AnyLine& line_for(std::vector<AnyLine>& lines, const std::string& sku) {
  const auto line = std::ranges::lower_bound(lines, sku, {}, &AnyLine::sku);
  return line != lines.end() && line->sku == sku ? *line : *lines.insert(line, {sku});
}

template <class Enum>
std::string_view name_of(Enum value, std::initializer_list<std::string_view> names) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names.begin()[index] : std::string_view();
}

}  // namespace

sql::Value stored(std::optional<Time> time) {
  if (!time) return {};
  return std::chrono::floor<std::chrono::milliseconds>(time->time_since_epoch()).count();
}

std::optional<Time> time_at(const sql::Row& row, std::size_t column) {
  using std::chrono::milliseconds;
  const auto count = row.number(column);
  if (!count) return std::nullopt;
  constexpr auto most = std::chrono::floor<milliseconds>(Time::duration::max());
  return Time(std::clamp(milliseconds(*count), -most, most));
}

std::vector<std::string> texts_in(const sql::Result& result) {
  std::vector<std::string> texts;
  for (const sql::Row& row : result.rows) texts.push_back(row.text(0));
  return texts;
}

// The result does not depend on the order of the movements, which SQL returns in none.
void StoredOrder::apply(MovementKind kind, const std::string& sku, Quantity delta, bool had_row) {
  ++movements;
  cancelled |= kind == MovementKind::cancel;
  refunds += kind == MovementKind::refund;
  write_offs += kind == MovementKind::write_off;
  const bool places = kind == MovementKind::sell || kind == MovementKind::hold;
  if (places) {
    placed_by = kind;
    line_for(placed_lines, sku).quantity = -delta;
  }
  if (places || kind == MovementKind::amend) line_for(lines, sku).quantity -= delta;
  if (kind == MovementKind::refund) line_for(lines, sku).refunded += delta;
  if (!had_row) line_for(stranded, sku).quantity += delta;
  std::erase_if(lines, [](const OrderLine& line) { return !line.quantity && !line.refunded; });
  std::erase_if(stranded, [](const Line& line) { return line.quantity == 0; });
}

std::vector<Line> Changes::stock_deltas() const {
  std::map<std::string_view, Quantity> by_sku;
  for (const Movement& movement : movements) {
    if (movement.balance && movement.delta != 0) by_sku[movement.sku] += movement.delta;
  }
  std::vector<Line> deltas;
  deltas.reserve(by_sku.size());
  for (const auto& [sku, delta] : by_sku) deltas.push_back({std::string(sku), delta});
  return deltas;
}

}  // namespace stockcas::detail

namespace stockcas {

// These names are stored in SQL. Each list is in the order of its enumerators.

std::string_view to_string(OrderState state) {
  return detail::name_of(state, {"held", "sold", "cancelled", "expired", "refunded"});
}

std::string_view to_string(MovementKind kind) {
  return detail::name_of(kind, {"sell", "hold", "confirm", "cancel", "expire", "refund", "restock",
                                "seed", "amend", "confirm_late", "write_off", "adjust", "count"});
}

std::string_view to_string(OrderChange change) {
  return detail::name_of(
      change, {"sell", "hold", "confirm", "extend", "amend", "cancel", "expire", "refund"});
}

}  // namespace stockcas
