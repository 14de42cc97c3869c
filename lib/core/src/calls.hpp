#pragma once

// What every call needs: checked arguments, a deadline and an outcome.

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <string>
#include <string_view>

#include <stockcas/ids.hpp>
#include <stockcas/limits.hpp>
#include <stockcas/options.hpp>
#include <stockcas/outcome.hpp>
#include <stockcas/stats.hpp>

namespace stockcas::detail {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;

inline Deadline deadline_for(const CallOptions& call, std::chrono::milliseconds fallback) {
  return Clock::now() + std::clamp<std::chrono::milliseconds>(call.timeout.value_or(fallback), {},
                                                              limits::timeout);
}

inline Outcome applied() { return {Effect::applied, Reason::none}; }

inline Outcome refused(Reason reason, std::string detail = {}) {
  return {Effect::not_applied, reason, std::move(detail)};
}

/// `text` in quotes for a message: printable, and cut short if it is long.
std::string in_quotes(std::string_view text);

/// These throw std::invalid_argument. `what` names the id: "SKU", "order id".
void require_id(std::string_view what, std::string_view id);
void require_quantity(std::string_view sku, Quantity quantity, Quantity least = 1);
template <class Callback>
void require_callback(const Callback& done) {
  if (!done) throw std::invalid_argument("the callback is empty");
}

/// Throws ConfigError with `message` unless the option is `ok`.
void require_option(bool ok, std::string_view message);
void require_timeout(std::string_view name, std::chrono::milliseconds timeout);

/// For functions that report failure by exception: throws the Error that fits `failure`.
[[noreturn]] void throw_error(const Outcome& failure);

void log(const Log& sink, LogLevel level, std::string_view message) noexcept;

void count(Stats& stats, const Outcome& outcome);
void add(Stats& total, const Stats& part);

}  // namespace stockcas::detail
