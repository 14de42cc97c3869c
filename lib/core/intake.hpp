#pragma once

#include <cstddef>
#include <optional>

#include <stockcas/outcome.hpp>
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
    if (closed_ || stats_.pending >= max_pending_) return refuse();
    ++stats_.pending;
    return std::nullopt;
  }
  /// REQUIRES: the call was admitted, and has not been answered before.
  void answered(const Outcome& outcome, Clock::duration latency);
  /// Counts a call that was answered without asking for admission.
  void answered_at_once(const Outcome& outcome) { count(stats_, outcome); }
  void attempted(std::size_t batch_size, bool lost_race);

  /// Refuses every later call.
  void close() { closed_ = true; }
  [[nodiscard]] bool closed() const { return closed_; }
  [[nodiscard]] const Stats& stats() const { return stats_; }

 private:
  Reason refuse();

  std::size_t max_pending_;
  bool closed_ = false;
  Stats stats_;
};

}  // namespace stockcas::detail
