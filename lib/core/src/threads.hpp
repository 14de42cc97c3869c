#pragma once

// The thread contract: signals, callbacks, blocking calls and fork.

#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>

#include <stockcas/options.hpp>

#include "core/src/signal.hpp"

namespace stockcas::detail {

/// Starts a thread with all signals blocked: two signals during one wait hang libmemcached for
/// good, and hiredis raises SIGPIPE.
std::thread start_thread(std::function<void()> body);

/// For a crowded mutex that is held for moments. Sleeping on it would cost the holder a system
/// call too, so this first stands aside a few times.
inline std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  for (int tries = 0; tries < 8; ++tries) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
    std::this_thread::yield();
  }
  return std::unique_lock(mutex);
}

/// Logs the exception being handled.
void log_callback_exception(const Log& sink) noexcept;

/// Calls `done`. If it throws, its neighbours in the batch still get their answers.
template <class Result>
void deliver(const std::function<void(Result)>& done, std::type_identity_t<Result>&& result,
             const Log& sink) noexcept {
  try {
    done(std::move(result));
  } catch (...) {
    log_callback_exception(sink);
  }
}

/// Runs a callback on the caller's own thread. One started from inside another runs after it, so
/// a callback that answers a refusal by calling again loops instead of overflowing the stack.
void run_inline(std::function<void()> callback);

/// Throws std::logic_error inside a callback, where waiting could deadlock.
void require_may_block();

/// Turns an asynchronous call into a blocking one. `start` is given the callback.
template <class Result, class Start>
Result wait_for(Start&& start) {
  require_may_block();
  Signal signal;
  std::optional<Result> answer;
  std::forward<Start>(start)([&signal, &answer](Result&& result) {
    answer = std::move(result);
    signal.raise();
  });
  signal.wait();
  return std::move(*answer);
}

/// Notices that an object's threads and sockets belong to the parent of this process.
class ForkGuard {
 public:
  /// Marks the object started. Throws std::logic_error if that happened before a fork.
  void enter();
  /// If so, the object must be leaked: closing its connections would break the parent's.
  [[nodiscard]] bool inherited() const;

 private:
  std::atomic<unsigned> started_in_{0};
};

/// For a public class's `Impl`, which has a ForkGuard named `fork`: checks that it can be read.
template <class Pointer>
auto& readable(const Pointer& impl) {
  if (!impl) throw std::logic_error("this stockcas object was moved from");
  if (impl->fork.inherited()) impl->fork.enter();
  return *impl;
}

/// The same, for a call that may start threads.
template <class Pointer>
auto& usable(const Pointer& impl) {
  readable(impl).fork.enter();
  return *impl;
}

}  // namespace stockcas::detail
