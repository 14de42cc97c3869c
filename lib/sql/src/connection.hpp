#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <stockcas/outcome.hpp>

#include "core/src/text.hpp"
#include "sql/src/dialect.hpp"
#include "sql/src/statement.hpp"

namespace stockcas::sql {

/// What a driver's error means. After all but `unknown`, the open transaction has had no effect.
enum class Fault {
  unavailable,    // cannot connect, or cannot store
  lost,           // the connection broke or went silent
  unknown,        // the same, after a statement that commits was sent
  race,           // a deadlock, or another lost race
  duplicate,      // a unique key
  busy,           // a lock was not released in time
  overflow,       // a number does not fit its column
  rejected,       // a constraint, a trigger, or a value that the column cannot hold
  denied,         // no right to a table
  misconfigured,  // no such table, not a database
};

struct Error : std::runtime_error {
  /// Reduces `message` to one printable line.
  Error(Fault fault, std::string_view message);

  /// Running the same transaction again is safe, and may well succeed.
  [[nodiscard]] bool transient() const;
  [[nodiscard]] Outcome outcome() const;

  Fault fault;
};

enum class Access { read, write, create };

/// Where a database is, and how long to wait for it. Thread-safe.
class Database {
 public:
  /// Throws ConfigError. Contacts nothing.
  Database(std::string location, std::chrono::milliseconds io_timeout);

  [[nodiscard]] const std::string& location() const { return location_; }
  [[nodiscard]] const Dialect& dialect() const { return dialect_; }
  /// How long a server may stay silent, and how long it lets a silent client keep its locks.
  [[nodiscard]] std::chrono::milliseconds io_timeout() const { return io_timeout_; }
  /// Short, so that a batch stuck behind one locked row is soon split up.
  [[nodiscard]] std::chrono::milliseconds lock_timeout() const;
  /// Statements run so far, on all connections.
  [[nodiscard]] std::uint64_t statements() const { return statements_; }

 private:
  friend class Connection;

  std::string location_;
  const Dialect& dialect_;
  std::chrono::milliseconds io_timeout_;
  mutable std::atomic<std::uint64_t> statements_{0};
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
  /// The server has hung up on this idle connection.
  [[nodiscard]] virtual bool stale() const = 0;

 protected:
  explicit Connection(const Database& database) : database_(database) {}
  virtual std::vector<Result> execute(std::span<const Statement> statements) = 0;
  [[nodiscard]] const Database& database() const { return database_; }

 private:
  const Database& database_;
};

std::unique_ptr<Connection> connect(const Database& database, Access access);

}  // namespace stockcas::sql
