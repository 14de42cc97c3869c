// While stock is plentiful, an order costs one round trip to SQL and does not wait for the cache.

#include "integration/sale.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

/// The fewest round trips that `call(id)` takes, over the ids "0" to "20". That leaves out a
/// statement's first use, and the reads that an inventory makes in the background.
template <class Call>
int fewest_round_trips(const Proxy& proxy, Call call) {
  std::vector<int> trips;
  for (int i = 0; i <= 20; ++i) {
    const int before = proxy.round_trips();
    const OrderResult result = call(std::to_string(i));
    trips.push_back(proxy.round_trips() - before);
    REQUIRE(result.reason() == Reason::none);
    REQUIRE(!result.replay());
  }
  return std::ranges::min(trips);
}

}  // namespace

TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(Sale, "a sale, a hold, its confirm and a limited sale take one round trip each") {
  SUBCASE("on our table") {}
  SUBCASE("on a user's table") { use_own_table(); }
  SUBCASE("with events on") {
    init(sql);
    enable_events(sql);
  }
  SUBCASE("with no cache") { cache.servers.clear(); }
  // The last of the 64 units sold or held here still leaves 64 to spare.
  seed({{"A", 128}, {"B", 128}, {"LIMITED", 128}}, {.create = true});
  sql.connections = 1;
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);
  REQUIRE(shop.set_rules("LIMITED", {.per_buyer = 1}).applied());
  REQUIRE(shop.sell({"first", {{"A", 1}, {"B", 1}, {"LIMITED", 1}}, "first"}).applied());

  using Id = const std::string&;
  const auto sale = [&](Id id) { return shop.sell({"sale " + id, {{"A", 1}}}); };
  const auto cart = [&](Id id) { return shop.sell({"cart " + id, {{"A", 1}, {"B", 2}}}); };
  const auto hold = [&](Id id) { return shop.hold({"hold " + id, {{"A", 1}}}, 1h); };
  const auto confirm = [&](Id id) { return shop.confirm("hold " + id); };
  const auto limited = [&](Id id) { return shop.sell({"limited " + id, {{"LIMITED", 1}}, id}); };
  CHECK(fewest_round_trips(proxy, sale) == 1);
  CHECK(fewest_round_trips(proxy, cart) == 1);
  CHECK(fewest_round_trips(proxy, hold) == 1);
  CHECK(fewest_round_trips(proxy, confirm) == 1);
  CHECK(fewest_round_trips(proxy, limited) == 1);
  CHECK(shop.stats().optimistic_commits > 5 * 10);
  CHECK(in_sql("A") == 64);
  CHECK(in_sql("B") == 85);
  CHECK(in_sql("LIMITED") == 106);
  CHECK(audit()["A"].ledger.value_or(LedgerTotals()).sold == 64);
}

TEST_CASE_FIXTURE(Sale, "a cart of SKUs that the process has never met takes one round trip") {
  on_either_table();
  std::vector<Line> catalogue;
  for (int i = 0; i <= 20; ++i) {
    for (const char* shelf : {"A", "B", "C"}) catalogue.push_back({shelf + std::to_string(i), 100});
  }
  seed(catalogue, {.create = true});
  sql.connections = 1;
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);
  REQUIRE(shop.ping().applied());
  CHECK(fewest_round_trips(proxy, [&](const std::string& id) {
          return shop.sell({id, {{"A" + id, 1}, {"B" + id, 2}, {"C" + id, 3}}});
        }) == 1);
  CHECK(shop.stats().optimistic_commits > 15);
  CHECK(shop.history("C20").at(0).balance == 97);
  CHECK(both_have("C20", 97));
}

TEST_CASE_FIXTURE(Sale, "a batch of calls that differ in every field commits optimistically") {
  init(sql);
  enable_events(sql);
  Inventory shop = open({{"A", 1000}, {"B", 1000}});
  for (const char* id : {"paid", "unpaid"}) REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());

  // Calls that are made in a callback wait for its worker, and so form one batch.
  std::atomic<int> applied = 0;
  std::atomic<std::uint64_t> before = 0;
  const auto count = [&](const OrderResult& result) { applied += result.applied(); };
  shop.async_sell({"first", {{"B", 1}}}, {}, [&](const OrderResult&) {
    before = shop.stats().optimistic_commits;
    shop.async_sell({"sale", {{"A", 2}, {"B", 3}}, "ann"}, {}, count);
    shop.async_hold({"short", {{"A", 4}}, "bob"}, 1h, {}, count);
    shop.async_hold({"long", {{"B", 5}}}, 2h, {}, count);
    shop.async_confirm("paid", {}, count);
    shop.async_cancel("unpaid", {}, count);
  });
  REQUIRE(eventually([&] { return applied == 5; }));
  CHECK(shop.stats().optimistic_commits == before + 1);
  CHECK(shop.history("A").back().balance == 993);
  CHECK(shop.history("B").back().balance == 991);
  const OrderRecord held = shop.order("long").value_or(OrderRecord());
  CHECK(held.expires_at == held.created_at + 2h);
  CHECK(held.buyer.empty());
  CHECK(shop.order("short").value_or(OrderRecord()).buyer == "bob");
  CHECK(shop.events().size() == 8);
}

TEST_CASE_FIXTURE(Sale, "a request that is delayed until after its call is answered never lands") {
  Inventory direct = open({{"A", 1000}});
  sql.connections = 1;
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);
  REQUIRE(shop.sell({"first", {{"A", 1}}}).applied());
  REQUIRE(shop.hold({"paid", {{"A", 1}}}, 1h).applied());
  REQUIRE(shop.confirm("paid").applied());
  REQUIRE(shop.hold({"unpaid", {{"A", 1}}}, 1h).applied());

  const CallOptions hurry{.timeout = 300ms};
  Delay delay(proxy);
  SUBCASE("a sale") { CHECK(shop.sell({"late", {{"A", 1}}}, hurry).retryable()); }
  SUBCASE("a hold") { CHECK(shop.hold({"late", {{"A", 1}}}, 1h, hurry).retryable()); }
  SUBCASE("a confirm") { CHECK(shop.confirm("unpaid", hurry).retryable()); }
  delay.end();
  // With one connection, this is sent only after the delayed request has been answered.
  REQUIRE(shop.sell({"last", {{"A", 1}}}).applied());
  CHECK(!direct.order("late"));
  CHECK(direct.order("unpaid").value_or(OrderRecord()).state == OrderState::held);
  CHECK(in_sql("A") == 996);
}

TEST_CASE_FIXTURE(Sale, "a request on an abandoned connection does not undo a final refusal") {
  Inventory rival = open({{"A", 1000}});
  sql.io_timeout = 1s;
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);
  REQUIRE(shop.sell({"first", {{"A", 1}}}).applied());
  REQUIRE(shop.sell({"second", {{"A", 1}}}).applied());

  // While the order is on its way, a rival takes all the stock.
  Latch arrival;
  proxy.once("straggler", [&, arrived = arrival.opened()] {
    CHECK(rival.sell({"rival", {{"A", 998}}}).applied());
    arrived.wait();
    return Fate::pass;
  });
  const Order order{"straggler", {{"A", 1}}};
  OrderResult result = shop.sell(order);
  while (result.retryable()) result = shop.sell(order);
  REQUIRE(result.reason() == Reason::insufficient);

  REQUIRE(rival.refund("rival").applied());
  arrival.open();
  // Nobody hears the server's answer, so there is no condition to wait on but the fault itself.
  CHECK(!eventually([&] { return rival.order("straggler").has_value(); }, 1s));
  CHECK(in_sql("A") == 998);
}

TEST_CASE_FIXTURE(Sale, "ping opens the connection that the first sale uses, and checks it") {
  seed({{"A", 1000}});
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);
  const int before = proxy.connections();
  REQUIRE(shop.ping().applied());
  const int opened = proxy.connections();
  CHECK(opened > before);
  CHECK(shop.sell({"1", {{"A", 1}}}).applied());
  CHECK(proxy.connections() == opened);

  proxy.script([](std::string_view) { return Fate::cut_request; });
  CHECK(shop.ping({.timeout = 300ms}).retryable());
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Sale, "ping checks the cache too, if there is one") {
  seed({{"A", 1}});
  cache.servers = {"127.0.0.1:" + std::to_string(free_port())};
  CHECK(inventory().ping().reason() == Reason::unavailable);
  cache.servers.clear();
  CHECK(inventory().ping().applied());
}

TEST_CASE_FIXTURE(Sale, "a sale from plenty does not wait for a frozen cache, and peek sees it") {
  seed({{"A", 1000}});
  Proxy proxy(cache.servers.front());
  cache.servers = {proxy.address()};
  Inventory shop = inventory();
  REQUIRE(shop.sell({"first", {{"A", 1}}}).applied());
  REQUIRE(shop.peek("A").available() == 999);

  Delay frozen(proxy);
  CHECK(shop.sell({"1", {{"A", 2}}}).applied());
  CHECK(shop.hold({"2", {{"A", 3}}}, 1h).applied());
  // Had they waited, the cache's calls would have run out of time.
  const Stats cache_calls = shop.stats().cache;
  CHECK(cache_calls.not_applied + cache_calls.in_doubt == 0);
  CHECK(frozen.begun());

  std::promise<std::vector<StockResult>> page;
  shop.async_peek_many({"A"}, {}, [&](auto results) { page.set_value(std::move(results)); });
  frozen.end();
  CHECK(page.get_future().get().at(0).available() == 994);
  CHECK(both_have("A", 994));
}

TEST_CASE_FIXTURE(Sale, "a process's own peek sees each of its sales, from plenty down to none") {
  Inventory shop = open({{"A", 100}});
  for (Quantity left = 99; left >= 0; --left) {
    REQUIRE(shop.sell({std::to_string(left), {{"A", 1}}}).applied());
    REQUIRE(shop.peek("A").available() == left);
  }
}

TEST_CASE_FIXTURE(Sale, "an order is judged by what is true, whatever its process last knew") {
  on_either_table();
  Inventory shop = open({{"A", 1000}});
  Inventory other = inventory();
  const auto sell = [&](const std::string& buyer) {
    return shop.sell({unique_name(), {{"A", 1}}, buyer}).reason();
  };
  // Leaves `shop` sure that A is plentiful and has no rules.
  const auto lull = [&] {
    REQUIRE(other.set_rules("A", {}).applied());
    REQUIRE(eventually([&] { return sell("regular") == Reason::none; }));
    REQUIRE(sell("regular") == Reason::none);
  };

  lull();
  REQUIRE(other.set_rules("A", {.closes = moment() - 1h}).applied());
  CHECK(sell("x") == Reason::closed);
  lull();
  REQUIRE(other.set_rules("A", {.opens = moment() + 1h}).applied());
  CHECK(sell("x") == Reason::not_open);
  lull();
  REQUIRE(other.set_rules("A", {.per_buyer = 1}).applied());
  CHECK(sell("regular") == Reason::over_limit);
  CHECK(sell("") == Reason::buyer_required);
  CHECK(sell("x") == Reason::none);
  REQUIRE(other.sell({"elsewhere", {{"A", 1}}, "y"}).applied());
  CHECK(sell("y") == Reason::over_limit);

  lull();
  CHECK(shop.sell({"elsewhere", {{"A", 1}}, "y"}).replay());
  CHECK(shop.sell({"elsewhere", {{"A", 2}}, "y"}).reason() == Reason::id_conflict);
  for (const char* id : {"cancelled", "overdue", "amended", "confirmed"}) {
    REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());
  }
  REQUIRE(other.cancel("cancelled").applied());
  make_overdue("overdue");
  REQUIRE(other.amend("amended", "edit", {{"A", 5}}).applied());
  REQUIRE(other.confirm("confirmed").applied());
  CHECK(shop.confirm("cancelled").reason() == Reason::cancelled);
  CHECK(shop.confirm("overdue").reason() == Reason::expired);
  CHECK(shop.confirm("amended").applied());
  CHECK(shop.confirm("confirmed").replay());
  CHECK(lines_of(shop, "amended") == std::vector<OrderLine>{{"A", 5}});

  lull();
  const Quantity left = 1000 - 10 - 1 - 1 - 5 - 1;
  CHECK(both_have("A", left));
  db.run("UPDATE " + stock_table() + " SET " + sql.quantity_column + " = 0");
  CHECK(sell("x") == Reason::insufficient);
}

TEST_CASE_FIXTURE(Sale, "a cell is lowered when SQL refuses an order that did not wait for it") {
  Inventory shop = open({{"A", 1000}});
  REQUIRE(shop.sell({"1", {{"A", 1}}}).applied());
  db.run("UPDATE stockcas_stock SET available = 0");
  CHECK(shop.sell({"2", {{"A", 1}}}).reason() == Reason::insufficient);
  CHECK(both_have("A", 0));
}

TEST_SUITE_END();
