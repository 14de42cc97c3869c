// What a worker can do with a batch, and what each call is then told.

#include <semaphore>

#include "core/dispatcher.hpp"
#include "support/checks.hpp"

using namespace stockcas;
using namespace stockcas::detail;
using namespace std::chrono_literals;

namespace {

enum class Colour { red, blue };
using Colours = Dispatcher<Colour, int, Outcome>;

/// A dispatcher whose one worker lends each batch to the test, from `begin` until `end`.
struct Stepped {
  void lend(Colours::Batches batches) {
    if (over) return batches.front()->postpone(10ms);
    batch = batches.front();
    lent.release();
    returned.acquire();
  }

  explicit Stepped(DispatcherOptions options = {})
      : queue(std::move(options), [this] { return std::bind_front(&Stepped::lend, this); }) {}
  ~Stepped() {
    over = true;
    end();
  }

  std::future<Outcome> push(Colour key, int request, Clock::duration timeout = 1h,
                            Recipient recipient = Recipient::library) {
    const auto promise = std::make_shared<std::promise<Outcome>>();
    queue.submit(
        key, request, Clock::now() + timeout,
        [promise](Outcome outcome) { promise->set_value(std::move(outcome)); }, recipient);
    return promise->get_future();
  }

  /// Waits for the next attempt, and returns its requests.
  std::vector<int> begin() {
    while (!lent.try_acquire()) std::this_thread::sleep_for(1ms);
    return requests();
  }
  void end() { returned.release(); }
  std::vector<int> next() {
    end();
    return begin();
  }

  [[nodiscard]] std::vector<int> requests() const {
    std::vector<int> all;
    for (std::size_t i = 0; i < batch->size(); ++i) all.push_back((*batch)[i]);
    return all;
  }

  /// Gathers a call into the attempt, and waits until it has run out of time there.
  Outcome expire_in_batch(int request) {
    for (Clock::duration timeout = 20ms;; timeout *= 2) {
      const std::size_t before = batch->size();
      auto answer = push(batch->key(), request, timeout);
      batch->gather();
      answer.wait();
      if (batch->size() > before) return answer.get();
    }
  }

  Colours::Calls* batch = nullptr;
  std::counting_semaphore<> lent{0};
  std::counting_semaphore<> returned{0};
  std::atomic<bool> over = false;
  Colours queue;
};

}  // namespace

TEST_CASE("a lane has one attempt at a time, and unanswered calls stay in front") {
  Stepped f({.workers = 2, .max_batch = 3});
  f.push(Colour::red, 1);
  f.begin();
  for (const int request : {2, 3, 4, 5}) f.push(Colour::red, request);
  CHECK(f.next() == std::vector{1, 2, 3});
  f.batch->answer(1, applied());
  CHECK(f.next() == std::vector{1, 3, 4});
  CHECK(f.queue.stats().pending == 4);
}

TEST_CASE("a late call is in doubt exactly while a write for it may land") {
  Stepped f;
  auto answer = f.push(Colour::red, 1);
  f.begin();
  Effect expected = Effect::not_applied;
  SUBCASE("before sealing") {}
  SUBCASE("sealed") {
    f.batch->seal();
    expected = Effect::in_doubt;
  }
  SUBCASE("sealed, then left unanswered") {
    f.batch->seal();
    f.next();
  }
  SUBCASE("doubted, moved, and tried again") {
    f.batch->doubt(0);
    f.batch->move(0, Colour::blue);
    f.next();
    CHECK(f.batch->key() == Colour::blue);
    f.batch->fail(refused(Reason::unavailable));
    f.next();
    expected = Effect::in_doubt;
  }
  f.queue.close();
  CHECK(answer.get().effect() == expected);
}

TEST_CASE("sealing drops late calls, and the rest keep their answers") {
  Stepped f;
  f.push(Colour::red, 0);
  f.begin();
  CHECK(f.expire_in_batch(1).effect() == Effect::not_applied);
  auto last = f.push(Colour::red, 2);
  f.batch->gather();
  f.batch->answer(0, applied());
  f.batch->answer(2, refused(Reason::insufficient));
  f.batch->seal();
  CHECK(f.requests() == std::vector{0, 2});
  f.end();
  CHECK(last.get().reason() == Reason::insufficient);
}

TEST_CASE("a worker's answer to a call that ran out of time is dropped") {
  Stepped f;
  auto first = f.push(Colour::red, 0);
  f.begin();
  (void)f.expire_in_batch(1);
  for (std::size_t i = 0; i < 2; ++i) f.batch->answer(i, applied());
  f.end();
  first.wait();
  CHECK(f.queue.stats().applied == 1);
}

TEST_CASE("calls gathered into a sealed attempt are sealed, and the others wait") {
  Stepped f({.max_batch = 2});
  f.push(Colour::red, 0);
  f.begin();
  f.batch->seal();
  CHECK(f.expire_in_batch(1).effect() == Effect::in_doubt);
  auto waiting = f.push(Colour::red, 2, 20ms);
  f.batch->gather();
  CHECK(f.requests() == std::vector{0, 1});
  CHECK(waiting.get().effect() == Effect::not_applied);
}

TEST_CASE("a pause holds up one lane only") {
  Stepped f;
  f.push(Colour::red, 1);
  f.begin();
  f.push(Colour::blue, 2);
  f.batch->postpone(1h);
  CHECK(f.next() == std::vector{2});
  CHECK(f.next() == std::vector{2});
}

TEST_CASE("a final answer carries the last error's reason and text") {
  Stepped f({.backoff = {.min = 0ms, .max = 0ms, .max_attempts = 2}});
  auto call = f.push(Colour::red, 1);
  f.begin();
  f.batch->retry(refused(Reason::contended, "first"));
  f.next();
  Outcome answer;
  SUBCASE("out of attempts") {
    f.batch->retry(refused(Reason::contended, "last"));
    f.end();
    CHECK((answer = call.get()).reason() == Reason::contended);
    CHECK(f.queue.stats().conflicts == 2);
  }
  SUBCASE("out of time") {
    // A call that runs out of time before its first attempt is only `timed_out`.
    for (auto timeout = 20ms; answer.reason() != Reason::unavailable && timeout < 1min;) {
      auto late = f.push(Colour::red, 2, timeout *= 2);
      f.batch->gather();
      f.batch->retry(refused(Reason::unavailable, "last"));
      f.next();
      answer = late.get();
    }
  }
  SUBCASE("shut down") {
    f.batch->retry(refused(Reason::unavailable, "last"));
    f.next();
    f.queue.close();
    CHECK((answer = call.get()).reason() == Reason::shutting_down);
  }
  CHECK(answer.detail() == "last");
}

TEST_CASE("a chore outlasts failures and the attempt limit, and is neither limited nor counted") {
  Stepped f({.max_pending = 1, .backoff = {.min = 0ms, .max = 0ms, .max_attempts = 1}});
  auto call = f.push(Colour::red, 1);
  f.begin();
  auto chore = f.push(Colour::red, 2, 1h, Recipient::chore);
  f.batch->gather();
  f.batch->fail(refused(Reason::unavailable));
  CHECK(f.next() == std::vector{2});
  CHECK(call.get().reason() == Reason::unavailable);
  CHECK(f.batch->lose_race());
  f.batch->answer(0, applied());
  f.end();
  CHECK(chore.get().applied());
  CHECK(f.queue.stats().applied == 0);
}

TEST_CASE("a chore may overfill a batch, which then takes in no more calls") {
  Stepped f({.max_batch = 1});
  auto call = f.push(Colour::red, 1);
  f.begin();
  f.push(Colour::red, 2);
  f.batch->insert(0, 0, Deadline::max());
  f.batch->gather();
  REQUIRE(f.requests() == std::vector{0, 1});
  REQUIRE(f.next() == std::vector{0, 1});
  for (std::size_t i = 0; i < 2; ++i) f.batch->answer(i, applied());
  CHECK(f.next() == std::vector{2});
  CHECK(call.get().applied());
}

TEST_CASE("lanes that empty while the worker hangs are removed") {
  Stepped f;
  f.push(Colour::red, 1);
  f.begin();
  CHECK(f.push(Colour::blue, 2, 20ms).get().reason() == Reason::timed_out);
  CHECK(f.batch->rest(1ms));  // no other lane wants the worker
}

TEST_CASE("a call is refused if it is already late, the queue is full, or it is closed") {
  Stepped f({.max_pending = 1});
  CHECK(f.push(Colour::red, 1, -1s).get().reason() == Reason::timed_out);
  f.push(Colour::red, 1);
  CHECK(f.push(Colour::red, 1).get().reason() == Reason::overloaded);
  CHECK(f.queue.stats().pending == 1);
  f.queue.close();
  CHECK(f.push(Colour::red, 1).get().reason() == Reason::shutting_down);
  CHECK(f.queue.stats().not_applied >= 3);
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
