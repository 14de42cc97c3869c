#pragma once

// The thread contract: signals, callbacks, blocking calls and fork.

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include <stockcas/options.hpp>

#include "core/outcomes.hpp"

namespace stockcas::detail {

/// Starts a thread with all signals blocked: two signals during one wait hang libmemcached for
/// good, and hiredis raises SIGPIPE.
std::thread start_thread(std::function<void()> body, const void* owner = nullptr);
/// Ends the process, with a std::logic_error, on one of `owner`'s threads: that would have to wait
/// for its own end.
void require_may_destroy(const void* owner);
/// Throws std::logic_error inside a callback, where waiting could deadlock.
void require_may_block();

void log(const Log& sink, LogLevel level, std::string_view message) noexcept;

/// Who gets a call's answer.
enum class Recipient : std::uint8_t {
  /// Our own code, which never blocks.
  library,
  /// A user's callback. It may want a mutex whose owner is blocked in another call, so it must not
  /// stand before any other answer.
  user,
  /// Our own code, for work that no caller waits for. Such a call is tried until its deadline,
  /// whatever fails. `max_pending` does not limit it, nor do the statistics count it.
  chore,
};

using Callbacks = std::list<std::function<void()>>;
/// While it is set, `deliver` on this thread only adds users' callbacks to this list.
inline thread_local Callbacks* held_callbacks = nullptr;
/// While it is set, this thread is inside `deliver_inline`.
inline thread_local Callbacks* deferred_callbacks = nullptr;

/// Runs them in order, with any that are added meanwhile.
void run_all(Callbacks& callbacks);
/// Wakes the callers whose signals were raised while callbacks were held, 32 to a system call. One
/// by one, each would take the processor from the thread that is still answering the rest.
void wake_answered_callers();

/// Runs `answer_calls`, wakes the callers that it has answered, and returns the users' callbacks
/// that are still to be run.
template <class AnswerCalls>
Callbacks holding_callbacks(AnswerCalls answer_calls) {
  Callbacks held;
  held_callbacks = &held;
  answer_calls();
  held_callbacks = nullptr;
  wake_answered_callers();
  return held;
}

/// Adds a delivery to `later`. False, with `result` intact, if there is no memory.
template <class Callback, class Result>
bool put_off(Callbacks& later, const Callback& done, Result& result, const Log& sink,
             Recipient recipient) {
  return try_to_allocate([&] {
    const auto kept = std::make_shared<std::optional<Result>>();
    // It has its own copy of `sink`, whose owner may be gone by then.
    later.push_back([=] { deliver(done, std::move(**kept), sink, recipient); });
    kept->emplace(std::move(result));
  });
}

/// Gives `result` to a callback. If that throws, its neighbours in the batch still get their
/// answers.
template <class Callback, class Result>
void deliver(const Callback& done, Result&& result, const Log& sink,
             Recipient recipient = Recipient::user) noexcept {
  const bool holds = recipient == Recipient::user && held_callbacks != nullptr;
  if (holds && put_off(*held_callbacks, done, result, sink, recipient)) return;
  try {
    done(std::forward<Result>(result));
  } catch (...) {
    log(sink, LogLevel::warning, current_failure("a callback threw").detail());
  }
}

/// The same, on what may be the caller's own thread. A callback started from inside another runs
/// after it, so one that answers a refusal by calling again loops instead of overflowing the stack.
template <class Callback, class Result>
void deliver_inline(const Callback& done, Result result, const Log& sink,
                    Recipient recipient = Recipient::user) noexcept {
  if (deferred_callbacks == nullptr) {
    Callbacks deferred;
    deferred_callbacks = &deferred;
    deliver(done, std::move(result), sink, recipient);
    run_all(deferred);
    deferred_callbacks = nullptr;
  } else if (!put_off(*deferred_callbacks, done, result, sink, recipient)) {
    deliver(done, std::move(result), sink, recipient);
  }
}

/// Runs what this thread has deferred, then `body`, during which nothing is put off until the
/// callback that we may be inside has returned.
template <class Body>
void outside_callbacks(Body body) {
  if (deferred_callbacks != nullptr) run_all(*deferred_callbacks);
  Callbacks* const outer = std::exchange(deferred_callbacks, nullptr);
  body();
  deferred_callbacks = outer;
}

/// Whether to yield before sleeping. That pays for a cache's answer, but SQL takes too long.
enum class Yield : bool { no, first };

// When a crowd of threads shares one cache write, the system calls that put each to sleep and wake
// it cost more than the write does. The next three avoid some of them, and affect no answer.
// Without them `stockbench` is slower on the loads `async`, `1x64` and `many-skus`, in that order.

/// For a crowded mutex that is held for moments. Sleeping on it would cost the holder a system
/// call too, so this first yields a few times.
std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex);

/// Gives other threads a turn, for half of what sleeping and being woken costs. Beside busy threads
/// a yield costs a whole time slice instead, so it is skipped for a while whenever it turns slow.
void yield_if_cheap();

/// Lets one thread sleep until another wakes it, once.
class Signal {
 public:
  Signal();
  void wait(Yield yield = Yield::first);
  /// The waiter may destroy the signal before this returns.
  void raise();

 private:
  enum State { idle, sleeping, raised };

  const std::uint32_t ticket_;
  std::atomic<State> state_{idle};
};

/// Turns an asynchronous call into a blocking one. `start` is given the callback.
template <class Result, class Start>
Result wait_for(Start&& start, Yield yield = Yield::first) {
  require_may_block();
  Signal signal;
  std::optional<Result> answer;
  std::forward<Start>(start)([&signal, &answer](Result&& result) {
    answer = std::move(result);
    signal.raise();
  });
  signal.wait(yield);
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
