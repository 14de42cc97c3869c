#include "sql/session.hpp"

#include <algorithm>
#include <string>

#include "core/log.hpp"
#include "sql/pool.hpp"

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

Connection& Session::usable_connection() {
  const Health& health = database_.health();
  // Checked before the work, because a write to a dead socket would needlessly be in doubt.
  if (connection_ && (epoch_ != health.epoch() || connection_->stale())) connection_.reset();
  // A replica is kept only briefly, since its address may soon lead to a primary.
  if (connection_ && connection_->read_only() &&
      (health.had_primary() || detail::Clock::now() - opened_ > role_lifetime)) {
    connection_.reset();
  }
  if (!connection_) open();
  return *connection_;
}

void Session::open() {
  if (&database_.dialect() == &sqlite_dialect) {  // a file has neither outages nor failovers
    connection_ = connect(database_, access_);
    return;
  }
  Health& health = database_.health();
  health.throw_if_paced();
  epoch_ = health.epoch();
  try {
    auto connection = connect(database_, access_);
    if (connection->read_only() && health.had_primary()) {
      throw Error(Fault::unavailable, "the server is read-only, and no primary can be reached");
    }
    connection_ = std::move(connection);
  } catch (const Error& error) {
    health.connect_failed(error);
    throw;
  }
  opened_ = detail::Clock::now();
  if (!connection_->read_only()) connection_->watch_role();
  health.connected(connection_->read_only());
}

Error Session::recover(Error error) {
  if (!connection_) return error;
  if (error.fault == Fault::read_only) {
    if (connection_->read_only()) {
      error.fault = Fault::unavailable;  // a replica from the start, so a retry would not help
    } else {
      database_.health().demoted(epoch_, error);
      connection_.reset();
      return error;
    }
  }
  try {
    if (!connection_->stale()) {
      connection_->rollback();
      return error;
    }
  } catch (const Error&) {
    // Closing rolls back too.
  }
  connection_.reset();
  return error;
}

Pool::Pool(const Database& database, Access access, detail::DispatcherOptions options)
    : tasks_(std::move(options), [&database, access] { return Session(database, access); }) {}

StockResult Pool::run(Task task, detail::Deadline deadline) {
  auto attempt = [task = std::move(task)](Session& session,
                                          const Runner::MayWrite& may_write) -> Runner::Step {
    const auto before_write = [&] {
      if (!may_write()) throw Error(Fault::race, "the call ran out of time");
    };
    StockResult result;
    const auto error =
        session.attempt([&](Connection& connection) { result = task(connection, before_write); });
    if (!error) return result;
    if (error->transient()) return detail::TryAgain{error->outcome()};
    return StockResult(error->outcome());
  };
  return detail::wait_for<StockResult>(
      [&](auto done) { tasks_.submit(std::move(attempt), deadline, done); });
}

}  // namespace stockcas::sql
