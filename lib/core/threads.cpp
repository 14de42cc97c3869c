#include "core/threads.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <exception>

#include "core/clock.hpp"

namespace stockcas::detail {
namespace {

thread_local std::optional<const void*> thread_owner;  // only the library's threads have one

// 1 in the first process, and one more in each generation of children. Cheaper than getpid().
std::atomic<unsigned> fork_depth{1};

// Signals made one after another share a futex, and each has one bit of its wake-up mask. When
// the tickets wrap around, two may share a bit too, which only costs one a needless wake-up.
std::array<std::atomic<std::uint32_t>, 512> futexes;
std::atomic<std::uint32_t> next_ticket{0};
std::atomic<std::thread::id> last_caller;
thread_local std::array<std::uint32_t, futexes.size()> masks_to_wake;
thread_local bool any_to_wake = false;

std::size_t futex_for(std::uint32_t ticket) { return ticket / 32 % futexes.size(); }
std::uint32_t bit_for(std::uint32_t ticket) { return 1U << (ticket % 32); }

}  // namespace

std::thread start_thread(std::function<void()> body, const void* owner) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // the new thread inherits this
  const auto restore = [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<sigset_t, decltype(restore)> on_return(&before, restore);
  return std::thread([owner, body = std::move(body)] {
    thread_owner = owner;
    body();
  });
}

void require_may_destroy(const void* owner) {
  if (thread_owner != owner) return;
  try {
    throw std::logic_error(
        "a stockcas object was destroyed in its own callback; keep it alive on another thread");
  } catch (...) {
    std::terminate();  // before any destructor runs, since that could wait for ever too
  }
}

void require_may_block() {
  if (thread_owner || deferred_callbacks != nullptr) {
    throw std::logic_error("a stockcas callback must not make a blocking stockcas call");
  }
}

void log(const Log& sink, LogLevel level, std::string_view message) noexcept {
  try {
    if (sink) sink(level, message);
  } catch (...) {
    // A broken logger must not cost anybody an answer, and there is nowhere left to report it.
  }
}

void run_all(Callbacks& callbacks) {
  while (!callbacks.empty()) {
    const std::function<void()> callback = std::move(callbacks.front());
    callbacks.pop_front();  // first, because the callback may bring us here again
    callback();
  }
}

std::unique_lock<std::mutex> lock_briefly(std::mutex& mutex) {
  for (int tries = 0; tries < 8; ++tries) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
    std::this_thread::yield();
  }
  return std::unique_lock(mutex);
}

void yield_if_cheap() {
  using namespace std::chrono_literals;
  constexpr auto relaxed = std::memory_order_relaxed;
  // Races between threads only blur the average.
  static std::atomic<Deadline> resume{};
  static std::atomic<Clock::duration> average{};

  const Deadline start = Clock::now();
  if (start < resume.load(relaxed)) return;
  std::this_thread::yield();
  const Clock::duration next = (average.load(relaxed) * 255 + (Clock::now() - start)) / 256;
  const bool slow = next > 1ms;
  average.store(slow ? Clock::duration() : next, relaxed);
  if (slow) resume.store(start + 200ms, relaxed);
}

Signal::Signal() : ticket_(next_ticket.fetch_add(1, std::memory_order_relaxed)) {}

void Signal::wait(Yield yield) {
  if (state_ == raised) return;  // or the next wait would look like a lone caller's
  // In a crowd, the answer is often there once the other callers have had a turn. A lone caller
  // would only give its turn to other processes.
  const std::thread::id caller = std::this_thread::get_id();
  const bool in_crowd =
      yield == Yield::first && last_caller.exchange(caller, std::memory_order_relaxed) != caller;
  for (int turns = 0; in_crowd && turns < 2 && state_ != raised; ++turns) yield_if_cheap();
  State expected = idle;
  if (!state_.compare_exchange_strong(expected, sleeping)) return;
  auto& futex = futexes[futex_for(ticket_)];
  for (std::uint32_t wakes = futex; state_ != raised; wakes = futex) {
    syscall(SYS_futex, &futex, FUTEX_WAIT_BITSET_PRIVATE, wakes, nullptr, nullptr,
            bit_for(ticket_));
  }
}

void Signal::raise() {
  const std::uint32_t ticket = ticket_;
  if (state_.exchange(raised) != sleeping) return;
  masks_to_wake[futex_for(ticket)] |= bit_for(ticket);
  any_to_wake = true;
  if (held_callbacks == nullptr) wake_answered_callers();
}

void wake_answered_callers() {
  if (!std::exchange(any_to_wake, false)) return;
  for (std::size_t i = 0; i < futexes.size(); ++i) {
    if (masks_to_wake[i] == 0) continue;
    ++futexes[i];
    syscall(SYS_futex, &futexes[i], FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, nullptr, nullptr,
            std::exchange(masks_to_wake[i], 0));
  }
}

void ForkGuard::enter() {
  if (started_in_ == fork_depth) return;
  if (inherited()) {
    throw std::logic_error(
        "this stockcas object was in use before fork(); fork before its first call, or (but for "
        "a SQLite file) construct a new one in the child");
  }
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
  started_in_ = fork_depth.load();
}

bool ForkGuard::inherited() const {
  const unsigned started_in = started_in_;
  return started_in != 0 && started_in != fork_depth;
}

}  // namespace stockcas::detail
