#pragma once

#include <cstdint>

#include "histogram.hpp"
#include "site.hpp"

namespace stockbench {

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
