// The Counter behind a proxy that loses things, on each kind of cache.

#include <random>

#include "support/checks.hpp"
#include "support/proxy.hpp"
#include "support/raw_cache.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

constexpr const char* a_write = "qty=";

struct BehindProxy {
  BehindProxy() { REQUIRE(direct.load("A", 100).applied()); }

  [[nodiscard]] CounterOptions proxied(std::chrono::milliseconds io_timeout = 300ms) const {
    CounterOptions through = options;
    through.servers = {proxy.address()};
    through.io_timeout = io_timeout;
    return through;
  }

  /// Gives the next write that fate, and runs `meanwhile` before the read that follows it.
  void lose_write(Fate fate, const std::function<void()>& meanwhile) {
    proxy.once(a_write, [=, this] {
      proxy.once(options.key_prefix, [=] {
        meanwhile();
        return Fate::pass;
      });
      return fate;
    });
  }

  void take_by_other_writers(std::size_t count) const {
    for (std::size_t i = 0; i < count; ++i) CHECK(Counter(options).take("A", 1).applied());
  }

  CounterOptions options = cache_options();
  Counter direct{options};
  Proxy proxy{options.servers[0]};
};

}  // namespace

TEST_SUITE_BEGIN("counter");

TEST_CASE_FIXTURE(BehindProxy, "a write takes effect once, whichever way it or its reply is lost") {
  Counter counter(proxied());
  Quantity left = 100;
  for (const Fate fate : {Fate::drop_request, Fate::drop_reply, Fate::cut_request, Fate::cut_reply,
                          Fate::tear_reply}) {
    proxy.once(a_write, [=] { return fate; });
    CHECK(counter.take("A", 1).applied());
    CHECK(direct.peek("A").available() == --left);
  }
}

TEST_CASE_FIXTURE(BehindProxy, "our stamp proves a write, though others have written since") {
  lose_write(Fate::cut_reply, [&] { take_by_other_writers(3); });
  CHECK(Counter(proxied(10s)).take("A", 10).applied());
  CHECK(direct.peek("A").available() == 87);
}

TEST_CASE_FIXTURE(BehindProxy, "a write that lost its place to another is made again") {
  lose_write(Fate::cut_request, [&] { take_by_other_writers(1); });
  Counter counter(proxied(10s));
  CHECK(counter.take("A", 10).available() == 89);
  CHECK(counter.stats().attempts == 2);
}

TEST_CASE_FIXTURE(BehindProxy, "a lost write is not sent again over a deduction") {
  const RawCache raw(options.servers[0]);
  const std::string key = options.key_prefix + "A";
  lose_write(Fate::cut_request, [&] { raw.append(key, "-3"); });
  CHECK(Counter(proxied(10s)).take("A", 10).available() == 87);
  CHECK(direct.peek("A").available() == 87);
  CHECK(!contains(raw.get(key).value_or("-"), "-"));  // the write has taken the deduction in
}

TEST_CASE_FIXTURE(BehindProxy,
                  "a delayed write that lands between the read and the resend counts once") {
  Latch resending;
  std::atomic<int> writes = 0;
  proxy.script([&](std::string_view request) {
    if (!contains(request, a_write)) return Fate::pass;
    if (++writes == 1) {
      resending.wait();
    } else {
      resending.open();
      CHECK(eventually([&] { return direct.peek("A").available() == 90; }));
    }
    return Fate::pass;
  });
  CHECK(Counter(proxied()).take("A", 10).applied());
  proxy.script(nullptr);
  CHECK(writes == 2);
  CHECK(direct.peek("A").available() == 90);
}

TEST_CASE_FIXTURE(BehindProxy, "a write is in doubt once the evidence is gone") {
  SUBCASE("with the cell") {
    lose_write(Fate::cut_reply, [&] { CHECK(direct.erase("A").applied()); });
  }
  SUBCASE("with the generation") {
    lose_write(Fate::cut_reply, [&] {
      CHECK(direct.erase("A").applied());
      CHECK(direct.load("A", 100).applied());
    });
  }
  SUBCASE("with the stamp") {
    lose_write(Fate::cut_reply,
               [&] { RawCache(options.servers[0]).push_off_stamps(options.key_prefix + "A"); });
  }
  Counter counter(proxied(10s));
  CHECK(counter.take("A", 10).effect() == Effect::in_doubt);
  CHECK(counter.stats().in_doubt == 1);
}

TEST_CASE_FIXTURE(BehindProxy, "a write in doubt that lands late is not taken for the next one") {
  Latch release;
  Counter counter(proxied());
  proxy.once(a_write, [&] {
    proxy.script([](auto) { return Fate::cut_request; });
    release.wait();
    return Fate::pass;
  });
  CHECK(counter.take("A", 10, {.timeout = 1s}).effect() == Effect::in_doubt);
  REQUIRE(eventually([&] { return counter.stats().attempts == 1; }));

  // The next write is for the same version. It is lost, and the old one lands in its place.
  lose_write(Fate::cut_request, [&] {
    release.open();
    CHECK(eventually([&] { return direct.peek("A").available() == 90; }));
  });
  REQUIRE(eventually([&] { return counter.peek("A").applied(); }));
  CHECK(counter.take("A", 1).applied());
  CHECK(direct.peek("A").available() == 89);
}

TEST_CASE_FIXTURE(BehindProxy, "a bulk load that is repeated knows its own cells") {
  Counter counter(proxied());
  REQUIRE(counter.ping().applied());
  proxy.once(a_write, [] { return Fate::drop_reply; });
  CHECK(counter.load_many({{"B", 5}}).front().applied());
}

TEST_CASE_FIXTURE(BehindProxy, "a lost read is never taken for a miss") {
  Counter counter(proxied());
  for (const Fate fate : {Fate::drop_reply, Fate::cut_reply, Fate::tear_reply}) {
    proxy.script([=](auto) { return fate; });
    CHECK(counter.take("A", 1).reason() == Reason::unavailable);
    proxy.script(nullptr);
    CHECK(eventually([&] { return counter.peek("A").available() == 100; }));
  }
}

TEST_CASE_FIXTURE(BehindProxy, "a distant writer is heard beside a near one that never rests") {
  REQUIRE(direct.raise_to("A", 1'000'000'000).applied());
  const std::jthread near([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) CHECK(direct.take("A", 1).applied());
  });
  proxy.script([&](auto) {
    std::this_thread::sleep_for(40ms);
    return Fate::pass;
  });
  CounterOptions distant = proxied(10s);
  distant.backoff.max_attempts = 20;
  Counter counter(distant);
  TakeResult taken;
  for (int i = 0; i < 3; ++i) REQUIRE((taken = counter.take("A", 1)).applied());
  CHECK(counter.put_back(taken.receipt()).applied());
  CHECK(counter.lower_to("A", 900'000'000).available() == 900'000'000);
  proxy.script(nullptr);
}

TEST_CASE_FIXTURE(BehindProxy, "a batch that changes nothing writes nothing") {
  std::atomic<int> writes = 0;
  proxy.script([&](std::string_view request) {
    writes += contains(request, a_write);
    return Fate::pass;
  });
  Counter counter(proxied(10s));
  CHECK(counter.take("A", 101).reason() == Reason::insufficient);
  CHECK(counter.raise_to("A", 50).applied());
  proxy.script(nullptr);
  CHECK(writes == 0);
}

TEST_CASE_FIXTURE(BehindProxy,
                  "under random losses, units gone equal units applied, but for those in doubt") {
  constexpr Quantity stock = 1'000'000;
  REQUIRE(direct.raise_to("A", stock).applied());
  std::mutex mutex;
  std::mt19937 random(20240229);
  std::atomic<int> faults = 0;
  proxy.script([&](auto) {
    std::unique_lock lock(mutex);
    const auto roll = random() % 100;
    lock.unlock();
    if (roll > 5) return Fate::pass;
    ++faults;
    if (roll == 0) std::this_thread::sleep_for(60ms);  // past the client's patience
    return static_cast<Fate>(roll);
  });

  std::atomic<Quantity> applied = 0;
  std::atomic<Quantity> in_doubt = 0;
  in_threads(3, [&](int) {
    Counter counter(proxied(40ms));
    in_threads(4, [&](int thread) {
      while (faults < 150) {
        const TakeResult result =
            counter.take("A", thread + 1, {.timeout = thread == 0 ? 30ms : 10s});
        if (result.applied()) applied += thread + 1;
        if (result.effect() == Effect::in_doubt) in_doubt += thread + 1;
        if (!result.applied()) std::this_thread::sleep_for(5ms);
      }
    });
  });
  proxy.script(nullptr);
  const Quantity gone = stock - direct.peek("A").available().value_or(0);
  CHECK(gone >= applied);
  CHECK(gone <= applied + in_doubt);
  CHECK(applied > 5 * in_doubt);
}

TEST_SUITE_END();
