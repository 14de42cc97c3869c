#include "sql/health.hpp"

#include <algorithm>
#include <string>

#include "core/log.hpp"

namespace stockcas::sql {
namespace {

// A few connects may fail in quick succession, so that a short break is over as soon as the server
// is back. After those, there is one try in each interval.
constexpr int connect_burst = 20;
constexpr std::chrono::milliseconds connect_interval{100};

}  // namespace

void Health::throw_if_paced() const {
  const std::lock_guard lock(mutex_);
  if (!last_failure_ || detail::Clock::now() >= next_connect_) return;
  const Fault fault = last_failure_->transient() ? Fault::unavailable : last_failure_->fault;
  throw Error(fault, last_failure_->what());
}

void Health::connected(bool read_only) {
  if (!read_only) had_primary_ = true;
  std::unique_lock lock(mutex_);
  if (std::exchange(state_, State::up) != State::down) return;
  lock.unlock();
  detail::log(log_, LogLevel::info, "the database is back");
}

void Health::connect_failed(const Error& error) {
  std::unique_lock lock(mutex_);
  if (!record_failure(error)) return;
  lock.unlock();
  detail::log(log_, LogLevel::warning, std::string("the database is down: ") + error.what());
}

void Health::demoted(std::uint64_t epoch, const Error& error) {
  std::unique_lock lock(mutex_);
  if (epoch != epoch_) return;
  ++epoch_;
  record_failure(error);
  lock.unlock();
  detail::log(log_, LogLevel::warning,
              std::string("the database has become read-only, so its connections are dropped: ") +
                  error.what());
}

bool Health::record_failure(const Error& error) {
  last_failure_ = error;
  next_connect_ = std::max(next_connect_, detail::Clock::now() - connect_burst * connect_interval) +
                  connect_interval;
  // A server that was never reached is reported by the constructor or call that tried.
  if (state_ != State::up) return false;
  state_ = State::down;
  return true;
}

}  // namespace stockcas::sql
