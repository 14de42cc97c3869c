#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <stockcas/options.hpp>

#include "core/clock.hpp"
#include "core/text.hpp"
#include "sql/dialect.hpp"
#include "sql/statement.hpp"

namespace stockcas::sql {

enum class Access { read, write, create };

/// How long we trust what a server last said about being the primary.
inline constexpr std::chrono::seconds role_lifetime{1};

/// What the sessions of one Database have learnt about its server. It paces their reconnects, tells
/// them all of a failover, and logs each outage and recovery once. Thread-safe.
class Health {
 public:
  explicit Health(Log log) : log_(std::move(log)) {}

  /// Goes up when the primary is found demoted. Connections from an earlier epoch must not be used.
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  /// Some connection has reached a server that takes writes. From then on, a read-only server
  /// counts as a demoted one, whose data may be stale, and not as a replica that the user chose.
  [[nodiscard]] bool had_primary() const { return had_primary_; }

  /// Call before connecting. Repeats the last failure if there have been too many lately.
  void throw_if_paced() const;
  void connected(bool read_only);
  void connect_failed(const Error& error);
  /// A connection that was opened to the primary in `epoch` has found it read-only.
  void demoted(std::uint64_t epoch, const Error& error);

 private:
  /// REQUIRES: `mutex_` is held. True if this starts an outage.
  bool record_failure(const Error& error);

  const Log log_;
  std::atomic<std::uint64_t> epoch_{0};
  std::atomic<bool> had_primary_{false};

  mutable std::mutex mutex_;
  enum class State { never_reached, up, down } state_ = State::never_reached;
  std::optional<Error> last_failure_;
  detail::Deadline next_connect_ = detail::Deadline::min();
};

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

/// Statements that share a round trip, each with the code that reads its rows.
class Script {
 public:
  using ReadRow = std::function<void(const Row&)>;

  void add(Statement statement, ReadRow read_row = nullptr) {
    statements_.push_back(std::move(statement));
    readers_.push_back(std::move(read_row));
  }

  /// Leaves the script empty.
  void run(Connection& connection) {
    const std::vector<ReadRow> readers = std::exchange(readers_, {});
    const std::vector<Result> results = connection.run(std::exchange(statements_, {}));
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!readers[i]) continue;
      for (const Row& row : results[i].rows) readers[i](row);
    }
  }

 private:
  std::vector<Statement> statements_;
  std::vector<ReadRow> readers_;
};

}  // namespace stockcas::sql
