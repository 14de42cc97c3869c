#pragma once

#include <chrono>
#include <cstdint>

#include <stockcas/options.hpp>

namespace stockcas::detail {

/// Random bits from a generator that each thread seeds for itself. A forked child repeats the
/// forking thread's sequence, so ids must be drawn on worker threads, which never survive a fork.
std::uint64_t random_bits();

std::chrono::microseconds random_between(std::chrono::microseconds min,
                                         std::chrono::microseconds max);

/// Throws ConfigError unless `backoff` makes sense.
void require_backoff(const Backoff& backoff);

/// The pause after a lost race, when `loss_rate` (0 to 1) of recent attempts lost.
std::chrono::microseconds pause(const Backoff& backoff, double loss_rate);

}  // namespace stockcas::detail
