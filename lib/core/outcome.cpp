// Outcomes: their names, their statistics, and the exceptions that stand for them.

#include <algorithm>
#include <bit>
#include <numeric>

#include <stockcas/errors.hpp>

#include "core/intake.hpp"
#include "core/outcomes.hpp"

namespace stockcas {

std::string_view to_string(Effect effect) {
  switch (effect) {
    case Effect::applied: return "applied";
    case Effect::not_applied: return "not_applied";
    case Effect::in_doubt: return "in_doubt";
  }
  return {};
}

std::string_view to_string(Reason reason) {
  switch (reason) {
    case Reason::none: return "none";
    case Reason::insufficient: return "insufficient";
    case Reason::not_seeded: return "not_seeded";
    case Reason::already_seeded: return "already_seeded";
    case Reason::stale_receipt: return "stale_receipt";
    case Reason::overflow: return "overflow";
    case Reason::corrupt: return "corrupt";
    case Reason::contended: return "contended";
    case Reason::overloaded: return "overloaded";
    case Reason::timed_out: return "timed_out";
    case Reason::unavailable: return "unavailable";
    case Reason::shutting_down: return "shutting_down";
    case Reason::misconfigured: return "misconfigured";
    case Reason::rejected: return "rejected";
    case Reason::id_conflict: return "id_conflict";
    case Reason::unknown_order: return "unknown_order";
    case Reason::cancelled: return "cancelled";
    case Reason::expired: return "expired";
    case Reason::refunded: return "refunded";
    case Reason::already_sold: return "already_sold";
    case Reason::not_sold: return "not_sold";
    case Reason::over_refund: return "over_refund";
    case Reason::not_open: return "not_open";
    case Reason::closed: return "closed";
    case Reason::over_limit: return "over_limit";
    case Reason::buyer_required: return "buyer_required";
    case Reason::too_old: return "too_old";
    case Reason::partly_applied: return "partly_applied";
  }
  return {};
}

bool Outcome::retryable() const {
  switch (reason_) {
    case Reason::contended:
    case Reason::overloaded:
    case Reason::timed_out:
    case Reason::unavailable:
    case Reason::shutting_down: return true;
    case Reason::partly_applied: return false;
    default: return effect_ == Effect::in_doubt;
  }
}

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

Outcome current_failure(std::string_view context) noexcept {
  Outcome failure = out_of_memory();
  try_to_allocate([&] {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      failure = refused(Reason::unavailable, std::string(context) + ": " + error.what());
    } catch (...) {
      failure = refused(Reason::unavailable, std::string(context));
    }
  });
  return failure;
}

void throw_error(const Outcome& failure) {
  const std::string message =
      failure.detail().empty() ? std::string(to_string(failure.reason())) : failure.detail();
  if (failure.effect() == Effect::in_doubt) throw InDoubtError(message);
  switch (failure.reason()) {
    case Reason::misconfigured:
    case Reason::rejected:
    case Reason::overflow: throw ConfigError(message);
    default: throw UnavailableError(message);
  }
}

}  // namespace detail
}  // namespace stockcas
