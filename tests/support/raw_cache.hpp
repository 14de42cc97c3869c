#pragma once

#include <optional>
#include <string>

#include "counter/cell.hpp"
#include "support/servers.hpp"
#include "support/socket.hpp"

namespace support {

/// Reads and writes the keys of a memcached or Redis server, behind the library's back.
class RawCache {
 public:
  explicit RawCache(std::string address) : address_(std::move(address)) {}

  [[nodiscard]] std::string ask(const std::string& request) const {
    const auto [host, port] = host_and_port(address_);
    const Socket socket = Socket::connect(host, port);
    socket.send(request + "\r\n");
    return socket.receive();
  }

  [[nodiscard]] std::optional<std::string> get(const std::string& key) const {
    const std::string reply = ask("get " + key);
    if (reply.starts_with("END") || reply.starts_with("$-1")) return std::nullopt;
    const std::size_t start = reply.find('\n') + 1;
    return reply.substr(start, reply.find('\r', start) - start);
  }

  void set(const std::string& key, const std::string& value) const {
    (void)ask(is_redis() ? "set " + key + " '" + value + "'"
                         : "set " + key + " 0 0 " + std::to_string(value.size()) + "\r\n" + value);
  }

  void append(const std::string& key, const std::string& text) const {
    (void)ask(is_redis() ? "append " + key + " " + text
                         : "append " + key + " 0 0 " + std::to_string(text.size()) + "\r\n" + text);
  }

  void evict(const std::string& key) const { (void)ask((is_redis() ? "del " : "delete ") + key); }

  /// Stamps the cell as more writers than it can remember would. Each of `takers` takes a unit.
  void push_off_stamps(const std::string& key, stockcas::Quantity takers = 0) const {
    using namespace stockcas::detail;
    Cell cell = examine(get(key)).cell.value_or(Cell());
    for (std::uint64_t i = 1; i <= Cell::max_stamps + 1; ++i) {
      stamp(cell, new_writer(2 * i), WallTime(std::chrono::minutes(i)));
    }
    cell.quantity -= takers;
    set(key, to_text(cell));
  }

  /// How many keys the whole server holds.
  [[nodiscard]] int size() const {
    if (is_redis()) return std::stoi(ask("dbsize").substr(1));
    const std::string stats = ask("stats");
    return std::stoi(stats.substr(stats.find("curr_items ") + sizeof("curr_items")));
  }

 private:
  [[nodiscard]] bool is_redis() const { return address_.starts_with("redis:"); }

  std::string address_;
};

}  // namespace support
