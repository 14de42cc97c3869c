#pragma once

#include <memory>
#include <optional>
#include <string>

#include <stockcas/table_options.hpp>

#include "sql/connection.hpp"
#include "support/process.hpp"

namespace support {

/// An empty database for one test, and a connection to it that goes around the library's logic.
class Database {
 public:
  /// `kind` is "sqlite", "postgres" or "mariadb", for which "mysql" is another name. `server`
  /// defaults to the shared one.
  explicit Database(std::string kind, std::string server = {});
  ~Database();

  [[nodiscard]] const std::string& kind() const { return kind_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& location() const { return database_->location(); }
  [[nodiscard]] stockcas::TableOptions options() const { return {.database = location()}; }

  stockcas::sql::Result run(const std::string& sql);
  /// The first column of the first row.
  std::optional<std::int64_t> number(const std::string& sql);
  /// The quantity in our own stock table.
  std::optional<std::int64_t> available(const std::string& sku);
  /// Keeps a row of our stock table locked until `run("ROLLBACK")`.
  void lock(const std::string& sku);

 private:
  void run_on_server(const std::string& sql) const;

  std::string kind_;
  std::string server_;
  std::string name_ = unique_name();
  TempDir dir_;
  std::unique_ptr<stockcas::sql::Database> database_;
  std::unique_ptr<stockcas::sql::Connection> connection_;
};

}  // namespace support
