// An answer is true when it is given, and one that is not retryable is the last word.

#include <future>

#include "integration/sale.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Sale, "confirms do not keep a process from seeing that a sale has reopened") {
  Inventory shop = open({{"A", 1000}});
  Inventory office = inventory();
  constexpr int holds = 40;
  for (int i = 0; i < holds; ++i) REQUIRE(shop.hold({std::to_string(i), {{"A", 1}}}, 1h).applied());
  const auto buy = [&] { return shop.sell({unique_name(), {{"A", 1}}, "", true}).reason(); };
  REQUIRE(office.set_rules("A", {.closes = office.now()}).applied());
  REQUIRE(buy() == Reason::closed);

  REQUIRE(office.set_rules("A", {}).applied());
  const auto stale_until = std::chrono::steady_clock::now() + 250ms;
  for (int i = 0; i < holds && std::chrono::steady_clock::now() <= stale_until; ++i) {
    REQUIRE(shop.confirm(std::to_string(i)).applied());
    std::this_thread::sleep_for(20ms);
  }
  CHECK(buy() == Reason::none);
}

TEST_CASE_FIXTURE(Sale, "a process that is selling notices a change of schema or of closing time") {
  Inventory shop = open({{"A", 1000}});
  const auto buy = [&] { return shop.sell({unique_name(), {{"A", 1}}, "buyer"}).reason(); };
  REQUIRE(shop.set_rules("A", {.per_buyer = 100}).applied());
  REQUIRE(buy() == Reason::none);
  SUBCASE("a later schema") {
    db.run("INSERT INTO stockcas_schema (version) VALUES (3)");
    CHECK(buy() == Reason::misconfigured);
  }
  SUBCASE("a sale that closed at the start of 1970") {
    REQUIRE(inventory().set_rules("A", {.per_buyer = 100, .closes = Time()}).applied());
    CHECK(buy() == Reason::closed);
  }
  CHECK(in_sql("A") == 999);
}

TEST_CASE_FIXTURE(Sale, "a peek sees its process's sale, though the cell was raised meanwhile") {
  Inventory shop = open({{"A", 5}});
  REQUIRE(shop.sell({"first", {{"A", 1}}}).applied());
  REQUIRE(both_have("A", 4));
  db.lock("A");
  auto slow = std::async(std::launch::async, [&] { return shop.sell({"slow", {{"A", 4}}}); });
  REQUIRE(eventually([&] { return counter.peek("A").available() == 0; }));
  // The units look leaked, because the cell has given them and SQL has not. They are restored.
  CHECK(shop.peek("A").available() == 4);
  CHECK(eventually([&] { return counter.peek("A").available() == 4; }));
  db.run("ROLLBACK");
  REQUIRE(slow.get().applied());
  CHECK(shop.peek("A").available() == 0);
  CHECK(shop.peek_many({"A"}).at(0).available() == 0);
  CHECK(both_have("A", 0));
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(Sale, "a slow commit does not keep a sale from opening") {
  seed({{"A", 5}});
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);
  const Time opens = shop.now() + 1s;
  REQUIRE(shop.set_rules("A", {.opens = opens}).applied());
  proxy.once("INSERT", [&] {
    std::this_thread::sleep_until(opens + 10ms);
    return Fate::pass;
  });
  REQUIRE(shop.restock("delivery", {{"A", 1}}).applied());
  CHECK(shop.sell({"1", {{"A", 1}}, "", true}).reason() == Reason::none);
}

TEST_CASE_FIXTURE(Sale, "a request from a dead process does not undo the refusal of its repeat") {
  Inventory heir = open({{"A", 1000}});
  REQUIRE(heir.set_rules("A", {.per_buyer = 999}).applied());
  sql.connections = 1;
  Proxy proxy(db.location());
  Inventory dead = inventory_through(proxy);
  for (const char* id : {"1", "2"}) REQUIRE(dead.sell({id, {{"A", 1}}, "early"}).applied());

  // Each of these gets the order refused, and then lets it succeed again.
  const Order order{"straggler", {{"A", 2}}, "buyer"};
  const auto repeat = [&](Reason refusal) { CHECK(heir.sell(order).reason() == refusal); };
  std::function<void()> meanwhile;
  SUBCASE("sold out") {
    meanwhile = [&] {
      CHECK(heir.sell({"rival", {{"A", 998}}, "rival"}).applied());
      repeat(Reason::insufficient);
      CHECK(heir.refund("rival").applied());
    };
  }
  SUBCASE("sold out, and seeded afresh") {
    meanwhile = [&] {
      CHECK(heir.sell({"rival", {{"A", 998}}, "rival"}).applied());
      repeat(Reason::insufficient);
      seed({{"A", 1000}}, {.overwrite = true});
    };
  }
  SUBCASE("closed") {
    meanwhile = [&] {
      CHECK(heir.set_rules("A", {.closes = Time()}).applied());
      repeat(Reason::closed);
      CHECK(heir.set_rules("A", {.per_buyer = 999}).applied());
    };
  }
  SUBCASE("over its limit") {
    REQUIRE(heir.restock("more", {{"A", 1000}}).applied());
    meanwhile = [&] {
      CHECK(heir.hold({"earlier", {{"A", 999}}, "buyer"}, 1h).applied());
      repeat(Reason::over_limit);
      CHECK(heir.cancel("earlier").applied());
    };
  }
  proxy.once("straggler", [&] {
    meanwhile();
    proxy.script([](auto) { return Fate::cut_request; });  // it sends nothing more
    return Fate::pass;
  });
  const std::uint64_t attempts = dead.stats().commits.attempts;
  dead.async_sell(order, {.timeout = 1s}, [](const OrderResult&) {});
  REQUIRE(eventually([&] { return dead.stats().commits.attempts > attempts; }));
  CHECK(!heir.order("straggler"));
}

TEST_CASE_FIXTURE(Sale, "a repeat is not refused while its first attempt is committing") {
  Inventory office = open({{"A", 1}});
  Proxy proxy(db.location());
  Inventory first = inventory_through(proxy);
  Latch sent;
  Latch lands;  // as when the commit waits for a standby
  proxy.once("INSERT", [&, landed = lands.opened()] {
    sent.open();
    landed.wait();
    return Fate::pass;
  });
  const Order order{"1", {{"A", 1}}};
  Answers answers;
  Time closes;
  REQUIRE(eventually([&] {  // on a busy machine, the sale may close before the order is decided
    closes = office.now() + 1s;
    REQUIRE(office.set_rules("A", {.closes = closes}).applied());
    first.async_sell(order, {}, answers.next());
    const auto is_sent = [&] { return sent.opened().wait_for(0s) == std::future_status::ready; };
    return eventually([&] { return is_sent() || first.stats().calls.pending == 0; }) && is_sent();
  }));

  sql.io_timeout = 400ms;
  Inventory second = inventory();
  std::this_thread::sleep_until(closes + 500ms);
  CHECK(second.peek("A").available() == 1);
  CHECK(second.sell(order, {.timeout = 400ms}).retryable());
  lands.open();
  CHECK(answers.wait()[Reason::none] == 1);
  CHECK(office.sell(order).replay());
}

TEST_CASE_FIXTURE(Sale, "an order that is left out of a slow transaction returns its units once") {
  seed({{"A", 5}, {"B", 5}});
  sql.connections = 1;
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);
  for (const char* sku : {"A", "B"}) REQUIRE(shop.set_rules(sku, {}).applied());  // both are scarce

  // While the worker is busy, an order takes a unit and queues, and a probe finds the sale shut.
  Latch busy;
  Latch idle;
  proxy.once("busy", [&, ended = idle.opened()] {
    busy.open();
    ended.wait();
    return Fate::pass;
  });
  Answers others;
  shop.async_cancel("busy", {}, others.next());
  busy.wait();
  Answers left_out;
  shop.async_sell({"left out", {{"A", 1}}, "", true}, {.timeout = 1s}, left_out.next());
  shop.async_sell({"slow", {{"B", 1}}}, {}, others.next());
  CHECK(eventually(
      [&] { return shop.stats().cache.applied == 2 && shop.stats().commits.pending > 1; }));
  CHECK(inventory().set_rules("A", {.opens = moment() + 1h}).applied());
  CHECK(shop.sell({"large", {{"A", 9}}}).reason() == Reason::not_open);

  proxy.once("slow", [&] {
    left_out.wait();
    return Fate::cut_request;
  });
  idle.open();
  CHECK(others.wait() == Reasons{{Reason::none, 2}});
  CHECK(eventually([&] { return shop.stats().cache.pending == 0; }));
  CHECK(counter.peek("A").available() == 5);
}

TEST_CASE_FIXTURE(Sale, "destruction waits for frozen servers once, and not for each in turn") {
  seed({{"A", 1000}, {"B", 5}});
  Proxy to_sql(db.location());
  Proxy to_cache(cache.servers.front());
  cache.servers = {to_cache.address()};
  cache.io_timeout = sql.io_timeout = 3s;
  Answers answers;
  std::optional<Inventory> shop = inventory_through(to_sql);
  REQUIRE(shop->sell({"first", {{"A", 1}, {"B", 1}}}).applied());
  REQUIRE(both_have("A", 999));

  // Pending calls are given two seconds in all. A request after that would begin a second wait.
  using Clock = std::chrono::steady_clock;
  std::atomic<Clock::time_point> last_request;
  for (Proxy* proxy : {&to_sql, &to_cache}) {
    proxy->script([&](std::string_view request) {
      if (request.size() > 6) last_request = Clock::now();  // a goodbye is shorter
      return Fate::drop_request;
    });
  }
  shop->async_peek_many({"C"}, {}, [](const auto&) {});
  for (const char* sku : {"A", "B"}) shop->async_sell({sku, {{sku, 1}}}, {}, answers.next());
  const Clock::time_point began = Clock::now();
  shop.reset();
  CHECK(last_request.load() < began + 2s);
  for (Proxy* proxy : {&to_sql, &to_cache}) proxy->script(nullptr);
}

TEST_SUITE_END();
