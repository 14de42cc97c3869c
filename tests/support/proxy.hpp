#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <string>
#include <thread>

#include "support/socket.hpp"

namespace support {

/// What happens to one request: the bytes that a client sent in one go.
enum class Fate {
  pass,
  drop_request,     // the server hears nothing more on this connection, which stays open
  drop_reply,       // the server gets it; the client hears nothing more
  cut_request,      // the connection is closed instead
  cut_reply,        // the server gets it, and the connection is closed in place of the reply
  tear_reply,       // the same, after half of the reply
  memcached_error,  // the server gets it, and an error line takes the place of the next reply
};

/// Stands between clients and one server, and breaks things on request.
class Proxy {
 public:
  /// Called for each request, on its connection's thread. It may block to delay the request, which
  /// then reaches the server even if the client has given up.
  using Script = std::function<Fate(std::string_view request)>;

  /// `address` is the server's, as CounterOptions or TableOptions take it.
  explicit Proxy(std::string address);
  ~Proxy();

  /// To be used in place of the server's.
  [[nodiscard]] std::string address() const { return address_; }
  /// New connections go to this server instead, as when a virtual address moves. Open ones stay.
  void retarget(std::string address);
  /// Null passes everything again, and waits for the scripts that are running, so that what they
  /// refer to can then be destroyed.
  void script(Script script);
  /// Runs `script` for the next request that contains `word`, and passes all others.
  void once(std::string word, std::function<Fate()> script);
  /// How often, so far and on all connections, a client has spoken first or after a reply. A
  /// request that arrives in several pieces counts once. Logging in counts too, so warm up first.
  [[nodiscard]] int round_trips() const { return round_trips_; }
  /// How many connections it has accepted.
  [[nodiscard]] int connections() const { return accepted_; }

 private:
  struct Connection {
    Connection(Socket client, Socket server)
        : client(std::move(client)), server(std::move(server)) {}

    Socket client;
    Socket server;
    std::atomic<Fate> fate{Fate::pass};
    std::atomic<bool> answered{true};  // the server spoke last
    std::atomic<int> ended{0};
    std::jthread requests{};
    std::jthread replies{};
  };

  void accept();
  void forward_requests(Connection& connection);
  static void forward_replies(Connection& connection);

  const Socket listener_ = Socket::listen();
  const std::string address_;
  std::mutex mutex_;
  std::string target_;
  Script script_;
  int running_scripts_ = 0;
  std::condition_variable script_ended_;
  std::atomic<int> round_trips_{0};
  std::atomic<int> accepted_{0};
  std::list<Connection> connections_;  // the acceptor's, until it ends
  std::thread acceptor_;
};

}  // namespace support
