#pragma once

#include <algorithm>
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
/// them all of a failover, and has each outage and recovery logged once.
struct Health {
  enum State { never_reached, up, down };
  std::atomic<State> state{never_reached};
  /// Goes up when the primary is found demoted. Connections from an earlier epoch must not be used.
  std::atomic<std::uint64_t> epoch{0};
  /// Some connection has reached a server that takes writes. From then on, a read-only server
  /// counts as a demoted one, whose data may be stale, and not as a replica that the user chose.
  std::atomic<bool> had_primary{false};

  std::mutex mutex;  // for the two below
  detail::Deadline next_connect = detail::Deadline::min();
  Error last_failure{Fault::unavailable, ""};  // the answer until then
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
  [[nodiscard]] std::chrono::milliseconds lock_timeout() const {
    using namespace std::chrono_literals;
    return std::clamp(io_timeout_ / 2, 1ms, 1000ms);
  }
  /// Statements run so far, on all connections.
  [[nodiscard]] std::uint64_t statements() const { return statements_; }

 private:
  friend class Connection;
  friend class Session;

  std::string location_;
  const Dialect& dialect_;
  std::chrono::milliseconds io_timeout_;
  Log log_;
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
  [[nodiscard]] bool read_only() const { return read_only_; }
  /// Makes runs fail with Fault::read_only, reads included, within `role_lifetime` of the server's
  /// being demoted. The check travels with a run, so it costs no round trip.
  void watch_role() { next_role_check_ = detail::Clock::now() + role_lifetime; }

 protected:
  explicit Connection(const Database& database) : database_(database) {}
  /// Reports a broken connection as Fault::lost, whether or not a statement commits.
  virtual std::vector<Result> execute(std::span<const Statement> statements) = 0;
  /// If true, the driver must add the check that `watch_role` promises to this run.
  bool role_check_due() {
    const bool due = detail::Clock::now() >= next_role_check_;
    if (due) watch_role();
    return due;
  }

  const Database& database_;
  bool read_only_ = false;
  bool broken_ = false;

 private:
  detail::Deadline next_role_check_ = detail::Deadline::max();
};

/// Of several hosts, it prefers the first that takes writes. Most code should use a Session.
std::unique_ptr<Connection> connect(const Database& database, Access access);

/// One thread's connection: opened when first needed, cleaned up after an error, and replaced when
/// it breaks or its server is demoted.
class Session {
 public:
  Session(const Database& database, Access access) : database_(database), access_(access) {}

  /// Runs `work` once. If that fails, no transaction is left open.
  std::optional<Error> attempt(const std::function<void(Connection&)>& work);

  /// Returns what `work` does, repeating it after transient errors for up to `patience`. Throws a
  /// stockcas::Error.
  template <class Work>
  auto run_with_retries(std::chrono::milliseconds patience, Work work) {
    std::optional<std::invoke_result_t<Work, Connection&>> value;
    repeat(patience, [&](Connection& connection) { value = work(connection); });
    return std::move(*value);
  }

 private:
  void repeat(std::chrono::milliseconds patience, const std::function<void(Connection&)>& work);
  [[nodiscard]] bool usable() const;
  void open();
  void recover(Error& error);
  void note_failure(const Error& error, std::string_view news);

  const Database& database_;
  Health& health_ = database_.health_;
  Access access_;
  std::unique_ptr<Connection> connection_;
  std::uint64_t epoch_ = 0;  // Health's, when the connection was opened
  detail::Deadline opened_;
};

// For the drivers.

std::unique_ptr<Connection> connect_sqlite(const Database& database, Access access);
std::unique_ptr<Connection> connect_postgres(const Database& database);
std::unique_ptr<Connection> connect_mysql(const Database& database);

/// How much text a connection keeps prepared. Each batch size may have a statement of its own.
inline constexpr std::size_t max_prepared_bytes = 300'000;

/// Waits for `events` on a socket. False if the time ran out.
bool wait_for_socket(int socket, short events, std::chrono::milliseconds timeout);

/// Rounded up, for the settings that know no smaller unit.
inline unsigned whole_seconds(detail::Clock::duration time) {
  return static_cast<unsigned>(std::chrono::ceil<std::chrono::seconds>(time).count());
}

}  // namespace stockcas::sql
