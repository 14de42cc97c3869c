#include "core/threads.hpp"

#include <pthread.h>

#include <csignal>
#include <stdexcept>
#include <string>

namespace stockcas::detail {
namespace {

thread_local bool on_library_thread = false;
thread_local const void* thread_owner = nullptr;
thread_local InlineCallbacks* inline_callbacks = nullptr;

// 1 in the first process, and one more in each generation of children. Cheaper than getpid().
std::atomic<unsigned> fork_depth{1};

class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;

 private:
  sigset_t before_{};
};

}  // namespace

std::thread start_thread(const void* owner, std::function<void()> body) {
  const BlockedSignals inherited_by_the_thread;
  return std::thread([owner, body = std::move(body)] {
    on_library_thread = true;
    thread_owner = owner;
    body();
  });
}

void require_may_destroy(const void* owner) {
  if (thread_owner == owner) {
    throw std::logic_error(
        "a stockcas object was destroyed in its own callback; keep it alive on another thread");
  }
}

Outcome current_failure(std::string_view context) noexcept {
  Outcome failure = out_of_memory();
  try_to_allocate([&] {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      failure = refused(Reason::unavailable, std::string(context) + ": " + error.what());
    } catch (...) {
      failure = refused(Reason::unavailable, std::string(context));
    }
  });
  return failure;
}

InlineCallbacks::InlineCallbacks() { inline_callbacks = this; }

InlineCallbacks::~InlineCallbacks() {
  run_deferred();
  inline_callbacks = nullptr;
}

InlineCallbacks* InlineCallbacks::current() { return inline_callbacks; }

void InlineCallbacks::run_deferred() {
  while (!deferred.empty()) {
    const std::function<void()> callback = std::move(deferred.front());
    deferred.pop_front();  // first, because the callback may bring us here again
    callback();
  }
}

void outside_callbacks(const std::function<void()>& body) {
  if (inline_callbacks != nullptr) inline_callbacks->run_deferred();
  InlineCallbacks* outer = std::exchange(inline_callbacks, nullptr);
  body();
  inline_callbacks = outer;
}

void require_may_block() {
  if (on_library_thread || inline_callbacks != nullptr) {
    throw std::logic_error("a stockcas callback must not make a blocking stockcas call");
  }
}

void ForkGuard::enter() {
  if (started_in_.load(std::memory_order_relaxed) == fork_depth.load(std::memory_order_relaxed)) {
    return;
  }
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
