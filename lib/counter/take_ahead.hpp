#pragma once

#include <algorithm>
#include <limits>
#include <variant>

#include "core/dispatcher.hpp"
#include "core/text.hpp"
#include "counter/cache.hpp"
#include "counter/receipts.hpp"

namespace stockcas::detail {

/// `CounterOptions::take_ahead`, made of ordinary takes and put-backs. A take of a busy SKU asks
/// for a block of spare units too, and later takes are answered from that. Thread-safe.
class TakeAhead {
 public:
  explicit TakeAhead(Cache& cache) : cache_(cache) {}
  /// Waits until every block has expired, and stops the cache, whose last callbacks are ours.
  ~TakeAhead() {
    alarms_.stop();
    cache_.stop();
  }

  void take(std::string_view sku, Quantity quantity, CallTimes times,
            std::function<void(TakeResult)>&& done, Recipient recipient) {
    Lock lock = lock_briefly(mutex_);
    auto entry = blocks_.find(sku);
    if (entry == blocks_.end()) entry = blocks_.try_emplace(std::string(sku)).first;
    Block& block = entry->second;
    const Clock::duration age = times.made - block.taken_at;
    if (block.spare >= quantity && age < block_life && times.made < times.deadline) {
      TakeResult result = sell(entry->first, block, quantity);
      count(stats_, result);
      lock.unlock();
      if (recipient == Recipient::library) return done(std::move(result));
      return deliver_inline(done, std::move(result), cache_.options().log);
    }
    if (block.fetching) {
      lock.unlock();
      return cache_.submit(sku, {Op::take, quantity}, times, std::move(done), recipient);
    }

    // What we would sell in half a block's life. A burst says little about the rate, so a block is
    // at most eight times the last one.
    const double expected = static_cast<double>(block.sold) *
                            (block_life / 2.0 / std::max<Clock::duration>(age, block_life / 16));
    const Quantity most = std::min({cache_.options().take_ahead, block.in_cell / stock_per_block,
                                    std::numeric_limits<Quantity>::max() - quantity});
    const auto extra = static_cast<Quantity>(std::min(expected, static_cast<double>(most)));
    retire(entry->first, block);
    block = {.fetching = true};
    lock.unlock();
    fetch(std::string(sku), quantity, std::min(extra, most), times, std::move(done), recipient);
  }

  /// Puts the SKU's spare units back, ahead of the caller's next call to the cache.
  void give_back(std::string_view sku) {
    const Lock lock(mutex_);
    const auto entry = blocks_.find(sku);
    if (entry != blocks_.end()) retire(entry->first, entry->second);
  }

  /// Of the takes that were answered from spare units.
  [[nodiscard]] Stats stats() const {
    const Lock lock(mutex_);
    return stats_;
  }

 private:
  using Lock = std::unique_lock<std::mutex>;
  /// Its calls are never served. Each is answered at its deadline, or at once if it cannot wait.
  using Alarms = Dispatcher<int, std::monostate, Outcome>;
  static void idle(Alarms::Batches batches) { batches.front()->postpone(limits::timeout); }

  /// How long a block is sold from.
  static constexpr std::chrono::milliseconds block_life{80};
  /// A block is at most this fraction of the stock, so the last units are never taken ahead.
  static constexpr Quantity stock_per_block = 128;

  struct Block {
    Quantity spare = 0;
    std::uint64_t generation = 0;
    Deadline taken_at{};
    Quantity in_cell = 0;
    Quantity sold = 0;
    bool fetching = false;
    bool retired = false;  // if that was during the fetch, its units go straight back
  };

  static TakeResult sell(const std::string& sku, Block& block, Quantity quantity) {
    TakeResult result(applied(), block.in_cell + block.spare - quantity);
    Receipts::issue(result, sku, quantity, block.generation);
    block.spare -= quantity;
    block.sold += quantity;
    return result;
  }

  /// Takes `quantity` for the caller, and `extra` for the block.
  void fetch(const std::string& sku, Quantity quantity, Quantity extra, CallTimes times,
             std::function<void(TakeResult)> done, Recipient recipient) {
    const auto fetched = [=, this, done = std::move(done)](TakeResult result) {
      if (result.reason() == Reason::insufficient && extra > 0) {
        return fetch(sku, quantity, 0, times, done, recipient);
      }
      const Deadline now = Clock::now();
      Lock lock(mutex_);
      Block& block = blocks_.at(sku);
      const bool retired = block.retired;
      block = {result.applied() ? quantity + extra : 0, Receipts::generation(result), now,
               result.available().value_or(0)};
      if (result.applied()) result = sell(sku, block, quantity);
      if (retired) retire(sku, block);
      lock.unlock();
      alarms_.submit(0, {}, now + block_life, [=, this](const Outcome&) { expire(sku, now); });
      deliver(done, std::move(result), cache_.options().log, recipient);
    };
    cache_.submit(sku, {Op::take, quantity + extra}, times, fetched);
  }

  /// Retires and forgets the block, unless a later one has taken its place.
  void expire(const std::string& sku, Deadline taken_at) {
    const Lock lock(mutex_);
    const auto entry = blocks_.find(sku);
    if (entry == blocks_.end() || entry->second.taken_at != taken_at) return;
    retire(sku, entry->second);
    blocks_.erase(entry);
  }

  /// Ends the block's sales, and puts its units back. REQUIRES: `mutex_` is held.
  void retire(const std::string& sku, Block& block) {
    block.retired = true;
    if (block.spare == 0) return;
    const auto sent = [this, sku, units = block.spare](const TakeResult& result) {
      if (!result.retryable()) return;
      log(cache_.options().log, LogLevel::warning,
          std::to_string(units) + " spare units of " + in_quotes(sku) +
              " may not have gone back, and are hidden until the cell is repaired");
    };
    cache_.submit(sku, {Op::put_back, block.spare, block.generation},
                  Clock::now() + put_back_patience, sent, Recipient::chore);
    block.spare = 0;
  }

  Cache& cache_;
  mutable std::mutex mutex_;
  Stats stats_;
  StringMap<Block> blocks_;
  Alarms alarms_{{}, [] { return &idle; }};
};

}  // namespace stockcas::detail
