#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace support {

/// A blocking TCP socket.
class Socket {
 public:
  /// Not `valid` if nothing listens there.
  static Socket connect(const std::string& host, const std::string& port);
  /// On loopback, on a port of the system's choosing.
  static Socket listen();

  Socket(Socket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~Socket();

  [[nodiscard]] bool valid() const { return fd_ >= 0; }
  [[nodiscard]] std::uint16_t port() const;
  [[nodiscard]] Socket accept() const;
  /// Empty once the other side has closed.
  [[nodiscard]] std::string receive() const;
  void send(std::string_view bytes) const;
  /// Tells the other side that no more is coming.
  void finish() const;
  /// Also wakes any thread that waits on the socket.
  void cut() const;

 private:
  explicit Socket(int fd);
  int fd_;
};

}  // namespace support
