#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <string>
#include <vector>

#include "faults/dice.hpp"
#include "faults/recorder.hpp"
#include "support/proxy.hpp"

namespace faults {

/// The network between the cache servers and the processes that use a Gate or a Counter. It is a
/// little slow, so that they race for cells, and it records each draw from a roll that it carries.
class Tap {
 public:
  Tap(const Recorder& recorder, Dice dice) : recorder_(recorder), dice_(dice) {}

  /// Returns the address to use in place of the server's.
  std::string add(const std::string& server);

  /// While it is, some requests and replies are lost, cut short or delayed.
  void set_lossy(bool lossy) { lossy_ = lossy; }
  [[nodiscard]] std::uint64_t mishaps() const { return mishaps_; }
  /// Waits until a counter next draws from a roll, but not for long.
  void await_draw() const;

 private:
  support::Fate carry(std::string_view request);

  const Recorder& recorder_;
  std::mutex dice_mutex_;
  Dice dice_;
  std::atomic<bool> lossy_{false};
  std::atomic<std::uint64_t> mishaps_{0};
  std::atomic<std::uint64_t> counter_draws_{0};
  std::list<support::Proxy> proxies_;
};

}  // namespace faults
