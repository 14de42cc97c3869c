#include "core/call_queue.hpp"

#include "support/checks.hpp"

using namespace stockcas;
using namespace stockcas::detail;
using namespace std::chrono_literals;

namespace {

enum class Colour { red, blue };

/// A queue, one attempt, and a clock that moves only when told to.
struct QueueFixture {
  using Queue = CallQueue<Colour, int, Outcome>;

  explicit QueueFixture(const DispatcherOptions& options = {}) : queue(options) {}

  std::optional<Outcome> push(Colour key, int request, Clock::duration timeout = 1h) {
    Queue::Call call{request, [](const Outcome&) {}, now, now + timeout};
    return queue.push(key, call);
  }

  /// The requests of the next attempt: none if no lane is due.
  std::vector<int> begin() { return queue.begin(attempt, now) ? requests() : std::vector<int>(); }

  [[nodiscard]] std::vector<int> requests() const {
    std::vector<int> all;
    for (const Queue::Call& call : attempt.lane->batch) all.push_back(call.request);
    return all;
  }

  void retry(Reason reason, const std::string& detail = {}) {
    attempt.failure = refused(reason, detail);
    end();
  }

  void end() {
    queue.settle(attempt, now);
    queue.release(attempt, now);
  }

  /// The answers of the calls that run out of time meanwhile.
  std::vector<Outcome> wait(Clock::duration time, Deadline cutoff = Deadline::max()) {
    now += time;
    std::vector<Queue::Late> late;
    queue.expire(now, cutoff, late);
    std::vector<Outcome> outcomes;
    for (const Queue::Late& call : late) outcomes.push_back(call.outcome);
    return outcomes;
  }

  Queue queue;
  Queue::Attempt attempt;
  Deadline now{};
};

}  // namespace

TEST_CASE("a lane has one attempt at a time, and unanswered calls stay in front") {
  QueueFixture f({.max_batch = 3});
  for (const int request : {1, 2, 3, 4, 5}) f.push(Colour::red, request);
  CHECK(f.begin() == std::vector{1, 2, 3});
  CHECK(!f.queue.next_turn());
  f.attempt.decision(1).answer = applied();
  f.end();
  CHECK(f.begin() == std::vector{1, 3, 4});
  CHECK(f.queue.stats().pending == 4);
}

TEST_CASE("a late call is in doubt exactly while a write for it may land") {
  QueueFixture f;
  f.push(Colour::red, 1, 1s);
  f.begin();
  Effect expected = Effect::not_applied;
  SUBCASE("before sealing") {}
  SUBCASE("sealed") {
    f.queue.seal(f.attempt);
    expected = Effect::in_doubt;
  }
  SUBCASE("sealed, then left unanswered") {
    f.queue.seal(f.attempt);
    f.end();
  }
  SUBCASE("doubted, moved, and tried again") {
    f.attempt.lane->batch[0].doubted = true;
    f.attempt.decision(0).destination = std::make_unique<Colour>(Colour::blue);
    f.end();
    f.begin();
    CHECK(*f.attempt.lane->key == Colour::blue);
    f.retry(Reason::unavailable);
    expected = Effect::in_doubt;
  }
  CHECK(f.wait(1s).at(0).effect() == expected);
  CHECK(f.wait(1s).empty());
}

TEST_CASE("sealing drops late calls, and the rest keep their decisions") {
  QueueFixture f;
  f.push(Colour::red, 1, 1s);
  f.push(Colour::red, 2);
  f.begin();
  f.attempt.decision(1).answer = refused(Reason::insufficient);
  CHECK(f.wait(1s).size() == 1);
  f.queue.seal(f.attempt);
  CHECK(f.requests() == std::vector{2});
  f.end();
  CHECK(f.queue.stats().count(Reason::insufficient) == 1);
  CHECK(f.queue.lanes() == 0);
}

TEST_CASE("a worker's answer to a call that ran out of time is dropped") {
  QueueFixture f;
  f.push(Colour::red, 1, 1s);
  f.begin();
  f.wait(1s);
  f.attempt.decision(0).answer = applied();
  f.end();
  CHECK(!f.attempt.decision(0).answer);
  CHECK(f.queue.stats().applied == 0);
}

TEST_CASE("calls gathered into a sealed attempt are sealed, and the others wait") {
  QueueFixture f({.max_batch = 2});
  f.push(Colour::red, 0);
  f.begin();
  f.queue.seal(f.attempt);
  f.push(Colour::red, 2, 2s);
  f.push(Colour::red, 1, 1s);
  f.queue.gather(f.attempt);
  CHECK(f.requests() == std::vector{0, 2});
  CHECK(f.wait(1s).at(0).effect() == Effect::not_applied);
  CHECK(f.wait(1s).at(0).effect() == Effect::in_doubt);
}

TEST_CASE("a back-off pauses one lane only") {
  QueueFixture f({.backoff = {.min = 5ms, .max = 5ms}});
  f.push(Colour::red, 1);
  f.push(Colour::blue, 2);
  f.begin();
  f.retry(Reason::contended);
  CHECK(f.begin() == std::vector{2});
  CHECK(f.queue.next_turn() == f.now + 5ms);
  CHECK(f.begin().empty());
  f.wait(5ms);
  CHECK(f.begin() == std::vector{1});
}

TEST_CASE("a final answer carries the last error's reason and text") {
  QueueFixture f({.backoff = {.min = 0ms, .max = 0ms, .max_attempts = 2}});
  f.push(Colour::red, 1, 1s);
  f.begin();
  f.retry(Reason::contended, "first");
  f.begin();
  SUBCASE("out of attempts") {
    f.retry(Reason::contended, "last");
    const Outcome answer = f.attempt.decision(0).answer.value_or(applied());
    CHECK(answer.reason() == Reason::contended);
    CHECK(answer.detail() == "last");
    CHECK(f.queue.stats().conflicts == 2);
  }
  SUBCASE("out of time") {
    f.retry(Reason::unavailable, "last");
    const Outcome answer = f.wait(1s).at(0);
    CHECK(answer.reason() == Reason::unavailable);
    CHECK(answer.detail() == "last");
  }
  SUBCASE("shut down") {
    f.retry(Reason::unavailable, "last");
    const Outcome answer = f.wait(0s, f.now).at(0);
    CHECK(answer.reason() == Reason::shutting_down);
    CHECK(answer.detail() == "last");
  }
}

TEST_CASE("lanes that empty while the worker hangs are removed") {
  CallQueue<int, int, Outcome> queue({});
  for (int key = 0; key < 1000; ++key) {
    decltype(queue)::Call call{0, {}, Deadline(), Deadline(1s)};
    queue.push(key, call);
  }
  decltype(queue)::Attempt hung;
  REQUIRE(queue.begin(hung, Deadline()));
  std::vector<decltype(queue)::Late> late;
  queue.expire(Deadline(1s), Deadline::max(), late);
  CHECK(late.size() == 1000);
  CHECK(queue.lanes() == 1);
  CHECK(!queue.next_turn());
}

TEST_CASE("a call is refused if it is already late, the queue is full, or it is closed") {
  QueueFixture f({.max_pending = 1});
  const auto refusal = [&](Clock::duration timeout) {
    return f.push(Colour::red, 1, timeout).value_or(applied()).reason();
  };
  CHECK(refusal(0s) == Reason::timed_out);
  CHECK(f.queue.lanes() == 0);
  CHECK(refusal(1s) == Reason::none);
  CHECK(refusal(1s) == Reason::overloaded);
  f.queue.intake().close();
  CHECK(refusal(1s) == Reason::shutting_down);
  CHECK(f.queue.stats().not_applied == 3);
  CHECK(f.queue.stats().pending == 1);
}

TEST_CASE("statistics count every reason, and bound each percentile of the waits") {
  Stats stats;
  CHECK(stats.latency.percentile(99) == 0us);
  for (int i = 0; i < 98; ++i) count(stats, applied(), 100us);
  count(stats, refused(Reason::over_limit), 3ms);
  count(stats, refused(Reason::timed_out), limits::timeout);
  Stats twice = stats;
  add(twice, stats);
  CHECK(twice.count(Reason::none) == 196);
  CHECK(twice.count(Reason::over_limit) == 2);
  CHECK(twice.count(Reason::timed_out) == 2);
  CHECK(twice.latency.percentile(50) == 128us);
  CHECK(twice.latency.percentile(99) == 4096us);
  CHECK(twice.latency.percentile(100) > limits::timeout);
  CHECK(twice.latency.total == 2 * (9800us + 3ms + limits::timeout));
  // The last slot is still spare, so every Reason has one.
  CHECK(to_string(static_cast<Reason>(stats.reasons.size() - 1)).empty());
}
