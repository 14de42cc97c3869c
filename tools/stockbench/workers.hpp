#pragma once

#include <chrono>
#include <cstdint>

#include "histogram.hpp"
#include "loads.hpp"
#include "schemes.hpp"

namespace stockbench {

/// What the buyers saw.
struct Tally {
  std::int64_t sold = 0;
  std::int64_t insufficient = 0;
  std::int64_t failed = 0;  ///< Includes those in doubt.
  std::int64_t in_doubt = 0;
  /// Rates leave out the calls answered after the time was up, when ever fewer threads are busy.
  std::int64_t sold_in_time = 0;
  std::int64_t answered_in_time = 0;
  Clock::duration elapsed{};
  Effort effort{};
  Histogram waits{};

  void add(const Tally& other);
};

/// Forks the load's processes, lets them connect and warm up, starts them together, and waits for
/// them. The caller must have no other thread. Throws if a worker fails, or on an interruption.
Tally run_workers(const Scheme& scheme, const Site& site, const Load& load, Clock::duration length);

/// Makes SIGINT and SIGTERM stop `run_workers`, so that its caller can still clean up.
void catch_interruptions();

}  // namespace stockbench
