#pragma once

#include <algorithm>
#include <chrono>

#include <stockcas/limits.hpp>
#include <stockcas/options.hpp>

namespace stockcas::detail {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

inline Deadline deadline_for(const CallOptions& call, std::chrono::milliseconds fallback) {
  return Clock::now() + std::clamp<std::chrono::milliseconds>(call.timeout.value_or(fallback), {},
                                                              limits::timeout);
}

}  // namespace stockcas::detail
