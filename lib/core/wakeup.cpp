#include "core/wakeup.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <thread>
#include <utility>

#include "core/clock.hpp"

namespace stockcas::detail {
namespace {

// Signals made one after another share a futex, and each has one bit of its wake-up mask. When
// the tickets wrap around, two may share a bit too, which only costs one a needless wake-up.
using Futex = std::atomic<std::uint32_t>;
std::array<Futex, 512> futexes;
std::atomic<std::uint32_t> next_ticket{0};
std::atomic<std::thread::id> last_caller;

Futex& futex_for(std::uint32_t ticket) { return futexes[ticket / 32 % futexes.size()]; }
std::uint32_t bit_for(std::uint32_t ticket) { return 1U << (ticket % 32); }

void wake(Futex& futex, std::uint32_t mask) {
  ++futex;
  syscall(SYS_futex, &futex, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, nullptr, nullptr, mask);
}

thread_local bool waking_together = false;
thread_local bool any_to_wake = false;
thread_local std::array<std::uint32_t, futexes.size()> masks_to_wake;

}  // namespace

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

void Signal::wait() {
  // In a crowd, the answer is often there once the other callers have had a turn. A lone caller
  // would only give its turn to other processes.
  const std::thread::id caller = std::this_thread::get_id();
  const bool in_crowd = last_caller.exchange(caller, std::memory_order_relaxed) != caller;
  for (int turns = 0; in_crowd && turns < 2 && state_ != raised; ++turns) yield_if_cheap();
  State expected = idle;
  if (!state_.compare_exchange_strong(expected, sleeping)) return;
  Futex& futex = futex_for(ticket_);
  for (std::uint32_t wakes = futex; state_ != raised; wakes = futex) {
    syscall(SYS_futex, &futex, FUTEX_WAIT_BITSET_PRIVATE, wakes, nullptr, nullptr,
            bit_for(ticket_));
  }
}

void Signal::raise() {
  const std::uint32_t ticket = ticket_;
  if (state_.exchange(raised) != sleeping) return;
  if (!waking_together) return wake(futex_for(ticket), bit_for(ticket));
  masks_to_wake[ticket / 32 % futexes.size()] |= bit_for(ticket);
  any_to_wake = true;
}

WakeTogether::WakeTogether() { waking_together = true; }

WakeTogether::~WakeTogether() {
  waking_together = false;
  if (!std::exchange(any_to_wake, false)) return;
  for (std::size_t i = 0; i < futexes.size(); ++i) {
    if (masks_to_wake[i] != 0) wake(futexes[i], std::exchange(masks_to_wake[i], 0));
  }
}

}  // namespace stockcas::detail
