#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/clock.hpp"
#include "counter/cell.hpp"
#include "counter/routing.hpp"

namespace stockcas::detail {

/// What this process knows of one SKU's cell. Only the worker that has the SKU's lane may touch it.
struct KnownCell {
  /// How long a read may justify a write. A proxy can hide a restart of memcached, after which an
  /// old token could match a new cell.
  static constexpr std::chrono::seconds token_life{1};
  /// Two writers that come this close to each other are racing.
  static constexpr std::chrono::milliseconds race_gap{20};
  /// How long a race is taken to go on, after the last sign of it.
  static constexpr std::chrono::seconds race_life{1};

  std::string key;

  // The last read. It may justify a write, because the cas checks it, but never a refusal or a peek
  // for a call that was made since.
  Found found{};
  std::optional<std::uint64_t> token{};  // nothing after a miss, or once it is used
  std::uint64_t epoch = 0;
  Deadline read_at{};
  bool miss_unconfirmed = false;
  bool read_for_waiting_calls = false;  // they were put back only to write in the next round trip

  // The race.
  double loss_rate = 0;    // a moving average over recent writes, which sets the back-off
  int losses = 0;          // since the last win
  Stamp rival{};           // the cell's last writer, when we last lost
  Deadline alone_until{};  // until then it shares no round trip, and each cas is answered
  Deadline raced_until{};  // until then it is worth a roll

  // The roll.
  Deadline counted_at{};           // when `found.tickets` was last brought up to date
  Deadline ended_at{};             // when it was first seen to be off sale
  std::uint64_t closed_roll = 0;   // the last one that this process closed
  std::uint64_t emptied_roll = 0;  // the last one whose last ticket this process drew

  [[nodiscard]] bool goes_alone(Deadline now) const {
    return now < alone_until || now < raced_until || found.roll().id != 0;
  }
};

/// The cells of one server that were used lately. Any of them may be forgotten at any time, which
/// costs only a read. Thread-safe.
class KnownCells {
 public:
  static constexpr std::size_t max_cells = 16'384;

  explicit KnownCells(std::string key_prefix) : key_prefix_(std::move(key_prefix)) {}

  std::shared_ptr<KnownCell> recall(const std::string& sku) {
    const std::lock_guard lock(mutex_);
    if (const auto found = index_.find(sku); found != index_.end()) {
      entries_.splice(entries_.end(), entries_, found->second);
      return entries_.back().second;
    }
    if (index_.size() == max_cells) {
      index_.erase(entries_.front().first);
      entries_.pop_front();
    }
    Entries added{{sku, std::make_shared<KnownCell>(KnownCell{key_for(key_prefix_, sku)})}};
    index_.emplace(added.front().first, added.begin());
    entries_.splice(entries_.end(), added);
    return entries_.back().second;
  }

  /// REQUIRES: no worker has the SKU's lane.
  [[nodiscard]] bool goes_alone(const std::string& sku, Deadline now) const {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(sku);
    return found != index_.end() && found->second->second->goes_alone(now);
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<KnownCell>>>;

  const std::string key_prefix_;
  mutable std::mutex mutex_;
  Entries entries_;  // the least recently used first
  std::unordered_map<std::string_view, Entries::iterator> index_;
};

}  // namespace stockcas::detail
