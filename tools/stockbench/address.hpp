#pragma once

#include <cstdint>
#include <string>

namespace stockbench {

/// A server's URL, or memcached's HOST:PORT, in the pieces that the drivers ask for.
struct Address {
  /// Throws std::invalid_argument, which does not repeat `text`: it may hold a password.
  explicit Address(const std::string& text);

  std::string user, password, host, path, query;  ///< Percent-decoded, and empty if left out.
  std::uint16_t port = 0;                         ///< If left out, the usual one for its kind.
  std::string before_host, after_port;            ///< The rest of the text, as it was given.
};

}  // namespace stockbench
