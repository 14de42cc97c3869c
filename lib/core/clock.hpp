#pragma once

#include <algorithm>
#include <chrono>

#include <stockcas/limits.hpp>
#include <stockcas/options.hpp>

namespace stockcas::detail {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

/// When a call was made, and when it is due. They travel together because reading the clock a
/// second time would cost an asynchronous take a tenth of its time.
struct CallTimes {
  CallTimes(Deadline due) : made(Clock::now()), deadline(due) {}
  CallTimes(Deadline now, Deadline due) : made(now), deadline(due) {}
  CallTimes(const CallOptions& call, std::chrono::milliseconds fallback)
      : made(Clock::now()),
        deadline(made + std::clamp<std::chrono::milliseconds>(call.timeout.value_or(fallback), {},
                                                              limits::timeout)) {}

  Deadline made;
  Deadline deadline;
};

}  // namespace stockcas::detail
