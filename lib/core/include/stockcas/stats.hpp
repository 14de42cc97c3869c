#pragma once

#include <cstdint>

namespace stockcas {

/// Totals for one queue of calls, since its owner was constructed.
struct Stats {
  std::uint64_t attempts = 0;   ///< Tries at the server, each for one batch of calls.
  std::uint64_t conflicts = 0;  ///< Attempts that lost a race to another writer.
  std::uint64_t batched = 0;    ///< The sum of all batch sizes; over `attempts`, the mean.
  std::uint64_t largest_batch = 0;

  std::uint64_t applied = 0;
  std::uint64_t not_applied = 0;
  std::uint64_t in_doubt = 0;

  // Some of the reasons behind `not_applied` and `in_doubt`.
  std::uint64_t insufficient = 0;
  std::uint64_t contended = 0;
  std::uint64_t overloaded = 0;
  std::uint64_t timed_out = 0;
  std::uint64_t unavailable = 0;

  std::uint64_t pending = 0;  ///< Calls not yet answered, now.
};

}  // namespace stockcas
