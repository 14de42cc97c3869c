#pragma once

#include <cassert>
#include <optional>

#include <stockcas/stats.hpp>

#include "core/clock.hpp"

namespace stockcas::detail {

/// Counts one answer.
void count(Stats& stats, const Outcome& outcome, Clock::duration latency = {});
void add(Stats& total, const Stats& part);

/// Decides whether a new call may wait, and keeps the statistics. Not thread-safe: its owner locks.
class Intake {
 public:
  explicit Intake(std::size_t max_pending) : max_pending_(max_pending) {}

  /// Counts the call as pending, or counts and returns its refusal: `overloaded`, `shutting_down`.
  std::optional<Reason> admit() {
    if (!closed_ && stats_.pending < max_pending_) {
      ++stats_.pending;
      return std::nullopt;
    }
    const Reason reason = closed_ ? Reason::shutting_down : Reason::overloaded;
    answered_at_once({Effect::not_applied, reason});
    return reason;
  }
  /// REQUIRES: the call was admitted, and has not been answered before.
  void answered(const Outcome& outcome, Clock::duration latency) {
    assert(stats_.pending > 0);
    --stats_.pending;
    count(stats_, outcome, latency);
  }
  /// Counts a call that was answered without asking for admission.
  void answered_at_once(const Outcome& outcome, Clock::duration latency = {}) {
    count(stats_, outcome, latency);
  }
  void attempted(std::size_t batch_size, bool lost_race) {
    ++stats_.attempts;
    stats_.conflicts += lost_race;
    stats_.batched += batch_size;
    stats_.largest_batch = std::max<std::uint64_t>(stats_.largest_batch, batch_size);
  }

  /// Refuses every later call.
  void close() { closed_ = true; }
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] const Stats& stats() const { return stats_; }

 private:
  std::size_t max_pending_;
  bool closed_ = false;
  Stats stats_;
};

}  // namespace stockcas::detail
