#pragma once

#include <atomic>
#include <cassert>
#include <mutex>
#include <optional>

#include <stockcas/stats.hpp>

#include "core/clock.hpp"
#include "core/threads.hpp"

namespace stockcas::detail {

/// Counts one answer.
void count(Stats& stats, const Outcome& outcome, Clock::duration latency = {});
void add(Stats& total, const Stats& part);

/// Limits and counts the calls that pass through more than one dispatcher. Thread-safe.
class Intake {
 public:
  explicit Intake(std::size_t max_pending) : max_pending_(max_pending) {}

  /// Counts the call as pending, or counts and returns its refusal: `overloaded`, `shutting_down`.
  std::optional<Reason> admit() {
    const std::unique_lock lock = lock_briefly(mutex_);
    if (!closed_ && stats_.pending < max_pending_) {
      ++stats_.pending;
      return std::nullopt;
    }
    const Reason reason = closed_ ? Reason::shutting_down : Reason::overloaded;
    count(stats_, refused(reason));
    return reason;
  }
  /// REQUIRES: the call was admitted, and has not been answered before.
  void answered(const Outcome& outcome, Clock::duration latency) {
    const std::unique_lock lock = lock_briefly(mutex_);
    assert(stats_.pending > 0);
    --stats_.pending;
    count(stats_, outcome, latency);
  }

  /// Refuses every later call.
  void close() { closed_ = true; }
  [[nodiscard]] Stats stats() const {
    const std::lock_guard lock(mutex_);
    return stats_;
  }

 private:
  const std::size_t max_pending_;
  std::atomic<bool> closed_{false};
  mutable std::mutex mutex_;
  Stats stats_;
};

}  // namespace stockcas::detail
