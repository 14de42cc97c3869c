#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "support/proxy.hpp"

namespace faults {

/// One buyer's connections to a database server, with a trap that a chosen statement springs.
class Wire {
 public:
  enum class Statement { lock, commit };

  struct Trap {
    Statement statement = Statement::commit;
    support::Fate fate = support::Fate::pass;
    std::function<void()> action{};  // runs before the server sees the statement
    std::chrono::milliseconds delay{};
  };

  explicit Wire(std::string server);

  [[nodiscard]] std::string address() const { return proxy_.address(); }
  /// Waits for the next such statement. False if none came.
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
