#include "faults/cluster.hpp"

#include <filesystem>
#include <utility>
#include <vector>

#include "faults/client.hpp"

namespace faults {
namespace {

class PostgresCluster final : public Cluster {
 public:
  PostgresCluster() { primary_ = std::make_unique<support::Server>("postgres"); }

  void add_standby() override {
    standby_ =
        std::make_unique<support::Server>("standby", std::vector{std::to_string(primary_->port())});
    primary_->make_synchronous();
    // This commit returns once the standby has it, and with it all that came before.
    primary_->run("SELECT pg_logical_emit_message(true, 'fault run', '')");
  }

  void cut_off_standby() override {
    standby_->kill();
    cut_off_ = true;
  }

  [[nodiscard]] bool has_waiting_commit() const override {
    return !primary_->run("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
                .rows.empty();
  }

  void fail_over() override {
    primary_ = std::move(standby_);  // first, or a standby that was cut off would catch up
    if (std::exchange(cut_off_, false)) primary_->start();
    primary_->promote();
  }

 private:
  bool cut_off_ = false;
};

/// Semi-synchronous replication at the wait point AFTER_SYNC. Installing a server takes seconds, so
/// two of them take turns as the primary.
class MysqlCluster final : public Cluster {
 public:
  explicit MysqlCluster(std::string kind) : kind_(std::move(kind)) {
    support::write_file(init_file_, "");
    primary_ = install(1);
  }

  void add_standby() override {
    copy_primary();
    const std::string port = std::to_string(primary_->port());
    if (oracle_) {
      run(*standby_, "SET GLOBAL rpl_semi_sync_replica_enabled = 1");
      run(*standby_, "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = " +
                         port + ", SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 0");
    } else {
      run(*standby_,
          "SET GLOBAL rpl_semi_sync_slave_enabled = 1, gtid_slave_pos = @@gtid_binlog_pos");
      run(*standby_, "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = " + port +
                         ", MASTER_USER = 'root', MASTER_USE_GTID = slave_pos, MASTER_SSL = 0");
    }
    const std::string enable = "SET GLOBAL " + semi_sync_ + "enabled = 1";
    support::write_file(init_file_, enable + ";\n");
    run(*primary_, enable);
    run(*standby_, "START REPLICA");
    // This commit returns once the standby has it, and with it all that came before.
    primary_->run("DROP DATABASE IF EXISTS fault_run");
  }

  // A replica that is killed throws away what it has acknowledged but not yet applied.
  void cut_off_standby() override { run(*standby_, "STOP REPLICA IO_THREAD"); }

  [[nodiscard]] bool has_waiting_commit() const override {
    return run(*primary_, "SHOW STATUS LIKE '" + semi_sync_ + "wait_sessions'").at("Value") != "0";
  }

  void fail_over() override {
    primary_->kill();
    support::write_file(init_file_, "");
    cut_off_standby();
    const auto status = run(*standby_, "SHOW REPLICA STATUS");
    const std::string wait = oracle_
                                 ? "WAIT_FOR_EXECUTED_GTID_SET('" + status.at("Retrieved_Gtid_Set")
                                 : "MASTER_GTID_WAIT('" + status.at("Gtid_IO_Pos");
    if (run(*standby_, "SELECT " + wait + "', 120) AS failed").at("failed") != "0") {
      throw std::runtime_error("the replica did not apply what it had received");
    }
    run(*standby_, "STOP REPLICA");
    run(*standby_, "RESET REPLICA ALL");
    std::swap(primary_, standby_);
  }

 private:
  static std::map<std::string, std::string> run(const support::Server& server,
                                                const std::string& sql) {
    return Client::connect(server.address())->run(sql).first_row;
  }

  std::unique_ptr<support::Server> install(int id) {
    std::vector<std::string> arguments{"--server-id=" + std::to_string(id),
                                       "--log-bin=binlog",
                                       "--relay-log=relay",
                                       "--binlog-format=ROW",
                                       "--sync-binlog=0",
                                       "--max-binlog-size=16M",
                                       "--init-file=" + init_file_,
                                       "--" + semi_sync_ + "wait_point=AFTER_SYNC",
                                       "--" + semi_sync_ + "timeout=3600000"};
    if (oracle_) {
      // With TLS, a Wire could not read the requests.
      arguments.insert(arguments.begin(),
                       {"--plugin-load-add=semisync_source.so;semisync_replica.so",
                        "--gtid-mode=ON", "--enforce-gtid-consistency", "--tls-version="});
    } else {
      arguments.emplace_back("--log-slave-updates");
    }
    auto server = std::make_unique<support::Server>(kind_, arguments);
    files_[server.get()] = run(*server, "SELECT @@datadir AS path").at("path");
    return server;
  }

  /// Starts the standby from a copy of the frozen primary's files, which it takes for a crash.
  void copy_primary() {
    namespace fs = std::filesystem;
    if (!standby_) standby_ = install(2);
    standby_->kill();
    const fs::path copy = files_.at(standby_.get());
    fs::remove_all(copy);
    run(*primary_, "PURGE BINARY LOGS BEFORE NOW()");
    primary_->freeze();
    fs::copy(files_.at(primary_.get()), copy, fs::copy_options::recursive);
    primary_->thaw();
    fs::remove(copy / "auto.cnf");  // it holds the id of Oracle's server
    standby_->start();
  }

  const std::string kind_;
  const bool oracle_ = kind_ == "mysql";
  const std::string semi_sync_ = oracle_ ? "rpl_semi_sync_source_" : "rpl_semi_sync_master_";
  const support::TempDir directory_;
  const std::string init_file_ = directory_ / "init.sql";  // what must outlast a restart
  std::map<const support::Server*, std::filesystem::path> files_;
};

}  // namespace

std::unique_ptr<Cluster> Cluster::start(const std::string& kind) {
  if (kind == "postgres") return std::make_unique<PostgresCluster>();
  return std::make_unique<MysqlCluster>(kind);
}

}  // namespace faults
