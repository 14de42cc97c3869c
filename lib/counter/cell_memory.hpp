#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/clock.hpp"
#include "counter/cell.hpp"
#include "counter/fairness.hpp"

namespace stockcas::detail {

/// What this process knows of one SKU's cell. Only the worker that has the SKU's lane may touch it.
struct KnownCell {
  /// How long a read may justify a write. A proxy can hide a restart of memcached, after which an
  /// old token could match a new cell.
  static constexpr std::chrono::seconds token_life{1};

  std::string key;
  std::string claim_key;  // made when first needed

  // The last read. It may justify a write, because the cas checks it, but never a refusal or a peek
  // for a call that was made since.
  Found found{};
  std::optional<std::uint64_t> token{};  // nothing after a miss, or once it is used
  std::uint64_t epoch = 0;
  Deadline read_at{};
  bool read_for_waiting_calls = false;  // they were put back only to write in the next round trip

  /// Until then the SKU shares no round trip, and each of its writes waits for the server's answer.
  Deadline alone_until{};
  Fairness fairness{};
};

/// The cells of one server that were used lately. Any of them may be forgotten at any time, which
/// costs only a read. Thread-safe.
class CellMemory {
 public:
  static constexpr std::size_t max_cells = 16'384;

  explicit CellMemory(std::string key_prefix) : key_prefix_(std::move(key_prefix)) {}

  std::shared_ptr<KnownCell> recall(const std::string& sku, Deadline now);
  /// REQUIRES: no worker has the SKU's lane.
  [[nodiscard]] bool must_go_alone(const std::string& sku, Deadline now) const;
  [[nodiscard]] std::size_t size() const;

 private:
  struct Entry {
    std::string sku;
    std::shared_ptr<KnownCell> cell;
    Deadline used_at;
  };

  void forget_oldest();

  const std::string key_prefix_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;  // the least recently used first
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
};

}  // namespace stockcas::detail
