#include "sql/src/connection.hpp"

#include <poll.h>

#include <algorithm>
#include <cerrno>

#include <stockcas/errors.hpp>

#include "core/src/clock.hpp"
#include "core/src/outcomes.hpp"
#include "core/src/require.hpp"

namespace stockcas::sql {
namespace {

using detail::refused;
using detail::require_option;

// No message here repeats the location: it may hold a password.
const Dialect& dialect_for(std::string_view location) {
  if (location.starts_with("postgresql://") || location.starts_with("postgres://")) {
    return postgres_dialect;
  }
  if (location.starts_with("mysql://") || location.starts_with("mariadb://")) return mysql_dialect;
  const auto has = [&](std::string_view part) { return location.find(part) != location.npos; };
  require_option(!location.empty() && location != ":memory:" && !location.starts_with("file:") &&
                     !has("://") && !has("password=") && !(has(":") && has("@")),
                 "the database is a SQLite file's path, a postgresql:// URL or a mysql:// URL");
  return sqlite_dialect;
}

}  // namespace

Error::Error(Fault fault, std::string_view message)
    : runtime_error(printable(detail::cut(message, '\n'))), fault(fault) {}

bool Error::transient() const {
  return fault == Fault::lost || fault == Fault::race || fault == Fault::duplicate ||
         fault == Fault::busy;
}

Outcome Error::outcome() const {
  switch (fault) {
    case Fault::unknown: return {Effect::in_doubt, Reason::unavailable, what()};
    case Fault::unavailable:
    case Fault::lost: return refused(Reason::unavailable, what());
    case Fault::race:
    case Fault::duplicate:
    case Fault::busy: return refused(Reason::contended, what());
    case Fault::overflow: return refused(Reason::overflow, what());
    case Fault::rejected: return refused(Reason::rejected, what());
    case Fault::denied:
    case Fault::misconfigured: break;
  }
  return refused(Reason::misconfigured, what());
}

Database::Database(std::string location, std::chrono::milliseconds io_timeout)
    : location_(std::move(location)), dialect_(dialect_for(location_)), io_timeout_(io_timeout) {
  detail::require_timeout("io_timeout", io_timeout);
}

std::chrono::milliseconds Database::lock_timeout() const {
  using namespace std::chrono_literals;
  return std::clamp(io_timeout_ / 2, 1ms, 1000ms);
}

std::vector<Result> Connection::run(std::span<const Statement> statements) {
  database_.statements_ += statements.size();
  std::vector<Result> results;
  for (auto first = statements.begin(), last = first; last != statements.end();) {
    const auto must_change = last++->must_change;
    if (!must_change && last != statements.end()) continue;
    std::ranges::move(execute({std::exchange(first, last), last}), std::back_inserter(results));
    if (must_change && results.back().changed != must_change) {
      throw Error(Fault::rejected, "a trigger or policy kept the stock table from changing");
    }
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
