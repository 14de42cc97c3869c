#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "core/text.hpp"
#include "counter/cache.hpp"

namespace stockcas::detail {

/// `CounterOptions::take_ahead`, made of ordinary takes and put-backs. A take of a busy SKU asks
/// for a block of spare units too, and later takes are answered from that. Thread-safe.
class TakeAhead {
 public:
  explicit TakeAhead(Cache& cache) : cache_(cache) {}

  void take(std::string_view sku, Quantity quantity, CallTimes times,
            std::function<void(TakeResult)>&& done, Recipient recipient);
  /// Puts the SKU's spare units back, ahead of the caller's next call to the cache.
  void give_back(std::string_view sku);

  /// Returns once the spare units are back, or the cache has failed for `shutdown_grace`, and stops
  /// the cache. REQUIRES: it is called before destruction.
  void stop();

  /// Of the takes that were answered from spare units.
  [[nodiscard]] Stats stats() const;

 private:
  struct Block {
    Quantity spare = 0;
    std::uint64_t generation = 0;
    Deadline taken_at{};
    Quantity left_in_cell = 0;
    Quantity sold = 0;  // by the take that fetched the block, and from the block
    bool fetching = false;
    bool recalled = false;  // another call came during the fetch, so its units go straight back
  };

  struct Return {
    std::string sku;
    CellRequest put_back;
    Deadline give_up_at;
  };

  using Lock = std::unique_lock<std::mutex>;

  void fetch(const std::string& sku, Quantity quantity, Quantity extra, CallTimes times,
             std::function<void(TakeResult)> done, Recipient recipient);
  void retire(const std::string& sku, Block& block);
  void send_returns(Lock& lock);
  void watch_ages();

  Cache& cache_;
  // Shared, because a callback that is called in another is run later, perhaps after destruction.
  const std::shared_ptr<const Log> log_ = std::make_shared<Log>(cache_.options().log);

  mutable std::mutex mutex_;
  StringMap<Block> blocks_;
  std::vector<Return> returns_;  // not sent yet, or to be sent again
  std::size_t under_way_ = 0;    // fetches and returns
  Stats stats_;
  bool stopping_ = false;
  bool watching_ = true;  // somebody is still there to send `returns_`
  std::condition_variable changed_;
  std::thread watcher_;
};

}  // namespace stockcas::detail
