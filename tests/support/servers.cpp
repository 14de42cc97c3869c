#include "support/servers.hpp"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <map>
#include <stdexcept>

#include "sql/connection.hpp"
#include "support/socket.hpp"

namespace support {
namespace {

/// Where "host:port" starts in an address or URL, and its length.
std::pair<std::size_t, std::size_t> authority(const std::string& address) {
  const std::size_t scheme = address.find("://");
  const std::size_t first =
      std::max(scheme == address.npos ? 0 : scheme + 3, address.find('@') + 1);
  return {first, std::min(address.find('/', first), address.size()) - first};
}

}  // namespace

bool oracle_mysql() {
  const char* suite = std::getenv("STOCKCAS_TEST_SQL");
  return suite != nullptr && suite == std::string_view("mysql");
}

std::uint16_t free_port() {
  return static_cast<std::uint16_t>(std::stoi(run({SERVER_SCRIPT, "free-port"}).out));
}

Server::Server(std::string kind, std::vector<std::string> arguments)
    : kind_(std::move(kind)), arguments_(std::move(arguments)) {
  if (kind_ == "mariadb" && oracle_mysql()) kind_ = "mysql";
  start();
}

Server::~Server() { kill(); }

std::string Server::address() const {
  const std::string place = "127.0.0.1:" + std::to_string(port_);
  if (speaks_postgres()) return "postgresql://postgres@" + place + "/postgres";
  if (speaks_mysql()) return "mysql://root@" + place + "/mysql";
  return kind_ == "redis" ? "redis://" + place : place;
}

bool Server::speaks_postgres() const {
  return kind_ == "postgres" || kind_ == "standby" || kind_ == "pgbouncer";
}

bool Server::speaks_mysql() const { return kind_ == "mariadb" || kind_ == "mysql"; }

bool Server::answers() const {
  if (!speaks_postgres() && !speaks_mysql()) {
    return Socket::connect("127.0.0.1", std::to_string(port_)).valid();
  }
  const stockcas::sql::Database database(address(), std::chrono::seconds(5));
  return !stockcas::sql::Session(database, stockcas::sql::Access::read).attempt([](auto&) {});
}

void Server::start() {
  std::vector<std::string> command{SERVER_SCRIPT, kind_, dir_ / "files", std::to_string(port_)};
  command.insert(command.end(), arguments_.begin(), arguments_.end());
  process_.emplace(command, Process::Streams{.out = dir_ / "log", .err = dir_ / "log"});
  const bool settled =
      eventually([&] { return !process_->running() || answers(); }, std::chrono::seconds(120));
  if (!settled || !process_->running()) {
    throw std::runtime_error(kind_ + " did not start:\n" + read_file(dir_ / "log"));
  }
}

void Server::kill() {
  if (!process_) return;
  // SIGQUIT crashes all of PostgreSQL; SIGKILL would leave its children running.
  process_->signal(kind_ == "postgres" || kind_ == "standby" ? SIGQUIT : SIGKILL);
  thaw();
  process_->wait();
  process_.reset();
}

void Server::restart() {
  kill();
  start();
}

void Server::freeze() { process_->freeze(); }
void Server::thaw() { process_->signal(SIGCONT); }

stockcas::sql::Result Server::run(const std::string& sql) const {
  const stockcas::sql::Database database(address(), std::chrono::seconds(60));
  return connect(database, stockcas::sql::Access::write)->run({sql});
}

void Server::make_synchronous() const {
  run("ALTER SYSTEM SET synchronous_standby_names = '*'");
  run("SELECT pg_reload_conf()");
  const bool synchronous = eventually([&] {
    return !run("SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'").rows.empty();
  });
  if (!synchronous) throw std::runtime_error("no standby became synchronous");
  // Commits start to wait when the checkpointer has read the setting, which it does before this.
  run("CHECKPOINT");
}

void Server::promote() const {
  run("ALTER SYSTEM RESET synchronous_standby_names");
  run("SELECT pg_reload_conf()");
  if (run("SELECT pg_promote()").rows.at(0).text(0) != "t") {
    throw std::runtime_error("the standby was not promoted:\n" + read_file(dir_ / "log"));
  }
}

void Server::demote() {
  kill();
  write_file(dir_ / "files/data/standby.signal", "");
  std::filesystem::permissions(dir_ / "files/data/standby.signal", std::filesystem::perms(0666));
  start();
}

std::string shared_server(const std::string& kind) {
  static std::map<std::string, Server> servers;
  // No test kills a shared server, so its databases need not wait for the disk.
  std::vector<std::string> arguments;
  if (kind == "postgres") arguments = {"-c", "fsync=off"};
  if (kind == "mariadb") arguments = {"--innodb-flush-log-at-trx-commit=0", "--debug-no-sync"};
  if (kind == "mariadb" && oracle_mysql()) arguments.back() = "--skip-log-bin";
  const char* suite = std::getenv("STOCKCAS_TEST_SQL");
  if (kind == "postgres" && suite != nullptr && suite == std::string_view("pgbouncer")) {
    const std::vector port{
        std::to_string(servers.try_emplace(kind, kind, arguments).first->second.port())};
    return servers.try_emplace(suite, suite, port).first->second.address();
  }
  std::string variable = "STOCKCAS_TEST_";
  for (const char c : kind) variable += static_cast<char>(c - 'a' + 'A');
  if (const char* external = std::getenv(variable.c_str())) return external;
  return servers.try_emplace(kind, kind, arguments).first->second.address();
}

std::string with_port(const std::string& address, std::uint16_t port) {
  const auto [first, length] = authority(address);
  return std::string(address).replace(first, length, "127.0.0.1:" + std::to_string(port));
}

std::pair<std::string, std::string> host_and_port(const std::string& address) {
  const auto [first, length] = authority(address);
  const std::string place = address.substr(first, length);
  const std::size_t colon = place.rfind(':');
  if (colon == place.npos) throw std::invalid_argument("a test server's address needs its port");
  const std::size_t bracket = place.starts_with('[') ? 1 : 0;
  return {place.substr(bracket, colon - 2 * bracket), place.substr(colon + 1)};
}

}  // namespace support
