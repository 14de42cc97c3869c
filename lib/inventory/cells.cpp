#include "inventory/cells.hpp"

#include <algorithm>

#include "core/backoff.hpp"

namespace stockcas::detail {

Cells::Cells(Cache* cache, const SkuStates& skus, const Log& log) : cache_(cache), skus_(skus) {
  if (cache != nullptr) healer_.emplace(*cache, std::chrono::seconds(1), log);
}

void Cells::add(const std::string& sku, Quantity delta) {
  constexpr Quantity small = 1'000'000;  // so that no sum of them overflows
  if (cache_ == nullptr || delta == 0) return;
  const std::lock_guard lock(mutex_);
  if (delta > 0) return write(sku, {Op::restock, delta});
  if (delta < -small || !holds_back_) return write(sku, {Op::deduct, -delta});
  idle_ = false;
  held_back_[sku] -= delta;
}

void Cells::write(const std::string& sku, CellRequest request) {
  flush(sku);
  if (cache_ != nullptr) send(sku, request);
}

void Cells::lower(const std::string& sku) {
  write(sku, {Op::lower_to, std::max<Quantity>(skus_.get(sku).available, 0)});
}

void Cells::create(const std::string& sku) {
  mend(sku, Reason::not_seeded);
  lower(sku);  // a deleted row may have left its cell behind, in which case that loaded nothing
}

void Cells::mend(const std::string& sku, Reason cell) {
  const SkuState state = skus_.get(sku);
  const bool missing = cell == Reason::not_seeded || cell == Reason::corrupt;
  if (!healer_ || (missing && state.row != SkuState::Row::present)) return;
  flush(sku);  // SQL's figure leaves those units out already
  if (missing) healer_->load(sku, state.available);
  healer_->watch(sku);
}

void Cells::watch(std::span<const Line> lines) {
  if (!healer_) return;
  for (const Line& line : lines) healer_->watch(line.sku);
}

void Cells::flush(const std::string& sku) {
  if (idle_) return;
  const std::lock_guard lock(mutex_);
  if (const auto entry = held_back_.extract(sku)) send(sku, {Op::deduct, entry.mapped()});
}

// Over a catalogue, a gets and a cas for each SKU would cost more than half as much as the orders
// do in SQL. So most deductions are then appended. A sample still goes through the loop, which
// keeps each cell's list of deductions short. An append sees nothing of its cell, so while the loop
// finds cells that are missing or empty, it gets every deduction.
void Cells::flush_all() {
  const std::lock_guard lock(mutex_);
  const bool appends = held_back_.size() > 8 && Clock::now() >= read_all_until_.load();
  std::vector<Line> rest;
  for (const auto& [sku, units] : std::exchange(held_back_, {})) {
    if (appends && random_bits() % 64 != 0 && cache_->can_append(sku)) {
      rest.push_back({sku, units});
    } else {
      send(sku, {Op::deduct, units});
    }
  }
  if (!rest.empty())
    cache_->append_deductions(std::move(rest), std::bind_front(&Cells::watch, this));
  idle_ = held_back_.empty();
}

void Cells::stop_holding_back() {
  const std::lock_guard lock(mutex_);
  holds_back_ = false;
  flush_all();
}

void Cells::send(const std::string& sku, CellRequest request) {
  // A put-back may follow a correction that has already made up for the take, and another process's
  // deduction may follow a lowering that has counted it. A cell that a deduction leaves above SQL
  // has missed one, and one that it leaves empty may hide stock.
  const bool doubtful = request.op == Op::put_back || request.op == Op::lower_to;
  const auto most = request.op == Op::deduct ? skus_.get(sku).available : INT64_MAX;
  cache_->submit(sku, request, cache_->times(), [=, this](const TakeResult& cell) {
    const bool lacking = !cell.available() || (cell.available() == 0 && most > 0 && !doubtful);
    if (lacking) read_all_until_ = Clock::now() + std::chrono::seconds(1);
    if (doubtful || lacking || cell.available() > most) healer_->watch(sku);
  });
}

}  // namespace stockcas::detail
