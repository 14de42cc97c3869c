#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <stockcas/outcome.hpp>

#include "core/clock.hpp"
#include "core/text.hpp"
#include "sql/dialect.hpp"
#include "sql/error.hpp"
#include "sql/health.hpp"
#include "sql/statement.hpp"

namespace stockcas::sql {

enum class Access { read, write, create };

/// How long we trust what a server last said about being the primary.
inline constexpr std::chrono::seconds role_lifetime{1};

/// Where a database is, and how long to wait for it. Thread-safe.
class Database {
 public:
  /// Throws ConfigError. Contacts nothing.
  Database(std::string location, std::chrono::milliseconds io_timeout, Log log = {});

  [[nodiscard]] const std::string& location() const { return location_; }
  [[nodiscard]] const Dialect& dialect() const { return dialect_; }
  /// How long a server may stay silent, and how long it lets a silent client keep its locks.
  [[nodiscard]] std::chrono::milliseconds io_timeout() const { return io_timeout_; }
  /// Short, so that a batch stuck behind one locked row is soon split up.
  [[nodiscard]] std::chrono::milliseconds lock_timeout() const;
  /// Statements run so far, on all connections.
  [[nodiscard]] std::uint64_t statements() const { return statements_; }
  [[nodiscard]] Health& health() const { return health_; }

 private:
  friend class Connection;

  std::string location_;
  const Dialect& dialect_;
  std::chrono::milliseconds io_timeout_;
  mutable std::atomic<std::uint64_t> statements_{0};
  mutable Health health_;
};

/// One connection, at READ COMMITTED, for one thread. Every failure is an Error.
class Connection {
 public:
  virtual ~Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  [[nodiscard]] const Dialect& dialect() const { return database_.dialect(); }
  [[nodiscard]] Statement begin() const { return {std::string(dialect().begin)}; }

  /// Runs them in order, up to the first error, and returns a result for each. That takes one round
  /// trip, and one more after each statement with `must_change`.
  std::vector<Result> run(std::span<const Statement> statements);
  Result run(const Statement& statement) { return std::move(run({&statement, 1}).front()); }

  /// Ends the open transaction, if there is one.
  virtual void rollback() = 0;
  /// It cannot be used again: it broke, or the server hung up while it was idle.
  [[nodiscard]] virtual bool stale() const = 0;
  /// The server took no writes when this connection was opened.
  [[nodiscard]] virtual bool read_only() const { return false; }
  /// Makes runs fail with Fault::read_only, reads included, within `role_lifetime` of the server's
  /// being demoted. The check travels with a run, so it costs no round trip.
  void watch_role() { next_role_check_ = detail::Clock::now() + role_lifetime; }

 protected:
  explicit Connection(const Database& database) : database_(database) {}
  virtual std::vector<Result> execute(std::span<const Statement> statements) = 0;
  [[nodiscard]] const Database& database() const { return database_; }
  /// If true, the driver must add the check that `watch_role` promises to this run.
  bool role_check_due();

 private:
  const Database& database_;
  std::optional<detail::Deadline> next_role_check_;
};

/// Of several hosts, it prefers the first that takes writes. Most code should use a Session
/// instead.
std::unique_ptr<Connection> connect(const Database& database, Access access);

}  // namespace stockcas::sql
