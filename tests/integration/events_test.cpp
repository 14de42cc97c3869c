// The outbox, from which a shop keeps its own tables in step.

#include <set>

#include "integration/sale.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

/// Each order's events, as "change>state " in the order in which they came.
using Stories = std::map<std::string, std::string>;

/// Reads and acknowledges all events, `limit` at a time.
Stories drain_events(Inventory& shop, std::size_t limit = 1000) {
  Stories stories;
  for (auto events = shop.events(limit); !events.empty(); events = shop.events(limit)) {
    REQUIRE(events.size() <= limit);
    for (const Event& event : events) {
      stories[event.order_id].append(to_string(event.change)).append(">");
      stories[event.order_id].append(to_string(event.state)).append(" ");
    }
    REQUIRE(shop.acknowledge(events).applied());
  }
  return stories;
}

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Sale, "events are off until they are enabled") {
  Inventory shop = open({{"A", 1000}});
  REQUIRE(shop.hold({"1", {{"A", 1}}}, 1h).applied());
  CHECK(contains(thrown<ConfigError>([&] { (void)shop.events(); }), "init --events"));
  CHECK(enable_events(sql));
  CHECK(!enable_events(sql));
  CHECK(shop.events().empty());
  REQUIRE(shop.confirm("1").applied());
  CHECK(drain_events(shop) == Stories{{"1", "confirm>sold "}});
}

TEST_CASE_FIXTURE(Sale, "every change of an order is an event, in order, and nothing else is") {
  Quantity stock = 0;
  SUBCASE("with plenty of stock") { stock = 1000; }
  SUBCASE("with little, on a user's table") {
    stock = 20;
    use_own_table();
  }
  Inventory shop = open({{"A", stock}, {"B", stock}, {"LAST", 1}});
  enable_events(sql);
  const auto twice = [](const auto& call) {
    REQUIRE(call().applied());
    REQUIRE(call().replay());
  };
  twice([&] { return shop.hold({"cart", {{"A", 1}, {"B", 1}}}, 1h); });
  twice([&] { return shop.amend("cart", "edit", {{"A", 3}}); });
  REQUIRE(shop.extend("cart", 2h).applied());
  twice([&] { return shop.confirm("cart"); });
  twice([&] { return shop.refund("cart", "broken", {{"A", 1}}, {}, Restock::no); });
  twice([&] { return shop.refund("cart"); });
  twice([&] { return shop.sell({"sale", {{"A", 1}}}); });
  twice([&] { return shop.hold({"dropped", {{"A", 1}}}, 1h); });
  twice([&] { return shop.cancel("dropped"); });
  twice([&] { return shop.cancel("tombstone"); });
  twice([&] { return shop.restock("delivery", {{"A", 1}}); });
  twice([&] { return shop.adjust("damage", {{"A", -1}}); });
  REQUIRE(!shop.sell({"refused", {{"A", 5000}}}).applied());
  REQUIRE(!shop.cancel("sale").applied());

  // Another process expires these: one because a buyer needs its unit, and one on request.
  REQUIRE(shop.hold({"unpaid", {{"LAST", 1}}}, 1h).applied());
  make_overdue("unpaid");
  REQUIRE(inventory().sell({"rival", {{"LAST", 1}}}).applied());
  REQUIRE(shop.hold({"late", {{"A", 1}}}, 1h).applied());
  make_overdue("late");
  REQUIRE(inventory().expire().applied());
  twice([&] { return shop.confirm_late("late"); });

  Stories stories = drain_events(shop, 4);
  CHECK(stories["cart"] ==
        "hold>held amend>held extend>held confirm>sold refund>sold refund>refunded ");
  CHECK(stories["sale"] == "sell>sold ");
  CHECK(stories["dropped"] == "hold>held cancel>cancelled ");
  CHECK(stories["tombstone"] == "cancel>cancelled ");
  CHECK(stories["unpaid"] == "hold>held expire>expired ");
  CHECK(stories["rival"] == "sell>sold ");
  CHECK(stories["late"] == "hold>held expire>expired confirm>sold ");
  CHECK(stories.size() == 7);
}

TEST_CASE_FIXTURE(Sale, "changes of one order that share a transaction are events of their own") {
  Inventory shop = open({{"A", 10}});
  enable_events(sql);
  REQUIRE(shop.hold({"1", {{"A", 5}}}, 1h).applied());
  REQUIRE(shop.confirm("1").applied());
  Answers refunds;
  db.lock("A");
  for (int i = 0; i < 5; ++i) {
    shop.async_refund("1", std::to_string(i), {{"A", 1}}, {}, refunds.next());
  }
  db.run("ROLLBACK");
  REQUIRE(refunds.wait() == Reasons{{Reason::none, 5}});
  CHECK(drain_events(shop)["1"] ==
        "hold>held confirm>sold refund>sold refund>sold refund>sold refund>sold refund>refunded ");
}

TEST_CASE_FIXTURE(Sale, "an event comes again until it is acknowledged, and its id is not reused") {
  Inventory shop = open({{"A", 10}});
  enable_events(sql);
  const Time start = moment();
  for (const char* id : {"1", "2", "3"}) REQUIRE(shop.sell({id, {{"A", 1}}, "Zoë"}).applied());
  const std::vector<Event> events = shop.events();
  REQUIRE(events.size() == 3);
  CHECK(events[0].buyer == "Zoë");
  CHECK(events[0].created_at > start);
  CHECK(events[0].created_at < moment());
  CHECK(inventory().events(1).at(0).id == events[0].id);

  CHECK(shop.acknowledge({}).applied());
  CHECK(shop.acknowledge({events[1]}).applied());
  CHECK(shop.acknowledge({events[1]}).applied());
  CHECK(drain_events(shop) == Stories{{"1", "sell>sold "}, {"3", "sell>sold "}});

  REQUIRE(shop.refund("1").applied());
  CHECK(shop.acknowledge(events).applied());  // by a reader that was slow
  CHECK(shop.events().at(0).id > events[2].id);
}

TEST_CASE_FIXTURE(Sale, "no event is missed once they are enabled under running processes") {
  seed({{"A", 100'000}, {"B", 100'000}});
  std::array shops{inventory(), inventory()};
  std::atomic<int> orders = 0;
  std::atomic<bool> enabled = false;
  std::mutex mutex;
  std::set<std::string> due;  // orders that began after events were enabled
  std::vector<std::jthread> buyers;
  for (int i = 0; i < 4; ++i) {
    buyers.emplace_back([&, i](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        const bool is_due = enabled;
        const std::string id = std::to_string(++orders);
        CHECK(shops[i % 2].hold({id, {{i < 2 ? "A" : "B", 1}}}, 1h).applied());
        CHECK(shops[i % 2].confirm(id).applied());
        const std::lock_guard lock(mutex);
        if (is_due) due.insert(id);
      }
    });
  }
  CHECK(eventually([&] { return orders > 20; }));
  enable_events(sql);
  enabled = true;

  // A reader follows the sale, although ids commit out of order.
  Stories stories;
  const auto follow = [&] {
    const std::vector<Event> events = shops[0].events();
    for (const Event& event : events) stories[event.order_id].append(to_string(event.state));
    CHECK(shops[0].acknowledge(events).applied());
    return events.size();
  };
  CHECK(eventually([&] {
    follow();
    return stories.size() > 100;
  }));
  buyers.clear();
  while (follow() > 0) continue;
  CHECK(due.size() > 50);
  for (const std::string& id : due) CHECK(stories[id] == "heldsold");
}

TEST_SUITE_END();
