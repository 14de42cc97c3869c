#pragma once

// How callers sleep and are woken. When a crowd of threads shares one cache write, the system calls
// that put each to sleep and wake it cost more than the write does. Everything here avoids some of
// them, and nothing here affects an answer. Each was kept because `stockbench` is slower without
// it: `lock_briefly` on the load `async`, the yields on `1x64`, and `WakeTogether` on `many-skus`.

#include <atomic>
#include <cstdint>
#include <mutex>

namespace stockcas::detail {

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

  void wait();
  /// The waiter may destroy the signal before this returns.
  void raise();

 private:
  enum State { idle, sleeping, raised };

  const std::uint32_t ticket_;
  std::atomic<State> state_{idle};
};

/// While it lives, the signals that this thread raises wake nobody. Its end wakes them all, 32 to
/// a system call. Woken one by one, each would take the processor from the thread that is still
/// answering the rest.
class WakeTogether {
 public:
  WakeTogether();
  ~WakeTogether();
  WakeTogether(const WakeTogether&) = delete;
  WakeTogether& operator=(const WakeTogether&) = delete;
};

}  // namespace stockcas::detail
