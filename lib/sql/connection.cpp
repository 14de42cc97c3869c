#include "sql/connection.hpp"

#include <poll.h>

#include <algorithm>
#include <cerrno>
#include <set>
#include <thread>

#include "core/backoff.hpp"
#include "core/outcomes.hpp"
#include "core/require.hpp"
#include "core/threads.hpp"

namespace stockcas::sql {
namespace {

// No message here repeats the location: it may hold a password.
const Dialect& dialect_for(std::string_view location) {
  if (location.starts_with("postgresql://") || location.starts_with("postgres://")) {
    return postgres_dialect;
  }
  if (location.starts_with("mysql://") || location.starts_with("mariadb://")) return mysql_dialect;
  const auto has = [&](std::string_view part) { return location.find(part) != location.npos; };
  const bool path = !location.empty() && location != ":memory:" && !location.starts_with("file:") &&
                    !has("://") && !has("password=") && !(has(":") && has("@"));
  detail::require_option(
      path, "the database is a SQLite file's path, a postgresql:// URL or a mysql:// URL");
  return sqlite_dialect;
}

}  // namespace

Database::Database(std::string location, std::chrono::milliseconds io_timeout, Log log)
    : location_(std::move(location)),
      dialect_(dialect_for(location_)),
      io_timeout_(io_timeout),
      log_(std::move(log)) {
  detail::require_timeout("io_timeout", io_timeout);
}

std::vector<Result> Connection::run(std::span<const Statement> statements) {
  database_.statements_ += statements.size();
  std::vector<Result> results;
  for (auto rest = statements; !rest.empty();) {
    const auto checked = std::ranges::find_if(
        rest, [](const Statement& statement) { return statement.must_change.has_value(); });
    const std::span part(rest.begin(), checked == rest.end() ? checked : checked + 1);
    rest = rest.subspan(part.size());
    try {
      std::ranges::move(execute(part), std::back_inserter(results));
    } catch (Error& error) {
      if (error.fault == Fault::lost && std::ranges::any_of(part, &Statement::commits)) {
        error.fault = Fault::unknown;
      }
      throw;
    }
    if (part.back().must_change && results.back().changed != part.back().must_change) {
      throw Error(Fault::rejected, "a trigger or policy kept the stock table from changing");
    }
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (statements[i].read_row) std::ranges::for_each(results[i].rows, statements[i].read_row);
  }
  return results;
}

std::unique_ptr<Connection> connect(const Database& database, Access access) {
  if (&database.dialect() == &sqlite_dialect) return connect_sqlite(database, access);
#ifdef STOCKCAS_WITH_POSTGRES
  if (&database.dialect() == &postgres_dialect) return connect_postgres(database);
#endif
#ifdef STOCKCAS_WITH_MYSQL
  if (&database.dialect() == &mysql_dialect) return connect_mysql(database);
#endif
  std::string_view location = database.location();
  throw Error(Fault::misconfigured, "this stockcas was built without a driver for " +
                                        std::string(detail::cut(location, ':')));
}

std::optional<Error> Session::attempt(const std::function<void(Connection&)>& work) {
  try {
    // Checked before the work, because a write to a dead socket would needlessly be in doubt.
    if (!usable()) open();
    work(*connection_);
    return std::nullopt;
  } catch (Error& error) {
    if (connection_) recover(error);
    return error;
  }
}

void Session::repeat(std::chrono::milliseconds patience,
                     const std::function<void(Connection&)>& work) {
  const detail::Deadline deadline = detail::Clock::now() + patience;
  std::multiset<std::string> duplicates;
  while (auto error = attempt(work)) {
    // The loser of a race sees the winner's row on its next try, so a key that keeps clashing is no
    // race. Twice is too few: PostgreSQL does not name the key to a user who may not read it.
    if (error->fault == Fault::duplicate) duplicates.insert(error->what());
    if (duplicates.count(error->what()) >= 4) {
      const std::string why = "two keys are the same to the table, or a trigger repeats one: ";
      error = Error(Fault::rejected, why + error->what());
    }
    const bool may_pass = error->transient() || error->fault == Fault::duplicate;
    if (!may_pass || detail::Clock::now() >= deadline) detail::throw_error(error->outcome());
    std::this_thread::sleep_for(detail::pause(Backoff{}, 1));
  }
}

bool Session::usable() const {
  if (!connection_ || epoch_ != health_.epoch || connection_->stale()) return false;
  // A replica is kept only briefly, since its address may soon lead to a primary.
  return !connection_->read_only() ||
         (!health_.had_primary && detail::Clock::now() - opened_ <= role_lifetime);
}

void Session::open() {
  connection_.reset();
  if (&database_.dialect() == &sqlite_dialect) {  // a file has neither outages nor failovers
    connection_ = connect(database_, access_);
    return;
  }
  if (const std::lock_guard lock(health_.mutex); detail::Clock::now() < health_.next_connect) {
    const Error& last = health_.last_failure;
    throw Error(last.transient() ? Fault::unavailable : last.fault, last.what());
  }
  epoch_ = health_.epoch;
  try {
    auto connection = connect(database_, access_);
    if (connection->read_only() && health_.had_primary) {
      throw Error(Fault::unavailable, "the server is read-only, and no primary can be reached");
    }
    connection_ = std::move(connection);
  } catch (const Error& error) {
    note_failure(error, "the database is down: ");
    throw;
  }
  opened_ = detail::Clock::now();
  if (!connection_->read_only()) {
    connection_->watch_role();
    health_.had_primary = true;
  }
  if (health_.state.exchange(Health::up) == Health::down) {
    detail::log(database_.log_, LogLevel::info, "the database is back");
  }
}

/// Cleans up after `error`, and makes it what the caller should see.
void Session::recover(Error& error) {
  if (error.fault == Fault::read_only && !connection_->read_only()) {
    if (health_.epoch.compare_exchange_strong(epoch_, epoch_ + 1)) {
      note_failure(error, "the database has become read-only, so its connections are dropped: ");
    }
    return connection_.reset();
  }
  // It was a replica from the start, so a retry would not help.
  if (error.fault == Fault::read_only) error.fault = Fault::unavailable;
  try {
    if (connection_->stale()) connection_.reset();
    if (connection_) connection_->rollback();
  } catch (const Error&) {
    connection_.reset();  // closing rolls back too
  }
}

void Session::note_failure(const Error& error, std::string_view news) {
  // A server that was never reached is reported by the constructor or call that tried.
  if (auto was = Health::up; health_.state.compare_exchange_strong(was, Health::down)) {
    detail::log(database_.log_, LogLevel::warning, std::string(news) + error.what());
  }
  // A few connects may fail in quick succession, so that a short break is over as soon as the
  // server is back. After those, there is one try in each interval.
  constexpr int burst = 20;
  constexpr std::chrono::milliseconds interval{100};
  const std::lock_guard lock(health_.mutex);
  health_.last_failure = error;
  health_.next_connect =
      std::max(health_.next_connect, detail::Clock::now() - burst * interval) + interval;
}

bool wait_for_socket(int socket, short events, std::chrono::milliseconds timeout) {
  const detail::Deadline deadline = detail::Clock::now() + timeout;
  pollfd watch{socket, events, 0};
  int ready = 0;
  while ((ready = poll(&watch, 1, static_cast<int>(timeout.count()))) < 0 && errno == EINTR) {
    timeout = std::chrono::ceil<std::chrono::milliseconds>(
        std::max(deadline - detail::Clock::now(), detail::Clock::duration::zero()));
  }
  return ready > 0;
}

}  // namespace stockcas::sql
