#include "sql/connection.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include <stockcas/errors.hpp>

#include "core/require.hpp"
#include "sql/driver.hpp"

namespace stockcas::sql {
namespace {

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

/// Whether another transaction can make this statement fail on a unique key.
bool creates_keys(const Statement& statement) {
  return std::ranges::any_of(std::array{"INSERT", "CREATE", "ALTER"}, [&](const char* word) {
    return statement.text.find(word) != std::string::npos;
  });
}

}  // namespace

Database::Database(std::string location, std::chrono::milliseconds io_timeout, Log log)
    : location_(std::move(location)),
      dialect_(dialect_for(location_)),
      io_timeout_(io_timeout),
      health_(std::move(log)) {
  detail::require_timeout("io_timeout", io_timeout);
}

std::chrono::milliseconds Database::lock_timeout() const {
  using namespace std::chrono_literals;
  return std::clamp(io_timeout_ / 2, 1ms, 1000ms);
}

std::vector<Result> Connection::run(std::span<const Statement> statements) {
  database_.statements_ += statements.size();
  const std::span all = statements;
  std::vector<Result> results;
  while (!statements.empty()) {
    const auto checked = std::ranges::find_if(
        statements, [](const Statement& statement) { return statement.must_change.has_value(); });
    const std::span part(statements.begin(), checked == statements.end() ? checked : checked + 1);
    statements = statements.subspan(part.size());
    try {
      std::ranges::move(execute(part), std::back_inserter(results));
    } catch (Error& error) {
      // We never update a key. So if we added none, a trigger made the duplicate, and would again.
      if (error.fault == Fault::duplicate && std::ranges::none_of(all, creates_keys)) {
        error.fault = Fault::rejected;
      }
      throw;
    }
    if (part.back().must_change && results.back().changed != part.back().must_change) {
      throw Error(Fault::rejected, "a trigger or policy kept the stock table from changing");
    }
  }
  return results;
}

bool Connection::role_check_due() {
  if (!next_role_check_ || detail::Clock::now() < *next_role_check_) return false;
  watch_role();
  return true;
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

std::string fill_placeholders(std::string_view text,
                              const std::function<void(std::string&, std::size_t)>& append) {
  std::string result;
  result.reserve(text.size());
  char quote = 0;
  std::size_t index = 0;
  for (const char c : text) {
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'' || c == '`')) {
      quote = c;
    }
    if (c == '?' && quote == 0) {
      append(result, index++);
    } else {
      result += c;
    }
  }
  return result;
}

}  // namespace stockcas::sql
