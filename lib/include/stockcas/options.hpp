#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string_view>

namespace stockcas {

/// Options for one call.
struct CallOptions {
  /// The call is answered by then, even if a server or driver hangs. Default: the object's own.
  std::optional<std::chrono::milliseconds> timeout{};
};

/// The pause after losing a race to another writer.
///
/// It is drawn at random from `min` up to a ceiling. The ceiling starts at twice `min`, and climbs
/// to `max` as the share of recent attempts that lost grows.
struct Backoff {
  std::chrono::microseconds min = std::chrono::milliseconds(1);
  std::chrono::microseconds max = std::chrono::milliseconds(40);
  /// A call that loses this many races is answered `contended`, as is one that runs out of time.
  int max_attempts = 200;
};

enum class LogLevel { info, warning };

/// Hears of rare events: a server going down or coming back, a lost reply, a healed cell. It is
/// called from any thread, and must not block. The library itself never prints.
using Log = std::function<void(LogLevel level, std::string_view message)>;

}  // namespace stockcas
