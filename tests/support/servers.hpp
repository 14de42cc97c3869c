#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sql/statement.hpp"
#include "support/process.hpp"

namespace support {

/// STOCKCAS_TEST_SQL is "mysql", so Oracle's MySQL takes the place of every "mariadb" server.
bool oracle_mysql();

/// A loopback port that nothing listens on.
std::uint16_t free_port();

/// A server of the test's own, on loopback. Throws if it is not installed or does not start.
class Server {
 public:
  /// `kind` is "memcached", "redis", "postgres" or "mariadb". It may also be "standby" or
  /// "pgbouncer", whose first argument is the port of a PostgreSQL server.
  explicit Server(std::string kind, std::vector<std::string> arguments = {});
  ~Server();

  [[nodiscard]] std::uint16_t port() const { return port_; }
  /// As CounterOptions or TableOptions take it.
  [[nodiscard]] std::string address() const;

  /// Starts it again after `kill`, on the same port and files.
  void start();
  /// With no chance to shut down cleanly.
  void kill();
  void restart();
  void freeze();
  void thaw();

  /// Runs one statement on a SQL server, on a connection of its own.
  stockcas::sql::Result run(const std::string& sql) const;
  /// Makes this PostgreSQL server's commits wait for a standby. Returns once they do.
  void make_synchronous() const;
  /// Makes this standby a primary whose commits wait for nobody. Returns once it takes writes.
  void promote() const;
  /// Restarts this PostgreSQL server as a read-only standby that follows nobody.
  void demote();

 private:
  [[nodiscard]] bool speaks_postgres() const;
  [[nodiscard]] bool speaks_mysql() const;
  [[nodiscard]] bool answers() const;

  std::string kind_;
  std::vector<std::string> arguments_;
  TempDir dir_;
  std::uint16_t port_ = free_port();
  std::optional<Process> process_;
};

/// The address of a server that all tests of this process share, and so must neither stop nor
/// flush. It is the one in STOCKCAS_TEST_MEMCACHED, _REDIS, _POSTGRES or _MARIADB, if that is set.
/// With STOCKCAS_TEST_SQL=pgbouncer, the address for "postgres" is that of a PgBouncer before it.
std::string shared_server(const std::string& kind);

/// `address` with its host and port replaced by a loopback port, such as a proxy's.
std::string with_port(const std::string& address, std::uint16_t port);
/// The host and port in `address`.
std::pair<std::string, std::string> host_and_port(const std::string& address);

}  // namespace support
