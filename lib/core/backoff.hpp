#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <random>

#include <stockcas/options.hpp>

#include "core/require.hpp"

namespace stockcas::detail {

/// Random bits from a generator that each thread seeds for itself. A forked child repeats the
/// forking thread's sequence, so ids must be drawn on worker threads, which never survive a fork.
inline std::uint64_t random_bits() {
  thread_local std::mt19937_64 generator = [] {
    std::random_device device;
    return std::mt19937_64(std::uint64_t{device()} << 32 | device());
  }();
  return generator();
}

inline std::chrono::microseconds random_between(std::chrono::microseconds min,
                                                std::chrono::microseconds max) {
  const auto choices = static_cast<std::uint64_t>((max - min).count()) + 1;
  return min + std::chrono::microseconds(random_bits() % choices);
}

/// Throws ConfigError unless `backoff` makes sense.
inline void require_backoff(const Backoff& backoff) {
  require_option(backoff.min.count() >= 0 && backoff.min <= backoff.max &&
                     backoff.max <= std::chrono::seconds(1),
                 "backoff needs 0 <= min <= max <= 1 s");
  require_option(backoff.max_attempts > 0, "backoff.max_attempts must be positive");
}

/// The pause after a lost race, when `loss_rate` (0 to 1) of recent attempts lost.
inline std::chrono::microseconds pause(const Backoff& backoff, double loss_rate) {
  const std::chrono::microseconds lowest = std::min(2 * backoff.min, backoff.max);
  const auto climb = duration_cast<std::chrono::microseconds>((backoff.max - lowest) * loss_rate);
  return random_between(backoff.min, lowest + climb);
}

}  // namespace stockcas::detail
