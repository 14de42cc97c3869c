#include "core/dispatcher.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "support/checks.hpp"
#include "support/process.hpp"

using namespace stockcas;
using namespace stockcas::detail;
using namespace std::chrono_literals;
using support::Latch;

namespace {

using Calls = Batch<std::string, int, Outcome>;

/// A dispatcher whose workers run `serve`.
struct Queue : Dispatcher<std::string, int, Outcome> {
  static Worker scripted(const std::function<void(Calls&)>& script) {
    return [script](Batches batches) {
      for (Calls* batch : batches) script(*batch);
    };
  }

  explicit Queue(const std::function<void(Calls&)>& serve, DispatcherOptions options = {})
      : Dispatcher(std::move(options), [serve] { return scripted(serve); }) {}

  std::future<Outcome> call(std::string_view key, int request = 0, Clock::duration timeout = 1min) {
    const auto promise = std::make_shared<std::promise<Outcome>>();
    auto future = promise->get_future();
    submit(key, request, Clock::now() + timeout,
           [promise](Outcome outcome) { promise->set_value(std::move(outcome)); });
    return future;
  }
};

void apply_all(Calls& batch) {
  for (std::size_t i = 0; i < batch.size(); ++i) batch.answer(i, applied());
}

}  // namespace

TEST_CASE("calls that arrive during an attempt form the next batch, in order") {
  Latch entered;
  Latch leave;
  std::vector<std::vector<int>> batches;
  Queue queue([&](Calls& batch) {
    entered.open();
    leave.wait();
    batches.emplace_back();
    for (std::size_t i = 0; i < batch.size(); ++i) batches.back().push_back(batch[i]);
    apply_all(batch);
  });
  queue.call("A", 0);
  entered.wait();
  queue.call("A", 1);
  auto last = queue.call("A", 2);
  leave.open();
  CHECK(last.get().applied());
  CHECK(batches == std::vector<std::vector<int>>{{0}, {1, 2}});
  CHECK(queue.stats().largest_batch == 2);
}

TEST_CASE("pauses are jittered within their bounds, and grow with the loss rate") {
  const Backoff backoff{.min = 1ms, .max = 10ms};
  std::vector<std::chrono::microseconds> calm;
  std::vector<std::chrono::microseconds> busy;
  for (int i = 0; i < 1000; ++i) {
    calm.push_back(pause(backoff, 0));
    busy.push_back(pause(backoff, 1));
  }
  CHECK(std::ranges::min(calm) >= 1ms);
  CHECK(std::ranges::max(calm) < std::ranges::max(busy));
  CHECK(std::ranges::min(busy) < std::ranges::max(busy));
  CHECK(std::ranges::max(busy) <= 10ms);
}

TEST_CASE("a full queue refuses at once, and calling again from the callback does not recurse") {
  Latch leave;
  Queue queue(
      [&](Calls& batch) {
        leave.wait();
        apply_all(batch);
      },
      {.max_pending = 1});
  auto first = queue.call("A");
  int refusals = 0;
  std::function<void(Outcome)> again = [&](const Outcome& outcome) {
    if (outcome.reason() == Reason::overloaded && ++refusals < 200'000)
      queue.submit("B", 0, Deadline::max(), std::ref(again));
  };
  queue.submit("B", 0, Deadline::max(), std::ref(again));
  CHECK(refusals == 200'000);
  CHECK(queue.stats().pending == 1);
  leave.open();
  CHECK(first.get().applied());
}

TEST_CASE("stopping answers the calls that cannot be served, and refuses new calls") {
  Queue queue([](Calls& batch) {
    if (batch.key() == "easy") return apply_all(batch);
    batch.retry(refused(Reason::unavailable));
  });
  auto hopeless = queue.call("hopeless", 0, 1h);
  CHECK(queue.call("easy").get().applied());
  queue.stop();
  CHECK(hopeless.get().reason() == Reason::shutting_down);
  CHECK(queue.call("easy").get().reason() == Reason::shutting_down);
}

TEST_CASE("a callback that throws is logged, and costs no other call its answer") {
  std::string logged;
  Queue queue(apply_all, {.log = [&](LogLevel, std::string_view message) { logged = message; }});
  queue.submit("A", 0, Deadline::max(), [](const Outcome&) { require_may_block(); });
  CHECK(queue.call("A").get().applied());
  CHECK(support::contains(logged, "blocking"));
}

TEST_CASE("workers run with signals blocked") {
  sigset_t blocked;
  Queue queue([&](Calls& batch) {
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    apply_all(batch);
  });
  REQUIRE(queue.call("A").get().applied());
  CHECK(sigismember(&blocked, SIGALRM) == 1);
  CHECK(sigismember(&blocked, SIGPIPE) == 1);
}

TEST_CASE("every call is answered exactly once while deadlines race with workers") {
  constexpr int per_thread = 2000;
  std::vector<std::atomic<int>> answers(std::size_t{8} * per_thread);
  {
    Queue queue(
        [](Calls& batch) {
          batch.seal();
          batch.gather();
          std::this_thread::sleep_for(1ms);
          if (random_bits() % 3 != 0) return apply_all(batch);
          batch.retry(refused(Reason::contended));
        },
        {.workers = 3, .max_batch = 50, .max_keys = 2});
    support::in_threads(8, [&](int thread) {
      for (int i = 0; i < per_thread; ++i) {
        queue.submit(std::to_string(i % 5), 0, Clock::now() + 1ms * (i % 40),
                     [&answer = answers[thread * per_thread + i]](const Outcome&) { ++answer; });
      }
    });
  }
  CHECK(std::count(answers.begin(), answers.end(), 1) == 8 * per_thread);
}

TEST_CASE("a stuck worker costs no deadline") {
  Latch leave;
  Queue queue([&](Calls&) { leave.wait(); });
  auto first = queue.call("A", 0, 20ms);
  CHECK(queue.call("B", 0, 20ms).get().reason() == Reason::timed_out);
  CHECK(first.get().effect() == Effect::not_applied);
  leave.open();
}

TEST_CASE("a worker is given every key that is due, up to max_keys") {
  using Keys = Dispatcher<int, int, Outcome>;
  static Latch entered;
  static Latch leave;
  static std::vector<std::size_t> rounds;
  const auto serve = [](Keys::Batches batches) {
    entered.open();
    leave.wait();
    rounds.push_back(batches.size());
    for (Keys::Calls* batch : batches) batch->answer(0, applied());
  };
  Keys keys({.max_keys = 3}, [serve] { return serve; });
  const auto answers = wait_for_all<Outcome>(6, [&](std::size_t i, auto done) {
    keys.submit(static_cast<int>(i), 0, Deadline::max(), done);
    entered.wait();
    if (i == 5) leave.open();
  });
  CHECK(std::ranges::all_of(answers, &Outcome::applied));
  CHECK(rounds == std::vector<std::size_t>{1, 3, 2});
}

TEST_CASE("a worker that throws is replaced, and its calls are in doubt only if sealed") {
  int made = 0;
  const auto script = [](Calls& batch) {
    if (batch.key() == "fine") return apply_all(batch);
    if (batch.key() == "sealed") batch.seal();
    throw std::bad_alloc();
  };
  Dispatcher<std::string, int, Outcome> queue({}, [&] {
    if (++made == 1) throw std::runtime_error("no handle");
    return Queue::scripted(script);
  });
  const auto call = [&](const char* key) {
    return wait_for<Outcome>([&](auto done) { queue.submit(key, 0, Deadline::max(), done); });
  };
  CHECK(support::contains(call("fine").detail(), "no handle"));
  const Outcome unsealed = call("unsealed");
  CHECK(unsealed.effect() == Effect::not_applied);
  CHECK(unsealed.reason() == Reason::unavailable);
  CHECK(unsealed.detail() == "out of memory");
  CHECK(call("sealed").effect() == Effect::in_doubt);
  CHECK(call("fine").applied());
  CHECK(made == 4);
}

TEST_CASE("waiting for many calls outlasts those begun before one fails to start") {
  Queue queue(apply_all);
  CHECK_THROWS_AS(wait_for_all<Outcome>(5,
                                        [&](std::size_t i, auto done) {
                                          if (i == 3) throw std::length_error("no");
                                          queue.submit("A", 0, Deadline::max(), done);
                                        }),
                  std::length_error);
  CHECK(queue.stats().applied == 3);
  CHECK(wait_for_all<Outcome>(0, [](std::size_t, auto) {}).empty());
}

// A sanitizer's own allocator ends the process when it meets a limit.
#if defined(__has_feature)
#define CLANG_SANITIZER (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define CLANG_SANITIZER 0
#endif
#if !CLANG_SANITIZER && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

namespace {

/// Lets this process map only `bytes` more than it has, until the returned limit is set again.
rlimit limit_address_space(std::size_t bytes) {
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  rlimit before{};
  getrlimit(RLIMIT_AS, &before);
  const rlimit limit{pages * static_cast<std::size_t>(getpagesize()) + bytes, before.rlim_max};
  setrlimit(RLIMIT_AS, &limit);
  return before;
}

Outcome call_and_wait(Queue& queue, int key) {
  return wait_for<Outcome>(
      [&](auto done) { queue.submit(std::to_string(key), 0, Clock::now() + 1min, done); });
}

}  // namespace

TEST_CASE("a call is answered when no thread can be started, and served once one can") {
  std::size_t stacks = 0;
  SUBCASE("not even a timer") {}
  SUBCASE("only one timer") { stacks = 1; }
  SUBCASE("only the timers") { stacks = 2; }
  support::Process child([&] {
    // Larger than any stack that the C library has kept from an earlier thread.
    constexpr std::size_t stack = 256 << 20;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack);
    pthread_setattr_default_np(&attributes);

    Queue queue(apply_all);
    const rlimit before = limit_address_space(stacks * stack + stack / 2);
    const Outcome answer = call_and_wait(queue, 0);
    if (answer.effect() != Effect::not_applied || answer.reason() != Reason::unavailable) return 1;
    if (!support::contains(answer.detail(), "cannot start a thread")) return 2;
    setrlimit(RLIMIT_AS, &before);
    return call_and_wait(queue, 0).applied() && queue.stats().pending == 0 ? 0 : 3;
  });
  CHECK(child.wait() == 0);
}

TEST_CASE("every call is answered when memory runs out") {
  support::Process child([] {
    Queue queue(
        [](Calls& batch) { batch.retry(refused(Reason::unavailable, std::string(99, 'x'))); },
        {.workers = 4, .max_pending = SIZE_MAX});
    if (queue.call("start the threads", 0, 50ms).get().applied()) return 1;
    std::atomic<int> answered = 0;
    std::atomic<int> without_memory = 0;
    const auto done = [&](const Outcome& outcome) {
      without_memory += outcome.detail() == "out of memory";
      ++answered;
    };
    limit_address_space(0);
    // Takes all the memory that is already mapped, but for a little.
    void* reserve = std::malloc(64 << 10);
    for (std::size_t size = 1 << 20; size >= 16; size /= 2) {
      for (void* volatile block = reserve; block != nullptr;) block = std::malloc(size);
    }
    std::free(reserve);
    constexpr int calls = 5000;
    for (int i = 0; i < calls; ++i) queue.submit(std::to_string(i), 0, Clock::now() + 200ms, done);
    queue.stop();
    return answered == calls && without_memory > 0 ? 0 : 2;
  });
  CHECK(child.wait() == 0);
}

#endif
