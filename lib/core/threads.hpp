#pragma once

// The thread contract: signals, callbacks, blocking calls and fork.

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <stockcas/options.hpp>

#include "core/log.hpp"
#include "core/outcomes.hpp"
#include "core/wakeup.hpp"

namespace stockcas::detail {

/// Starts a thread with all signals blocked: two signals during one wait hang libmemcached for
/// good, and hiredis raises SIGPIPE.
std::thread start_thread(const void* owner, std::function<void()> body);
inline std::thread start_thread(std::function<void()> body) {
  return start_thread(nullptr, std::move(body));
}
/// Throws std::logic_error on one of `owner`'s threads, which would have to wait for its own end.
void require_may_destroy(const void* owner);

/// The exception being handled, as the answer `unavailable`. Its detail starts with `context`.
Outcome current_failure(std::string_view context) noexcept;

/// Calls `done`. If it throws, its neighbours in the batch still get their answers.
template <class Callback, class Result>
void call_guarded(const Callback& done, Result&& result, const Log& sink) noexcept {
  try {
    done(std::forward<Result>(result));
  } catch (...) {
    log(sink, LogLevel::warning, current_failure("a callback threw").detail());
  }
}

/// Who gets a call's answer: our own code, which never blocks, or a user's callback. That may want
/// a mutex whose owner is blocked in another call, so it must not stand before any other answer.
enum class Recipient : std::uint8_t { library, user };

using Callbacks = std::list<std::function<void()>>;
/// While it is set, `deliver` on this thread only adds to this list.
inline thread_local Callbacks* held_callbacks = nullptr;

/// Runs `answer_calls`, wakes the callers that it has answered, and returns the users' callbacks
/// that are still to be run.
template <class AnswerCalls>
Callbacks holding_callbacks(AnswerCalls answer_calls) {
  const WakeTogether blocked_callers;
  Callbacks held;
  held_callbacks = &held;
  answer_calls();
  held_callbacks = nullptr;
  return held;
}

/// Gives `result` to a user's callback.
template <class Callback, class Result>
void deliver(const Callback& done, Result result, const Log& sink) noexcept {
  const auto hold = [&] {
    const auto kept = std::make_shared<std::optional<Result>>();
    held_callbacks->push_back([done, kept, sink] { call_guarded(done, std::move(**kept), sink); });
    kept->emplace(std::move(result));
  };
  if (held_callbacks == nullptr || !try_to_allocate(hold)) {
    call_guarded(done, std::move(result), sink);
  }
}

/// Lives while `run_inline` runs a callback, and at its end runs those started meanwhile.
struct InlineCallbacks {
  InlineCallbacks();
  ~InlineCallbacks();
  InlineCallbacks(const InlineCallbacks&) = delete;
  InlineCallbacks& operator=(const InlineCallbacks&) = delete;

  /// This thread's, or null.
  static InlineCallbacks* current();
  void run_deferred();

  Callbacks deferred;
};

/// Runs a callback on the caller's own thread. One started from inside another runs after it, so
/// a callback that answers a refusal by calling again loops instead of overflowing the stack.
/// REQUIRES: `callback` does not throw.
template <class Callback>
void run_inline(Callback callback) {
  InlineCallbacks* outer = InlineCallbacks::current();
  if (outer == nullptr) {
    const InlineCallbacks scope;
    callback();
  } else if (!try_to_allocate([&] { outer->deferred.emplace_back(std::move(callback)); })) {
    callback();
  }
}

/// Runs what this thread has deferred, then `body`, during which nothing is put off until the
/// callback that we may be inside has returned.
void outside_callbacks(const std::function<void()>& body);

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

/// The same for `count` calls at once: `start(i, done)` begins call `i`. If it throws, the calls
/// already begun are waited for first.
template <class Result, class Start>
std::vector<Result> wait_for_all(std::size_t count, Start&& start) {
  require_may_block();
  struct {
    std::vector<std::optional<Result>> answers;
    std::atomic<std::size_t> missing;
    Signal signal;
  } all{std::vector<std::optional<Result>>(count), count, {}};
  std::vector<Result> results;
  results.reserve(count);

  std::size_t begun = 0;
  try {
    for (; begun < count; ++begun) {
      start(begun, [&all, i = begun](Result&& result) {
        all.answers[i] = std::move(result);
        if (--all.missing == 0) all.signal.raise();
      });
    }
  } catch (...) {
    if ((all.missing -= count - begun) > 0) all.signal.wait();
    throw;
  }
  if (count > 0) all.signal.wait();
  for (std::optional<Result>& answer : all.answers) results.push_back(std::move(*answer));
  return results;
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

/// Deletes it, unless it was inherited. This may be happening in another object's callback, and a
/// deferred step of one of its calls must neither be waited for nor outlive it.
template <class Impl>
void destroy(Impl* impl) {
  if (!impl->fork.inherited()) outside_callbacks([impl] { delete impl; });
}

}  // namespace stockcas::detail
