#include "ledger/records.hpp"

#include <algorithm>

namespace stockcas::detail {
namespace {

/// The line for `sku`, which is added in its place if there is none.
template <class AnyLine>
AnyLine& line_for(std::vector<AnyLine>& lines, const std::string& sku) {
  const auto line = std::ranges::lower_bound(lines, sku, {}, &AnyLine::sku);
  return line != lines.end() && line->sku == sku ? *line : *lines.insert(line, {sku});
}

}  // namespace

// The result does not depend on the order of the movements, which SQL returns in none.
void StoredOrder::apply(MovementKind kind, const std::string& sku, Quantity delta, bool had_row) {
  ++movements;
  cancelled |= kind == MovementKind::cancel;
  confirmed |= kind == MovementKind::confirm || kind == MovementKind::confirm_late;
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

// These names are stored in SQL.

std::string_view to_string(OrderState state) {
  switch (state) {
    case OrderState::held: return "held";
    case OrderState::sold: return "sold";
    case OrderState::cancelled: return "cancelled";
    case OrderState::expired: return "expired";
    case OrderState::refunded: return "refunded";
  }
  return {};
}

std::string_view to_string(MovementKind kind) {
  switch (kind) {
    case MovementKind::sell: return "sell";
    case MovementKind::hold: return "hold";
    case MovementKind::confirm: return "confirm";
    case MovementKind::cancel: return "cancel";
    case MovementKind::expire: return "expire";
    case MovementKind::refund: return "refund";
    case MovementKind::restock: return "restock";
    case MovementKind::seed: return "seed";
    case MovementKind::amend: return "amend";
    case MovementKind::confirm_late: return "confirm_late";
    case MovementKind::write_off: return "write_off";
    case MovementKind::adjust: return "adjust";
    case MovementKind::count: return "count";
  }
  return {};
}

std::string_view to_string(OrderChange change) {
  switch (change) {
    case OrderChange::sell: return "sell";
    case OrderChange::hold: return "hold";
    case OrderChange::confirm: return "confirm";
    case OrderChange::extend: return "extend";
    case OrderChange::amend: return "amend";
    case OrderChange::cancel: return "cancel";
    case OrderChange::expire: return "expire";
    case OrderChange::refund: return "refund";
  }
  return {};
}

}  // namespace stockcas
