#include "counter/take_ahead.hpp"

#include <algorithm>
#include <limits>
#include <system_error>

#include "core/dispatcher.hpp"
#include "core/intake.hpp"
#include "core/require.hpp"
#include "counter/receipts.hpp"

namespace stockcas::detail {
namespace {

using namespace std::chrono_literals;

/// How long a block is sold from.
constexpr auto block_life = 80ms;
/// A block is at most this fraction of the stock, so the last units are never taken ahead.
constexpr Quantity stock_per_block = 128;

/// What a process that sold `sold` units in `elapsed` would sell in half a block's life. A burst
/// says little about the rate, so a block is at most eight times the last one.
Quantity expected_sales(Quantity sold, Clock::duration elapsed, Quantity most) {
  const std::chrono::duration<double> horizon = block_life / 2;
  const double units = static_cast<double>(sold) *
                       (horizon / std::max<std::chrono::duration<double>>(elapsed, horizon / 8));
  return units < static_cast<double>(most) ? static_cast<Quantity>(units) : most;
}

}  // namespace

void TakeAhead::take(std::string_view sku, Quantity quantity, CallTimes times,
                     std::function<void(TakeResult)>&& done, Recipient recipient) {
  Lock lock = lock_briefly(mutex_);
  auto entry = blocks_.find(sku);
  if (entry == blocks_.end()) {
    entry = blocks_.try_emplace(std::string(sku)).first;
    changed_.notify_one();
  }
  Block& block = entry->second;
  const Clock::duration age = times.made - block.taken_at;
  if (block.spare >= quantity && age < block_life && times.made < times.deadline) {
    TakeResult result(applied(), block.left_in_cell + block.spare - quantity);
    Receipts::issue(result, entry->first, quantity, block.generation);
    block.spare -= quantity;
    block.sold += quantity;
    count(stats_, result);
    lock.unlock();
    if (recipient == Recipient::library) return done(std::move(result));
    return run_inline([log = log_, result = std::move(result), done = std::move(done)]() mutable {
      deliver(done, std::move(result), *log);
    });
  }

  bool fetches = !block.fetching && !stopping_;
  try {
    if (fetches && !watcher_.joinable()) watcher_ = start_thread([this] { watch_ages(); });
  } catch (const std::system_error&) {
    fetches = false;  // Nobody would give the units back.
    blocks_.erase(entry);
  }
  if (!fetches) {
    lock.unlock();
    return cache_.submit(sku, {Op::take, quantity}, times, std::move(done), recipient);
  }
  const Quantity most = std::min({cache_.options().take_ahead, block.left_in_cell / stock_per_block,
                                  std::numeric_limits<Quantity>::max() - quantity});
  const Quantity extra = expected_sales(block.sold, age, most);
  retire(entry->first, block);
  block.fetching = true;
  block.recalled = false;
  ++under_way_;
  send_returns(lock);
  fetch(std::string(sku), quantity, extra, times, std::move(done), recipient);
}

/// Takes `quantity` for the caller, and `extra` for the block.
void TakeAhead::fetch(const std::string& sku, Quantity quantity, Quantity extra, CallTimes times,
                      std::function<void(TakeResult)> done, Recipient recipient) {
  const auto fetched = [=, this, done = std::move(done)](TakeResult result) {
    if (result.reason() == Reason::insufficient && extra > 0) {
      return fetch(sku, quantity, 0, times, done, recipient);
    }
    const std::uint64_t generation = Receipts::generation(result);
    const Quantity spare = result.applied() ? extra : 0;
    const Quantity left = result.available().value_or(0);
    Lock lock(mutex_);
    Block& block = blocks_.at(sku);
    const bool recalled = block.recalled || stopping_;
    block = {spare, generation, Clock::now(), left, result.applied() ? quantity : 0};
    if (recalled) retire(sku, block);
    --under_way_;
    send_returns(lock);

    if (spare > 0) {
      result = TakeResult(applied(), left + spare);
      Receipts::issue(result, sku, quantity, generation);
    }
    if (recipient == Recipient::library) return done(std::move(result));
    deliver(done, std::move(result), *log_);
  };
  cache_.submit(sku, {Op::take, quantity + extra}, times, fetched);
}

void TakeAhead::give_back(std::string_view sku) {
  Lock lock(mutex_);
  const auto entry = blocks_.find(sku);
  if (entry == blocks_.end()) return;
  entry->second.recalled = true;
  retire(entry->first, entry->second);
  send_returns(lock);
}

/// Ends the block's sales, and lists its units to be returned. Units that cannot be returned within
/// a minute are left for a repair to find.
void TakeAhead::retire(const std::string& sku, Block& block) {
  if (block.spare == 0) return;
  returns_.push_back({sku, {Op::put_back, block.spare, block.generation}, Clock::now() + 1min});
  block.spare = 0;
}

/// Unlocks.
void TakeAhead::send_returns(Lock& lock) {
  const std::vector<Return> due = std::exchange(returns_, {});
  under_way_ += due.size();
  lock.unlock();
  for (const Return& units : due) {
    const auto sent = [this, units](const TakeResult& result) {
      std::unique_lock lock(mutex_);
      --under_way_;
      if (!result.retryable()) return;
      const bool again = result.effect() == Effect::not_applied && watching_;
      if (again && Clock::now() < units.give_up_at) return returns_.push_back(units);
      lock.unlock();
      log(*log_, LogLevel::warning,
          std::to_string(units.put_back.quantity) + " spare units of " + in_quotes(units.sku) +
              " may not have gone back, and are hidden until the cell is repaired");
    };
    cache_.submit_chore(units.sku, units.put_back, units.give_up_at, sent);
  }
}

void TakeAhead::watch_ages() {
  // At exit, a whole fleet may be racing to return its units. Every race that we lose is one that
  // somebody has won, so the grace is counted from the last race.
  std::uint64_t races = 0;
  Deadline last_race = Deadline::max();
  for (Lock lock(mutex_);; lock.lock()) {
    changed_.wait(lock, [this] { return stopping_ || !blocks_.empty() || !returns_.empty(); });
    changed_.wait_for(lock, block_life / 8);
    const Deadline now = Clock::now();
    try_to_allocate([&] {
      for (auto& [sku, block] : blocks_) {
        if (stopping_ || now - block.taken_at >= block_life) retire(sku, block);
      }
    });
    std::erase_if(blocks_, [&](const auto& entry) {
      const Block& block = entry.second;
      return !block.fetching && block.spare == 0 && now - block.taken_at > 1s;
    });
    if (stopping_) {
      const std::uint64_t so_far = cache_.stats().conflicts;
      if (std::exchange(races, so_far) != so_far || last_race > now) last_race = now;
      watching_ = (!returns_.empty() || under_way_ > 0) && now - last_race < shutdown_grace;
    }
    const bool last = !watching_;
    try_to_allocate([&] { send_returns(lock); });
    if (last) return;
  }
}

void TakeAhead::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (watcher_.joinable()) watcher_.join();
  cache_.stop();  // its last callbacks are ours
}

Stats TakeAhead::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace stockcas::detail
