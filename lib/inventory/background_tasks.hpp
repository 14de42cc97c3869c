#pragma once

#include <atomic>
#include <functional>

#include "core/dispatcher.hpp"
#include "sql/session.hpp"

namespace stockcas::detail {

/// Runs background work that no caller waits for, on one thread and at most one connection.
/// Thread-safe.
class BackgroundTasks {
 public:
  using Work = std::function<void(sql::Session&)>;

  explicit BackgroundTasks(const sql::Database& database);

  /// Runs `work`, if any, after `delay`, and then calls `then` with true. If there is no thread for
  /// it, or it is not yet due at `stop`, it is dropped and `then` gets false.
  void add(Clock::duration delay, Work work, std::function<void(bool ran)> then);
  void stop();

 private:
  struct Task {
    Deadline due;
    Work work;
  };
  class Worker;

  std::atomic<bool> stopping_{false};
  Dispatcher<int, Task, Outcome> queue_;
};

}  // namespace stockcas::detail
