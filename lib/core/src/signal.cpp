#include "core/src/signal.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <thread>
#include <utility>

#include "core/src/clock.hpp"

namespace stockcas::detail {
namespace {

// Signals made one after another share a futex, and each has one bit of its wake-up mask. When
// the tickets wrap around, two may share a bit too, which only costs one a needless wake-up.
using Bell = std::atomic<std::uint32_t>;
std::array<Bell, 512> bells;
std::atomic<std::uint32_t> next_ticket{0};

Bell& bell_for(std::uint32_t ticket) { return bells[ticket / 32 % bells.size()]; }
std::uint32_t bit_for(std::uint32_t ticket) { return 1U << (ticket % 32); }

void ring(Bell& bell, std::uint32_t mask) {
  ++bell;
  syscall(SYS_futex, &bell, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, nullptr, nullptr, mask);
}

thread_local bool waking_together = false;
thread_local bool any_to_ring = false;
thread_local std::array<std::uint32_t, bells.size()> masks_to_ring;

}  // namespace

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
  // In a crowd, the answer is often there once the other callers have had a turn.
  for (int turns = 0; turns < 2 && state_ != raised; ++turns) yield_if_cheap();
  State expected = idle;
  if (!state_.compare_exchange_strong(expected, sleeping)) return;
  Bell& bell = bell_for(ticket_);
  for (std::uint32_t rings = bell; state_ != raised; rings = bell) {
    syscall(SYS_futex, &bell, FUTEX_WAIT_BITSET_PRIVATE, rings, nullptr, nullptr, bit_for(ticket_));
  }
}

void Signal::raise() {
  const std::uint32_t ticket = ticket_;
  if (state_.exchange(raised) != sleeping) return;
  if (!waking_together) return ring(bell_for(ticket), bit_for(ticket));
  masks_to_ring[ticket / 32 % bells.size()] |= bit_for(ticket);
  any_to_ring = true;
}

WakeTogether::WakeTogether() { waking_together = true; }

WakeTogether::~WakeTogether() {
  waking_together = false;
  if (!std::exchange(any_to_ring, false)) return;
  for (std::size_t i = 0; i < bells.size(); ++i) {
    if (masks_to_ring[i] != 0) ring(bells[i], std::exchange(masks_to_ring[i], 0));
  }
}

}  // namespace stockcas::detail
