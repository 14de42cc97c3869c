#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>

namespace faults {

/// A connection such as a shop would have: straight through the database's own driver, with the
/// server's default isolation and no timeout. It shares no code with the library.
class Client {
 public:
  /// After this, close the connection. That rolls back whatever was not committed.
  struct Error : std::runtime_error {
    using std::runtime_error::runtime_error;
  };

  struct Reply {
    std::int64_t changed = 0;
    std::map<std::string, std::string> first_row{};  // by column; from MySQL and MariaDB only
  };

  /// `location` is a SQLite file, or the URL of a server on loopback.
  static std::unique_ptr<Client> connect(const std::string& location);
  virtual ~Client() = default;

  /// `parameter` is for a statement with one placeholder. REQUIRES: it needs no escaping.
  virtual Reply run(const std::string& sql, const char* parameter) = 0;
  Reply run(const std::string& sql) { return run(sql, nullptr); }
};

}  // namespace faults
