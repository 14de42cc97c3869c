// CounterOptions::take_ahead, on each kind of cache.

#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <deque>

#include <stockcas/audit.hpp>
#include <stockcas/seed.hpp>
#include <stockcas/stock_table.hpp>

#include "support/checks.hpp"
#include "support/proxy.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

/// One SKU, a counter that takes ahead, and one that does not.
struct TakingAhead {
  static constexpr Quantity stock = 1'000'000;
  static constexpr Quantity most = 64;

  TakingAhead() {
    ahead.take_ahead = most;
    REQUIRE(Counter(options).load("A", stock).applied());
  }

  [[nodiscard]] Quantity hidden() {
    return stock - sold - observer.peek("A").available().value_or(0);
  }

  /// Sells until some units are spare, and returns the last sale.
  TakeResult sell_until_ahead(Counter& counter) {
    TakeResult last;
    do {
      for (int i = 0; i < 5; ++i, ++sold) REQUIRE((last = counter.take("A", 1)).applied());
    } while (hidden() == 0);
    return last;
  }

  CounterOptions options = cache_options();
  CounterOptions ahead = options;
  Counter observer{options};
  Quantity sold = 0;
};

/// A value that forked children share with their parent.
template <class Value>
std::shared_ptr<Value> shared_between_processes() {
  void* memory =
      mmap(nullptr, sizeof(Value), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return {new (memory) Value{}, [](Value* value) { munmap(value, sizeof(Value)); }};
}

}  // namespace

TEST_SUITE_BEGIN("counter");

TEST_CASE_FIXTURE(TakingAhead, "most takes of a busy SKU need no round trip, and all are counted") {
  Counter counter(ahead);
  for (; sold < 3000; ++sold) {
    REQUIRE(counter.take("A", 1).applied());
    if (sold % 100 == 0) CHECK(hidden() - 1 <= most);
  }
  CHECK(eventually([&] { return hidden() == 0; }));
  const Stats stats = counter.stats();
  CHECK(stats.applied == 3000);
  CHECK(stats.attempts < 600);
  CHECK(stats.pending == 0);

  ahead.take_ahead = -1;
  CHECK_THROWS_AS(Counter{ahead}, ConfigError);
}

TEST_CASE_FIXTURE(TakingAhead, "spare units go back by themselves, and at destruction") {
  std::optional<Counter> counter(ahead);
  (void)sell_until_ahead(*counter);
  SUBCASE("by themselves") {
    CHECK(eventually([&] { return hidden() == 0; }));
  }
  SUBCASE("at destruction") {
    counter.reset();
    CHECK(hidden() == 0);
  }
}

TEST_CASE_FIXTURE(TakingAhead, "a process's own calls count its spare units") {
  Counter counter(ahead);
  const TakeResult last = sell_until_ahead(counter);
  CHECK(counter.peek("A").available() == stock - sold);
  SUBCASE("a take of everything") { CHECK(counter.take("A", stock - sold).available() == 0); }
  SUBCASE("a lowered cell") {
    CHECK(counter.lower_to("A", 0).applied());
    CHECK(counter.take("A", 1).reason() == Reason::insufficient);
  }
  SUBCASE("an erased cell") {
    CHECK(counter.erase("A").applied());
    CHECK(counter.take("A", 1).reason() == Reason::not_seeded);
  }
  SUBCASE("a receipt") { CHECK(counter.put_back(last.receipt()).available() == stock - sold + 1); }
}

TEST_CASE_FIXTURE(TakingAhead, "spare units do not go back into a cell that was reloaded") {
  {
    Counter counter(ahead);
    (void)sell_until_ahead(counter);
    REQUIRE(observer.erase("A").applied());
    REQUIRE(observer.load("A", 7).applied());
  }
  CHECK(observer.peek("A").available() == 7);
}

TEST_CASE_FIXTURE(TakingAhead, "spare units go back once, though replies are lost") {
  Proxy proxy(options.servers[0]);
  ahead.servers = {proxy.address()};
  ahead.io_timeout = 300ms;
  {
    Counter counter(ahead);
    for (const Fate fate : {Fate::cut_reply, Fate::cut_request, Fate::drop_reply}) {
      (void)sell_until_ahead(counter);
      proxy.once("qty=", [=] { return fate; });
      CHECK(eventually([&] { return hidden() == 0; }));
    }
  }
  CHECK(hidden() == 0);
}

TEST_CASE_FIXTURE(TakingAhead, "spare units go back at exit, though the cache falters just then") {
  Proxy proxy(options.servers[0]);
  ahead.servers = {proxy.address()};
  {
    Counter counter(ahead);
    (void)sell_until_ahead(counter);
    SUBCASE("its connections are cut") {
      proxy.script([cuts = std::make_shared<std::atomic<int>>(0)](std::string_view request) {
        const bool reads = contains(request, "gets") || contains(request, "GET");
        return reads && !contains(request, "qty=") && ++*cuts <= 3 ? Fate::cut_request : Fate::pass;
      });
    }
    SUBCASE("a fetch is slow") {
      proxy.once("qty=", [] {
        std::this_thread::sleep_for(300ms);
        return Fate::pass;
      });
      for (int i = 0; i <= most; ++i, ++sold) counter.async_take("A", 1, {}, [](const auto&) {});
    }
  }
  CHECK(hidden() == 0);
}

TEST_CASE_FIXTURE(TakingAhead, "32 processes that take ahead sell exactly the stock") {
  constexpr Quantity on_sale = 10'000;
  REQUIRE(Counter(options).lower_to("A", on_sale).applied());
  ahead.take_ahead = 1024;
  struct Totals {
    std::atomic<Quantity> sold, wrong, writes;
  };
  const auto totals = shared_between_processes<Totals>();
  std::deque<Process> buyers;
  for (int i = 0; i < 32; ++i) {
    buyers.emplace_back([&] {
      Counter counter(ahead);
      // Another process may be holding the last units, so a refusal is not the end.
      const bool sold_out = eventually(
          [&] {
            TakeResult result;
            while ((result = counter.take("A", 1)).applied()) ++totals->sold;
            totals->wrong += result.effect() == Effect::in_doubt;
            return totals->sold >= on_sale;
          },
          120s);
      const Stats stats = counter.stats();
      totals->writes += static_cast<Quantity>(stats.attempts - stats.conflicts -
                                              stats.count(Reason::insufficient));
      return sold_out ? 0 : 1;
    });
  }
  for (Process& buyer : buyers) CHECK(buyer.wait() == 0);
  CHECK(totals->sold == on_sale);
  CHECK(totals->wrong == 0);
  CHECK(totals->writes < on_sale);
  CHECK(observer.peek("A").available() == 0);
}

TEST_CASE_FIXTURE(TakingAhead,
                  "a killed process hides no more than take_ahead, and its last take") {
  const auto taken = shared_between_processes<std::atomic<Quantity>>();
  Process seller([&] {
    Counter counter(ahead);
    while (counter.take("A", 1).applied()) ++*taken;
    return 1;
  });
  REQUIRE(eventually([&] { return *taken > 1000; }));
  seller.signal(SIGKILL);
  CHECK(seller.wait() == 128 + SIGKILL);
  sold = *taken;
  CHECK(hidden() >= 0);
  CHECK(hidden() <= most + 1);
}

TEST_CASE("a live sale that takes ahead raises no audit alarm") {
  const TempDir dir;
  const TableOptions sql{.database = dir / "shop.db", .timeout = 30s};
  CounterOptions options = cache_options();
  Counter auditor(options);
  (void)seed(sql, auditor, {{"A", 1'000'000}});
  options.take_ahead = 1024;
  Counter counter(options);
  StockTable table(sql);

  std::atomic<int> sales = 0;
  std::jthread sale([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (int i = 0; i < 20; ++i) CHECK(counter.take("A", 1).applied());
      CHECK(table.take("A", 20).applied());
      ++sales;
    }
  });
  REQUIRE(eventually([&] { return sales > 5; }));
  AuditReport report = audit(sql, auditor, {.repair = true, .settle = 3s});
  CHECK(report.found[AuditStatus::ok] + report.found[AuditStatus::moving] == 1);
  CHECK(report.repaired == 0);

  sale.request_stop();
  sale.join();
  report = audit(sql, auditor, {.settle = 5s});
  CHECK(report.found[AuditStatus::ok] == 1);
}

TEST_SUITE_END();
