#include "inventory/corrections.hpp"

#include <algorithm>

namespace stockcas::detail {
namespace {

/// A row that something else has oversold has nothing to sell.
Quantity on_sale(std::optional<Quantity> sql) { return std::max<Quantity>(sql.value_or(0), 0); }

}  // namespace

std::vector<CellWrite> corrections(std::span<const Takes> takes, const Plan& plan) {
  const auto stock_after = [&](const std::string& sku) {
    const auto row = plan.after.stock.find(sku);
    return row == plan.after.stock.end() ? 0 : on_sale(row->second);
  };
  std::vector<CellWrite> writes;
  std::map<std::string, Quantity> owed = plan.changes.stock_deltas();
  std::map<std::string, Quantity> ceilings;
  for (std::size_t i = 0; i < takes.size(); ++i) {
    const auto& [command, undo, rerun] = takes[i];
    const Decision& decision = plan.decisions[i];
    // A rerun that finds its order on record has found its own lost commit.
    const bool placed =
        command->places_order() && decision.reason == Reason::none && (!decision.replay || rerun);
    if (placed && decision.replay) {
      for (const auto& [sku, quantity] : command->lines) owed[sku] -= quantity;
    }
    for (const CellWrite& put_back : undo) {
      if (placed) {
        owed[put_back.sku] += put_back.request.quantity;  // the cell has given these already
      } else {
        writes.push_back(put_back);
      }
    }
    const bool short_of_stock =
        decision.reason == Reason::insufficient || decision.reason == Reason::not_seeded;
    if (short_of_stock) ceilings[decision.sku] = stock_after(decision.sku);
  }

  for (const auto& [sku, delta] : owed) {
    if (delta > 0) writes.push_back({sku, {Op::restock, delta}});
    if (delta < 0) writes.push_back({sku, {Op::deduct, -delta}, stock_after(sku)});
  }
  for (const std::string& sku : plan.changes.new_skus) {
    // A deleted row may have left its cell behind, in which case the load does nothing.
    const Quantity stock = plan.after.stock.at(sku);
    for (const Op op : {Op::load, Op::lower_to}) writes.push_back({sku, {op, stock}});
  }
  for (const auto& [sku, left] : ceilings) writes.push_back({sku, {Op::lower_to, left}});
  return writes;
}

bool Sample::agrees() const { return cell ? *cell == on_sale(sql) : !sql; }

std::optional<CellRequest> repair(const std::optional<Sample>& before, const Sample& now) {
  if (now.agrees()) return std::nullopt;
  const Quantity target = on_sale(now.sql);
  if (!now.cell) return CellRequest{Op::load, target};
  if (before == now) return CellRequest{*now.cell < target ? Op::raise_to : Op::lower_to, target};
  // A cell that stays empty sends every buyer to SQL, so it is raised even while sales go on.
  if (before && before->cell == 0 && now.cell == 0 && on_sale(before->sql) > 0) {
    return CellRequest{Op::raise_to, std::min(target, on_sale(before->sql))};
  }
  return std::nullopt;
}

}  // namespace stockcas::detail
