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

std::map<std::string, Quantity> Changes::stock_deltas() const {
  std::map<std::string, Quantity> deltas;
  for (const Movement& movement : movements) {
    if (movement.balance && movement.delta != 0) deltas[movement.sku] += movement.delta;
  }
  return deltas;
}

}  // namespace stockcas::detail
