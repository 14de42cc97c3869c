#include "counter/spares.hpp"

#include <algorithm>
#include <system_error>
#include <vector>

#include "core/intake.hpp"
#include "core/threads.hpp"
#include "counter/receipts.hpp"

namespace stockcas::detail {
namespace {

using namespace std::chrono_literals;

/// A block is at most this fraction of the cell, so the last units are never taken ahead.
constexpr Quantity cell_per_block = 128;

/// What a process that sold `sold` units in `elapsed` would sell in half a block's life. A burst
/// says little about the rate, so a block is at most eight times the last one.
Quantity expected_sales(Quantity sold, Clock::duration elapsed, Quantity most) {
  const std::chrono::duration<double> horizon = Spares::life / 2;
  const double units = static_cast<double>(sold) *
                       (horizon / std::max<std::chrono::duration<double>>(elapsed, horizon / 8));
  return units < static_cast<double>(most) ? static_cast<Quantity>(units) : most;
}

}  // namespace

std::optional<TakeResult> Spares::take(std::string_view sku, Quantity quantity, CallTimes times,
                                       bool counted) {
  const auto [now, deadline] = times;
  const std::unique_lock lock = lock_briefly(mutex_);
  const auto found = blocks_.find(sku);
  if (found == blocks_.end() || stopping_ || now >= deadline) return std::nullopt;
  Block& block = found->second;
  if (block.spare.units < quantity || now - block.taken_at >= life) {
    if (!block.wanted) block.wanted = expected_sales(block.sold, now - block.taken_at, most_);
    return std::nullopt;
  }
  TakeResult result(applied(), block.left_in_cell + block.spare.units - quantity);
  if (!try_to_allocate(
          [&] { Receipts::issue(result, found->first, quantity, block.spare.generation); })) {
    return std::nullopt;
  }
  block.spare.units -= quantity;
  block.sold += quantity;
  if (counted) count(stats_, result);
  return result;
}

SpareUnits Spares::withdraw(const std::string& sku) {
  if (!enabled()) return {};
  const std::lock_guard lock(mutex_);
  const auto found = blocks_.find(sku);
  if (found == blocks_.end()) return {};
  Block& block = found->second;
  block.writing |= block.spare.units > 0;
  return std::exchange(block.spare, {});
}

void Spares::restore(const std::string& sku, SpareUnits spare) {
  if (spare.units == 0) return;
  const std::lock_guard lock(mutex_);
  if (const auto found = blocks_.find(sku); found != blocks_.end()) found->second.spare = spare;
}

Quantity Spares::block_size(const std::string& sku, Quantity left) {
  if (!enabled()) return 0;
  const std::lock_guard lock(mutex_);
  if (stopping_) return 0;
  try {
    if (!watching_) watcher_ = start_thread([this] { watch_ages(); });
    watching_ = true;
  } catch (const std::system_error&) {
    return 0;  // Nobody would give the units back.
  }
  const auto found = blocks_.find(sku);
  if (found == blocks_.end()) return 0;
  found->second.writing = true;
  return std::min(found->second.wanted.value_or(0), left / cell_per_block);
}

void Spares::wrote(const std::string& sku, SpareUnits block, Quantity sold, Quantity left) {
  if (!enabled()) return;
  const std::lock_guard lock(mutex_);
  if (!watching_) return;
  if (blocks_.empty()) changed_.notify_one();
  blocks_[sku] = {.spare = block, .taken_at = Clock::now(), .left_in_cell = left, .sold = sold};
}

void Spares::watch_ages() {
  std::unique_lock lock(mutex_);
  for (bool last = false; !last;) {
    changed_.wait(lock, [this] { return stopping_ || !blocks_.empty(); });
    last = changed_.wait_for(lock, life / 8, [this] { return stopping_; });
    const Deadline now = Clock::now();
    std::erase_if(blocks_, [&](const auto& entry) {
      const Block& block = entry.second;
      // Units that cannot be given back for this long are left for a repair to find.
      return now - block.taken_at > (block.spare.units > 0 || block.writing ? 1min : 1s);
    });
    std::vector<std::string> due;
    try_to_allocate([&] {
      for (auto& [sku, block] : blocks_) {
        const bool old =
            block.spare.units > 0 && now - block.taken_at >= life && !block.giving_back;
        // At the end, a write that is under way may yet bring units, so every SKU is asked.
        if (!old && !last) continue;
        due.push_back(sku);
        block.giving_back = true;
      }
    });
    lock.unlock();
    for (const std::string& sku : due) ask_to_give_back(sku);
    lock.lock();
  }
}

void Spares::ask_to_give_back(const std::string& sku) {
  const auto over = [this](const std::string& sku) {
    const std::lock_guard lock(mutex_);
    if (const auto found = blocks_.find(sku); found != blocks_.end())
      found->second.giving_back = false;
  };
  if (!try_to_allocate([&] { give_back_(sku, [over, sku](const TakeResult&) { over(sku); }); }))
    over(sku);
}

void Spares::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (watcher_.joinable()) watcher_.join();
}

Stats Spares::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace stockcas::detail
