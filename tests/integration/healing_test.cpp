// Inventory under crowds and faults, on each database.

#include <malloc.h>

#include <csignal>

#include "support/no_threads.hpp"
#include "support/proxy.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

Order fresh(const std::string& sku, Quantity quantity = 1) {
  return {.id = unique_name(), .lines = {{sku, quantity}}, .first_attempt = true};
}

/// Sends `count` orders, a few thousand at a time, and waits for their answers.
template <class MakeOrder>
void crowd(Inventory& shop, int count, MakeOrder make_order) {
  for (int i = 0; i < count; ++i) {
    shop.async_sell(make_order(std::to_string(i)), {.timeout = 1min}, [](const OrderResult&) {});
    if (i % 1000 == 0) eventually([&] { return shop.stats().calls.pending < 4000; });
  }
  REQUIRE(eventually([&] { return shop.stats().calls.pending == 0; }));
}

/// Sends `order` among ten new ones for A, most of them to be decided in the same transaction.
OrderResult sell_in_crowd(Shop& fixture, Inventory& shop, Order order) {
  fixture.db.lock("A");
  shop.async_sell(fresh("A"), {}, [](const OrderResult&) {});  // keeps the worker waiting
  CHECK(eventually([&] { return shop.stats().commits.pending == 1; }));
  auto result = std::async(std::launch::async, [&] { return shop.sell(order); });
  CHECK(eventually([&] { return shop.stats().commits.pending == 2; }));
  for (int i = 0; i < 9; ++i) shop.async_sell(fresh("A"), {}, [](const OrderResult&) {});
  CHECK(eventually([&] { return shop.stats().commits.pending == 11; }));
  fixture.db.run("ROLLBACK");
  CHECK(eventually([&] { return shop.stats().calls.pending == 0; }));
  return result.get();
}

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Shop, "a crowd shares transactions, and first attempts that lose run no SQL") {
  Inventory shop = open({{"A", 1000}});
  crowd(shop, 20'000, [](const std::string& id) { return Order{id, {{"A", 1}}, "", true}; });
  const InventoryStats stats = shop.stats();
  CHECK(stats.calls.applied == 1000);
  CHECK(stats.calls.count(Reason::insufficient) == 19'000);
  CHECK(stats.commits.attempts < 200);
  CHECK(stats.sql_statements < 2000);
  CHECK(db.number("SELECT COUNT(*) FROM stockcas_orders") == 1000);
  CHECK(both_have("A", 0));
}

TEST_CASE_FIXTURE(Shop, "an id that was used before is known in a crowd of new ones") {
  Inventory shop = open({{"A", 100}, {"B", 1}});
  REQUIRE(shop.sell({"old", {{"A", 1}, {"B", 1}}}).applied());
  REQUIRE(shop.cancel("dead").applied());
  REQUIRE(both_have("B", 0));
  REQUIRE(counter.raise_to("B", 1).applied());  // so that the cache admits the retry
  Order order{"old", {{"A", 1}, {"B", 1}}};
  Reason expected = Reason::none;
  SUBCASE("a replay, with stock left") { db.run("UPDATE stockcas_stock SET available = 99"); }
  SUBCASE("a replay, with a row gone") { db.run("DELETE FROM stockcas_stock WHERE sku = 'B'"); }
  SUBCASE("other content") {
    order.lines.pop_back();
    expected = Reason::id_conflict;
  }
  SUBCASE("a tombstone") {
    order = {"dead", {{"A", 1}}};
    expected = Reason::cancelled;
  }
  const OrderResult result = sell_in_crowd(*this, shop, order);
  CHECK(result.reason() == expected);
  CHECK(result.replay() == (expected == Reason::none));
  CHECK(both_have("A", 99 - 10));
}

TEST_CASE_FIXTURE(Shop, "losers take no lock") {
  Inventory shop = open({{"A", 1}, {"later", 5}});
  REQUIRE(shop.sell({"won", {{"A", 1}}}).applied());
  REQUIRE(shop.set_rules("later", {.opens = std::chrono::system_clock::now() + 1h}).applied());
  REQUIRE(shop.sell({"first", {{"later", 1}}}).reason() == Reason::not_open);
  REQUIRE(shop.sell({"first typo", {{"C", 1}}}).reason() == Reason::not_seeded);
  const std::uint64_t commits = shop.stats().commits.attempts;
  CHECK(shop.sell({"early", {{"later", 1}}}).reason() == Reason::not_open);
  db.lock("A");
  CHECK(shop.sell({"lost", {{"A", 1}}}).reason() == Reason::insufficient);
  CHECK(shop.sell({"won", {{"A", 1}}}).replay());
  CHECK(shop.sell({"typo", {{"B", 1}}}).reason() == Reason::not_seeded);
  CHECK(shop.stats().commits.attempts == commits);
  db.run("ROLLBACK");
}

TEST_CASE_FIXTURE(Shop, "an evicted cell is loaded again from SQL") {
  Inventory shop = open({{"A", 5}, {"B", 5}});
  REQUIRE(shop.sell(fresh("A")).applied());
  REQUIRE(counter.erase("A").applied());
  REQUIRE(counter.erase("B").applied());
  CHECK(shop.sell(fresh("A")).applied());
  CHECK(shop.peek("B").available() == 5);
  CHECK(both_have("A", 3));
  CHECK(both_have("B", 5));
  CHECK(shop.peek("C").reason() == Reason::not_seeded);
}

TEST_CASE_FIXTURE(Shop, "a cache that admits too many oversells nothing, and is lowered") {
  Inventory shop = open({{"A", 2}});
  REQUIRE(counter.raise_to("A", 100).applied());
  in_threads(10, [&](int) { (void)shop.sell(fresh("A")); });
  CHECK(shop.stats().calls.applied == 2);
  CHECK(both_have("A", 0));

  REQUIRE(eventually([&] { return shop.stats().cache.pending == 0; }));
  REQUIRE(counter.raise_to("A", 100).applied());
  db.run("DELETE FROM stockcas_stock");
  CHECK(shop.sell(fresh("A")).reason() == Reason::not_seeded);
  CHECK(shop.peek("A").reason() == Reason::not_seeded);
  CHECK(counter.peek("A").available() == 0);
}

TEST_CASE_FIXTURE(Shop, "an order leaves its cell right at once, with no healing") {
  Quantity left = 0;
  SUBCASE("when it takes from the cell") { left = 10; }
  SUBCASE("when the cell follows it") { left = 1000; }
  Inventory shop = open({{"A", left}});
  REQUIRE(shop.set_rules("A", {}).applied());  // so that it knows the stock
  const auto cell = [&] {
    (void)shop.peek("A");  // which comes after the inventory's own writes
    return counter.peek("A").available();
  };
  REQUIRE(shop.sell({"1", {{"A", 3}}}).applied());
  CHECK(cell() == left - 3);
  REQUIRE(shop.sell({"1", {{"A", 3}}}).replay());
  CHECK(cell() == left - 3);
  db.run("UPDATE stockcas_stock SET available = 2");
  REQUIRE(shop.sell({"2", {{"A", 3}}}).reason() == Reason::insufficient);
  CHECK(cell() == 2);
}

TEST_CASE_FIXTURE(Shop, "a listing page shows units that other code has added to a row") {
  Inventory shop = open({{"A", 5}});
  db.run("UPDATE stockcas_stock SET available = 50");
  CHECK(eventually([&] { return shop.peek("A").available() == 50; }));
}

TEST_CASE_FIXTURE(
    Shop, "a unit lost by a killed process shows as low, and sells again with no operator") {
  seed({{"A", 1}});
  counter = Counter(cache);  // ends its threads before the fork
  Process buyer([&] { return Counter(cache).take("A", 1).applied() ? raise(SIGKILL) : 1; });
  REQUIRE(buyer.wait() == 128 + SIGKILL);
  CHECK(audit()["A"].status == AuditStatus::low);
  Inventory shop = inventory();
  SUBCASE("at once, to an order that may be a retry") {
    CHECK(shop.sell({"1", {{"A", 1}}}).applied());
  }
  SUBCASE("soon, to first attempts") {
    CHECK(eventually([&] { return shop.sell(fresh("A")).applied(); }));
  }
  CHECK(both_have("A", 0));
}

TEST_CASE_FIXTURE(Shop, "a SKU that reads as empty finds outside stock and overdue holds") {
  Inventory shop = open({{"A", 0}, {"B", 1}});
  REQUIRE(shop.hold(fresh("B"), 1ms).applied());
  db.run("UPDATE stockcas_stock SET available = 50 WHERE sku = 'A'");
  CHECK(eventually([&] { return shop.peek("A").available() == 50; }));
  CHECK(eventually([&] { return shop.peek("B").available() == 1; }));
}

TEST_CASE_FIXTURE(Shop, "a cell that was raised over a slow commit comes down again") {
  Inventory shop = open({{"A", 1}});
  db.lock("A");
  shop.async_sell(fresh("A"), {}, [](const OrderResult&) {});
  REQUIRE(eventually([&] { return shop.stats().commits.pending == 1; }));
  CHECK(shop.peek("A").available() == 1);  // the cell is empty, but the unit is not sold yet
  REQUIRE(eventually([&] { return counter.peek("A").available() == 1; }));
  db.run("ROLLBACK");
  REQUIRE(eventually([&] { return shop.stats().calls.applied == 1; }));
  CHECK(both_have("A", 0));
}

TEST_CASE_FIXTURE(Shop, "a cell that has missed a killed process's sales comes down") {
  Inventory shop = open({{"A", 1000}});
  db.run("UPDATE stockcas_stock SET available = 970");
  for (int i = 0; i < 20; ++i) REQUIRE(shop.sell(fresh("A")).applied());
  CHECK(both_have("A", 950));
}

TEST_CASE_FIXTURE(Shop, "sales go on while the cache is dead, frozen or off") {
  Server memcached("memcached");
  cache.servers = {memcached.address()};
  counter = Counter(cache);
  seed({{"A", 4}});
  cache.io_timeout = 200ms;
  Inventory shop = inventory();
  memcached.freeze();
  CHECK(shop.sell(fresh("A")).applied());
  memcached.kill();
  CHECK(shop.sell(fresh("A")).applied());
  CHECK(shop.sell(fresh("A", 3)).reason() == Reason::insufficient);
  CHECK(Inventory({.sql = sql}).sell(fresh("A")).applied());
  memcached.start();
  CHECK(eventually(
      [&] { return shop.peek("A").available() == 1 && counter.peek("A").available() == 1; }));
}

TEST_CASE_FIXTURE(Shop, "an order that runs out of time behind a lock never lands") {
  sql.max_pending = 2;
  Inventory shop = open({{"A", 5}});
  db.lock("A");
  CHECK(shop.sell(fresh("A"), {.timeout = 300ms}).effect() == Effect::not_applied);
  for (int i = 0; i < 2; ++i) shop.async_sell(fresh("A"), {}, [](const OrderResult&) {});
  CHECK(shop.sell(fresh("A")).reason() == Reason::overloaded);
  db.run("ROLLBACK");
  CHECK(eventually([&] { return shop.stats().calls.applied == 2; }));
  CHECK(db.available("A") == 3);
}

TEST_CASE_FIXTURE(Shop, "destruction answers every pending order, truthfully") {
  std::atomic<int> answers = 0;
  std::atomic<int> sold = 0;
  {
    Inventory shop = open({{"A", 1000}});
    for (int i = 0; i < 500; ++i) {
      shop.async_sell(fresh("A"), {}, [&](const OrderResult& result) {
        ++answers;
        sold += result.applied();
      });
    }
  }
  CHECK(answers == 500);
  CHECK(db.available("A") == 1000 - sold);
}

TEST_CASE_FIXTURE(Shop, "an inventory can be destroyed inside a callback of another") {
  seed({{"A", 5}});
  std::optional<Inventory> second = inventory();
  Inventory first = inventory();
  REQUIRE(first.set_rules("A", {.closes = std::chrono::system_clock::now() - 1h}).applied());

  // An order that is known to be too late is answered on its caller's thread. Inside a callback,
  // that answer has to wait until the callback returns.
  REQUIRE(first.sell(fresh("A")).reason() == Reason::closed);
  REQUIRE(second->sell(fresh("A")).reason() == Reason::closed);
  const auto sell_and_destroy = [&](const std::string& sku, CallOptions call, Reason expected) {
    std::atomic<Reason> reason = Reason::none;
    first.async_sell(fresh("A"), {}, [&](const OrderResult&) {
      second->async_sell(fresh(sku), call,
                         [&](const OrderResult& late) { reason = late.reason(); });
      second.reset();
    });
    CHECK(eventually([&] { return reason == expected; }));
  };

  SUBCASE("with an order that is too late") { sell_and_destroy("A", {}, Reason::closed); }
  SUBCASE("with an order that a stage refuses at once") {
    sell_and_destroy("B", {.timeout = 0ms}, Reason::timed_out);
  }
}

TEST_CASE_FIXTURE(Shop, "a sale is answered when no thread can be started, and made once one can") {
  Inventory shop = open({{"A", 5}});
  {
    const NoThreads no_threads;
    const OrderResult result = shop.sell({"1", {{"A", 1}}});
    CHECK(result.effect() == Effect::not_applied);
    CHECK(result.reason() == Reason::unavailable);
    CHECK(contains(result.detail(), "thread"));
  }
  CHECK(shop.sell({"1", {{"A", 1}}}).applied());
  CHECK(both_have("A", 4));
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(Shop, "a locked row holds up no order for another SKU") {
  Inventory shop = open({{"A", 5}, {"B", 5}});
  db.lock("A");
  shop.async_sell(fresh("A"), {}, [](const OrderResult&) {});
  CHECK(shop.sell(fresh("B")).applied());
  CHECK(shop.stats().calls.pending == 1);

  // From now on, new orders for A stay out of the way too.
  const std::uint64_t lock_timeouts = shop.stats().commits.conflicts;
  for (int i = 0; i < 4; ++i) {
    shop.async_sell(fresh("A"), {}, [](const OrderResult&) {});
    CHECK(shop.sell(fresh("B")).applied());
  }
  CHECK(shop.stats().commits.conflicts < lock_timeouts + 4);
  db.run("ROLLBACK");
  CHECK(eventually([&] { return db.available("A") == 0; }));
}

TEST_CASE_FIXTURE(Shop, "an order lands once, wherever its transaction is cut") {
  Quantity left = 50;
  int round_trips = 2;
  SUBCASE("under the lock") {}
  SUBCASE("optimistically") {
    left = 5000;
    round_trips = 1;
  }
  seed({{"A", left}});
  Proxy proxy(db.location());
  sql.database = proxy.address();
  sql.connections = 1;
  Inventory shop = inventory();
  for (const Fate fate : {Fate::cut_request, Fate::cut_reply}) {
    for (int cut = 1; cut <= round_trips; ++cut) {
      // Connected, with everything prepared, and past the pause that follows a failed guess.
      for (int i = 0; i < 3; ++i) REQUIRE(shop.sell(fresh("A")).applied());
      proxy.script([=, seen = std::make_shared<std::atomic<int>>()](std::string_view request) {
        const bool in_transaction = *seen > 0 || contains(request, "order to cut");
        return in_transaction && ++*seen == cut ? fate : Fate::pass;
      });
      CHECK(shop.sell({"order to cut " + std::to_string(left), {{"A", 1}}}).applied());
      CHECK(both_have("A", left -= 4));
    }
  }
  CHECK(shop.stats().replays == 1);  // the one whose COMMIT got through
}

TEST_CASE_FIXTURE(
    Shop, "an order is in doubt only if the rerun fails too, and repeating it settles that") {
  seed({{"A", 5}});
  Proxy proxy(db.location());
  sql.database = proxy.address();
  Inventory shop = inventory();
  proxy.once("INSERT", [&] {
    proxy.script([](auto) { return Fate::cut_request; });
    return Fate::cut_reply;
  });
  CHECK(shop.sell({"1", {{"A", 1}}}, {.timeout = 2s}).effect() == Effect::in_doubt);
  proxy.script(nullptr);
  CHECK(eventually([&] { return shop.sell({"1", {{"A", 1}}}).replay(); }));
  CHECK(both_have("A", 4));
}

TEST_CASE_FIXTURE(Shop, "a client that freezes with the row locked is thrown off") {
  seed({{"A", 5}});
  Proxy proxy(db.location());
  Inventory healthy = inventory();
  sql.database = proxy.address();
  sql.io_timeout = 1s;
  Inventory frozen = inventory();
  Latch locked;
  Latch thaw;
  proxy.once("INSERT", [&, thawed = thaw.opened()] {
    locked.open();
    thawed.wait();
    return Fate::cut_request;
  });
  frozen.async_sell(fresh("A"), {}, [](const OrderResult&) {});
  locked.wait();
  CHECK(healthy.sell(fresh("A")).applied());
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("memory");

TEST_CASE_FIXTURE(Shop, "a million distinct unknown SKUs do not grow memory without bound") {
  Inventory shop = open({{"A", 1}});
  // The library's tables fill and are emptied in turn, so only their peaks can be compared.
  const auto peak_heap = [&](int from, int to) {
    std::size_t peak = 0;
    for (int first = from; first < to; first += 5000) {
      crowd(shop, 5000, [&](const std::string& number) {
        const std::string id = std::to_string(first) + "+" + number;
        return Order{id, {{"unknown " + id, 1}}, "", true};
      });
      peak = std::max(peak, mallinfo2().uordblks + mallinfo2().hblkhd);
    }
    return peak;
  };
  const std::size_t warm = peak_heap(0, 100'000);
  CHECK(peak_heap(100'000, 1'000'000) < warm + (std::size_t{16} << 20));
  CHECK(shop.stats().calls.not_applied == 1'000'000);
}

TEST_SUITE_END();
