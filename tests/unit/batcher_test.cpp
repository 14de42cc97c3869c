#include "core/src/batcher.hpp"

#include <csignal>

#include "support/checks.hpp"

using namespace stockcas;
using namespace stockcas::detail;
using namespace std::chrono_literals;
using support::Gate;

namespace {

using Calls = Batch<int, Outcome>;

/// A batcher whose workers run `serve`.
struct Queue : Batcher<int, Outcome> {
  struct Scripted : Worker {
    explicit Scripted(std::function<void(Calls&)> script) : script(std::move(script)) {}
    void serve(Calls& batch) override { script(batch); }
    std::function<void(Calls&)> script;
  };

  explicit Queue(const std::function<void(Calls&)>& serve, BatcherOptions options = {})
      : Batcher(std::move(options), [serve] { return std::make_unique<Scripted>(serve); }) {}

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
  Gate entered;
  Gate leave;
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

TEST_CASE("a stuck worker costs no deadline: not applied before sealing, in doubt after") {
  bool seal = false;
  SUBCASE("before") {}
  SUBCASE("after") { seal = true; }
  Gate entered;
  Gate leave;
  Queue queue([&](Calls& batch) {
    if (seal) batch.seal();
    entered.open();
    leave.wait();
    batch.seal();
    CHECK(batch.size() == 0);
  });
  auto running = queue.call("A", 0, 500ms);
  entered.wait();
  const Outcome queued = queue.call("A", 0, 10ms).get();
  CHECK(queued.effect() == Effect::not_applied);
  CHECK(queued.reason() == Reason::timed_out);
  CHECK(running.get().effect() == (seal ? Effect::in_doubt : Effect::not_applied));
  leave.open();
}

TEST_CASE("a doubted call stays in doubt, whatever fails next") {
  Queue queue([](Calls& batch) {
    batch.doubt(0);
    batch.fail(refused(Reason::unavailable));
  });
  CHECK(queue.call("A", 0, 300ms).get().effect() == Effect::in_doubt);
}

TEST_CASE("a back-off pauses the key, not the worker") {
  Gate both_queued;
  std::vector<std::string> served;
  Queue queue(
      [&](Calls& batch) {
        both_queued.wait();
        served.push_back(batch.key());
        served.size() == 1 ? batch.retry(Reason::contended) : apply_all(batch);
      },
      {.backoff = {.min = 500ms, .max = 500ms}});
  auto hot = queue.call("hot");
  auto cold = queue.call("cold");
  both_queued.open();
  CHECK(cold.get().applied());
  CHECK(hot.get().applied());
  CHECK(served == std::vector<std::string>{"hot", "cold", "hot"});
}

TEST_CASE("retries are bounded") {
  Queue queue([](Calls& batch) { batch.retry(Reason::contended); },
              {.backoff = {.min = 0ms, .max = 0ms, .max_attempts = 5}});
  CHECK(queue.call("A").get().reason() == Reason::contended);
  CHECK(queue.stats().conflicts == 5);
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
  Gate leave;
  Queue queue([&](Calls& batch) { leave.wait(), apply_all(batch); }, {.max_pending = 1});
  auto first = queue.call("A");
  int refusals = 0;
  std::function<void(Outcome)> again = [&](const Outcome& outcome) {
    if (outcome.reason() == Reason::overloaded && ++refusals < 200'000)
      queue.submit("B", 0, Deadline::max(), again);
  };
  queue.submit("B", 0, Deadline::max(), again);
  CHECK(refusals == 200'000);
  CHECK(queue.stats().pending == 1);
  leave.open();
  CHECK(first.get().applied());
}

TEST_CASE("stopping serves what it can, answers the rest, and refuses new calls") {
  Queue queue([](Calls& batch) {
    batch.key() == "easy" ? apply_all(batch) : batch.retry(Reason::unavailable);
  });
  auto hopeless = queue.call("hopeless", 0, 1h);
  auto easy = queue.call("easy");
  queue.stop();
  CHECK(easy.get().applied());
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
          random_bits() % 3 == 0 ? batch.retry(Reason::contended) : apply_all(batch);
        },
        {.workers = 3, .max_batch = 50});
    support::in_threads(8, [&](int thread) {
      for (int i = 0; i < per_thread; ++i) {
        queue.submit(std::to_string(i % 5), 0, Clock::now() + 1ms * (i % 40),
                     [&answer = answers[thread * per_thread + i]](const Outcome&) { ++answer; });
      }
    });
  }
  CHECK(std::count(answers.begin(), answers.end(), 1) == 8 * per_thread);
}
