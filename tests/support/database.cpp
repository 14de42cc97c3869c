#include "support/database.hpp"

#include "support/servers.hpp"

namespace support {

namespace sql = stockcas::sql;

constexpr std::chrono::seconds patience{60};

Database::Database(std::string kind, std::string server)
    : kind_(kind == "mysql" ? "mariadb" : std::move(kind)), server_(std::move(server)) {
  std::string location = dir_ / "stock.db";
  if (kind_ != "sqlite") {
    if (server_.empty()) server_ = shared_server(kind_);
    run_on_server("CREATE DATABASE " + name_);
    location = server_.substr(0, server_.rfind('/') + 1) + name_;
  }
  database_ = std::make_unique<sql::Database>(location, patience);
}

Database::~Database() {
  connection_.reset();
  try {
    if (kind_ != "sqlite")
      run_on_server("DROP DATABASE " + name_ + (kind_ == "postgres" ? " (FORCE)" : ""));
  } catch (const sql::Error&) {
    // The test has killed its server, and the database goes with the server's files.
  }
}

void Database::run_on_server(const std::string& sql) const {
  const sql::Database server(server_, patience);
  connect(server, sql::Access::write)->run({sql});
}

sql::Result Database::run(const std::string& sql) {
  if (!connection_ || connection_->stale()) connection_ = connect(*database_, sql::Access::create);
  return connection_->run({sql});
}

std::optional<std::int64_t> Database::number(const std::string& sql) {
  const sql::Result result = run(sql);
  return result.rows.empty() ? std::nullopt : result.rows.front().number(0);
}

std::optional<std::int64_t> Database::available(const std::string& sku) {
  return number("SELECT available FROM stockcas_stock WHERE sku = '" + sku + "'");
}

void Database::lock(const std::string& sku) {
  run(std::string(database_->dialect().begin));
  run("UPDATE stockcas_stock SET version = version WHERE sku = '" + sku + "'");
}

}  // namespace support
