#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "site.hpp"

namespace stockbench {

/// A connection through libpq, Connector/C or sqlite3, for one thread at a time. Errors are thrown.
class Sql {
 public:
  using Values = std::vector<std::string>;

  virtual ~Sql() = default;

  /// Runs plain text. Returns the first column of the rows, if there are any, as numbers.
  virtual std::vector<std::int64_t> query(const std::string& text) = 0;
  /// Runs a statement that is prepared at its first use, and returns the number of rows changed. On
  /// PostgreSQL it may be a SELECT of one number instead, and then that is returned.
  virtual std::int64_t execute(const std::string& text, const Values& values) = 0;
};

/// Connects to the site's database.
std::unique_ptr<Sql> connect_sql(const Site& site);

/// A process's connections, which its threads take turns on. Without Site::connections, each
/// thread has its own.
class Pool {
 public:
  explicit Pool(const Site& site)
      : slots_(site.connections != 0 ? site.connections : site.load.threads) {
    for (Slot& slot : slots_) slot.sql = connect_sql(site);
  }

  /// Runs `work` on the connection that `seller` shares.
  auto use(std::size_t seller, const auto& work) {
    Slot& slot = slots_[seller % slots_.size()];
    const std::lock_guard lock(slot.mutex);
    return work(*slot.sql);
  }

  /// Runs a statement on every connection. REQUIRES: none is in use.
  void set_up(const std::string& text) {
    for (Slot& slot : slots_) slot.sql->query(text);
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::unique_ptr<Sql> sql;
  };
  std::vector<Slot> slots_;
};

}  // namespace stockbench
