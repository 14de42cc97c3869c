#pragma once

#include <cstdint>
#include <memory>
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

}  // namespace stockbench
