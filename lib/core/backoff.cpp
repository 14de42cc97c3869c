#include "core/backoff.hpp"

#include <algorithm>
#include <random>

#include "core/require.hpp"

namespace stockcas::detail {

using std::chrono::microseconds;

std::uint64_t random_bits() {
  thread_local std::mt19937_64 generator = [] {
    std::random_device device;
    return std::mt19937_64(std::uint64_t{device()} << 32 | device());
  }();
  return generator();
}

microseconds random_between(microseconds min, microseconds max) {
  const auto choices = static_cast<std::uint64_t>((max - min).count()) + 1;
  return min + microseconds(random_bits() % choices);
}

void require_backoff(const Backoff& backoff) {
  require_option(backoff.min.count() >= 0 && backoff.min <= backoff.max &&
                     backoff.max <= std::chrono::seconds(1),
                 "backoff needs 0 <= min <= max <= 1 s");
  require_option(backoff.max_attempts > 0, "backoff.max_attempts must be positive");
}

microseconds pause(const Backoff& backoff, double loss_rate) {
  const microseconds lowest = std::min(2 * backoff.min, backoff.max);
  const auto climb = std::chrono::duration_cast<microseconds>((backoff.max - lowest) * loss_rate);
  return random_between(backoff.min, lowest + climb);
}

}  // namespace stockcas::detail
