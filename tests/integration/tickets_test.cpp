// Rolls of tickets, on each kind of cache.

#include <sys/mman.h>

#include <csignal>
#include <deque>
#include <latch>
#include <random>

#include "counter/cell.hpp"
#include "counter/routing.hpp"
#include "support/checks.hpp"
#include "support/proxy.hpp"
#include "support/raw_cache.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

bool is_draw(std::string_view request) {
  // On Redis, an APPEND and an INCRBY together create a roll.
  return contains(request, "incr ") ||
         (contains(request, "INCRBY") && !contains(request, "APPEND"));
}

/// One SKU on a server of its own, with a counter that reaches it directly.
struct RacedSku {
  [[nodiscard]] CounterOptions proxied() const {
    CounterOptions through = options;
    through.servers = {proxy.address()};
    return through;
  }

  [[nodiscard]] detail::Roll roll() const { return detail::examine(raw.get(key)).roll(); }
  [[nodiscard]] std::string roll_key() const {
    return detail::roll_key_for(options.key_prefix, roll().id);
  }

  /// Moves up to `size` units into a roll, as another process would. REQUIRES: nobody is writing.
  void open_roll(Quantity size) {
    std::optional<detail::Cell> cell = detail::examine(raw.get(key)).cell;
    if (!cell || cell->roll.id != 0 || cell->quantity == 0) return;
    cell->roll = {++rolls, std::min(size, cell->quantity)};
    cell->quantity -= cell->roll.size;
    ++cell->version;
    raw.set(detail::roll_key_for(options.key_prefix, rolls), std::to_string(detail::Roll::start));
    raw.set(key, to_text(*cell));
  }

  void load_in_roll(Quantity stock) {
    REQUIRE(direct.load("A", stock).applied());
    open_roll(stock);
  }

  /// Whether the request is one of the first two writes, which a take of one unit has just beaten.
  bool beat_first_writes(std::string_view request) {
    if (!contains(request, "qty=") || beaten >= 2) return false;
    ++beaten;
    CHECK(Counter(options).take("A", 1).applied());
    return true;
  }

  Server server{cache_kind()};
  CounterOptions options = cache_options(server.address());
  const std::string key = options.key_prefix + "A";
  RawCache raw{server.address()};
  Counter direct{options};
  std::uint64_t rolls = 0;
  std::atomic<int> beaten = 0;
  Proxy proxy{server.address()};
};

template <class Tally>
std::shared_ptr<Tally> tally_for_children() {
  void* memory =
      mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return {new (memory) Tally{}, [](Tally* tally) { munmap(tally, sizeof(Tally)); }};
}

}  // namespace

TEST_SUITE_BEGIN("counter");

TEST_CASE_FIXTURE(RacedSku, "a race opens a roll, and a quiet SKU goes back to gets and cas") {
  REQUIRE(direct.load("A", 1'000'000).applied());
  Quantity left = 1'000'000 - 2;
  Counter counter(proxied());
  proxy.script([&](std::string_view request) {
    beat_first_writes(request);
    return Fate::pass;
  });
  // Two losses make a race only if they come within a second, so a busy machine may need more.
  REQUIRE(eventually([&] {
    CHECK(counter.take("A", 1).available() == --left);
    if (roll().id != 0) return true;
    beaten = 0;
    left -= 2;
    return false;
  }));
  CHECK(roll().size == left);
  CHECK(direct.peek("A").available() == left);
  CHECK(direct.peek_many({"A"}).front().available() == left);

  CHECK(eventually([&] {
    CHECK(counter.take("A", 2).available() == (left -= 2));
    return roll().id == 0;
  }));
  CHECK(eventually([&] { return raw.size() == 1; }));
  CHECK(direct.peek("A").available() == left);
  proxy.script(nullptr);
}

TEST_CASE_FIXTURE(RacedSku, "a deduction that is appended to a cell comes off its tickets") {
  load_in_roll(10);
  raw.append(key, "-3");
  CHECK(direct.peek_many({"A"}).front().available() == 7);
  CHECK(direct.take("A", 8).reason() == Reason::insufficient);
  SUBCASE("before a take") { CHECK(direct.take("A", 2).available() == 5); }
  SUBCASE("before a restock") {
    CHECK(direct.restock("A", 1).available() == 8);
    CHECK(direct.take("A", 3).available() == 5);
  }
  CHECK(roll().id != rolls);
  CHECK(Counter(options).take("A", 5).available() == 0);
  CHECK(direct.take("A", 1).reason() == Reason::insufficient);
}

TEST_CASE_FIXTURE(RacedSku, "tickets too few for a take are nobody's sold out") {
  load_in_roll(5);
  Counter counter(proxied());
  std::optional<std::future<TakeResult>> bystander;
  proxy.once(cache_kind() == "redis" ? "INCRBY" : "incr ", [&] {
    CHECK(direct.take("A", 3).applied());
    // The draw now gets two tickets of the three that it wants. Somebody else wants those two.
    proxy.once(key, [&] {
      bystander = std::async(std::launch::async, [&] { return direct.take("A", 2); });
      return Fate::pass;
    });
    return Fate::pass;
  });
  const auto began = std::chrono::steady_clock::now();
  CHECK(counter.take("A", 3).reason() == Reason::insufficient);
  // A process that stalls for longer is taken for dead.
  const bool stalled = std::chrono::steady_clock::now() - began >= 250ms;
  REQUIRE(bystander);
  const bool served = bystander && bystander->get().applied();
  CHECK((served || stalled));
  CHECK(direct.peek("A").available() == (served ? 0 : 2));
}

TEST_CASE_FIXTURE(RacedSku,
                  "tickets too few for a take go back after an outage, in doubt till then") {
  load_in_roll(1000);
  Counter counter(proxied());
  proxy.once(cache_kind() == "redis" ? "INCRBY" : "incr ", [&] {
    CHECK(direct.take("A", 1).applied());
    proxy.script([](auto) { return Fate::cut_request; });
    return Fate::pass;
  });
  CHECK(counter.take("A", 1000, {.timeout = 1s}).effect() == Effect::in_doubt);
  proxy.script(nullptr);
  CHECK(eventually([&] { return direct.peek_many({"A"}).front().available() == 999; }));
}

TEST_CASE_FIXTURE(RacedSku, "a process that closes a roll waits for the last draw's remainder") {
  load_in_roll(5);
  // Another process draws six tickets just before the mark lands, and will return five.
  const std::string roll_name = roll_key();
  std::atomic<int> reads = 0;
  std::atomic<bool> closed = false;
  proxy.script([&](std::string_view request) {
    if (contains(request, "append") || contains(request, "APPEND")) {
      if (!closed.exchange(true)) raw.set(roll_name, "1000001000000000006");
    } else if (closed && contains(request, roll_name) && ++reads == 2) {
      detail::Cell cell = detail::examine(raw.get(key)).cell.value_or(detail::Cell());
      raw.set(key, to_text(detail::Cell{cell.generation, cell.version + 1, 5}));
    }
    return Fate::pass;
  });
  const auto began = std::chrono::steady_clock::now();
  const StockResult lowered = Counter(proxied()).lower_to("A", 2);
  CHECK((lowered.available() == 2 || std::chrono::steady_clock::now() - began >= 250ms));
  CHECK(reads >= 2);
  proxy.script(nullptr);
}

TEST_CASE_FIXTURE(RacedSku, "a draw whose reply is lost is in doubt, and is not repeated") {
  load_in_roll(100);
  Counter counter(proxied());
  Quantity left = 100;
  for (const Fate fate : {Fate::cut_reply, Fate::cut_request, Fate::tear_reply}) {
    proxy.script([=](std::string_view request) { return is_draw(request) ? fate : Fate::pass; });
    // A roll that has been quiet for a second is closed instead, and the next try opens another.
    CHECK(eventually([&] {
      open_roll(left);
      const Effect effect = counter.take("A", 5).effect();
      if (effect == Effect::applied || fate != Fate::cut_request) left -= 5;
      return effect == Effect::in_doubt;
    }));
    CHECK(direct.peek("A").available() == left);
  }
}

TEST_CASE_FIXTURE(RacedSku, "an evicted roll makes the cell missing, and never starts again") {
  load_in_roll(100);
  Counter counter(options);
  REQUIRE(counter.peek("A").available() == 100);
  raw.evict(roll_key());
  for (int i = 0; i < 3; ++i) CHECK(counter.take("A", 1).reason() == Reason::not_seeded);
  CHECK(direct.peek_many({"A"}).front().reason() == Reason::not_seeded);
  SUBCASE("load") { CHECK(direct.load("A", 7).applied()); }
  SUBCASE("load_many") { CHECK(direct.load_many({{"A", 7}}).front().applied()); }
  CHECK(counter.take("A", 1).available() == 6);
  CHECK(eventually([&] { return raw.size() == 1; }));
}

TEST_CASE_FIXTURE(RacedSku, "a cell of format 1 opens unchanged, and is written as format 2") {
  // The second stamp is as release 1.0 wrote them.
  raw.set(key,
          "stockcas/1 gen=9f3c5a17c2d04be1 ver=7 qty=493 dropped=2 "
          "stamps=c41d5e0b77a3185e:5,7be2d09c41f6a2b3:7");
  CHECK(direct.peek_many({"A"}).front().available() == 493);
  CHECK(direct.load("A", 1).reason() == Reason::already_seeded);
  CHECK(direct.take("A", 3).available() == 490);
  CHECK(raw.get(key).value_or("").starts_with("stockcas/2 gen=9f3c5a17c2d04be1 ver=8 qty=490 "));
}

TEST_CASE_FIXTURE(RacedSku, "with rolls, counters give the answers of a single number") {
  std::mt19937 random(20261229);
  const auto up_to = [&](int most) { return static_cast<Quantity>(random() % most) + 1; };
  std::deque<Counter> counters;
  for (int i = 0; i < 3; ++i) counters.emplace_back(proxied());
  std::optional<Quantity> stock;
  std::vector<Receipt> receipts;  // of this generation
  std::atomic<int> draws = 0;
  std::atomic<bool> lose_draw = false;
  proxy.script([&](std::string_view request) {
    draws += is_draw(request);
    return is_draw(request) && lose_draw.exchange(false) ? Fate::cut_reply : Fate::pass;
  });
  const auto lose_cell = [&] {
    stock.reset();
    receipts.clear();
  };

  for (int step = 0; step < 2500; ++step) {
    CAPTURE(step);
    Counter& counter = counters[random() % counters.size()];
    const auto dice = random() % 1000;
    if (!stock) {
      CHECK(counter.take("A", 1).reason() == Reason::not_seeded);
      REQUIRE(counter.load("A", *(stock = up_to(200))).applied());
    } else if (dice < 520) {
      const Quantity units = up_to(dice < 480 ? 4 : 60);
      const TakeResult result = counter.take("A", units);
      REQUIRE(result.reason() == (units <= *stock ? Reason::none : Reason::insufficient));
      if (result.applied()) *stock -= receipts.emplace_back(result.receipt()).quantity();
    } else if (dice < 620 && !receipts.empty()) {
      REQUIRE(counter.put_back(receipts.back()).available() ==
              (*stock += receipts.back().quantity()));
      receipts.pop_back();
    } else if (dice < 660) {
      const Quantity units = up_to(50);
      REQUIRE(counter.restock("A", units).available() == (*stock += units));
    } else if (dice < 680) {
      const Quantity most = up_to(100);
      REQUIRE(counter.lower_to("A", most).available() == (stock = std::min(*stock, most)));
    } else if (dice < 700) {
      const Quantity least = up_to(200);
      REQUIRE(counter.raise_to("A", least).available() == (stock = std::max(*stock, least)));
    } else if (dice < 780) {
      REQUIRE(counter.peek("A").available() == stock);
      REQUIRE(counter.peek_many({"A"}).front().available() == stock);
    } else if (dice < 965) {
      REQUIRE(counter.peek("A").available() == stock);  // also waits for the last write to end
      if (roll().id == 0) open_roll(up_to(40));
    } else if (dice < 980) {
      lose_draw = true;
      const TakeResult result = counter.take("A", 1);
      REQUIRE((result.effect() == Effect::in_doubt) == !lose_draw.exchange(false));
      const Quantity gone = *stock - direct.peek("A").available().value_or(-9);
      // A draw that is lost may have found no ticket.
      REQUIRE((result.effect() == Effect::in_doubt ? gone == 0 || gone == 1
                                                   : gone == result.applied()));
      *stock -= gone;
    } else if (dice < 990) {
      REQUIRE(counter.erase("A").applied());
      lose_cell();
    } else if (dice < 995 && roll().id != 0) {
      raw.evict(roll_key());
      lose_cell();
    } else if (dice < 998) {
      raw.evict(key);
      std::this_thread::sleep_for(100ms);  // for this long, a process may draw with no read
      lose_cell();
    } else {
      server.restart();
      for (Counter& each : counters) {
        REQUIRE(eventually([&] { return each.peek("A").reason() == Reason::not_seeded; }));
      }
      REQUIRE(eventually([&] { return direct.peek("A").reason() == Reason::not_seeded; }));
      lose_cell();
    }
    // The last draw leaves a write behind, which a fault or a raw write must not fall into.
    (void)counter.peek("A");
  }
  CHECK(draws > 100);
  proxy.script(nullptr);
}

TEST_CASE_FIXTURE(RacedSku, "a fleet with takes of mixed sizes sells exactly the stock" *
                                doctest::test_suite("forks")) {
  constexpr Quantity stock = 20'000;
  load_in_roll(stock);
  bool meddles = false;
  SUBCASE("with only takes") {}
  SUBCASE("with put-backs and corrections") { meddles = true; }
  struct Tally {
    std::atomic<Quantity> sold, wrong;
  };
  const auto tally = tally_for_children<Tally>();
  std::deque<Process> buyers;
  for (int i = 0; i < 8; ++i) {
    buyers.emplace_back([&] {
      Counter counter(options);
      in_threads(4, [&](int thread) {
        for (Quantity units = thread + 1, turn = 0; units > 0; ++turn) {
          const TakeResult result = counter.take("A", units);
          if (!result.applied()) {
            tally->wrong += result.reason() != Reason::insufficient;
            --units;
          } else if (meddles && turn % 7 == 0) {
            tally->wrong += !counter.put_back(result.receipt()).applied();
          } else {
            tally->sold += units;
          }
          if (meddles && turn % 50 == 49) tally->wrong += !counter.peek("A").applied();
        }
      });
      return 0;
    });
  }
  // A take of all that is left closes each roll that it meets. If it gets them, they go back.
  for (int i = 0; meddles && i < 5; ++i) {
    CHECK(direct.restock("A", 500).applied());
    const TakeResult most = direct.take("A", std::max<Quantity>(stock - tally->sold, 1));
    if (most.applied()) CHECK(direct.put_back(most.receipt()).applied());
  }
  for (Process& buyer : buyers) CHECK(buyer.wait() == 0);
  CHECK(tally->wrong == 0);
  const Quantity left = direct.peek("A").available().value_or(-1);
  CHECK(tally->sold + left == stock + (meddles ? 2500 : 0));
  if (!meddles) CHECK(left == 0);
  CHECK(eventually([&] { return raw.size() <= 2; }));
}

TEST_CASE_FIXTURE(RacedSku, "erase and a reload end the roll for a fleet that is drawing from it") {
  load_in_roll(1'000'000);
  std::atomic<bool> erased = false;
  std::atomic<Quantity> sold_before = 0;
  std::atomic<Quantity> sold_after = 0;
  std::atomic<int> unsure = 0;
  const std::jthread reload([&] {
    CHECK(eventually([&] { return sold_before > 500; }));
    CHECK(direct.erase("A").applied());
    erased = true;
    CHECK(eventually([&] { return unsure == 4; }));
    CHECK(direct.load("A", 300).applied());
  });
  in_threads(4, [&](int) {
    Counter counter(options);
    while (!erased) sold_before += counter.take("A", 1).applied();
    CHECK(counter.take("A", 1).reason() == Reason::not_seeded);
    ++unsure;
    for (TakeResult result; result.reason() != Reason::insufficient;) {
      sold_after += (result = counter.take("A", 1)).applied();
    }
  });
  CHECK(sold_after == 300);
}

TEST_CASE_FIXTURE(RacedSku, "a process that is killed at any step hides only what it was taking" *
                                doctest::test_suite("forks")) {
  struct Tally {
    std::atomic<Quantity> has, taking, returning;
  };
  const auto tally = tally_for_children<Tally>();
  // It opens a roll, draws, puts back beside the roll, closes it, and is left with a remainder.
  const auto buy = [&] {
    Counter counter(proxied());
    for (const Quantity units : {3, 4, 13, 2}) {
      tally->taking = units;
      const TakeResult result = counter.take("A", units);
      tally->has += result.applied() ? units : 0;
      tally->taking = 0;
      if (units != 4) continue;
      tally->returning = units;
      tally->has -= counter.put_back(result.receipt()).applied() ? units : 0;
      tally->returning = 0;
    }
    return 0;
  };

  int steps = 0;
  for (bool finished = false; !finished; ++steps) {
    CAPTURE(steps);
    REQUIRE(direct.erase("A").applied());
    REQUIRE(direct.load("A", 20).applied());
    tally->has = tally->taking = tally->returning = 0;
    beaten = 0;
    std::atomic<int> requests = 0;
    std::atomic<Quantity> by_others = 0;
    Latch reached;
    proxy.script([&](std::string_view request) {
      if (requests++ >= steps) {
        reached.open();
        return Fate::drop_request;
      }
      by_others += beat_first_writes(request);
      if (is_draw(request) && tally->taking == 2)
        by_others += Counter(options).take("A", 1).applied();
      return Fate::pass;
    });
    Process buyer(buy);
    while (reached.opened().wait_for(2ms) != std::future_status::ready && !finished) {
      finished = !buyer.running();
    }
    if (!finished) buyer.signal(SIGKILL);
    buyer.wait();
    proxy.script(nullptr);

    const auto hidden = [&](Quantity left) { return 20 - by_others - tally->has - left; };
    const Quantity left = direct.peek("A").available().value_or(-99);
    CHECK(hidden(left) >= -tally->returning);
    CHECK(hidden(left) <= tally->taking);
    Quantity sold = 0;
    while (direct.take("A", 1).applied()) ++sold;
    CHECK(sold == left);
  }
  CHECK(steps > 15);
}

TEST_CASE_FIXTURE(RacedSku, "a fleet that takes ahead, and exits all at once, loses no unit") {
  constexpr Quantity stock = 100'000'000;
  constexpr int fleet = 64;
  load_in_roll(detail::Roll::max_size);
  REQUIRE(direct.raise_to("A", stock).applied());
  open_roll(detail::Roll::max_size);
  proxy.script([](auto) {
    std::this_thread::sleep_for(10ms);
    return Fate::pass;
  });
  CounterOptions ahead = proxied();
  ahead.take_ahead = 1024;
  ahead.timeout = 2s;
  std::atomic<Quantity> sold = 0;
  std::latch together(fleet);
  in_threads(fleet, [&](int) {
    Counter counter(ahead);
    const auto sell = [&](int count) {
      for (int i = 0; i < count; ++i) sold += counter.take("A", 1, {.timeout = 1min}).applied();
    };
    sell(3);
    together.arrive_and_wait();
    sell(12);
  });
  CHECK(sold == fleet * 15);
  CHECK(direct.peek("A").available() == stock - sold);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("servers");

TEST_CASE("a Redis that forbids a command of the rolls sells by the loop alone") {
  const Server server("redis");
  const CounterOptions options = cache_options(server.address());
  std::string command;
  SUBCASE("INCRBY") { command = "incrby"; }
  SUBCASE("APPEND") { command = "append"; }
  REQUIRE(RawCache(server.address()).ask("ACL SETUSER default -" + command) == "+OK\r\n");
  REQUIRE(Counter(options).load("A", 2000).applied());
  std::atomic<int> sold = 0;
  in_threads(4, [&](int) {
    Counter counter(options);
    while (counter.take("A", 1).applied()) ++sold;
  });
  CHECK(sold == 2000);
  CHECK(Counter(options).erase("A").applied());
}

TEST_SUITE_END();
