#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "child.hpp"

namespace stockbench {

/// A process on a free loopback port that passes TCP connections on to one server, and adds
/// `round_trip` to every exchange. It knows no protocol. Connecting is not delayed.
class Relay {
 public:
  Relay(const std::string& server, std::chrono::nanoseconds round_trip);

  /// The server's address, with the relay's host and port in it.
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  std::string address_;
  std::optional<Child> process_;
};

}  // namespace stockbench
