#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "support/proxy.hpp"

namespace faults {

/// One buyer's connections to a database server, with a trap that a chosen request springs.
class Wire {
 public:
  /// The requests of a transaction that locks stock rows.
  enum class Step {
    lock,    // the one that takes the locks, and leaves the transaction open
    commit,  // the later one that commits it
    whole,   // one that locks, writes and commits in a single round trip
  };

  struct Trap {
    Step step = Step::commit;
    support::Fate fate = support::Fate::pass;
    std::function<void()> action{};  // runs before the server sees the request
    std::chrono::milliseconds delay{};
  };

  explicit Wire(std::string server);

  [[nodiscard]] std::string address() const { return proxy_.address(); }
  /// Sends new connections to another server.
  void retarget(std::string server) { proxy_.retarget(std::move(server)); }
  /// Waits for the next such request. False if none came.
  bool spring(Trap trap);

 private:
  support::Fate inspect(std::string_view request);

  const bool postgres_;
  std::mutex mutex_;
  std::condition_variable sprung_;
  std::optional<Trap> trap_;
  support::Proxy proxy_;
};

}  // namespace faults
