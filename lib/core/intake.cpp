#include "core/intake.hpp"

#include <algorithm>
#include <bit>
#include <cassert>
#include <numeric>

#include "core/outcomes.hpp"

namespace stockcas {

std::chrono::microseconds Latency::percentile(double percent) const {
  const std::uint64_t calls = std::accumulate(buckets.begin(), buckets.end(), std::uint64_t{0});
  const double wanted = static_cast<double>(calls) * std::clamp(percent, 0.0, 100.0) / 100;
  std::uint64_t seen = 0;
  for (std::size_t i = 0; i < buckets.size(); ++i) {
    seen += buckets[i];
    if (seen > 0 && static_cast<double>(seen) >= wanted) return bound(i);
  }
  return {};
}

namespace detail {

void count(Stats& stats, const Outcome& outcome, Clock::duration latency) {
  latency = std::max(latency, Clock::duration::zero());
  const auto microseconds = static_cast<std::uint64_t>(latency / std::chrono::microseconds(1));
  auto& buckets = stats.latency.buckets;
  ++buckets[std::min<std::size_t>(std::bit_width(microseconds), buckets.size() - 1)];
  stats.latency.total += latency;
  ++stats.reasons.at(static_cast<std::size_t>(outcome.reason()));

  switch (outcome.effect()) {
    case Effect::applied: ++stats.applied; break;
    case Effect::not_applied: ++stats.not_applied; break;
    case Effect::in_doubt: ++stats.in_doubt; break;
  }
}

void add(Stats& total, const Stats& part) {
  for (const auto field : {&Stats::attempts, &Stats::conflicts, &Stats::batched, &Stats::applied,
                           &Stats::not_applied, &Stats::in_doubt, &Stats::pending}) {
    total.*field += part.*field;
  }
  total.largest_batch = std::max(total.largest_batch, part.largest_batch);
  for (std::size_t i = 0; i < part.reasons.size(); ++i) total.reasons[i] += part.reasons[i];
  for (std::size_t i = 0; i < part.latency.buckets.size(); ++i) {
    total.latency.buckets[i] += part.latency.buckets[i];
  }
  total.latency.total += part.latency.total;
}

Reason Intake::refuse() {
  const Reason reason = closed_ ? Reason::shutting_down : Reason::overloaded;
  answered_at_once(refused(reason));
  return reason;
}

void Intake::answered(const Outcome& outcome, Clock::duration latency) {
  assert(stats_.pending > 0);
  --stats_.pending;
  count(stats_, outcome, latency);
}

void Intake::attempted(std::size_t batch_size, bool lost_race) {
  ++stats_.attempts;
  stats_.conflicts += lost_race;
  stats_.batched += batch_size;
  stats_.largest_batch = std::max<std::uint64_t>(stats_.largest_batch, batch_size);
}

}  // namespace detail
}  // namespace stockcas
