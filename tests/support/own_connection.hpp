#pragma once

#include <stockcas/inventory.hpp>

#include "sql/connection.hpp"
#include "support/database.hpp"

namespace support {

/// A shop's own connection, on which it runs `Inventory::confirm_sql`.
class OwnConnection {
 public:
  OwnConnection(const Database& db, const stockcas::Inventory& shop)
      : kind_(db.kind()),
        database_(db.location(), std::chrono::seconds(60)),
        statements_(shop.confirm_sql()) {}

  stockcas::sql::Result run(const std::string& sql) { return connection_->run({sql}); }

  /// SQLite has only one level.
  void begin(const std::string& level = "READ COMMITTED") {
    if (kind_ == "sqlite") {
      run("BEGIN IMMEDIATE");
    } else if (kind_ == "postgres") {
      run("BEGIN ISOLATION LEVEL " + level);
      run("SET LOCAL lock_timeout = 0");
    } else {
      run("SET innodb_lock_wait_timeout = 60");
      run("SET TRANSACTION ISOLATION LEVEL " + level);
      run("BEGIN");
    }
  }

  /// False, after a rollback, if the first statement changed no row or the database gave the
  /// transaction up. Otherwise the transaction is still open.
  bool confirm(const std::string& order_id) {
    bool live = true;
    aborted = false;
    try {
      live = connection_->run({statements_.front(), {order_id}}).changed == 1;
      for (std::size_t i = 1; live && i < statements_.size(); ++i) {
        connection_->run({statements_[i], {order_id}});
      }
    } catch (const stockcas::sql::Error& error) {
      if (error.fault != stockcas::sql::Fault::race) throw;
      live = false;
      aborted = true;
    }
    if (!live) connection_->rollback();
    return live;
  }

  /// The same, in a transaction of its own.
  bool confirm_and_commit(const std::string& order_id,
                          const std::string& level = "READ COMMITTED") {
    begin(level);
    if (!confirm(order_id)) return false;
    run("COMMIT");
    return true;
  }

  bool aborted = false;  // the database ended the last confirm, and wants it to be run again

 private:
  std::string kind_;
  stockcas::sql::Database database_;
  std::vector<std::string> statements_;
  std::unique_ptr<stockcas::sql::Connection> connection_ =
      connect(database_, stockcas::sql::Access::write);
};

}  // namespace support
