#include "inventory/cells.hpp"

#include <algorithm>

namespace stockcas::detail {

std::vector<CellWrite> corrections(std::span<const Takes> takes, const Plan& plan) {
  const auto stock_after = [&](const std::string& sku) {
    const auto row = plan.after.stock.find(sku);
    return row == plan.after.stock.end() ? 0 : std::max<Quantity>(row->second, 0);
  };
  std::vector<CellWrite> writes;
  std::map<std::string, Quantity> owed;
  for (Line& delta : plan.changes.stock_deltas()) {
    owed.emplace_hint(owed.end(), std::move(delta.sku), delta.quantity);
  }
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

Cells::Cells(Cache* cache, const Log& log) : cache_(cache) {
  if (cache != nullptr) healer_.emplace(*cache, std::chrono::seconds(1), log);
}

void Cells::write(const CellWrite& write) {
  if (cache_ == nullptr) return;
  const std::lock_guard lock(mutex_);
  if (write.request.op != Op::deduct || !holds_back_) {
    flush(write.sku);
    return send(write);
  }
  idle_ = false;
  const auto [entry, is_first] = held_back_.try_emplace(write.sku, write);
  if (is_first) return;
  Quantity sum = 0;
  if (__builtin_add_overflow(entry->second.request.quantity, write.request.quantity, &sum)) {
    return send(write);
  }
  entry->second.request.quantity = sum;
  entry->second.left_in_sql = write.left_in_sql;
}

void Cells::flush(const std::string& sku) {
  if (idle_) return;
  const std::lock_guard lock(mutex_);
  if (const auto entry = held_back_.extract(sku)) send(entry.mapped());
}

void Cells::flush_all() {
  const std::lock_guard lock(mutex_);
  for (const auto& [sku, write] : std::exchange(held_back_, {})) send(write);
  idle_ = held_back_.empty();
}

void Cells::stop_holding_back() {
  const std::lock_guard lock(mutex_);
  holds_back_ = false;
  flush_all();
}

void Cells::load(const std::string& sku, Quantity in_sql) {
  flush(sku);  // `in_sql` leaves those units out already
  if (healer_) healer_->load(sku, in_sql);
}

void Cells::send(const CellWrite& write) {
  cache_->submit(write.sku, write.request, Clock::now() + cache_->options().timeout,
                 [this, write](const TakeResult& result) {
                   // A put-back may follow a correction that has already made up for the take, and
                   // another process's deduction may follow a lowering that has counted it.
                   const Op op = write.request.op;
                   const bool high = write.left_in_sql && result.available() > write.left_in_sql;
                   if (!result.available() || high || op == Op::put_back || op == Op::lower_to) {
                     watch(write.sku);
                   }
                 });
}

}  // namespace stockcas::detail
