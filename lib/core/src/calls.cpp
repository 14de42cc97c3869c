#include "core/src/calls.hpp"

#include <stdexcept>

#include <stockcas/errors.hpp>

namespace stockcas::detail {

std::string in_quotes(std::string_view text) {
  const bool cut = text.size() > limits::id_bytes;
  return "'" + printable(text.substr(0, limits::id_bytes)) + (cut ? "...'" : "'");
}

void require_id(std::string_view what, std::string_view id) {
  if (const auto problem = id_problem(id)) {
    throw std::invalid_argument(std::string(what) + " " + in_quotes(id) + " " +
                                std::string(*problem));
  }
}

void require_quantity(std::string_view sku, Quantity quantity, Quantity least) {
  require_id("SKU", sku);
  if (quantity < least) {
    throw std::invalid_argument("the quantity of " + in_quotes(sku) + " must be at least " +
                                std::to_string(least) + ", not " + std::to_string(quantity));
  }
}

void require_option(bool ok, std::string_view message) {
  if (!ok) throw ConfigError(std::string(message));
}

void require_timeout(std::string_view name, std::chrono::milliseconds timeout) {
  require_option(timeout.count() > 0 && timeout <= limits::timeout,
                 std::string(name) + " must be from 1 ms to " +
                     std::to_string(limits::timeout.count()) + " hours");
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

void log(const Log& sink, LogLevel level, std::string_view message) noexcept {
  try {
    if (sink) sink(level, message);
  } catch (...) {
    // A broken logger must not cost anybody an answer, and there is nowhere left to report it.
  }
}

void count(Stats& stats, const Outcome& outcome) {
  switch (outcome.effect()) {
    case Effect::applied: ++stats.applied; return;
    case Effect::not_applied: ++stats.not_applied; break;
    case Effect::in_doubt: ++stats.in_doubt; break;
  }
  switch (outcome.reason()) {
    case Reason::insufficient: ++stats.insufficient; break;
    case Reason::contended: ++stats.contended; break;
    case Reason::overloaded: ++stats.overloaded; break;
    case Reason::timed_out: ++stats.timed_out; break;
    case Reason::unavailable: ++stats.unavailable; break;
    default: break;
  }
}

void add(Stats& total, const Stats& part) {
  for (const auto field :
       {&Stats::attempts, &Stats::conflicts, &Stats::batched, &Stats::applied, &Stats::not_applied,
        &Stats::in_doubt, &Stats::insufficient, &Stats::contended, &Stats::overloaded,
        &Stats::timed_out, &Stats::unavailable, &Stats::pending}) {
    total.*field += part.*field;
  }
  total.largest_batch = std::max(total.largest_batch, part.largest_batch);
}

}  // namespace stockcas::detail
