// What a user's callback may do, and what it cannot do to other callers.

#include <unistd.h>

#include <exception>

#include <stockcas/inventory.hpp>
#include <stockcas/seed.hpp>

#include "support/checks.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

/// A thread holds a mutex across a blocking call, while the callback of an asynchronous call wants
/// it. `call(timeout)` and `async_call(timeout, done)` make calls that share one lane.
template <class Call, class AsyncCall, class Pending>
void check_callback_blocks_nobody(Call call, AsyncCall async_call, Pending pending) {
  Latch held;
  Latch release;
  async_call(1min, [&held, released = release.opened()] {
    held.open();
    released.wait();
  });
  held.wait();

  std::timed_mutex mutex;
  const auto got_mutex = std::make_shared<std::promise<bool>>();
  const auto lock_mutex = [&mutex, got_mutex] {
    const bool got = std::unique_lock(mutex, std::chrono::system_clock::now() + 10s).owns_lock();
    got_mutex->set_value(got);
  };
  std::unique_lock lock(mutex);
  SUBCASE("in the same batch") {
    async_call(1min, lock_mutex);
    const std::jthread releaser([&] {
      CHECK(eventually([&] { return pending() == 2; }));
      release.open();
    });
    CHECK(call(1min).applied());
  }
  SUBCASE("when both run out of time") {
    async_call(20ms, lock_mutex);
    CHECK(call(200ms).reason() == Reason::timed_out);
    release.open();
  }
  lock.unlock();
  CHECK(got_mutex->get_future().get());
}

}  // namespace

TEST_SUITE_BEGIN("servers");

TEST_CASE("a counter's callback that waits for a mutex does not hold up the caller who has it") {
  Counter counter({.servers = {"memory:"}});
  REQUIRE(counter.load("A", 9).applied());
  check_callback_blocks_nobody(
      [&](auto timeout) { return counter.take("A", 1, {.timeout = timeout}); },
      [&](auto timeout, auto done) {
        counter.async_take("A", 1, {.timeout = timeout}, [done](const TakeResult&) { done(); });
      },
      [&] { return counter.stats().pending; });
}

TEST_CASE("an inventory's callback that waits for a mutex does not hold up the caller who has it") {
  const TempDir dir;
  const TableOptions sql{.database = dir / "shop.db", .timeout = 1min, .connections = 1};
  Counter cache({.servers = {"memory:"}});
  (void)seed(sql, cache, {{"A", 1000}});
  Inventory shop({.sql = sql});
  REQUIRE(shop.sell({"first", {{"A", 1}}}).applied());
  check_callback_blocks_nobody(
      [&](auto timeout) {
        return shop.sell({unique_name(), {{"A", 1}}}, {.timeout = timeout});
      },
      [&](auto timeout, auto done) {
        shop.async_sell({unique_name(), {{"A", 1}}}, {.timeout = timeout},
                        [done](const auto&) { done(); });
      },
      [&] { return shop.stats().calls.pending; });
}

TEST_CASE("destroying an object in its own callback ends the process with the reason") {
  Process child([] {
    std::set_terminate([] {
      try {
        std::rethrow_exception(std::current_exception());
      } catch (const std::exception& error) {
        _exit(contains(error.what(), "destroyed in its own callback") ? 7 : 8);
      }
    });
    std::optional<Counter> counter(CounterOptions{.servers = {"memory:"}});
    Latch returned;
    counter->async_take("A", 1, {}, [&](const TakeResult&) {
      returned.wait();
      counter.reset();
    });
    returned.open();
    std::this_thread::sleep_for(30s);
    return 0;
  });
  CHECK(child.wait() == 7);
}

TEST_SUITE_END();
