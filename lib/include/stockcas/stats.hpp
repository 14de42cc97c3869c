#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include <stockcas/outcome.hpp>

namespace stockcas {

/// How long calls waited for their answers, in buckets that double in width.
struct Latency {
  /// `buckets[i]` counts the waits under `bound(i)` that no earlier bucket counts.
  std::array<std::uint64_t, 38> buckets{};
  std::chrono::nanoseconds total{};  ///< The sum of all waits.

  /// 1 us, 2 us, 4 us, and so on to more than a day.
  [[nodiscard]] static constexpr std::chrono::microseconds bound(std::size_t bucket) {
    return std::chrono::microseconds(std::int64_t{1} << bucket);
  }
  /// The lowest bound that `percent` (0 to 100) of the waits were under, so up to twice the true
  /// figure. Zero if there were no calls.
  [[nodiscard]] std::chrono::microseconds percentile(double percent) const;
};

/// Totals for one queue of calls, since its owner was constructed.
struct Stats {
  std::uint64_t attempts = 0;   ///< Tries at the server, each for one batch of calls.
  std::uint64_t conflicts = 0;  ///< Attempts that lost a race to another writer.
  std::uint64_t batched = 0;    ///< The sum of all batch sizes; over `attempts`, the mean.
  std::uint64_t largest_batch = 0;

  std::uint64_t applied = 0;
  std::uint64_t not_applied = 0;
  std::uint64_t in_doubt = 0;
  std::uint64_t pending = 0;  ///< Calls not yet answered, now.

  /// Answers, indexed by Reason. It has room for reasons to come, whose `to_string` is empty.
  std::array<std::uint64_t, 40> reasons{};
  Latency latency{};  ///< Of every answer, from the call until the answer was ready.

  /// The answers that gave `reason`. Applied calls count under `Reason::none`.
  [[nodiscard]] std::uint64_t count(Reason reason) const {
    return reasons.at(static_cast<std::size_t>(reason));
  }
};

}  // namespace stockcas
