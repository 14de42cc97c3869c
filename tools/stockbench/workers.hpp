#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>
#include <cstdint>

#include "site.hpp"

namespace stockbench {

/// Counts waits in 32 buckets for each power of two, so a quantile is within 2% of the truth. It
/// holds no pointer, and so can live in shared memory.
class Histogram {
 public:
  void add(std::chrono::nanoseconds wait) {
    const auto value = static_cast<std::uint64_t>(wait.count());
    const int shift = std::max(static_cast<int>(std::bit_width(value / steps)) - 1, 0);
    ++counts_[shift * steps + (value >> shift)];
    worst_ = std::max(worst_, wait);
  }

  void add(const Histogram& other) {
    for (std::size_t i = 0; i < counts_.size(); ++i) counts_[i] += other.counts_[i];
    worst_ = std::max(worst_, other.worst_);
  }

  /// The wait that `share` of the calls did not exceed.
  [[nodiscard]] std::chrono::nanoseconds quantile(double share) const {
    std::uint64_t total = 0;
    for (const std::uint64_t count : counts_) total += count;
    const auto rank = static_cast<std::uint64_t>(std::ceil(share * static_cast<double>(total)));
    std::size_t i = 0;
    for (std::uint64_t seen = counts_[0]; seen < rank;) seen += counts_[++i];
    const std::size_t shift = std::max<std::size_t>(i / steps, 1) - 1;
    const std::uint64_t middle = ((i - shift * steps) * 2 + 1) << shift >> 1;
    return std::min(std::chrono::nanoseconds(middle), worst_);
  }

  [[nodiscard]] std::chrono::nanoseconds worst() const { return worst_; }

 private:
  static constexpr std::size_t steps = 32;

  std::array<std::uint64_t, 60 * steps> counts_{};
  std::chrono::nanoseconds worst_{};
};

/// What the buyers saw.
struct Tally {
  // Every call for the load's SKUs, so that the stock can be checked afterwards.
  std::int64_t sold = 0, insufficient = 0;
  std::int64_t failed = 0;  ///< Includes the next two.
  std::int64_t contended = 0, in_doubt = 0;
  Effort effort{};

  // Only the calls that were answered while the clock ran. An answer is "sold" or "insufficient".
  std::int64_t timed_sales = 0, timed_answers = 0;
  Clock::duration elapsed{};
  Histogram waits{};  ///< Also has the calls that were still waiting when the clock stopped.
  Histogram refusal_waits{};  ///< Those of `waits` that ended in "insufficient".

  void add(const Tally& other);
};

/// Forks the load's processes and relays, lets them connect and warm up, starts them together, and
/// waits for them. Throws if a worker fails, or on an interruption.
/// REQUIRES: the process has no other thread.
Tally run_workers(const Site& site, Clock::duration length);

/// Makes SIGINT and SIGTERM stop `run_workers`, so that its caller can still clean up.
void catch_interruptions();

}  // namespace stockbench
