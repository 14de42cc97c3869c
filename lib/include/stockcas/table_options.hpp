#pragma once

#include <chrono>
#include <cstddef>
#include <string>

#include <stockcas/limits.hpp>
#include <stockcas/options.hpp>

namespace stockcas {

/// Where the stock is kept in SQL: in our table, or in one of your own.
struct TableOptions {
  /// A SQLite file's path, "postgresql://user@host/db" or "mysql://user@host/db". The drivers also
  /// find passwords in PGPASSWORD, ~/.pgpass, MYSQL_PWD and ~/.my.cnf.
  std::string database = "stock.db";

  /// Your own table, as "table" or "schema.table". Default: the table and columns that `init`
  /// recorded in the database, or else ours, `table_prefix` + "stock".
  std::string table{};
  std::string sku_column = "sku";  ///< Must be a unique key by itself.
  std::string quantity_column = "available";
  /// Bumped by each of our writes. Default: "version" in our table, none in yours.
  std::string version_column{};
  /// Starts the name of each table of ours, and may name a schema: "shop.stockcas_".
  std::string table_prefix = "stockcas_";

  /// For calls that give no timeout of their own.
  std::chrono::milliseconds timeout{10'000};
  /// How long the server may stay silent, and how long it lets us keep a lock if we do.
  std::chrono::milliseconds io_timeout{5000};
  Backoff backoff{};
  std::size_t connections = 4;  ///< At most, for writing.
  std::size_t max_pending = limits::pending_calls;
  Log log{};
};

}  // namespace stockcas
