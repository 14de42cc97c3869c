// Inventory's contract for orders, on each database.

#include "support/shop.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

Time now() { return std::chrono::system_clock::now(); }

void outlast(const OrderResult& hold) {
  REQUIRE(hold.applied());
  std::this_thread::sleep_until(hold.expires_at().value_or(Time()) + 20ms);
}

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Shop, "of ten buyers for one unit, exactly one wins") {
  Inventory shop = open({{"A", 1}});
  in_threads(10, [&](int i) { (void)shop.sell({std::to_string(i), {{"A", 1}}}); });
  CHECK(shop.stats().calls.applied == 1);
  CHECK(shop.stats().calls.count(Reason::insufficient) == 9);
  CHECK(both_have("A", 0));
}

TEST_CASE_FIXTURE(Shop,
                  "all the stock can be bought, no more can, and a refusal leaves the id free") {
  Inventory shop = open({{"A", 5}, {"B", 2}});
  CHECK(shop.sell({"1", {{"A", 5}}}).state() == OrderState::sold);
  CHECK(both_have("A", 0));
  CHECK(shop.sell({"2", {{"B", 3}}}).reason() == Reason::insufficient);
  CHECK(both_have("B", 2));
  CHECK(shop.sell({"2", {{"B", 2}}}).applied());
}

TEST_CASE_FIXTURE(Shop, "a bad order throws, and changes nothing") {
  Inventory shop = open({{"A", 5}});
  for (const Order& order :
       std::vector<Order>{{"1", {{"A", 0}}},
                          {"1", {{"A", -5}}},
                          {"", {{"A", 1}}},
                          {"1", {}},
                          {"1", {{"A", 1}}, "a\nb"},
                          {"1", {{"A", INT64_MAX}, {"A", 1}}},
                          {"1", std::vector<Line>(limits::cart_lines + 1, {"A", 1})}}) {
    CHECK_THROWS_AS((void)shop.sell(order), std::invalid_argument);
  }
  CHECK_THROWS_AS((void)shop.hold({"1", {{"A", 1}}}, 0s), std::invalid_argument);
  CHECK(both_have("A", 5));
}

TEST_CASE_FIXTURE(Shop, "one id sent twice at once is deducted once, and both are told it stands") {
  seed({{"A", 20}});
  std::array shops{inventory(), inventory()};
  for (int i = 0; i < 20; ++i) {
    std::atomic<int> replays = 0;
    in_threads(2, [&](int thread) {
      const OrderResult result = shops[thread].sell({std::to_string(i), {{"A", 1}}});
      CHECK(result.applied());
      replays += result.replay();
    });
    CHECK(replays == 1);
  }
  CHECK(db.available("A") == 0);
}

TEST_CASE_FIXTURE(Shop, "one id with other content is a conflict, even across SKUs and processes") {
  seed({{"A", 50}, {"B", 50}});
  std::array shops{inventory(), inventory()};
  for (int i = 0; i < 20; ++i) {
    in_threads(2, [&](int thread) {
      const OrderResult result =
          shops[thread].sell({std::to_string(i), {{thread == 0 ? "A" : "B", 1}}});
      CHECK((result.applied() || result.reason() == Reason::id_conflict));
    });
  }
  CHECK(db.number("SELECT SUM(available) FROM stockcas_stock") == 80);
  REQUIRE(shops[0].hold({"h", {{"A", 1}}, "x"}, 1h).applied());
  CHECK(shops[0].hold({"h", {{"A", 1}}, "y"}, 1h).reason() == Reason::id_conflict);
  CHECK(shops[0].sell({"h", {{"A", 1}}, "x"}).reason() == Reason::id_conflict);
}

TEST_CASE_FIXTURE(Shop, "a replay carries the order's state, even after sell-out") {
  Inventory shop = open({{"A", 1}});
  const Order order{"1", {{"A", 1}}};
  REQUIRE(!shop.sell(order).replay());
  CHECK(shop.sell(order).applied());
  CHECK(shop.sell(order).replay());
  REQUIRE(shop.refund("1").applied());
  const OrderResult ended = shop.sell(order);
  CHECK(ended.reason() == Reason::refunded);
  CHECK(ended.replay());
  CHECK(both_have("A", 1));
}

TEST_CASE_FIXTURE(Shop, "a cart is all or nothing, names the line at fault, and adds up repeats") {
  Inventory shop = open({{"A", 2}, {"B", 1}});
  CHECK(shop.sell({"1", {{"B", 1}, {"A", 1}, {"B", 1}}}).sku() == "B");
  const OrderResult unknown = shop.sell({"1", {{"A", 1}, {"C", 1}}});
  CHECK(unknown.reason() == Reason::not_seeded);
  CHECK(unknown.sku() == "C");
  CHECK(both_have("A", 2));
  CHECK(both_have("B", 1));
  CHECK(shop.sell({"1", {{"A", 1}, {"A", 1}}}).applied());
  CHECK(shop.sell({"1", {{"A", 2}}}).replay());
}

TEST_CASE_FIXTURE(Shop, "carts that race in opposite orders both finish, and neither is partial") {
  seed({{"A", 31}, {"B", 40}});
  std::atomic<int> sold = 0;
  in_threads(2, [&](int thread) {
    Inventory shop = inventory();
    std::vector<Line> lines{{"A", 1}, {"B", 1}};
    if (thread == 1) std::swap(lines[0], lines[1]);
    for (int i = 0; i < 20; ++i)
      sold += shop.sell({std::to_string(thread * 100 + i), lines}).applied();
  });
  CHECK(sold == 31);
  CHECK(db.available("B") == 9);
}

TEST_CASE_FIXTURE(Shop, "a hold is confirmed, extended or cancelled, each safely twice") {
  Inventory shop = open({{"A", 10}});
  const OrderResult held = shop.hold({"1", {{"A", 3}}, "x"}, 1min);
  CHECK(held.state() == OrderState::held);
  CHECK(shop.extend("1", 1s).expires_at() == held.expires_at());
  CHECK(shop.extend("1", 1h).expires_at() > now() + 50min);
  CHECK(shop.refund("1").reason() == Reason::not_sold);
  CHECK(!shop.confirm("1").replay());
  CHECK(shop.confirm("1").replay());
  CHECK(shop.cancel("1").reason() == Reason::already_sold);

  REQUIRE(shop.hold({"2", {{"A", 4}}}, 1min).applied());
  in_threads(2, [&](int) { CHECK(inventory().cancel("2").applied()); });
  CHECK(shop.confirm("2").reason() == Reason::cancelled);
  CHECK(shop.confirm("3").reason() == Reason::unknown_order);
  CHECK(both_have("A", 7));
}

TEST_CASE_FIXTURE(Shop, "cancelling an unknown id keeps a delayed sale from landing") {
  Inventory shop = open({{"A", 1}});
  CHECK(shop.cancel("1").state() == OrderState::cancelled);
  CHECK(shop.sell({"1", {{"A", 1}}}).reason() == Reason::cancelled);
  CHECK(both_have("A", 1));
}

TEST_CASE_FIXTURE(
    Shop, "a last unit that is never paid goes to the next buyer, and a late confirm fails") {
  Inventory shop = open({{"A", 1}});
  outlast(shop.hold({"1", {{"A", 1}}}, 30ms));
  SUBCASE("with the confirm first") { CHECK(shop.confirm("1").reason() == Reason::expired); }
  SUBCASE("with the buyer first") {}
  CHECK(shop.sell({"2", {{"A", 1}}}).applied());
  CHECK(shop.confirm("1").reason() == Reason::expired);
  CHECK(db.available("A") == 0);
}

TEST_CASE_FIXTURE(Shop, "more overdue holds than one batch are all released") {
  Inventory shop = open({{"A", 300}, {"B", 1}});
  REQUIRE(shop.hold({"live", {{"B", 1}}}, 1h).applied());
  for (int i = 0; i < 300; ++i)
    shop.async_hold({std::to_string(i), {{"A", 1}}}, 1h, {}, [](const OrderResult&) {});
  REQUIRE(eventually([&] { return shop.stats().calls.applied == 301; }));
  db.run("UPDATE stockcas_orders SET expires_at = 1 WHERE id <> 'live'");
  SUBCASE("by expire") {
    CHECK(shop.expire().released().size() == 300);
    CHECK(shop.expire().released().empty());
    CHECK(both_have("A", 300));
  }
  SUBCASE("by a buyer who needs them") { CHECK(shop.sell({"all", {{"A", 300}}}).applied()); }
  SUBCASE("by a crowd, of whom none hears sold out") {
    for (int i = 0; i < 300; ++i) {
      shop.async_sell({"new " + std::to_string(i), {{"A", 1}}}, {}, [](const OrderResult&) {});
    }
    REQUIRE(eventually([&] { return shop.stats().calls.pending == 0; }));
    CHECK(shop.stats().calls.not_applied == 0);
  }
  SUBCASE("by themselves, once another SKU runs short") {
    CHECK(eventually([&] { return shop.peek("B").available() == 0 && db.available("A") >= 256; }));
    CHECK(shop.expire().applied());
  }
  CHECK(eventually([&] { return shop.stats().holds_expired == 300; }));
  CHECK(shop.confirm("live").applied());
}

TEST_CASE_FIXTURE(Shop, "one SKU's backlog of overdue holds hides none of another's") {
  seed({{"A", 301}, {"B", 1}});
  Inventory shop({.sql = sql});
  in_threads(20, [&](int thread) {
    for (int i = thread; i < 300; i += 20) {
      CHECK(shop.hold({std::to_string(i), {{"A", 1}}}, 1h).applied());
    }
  });
  REQUIRE(shop.hold({"last", {{"B", 1}}}, 1h).applied());
  const Order cart{"cart", {{"A", 1}, {"B", 1}}};
  SUBCASE("so an overdue one is found") {
    db.run("UPDATE stockcas_orders SET expires_at = CASE id WHEN 'last' THEN 2 ELSE 1 END");
    CHECK(shop.sell(cart).reason() == Reason::none);
  }
  SUBCASE("and with none, the refusal does not wait for the backlog") {
    db.run("UPDATE stockcas_orders SET expires_at = 1 WHERE id <> 'last'");
    db.lock("A");
    CHECK(shop.sell(cart).reason() == Reason::insufficient);
    db.run("ROLLBACK");
  }
}

TEST_CASE_FIXTURE(Shop, "a full queue does not keep out the release that it waits for") {
  sql.max_pending = 1;
  Inventory shop = open({{"A", 1}});
  REQUIRE(shop.hold({"unpaid", {{"A", 1}}}, 1h).applied());
  db.run("UPDATE stockcas_orders SET expires_at = 1");
  CHECK(shop.sell({"next", {{"A", 1}}}).reason() == Reason::none);
}

TEST_CASE_FIXTURE(Shop, "each unit is refunded once") {
  Inventory shop = open({{"A", 100}, {"B", 100}});
  REQUIRE(shop.sell({"1", {{"A", 3}, {"B", 1}}, "x"}).applied());
  CHECK(shop.refund("1", "r", {{"A", 2}}).state() == OrderState::sold);
  CHECK(shop.refund("1", "r", {{"A", 2}}).replay());
  CHECK(shop.refund("1", "r", {{"A", 1}}).reason() == Reason::id_conflict);
  CHECK(shop.refund("1", "s", {{"A", 2}}).reason() == Reason::over_refund);
  CHECK(shop.order("1").value_or(OrderRecord()).lines ==
        std::vector<OrderLine>{{"A", 3, 2}, {"B", 1, 0}});
  CHECK(shop.refund("1").state() == OrderState::refunded);
  CHECK(shop.refund("1").replay());
  CHECK(shop.cancel("1").reason() == Reason::refunded);
  CHECK(both_have("A", 100));
  CHECK(both_have("B", 100));
  CHECK(!shop.order("2"));

  std::vector<Quantity> balances;
  for (const Movement& movement : shop.history("A"))
    balances.push_back(movement.balance.value_or(0));
  CHECK(balances == std::vector<Quantity>{97, 99, 100});
  CHECK(shop.history("A", {.after = shop.history("A")[0].id, .limit = 1})[0].adjustment_id == "r");
}

TEST_CASE_FIXTURE(Shop, "a restock of a full cart lands once") {
  std::vector<Line> lines;
  for (std::size_t i = 0; i < limits::cart_lines; ++i)
    lines.push_back({std::string(120, 'x') + std::to_string(i), 4});
  Inventory shop = open(lines);
  CHECK(shop.restock("r", lines).applied());
  CHECK(shop.restock("r", lines).replay());
  CHECK(shop.restock("r", {lines[0]}).reason() == Reason::id_conflict);
  CHECK(shop.restock("s", {lines[0], {"B", 1}}).reason() == Reason::not_seeded);
  CHECK(both_have(lines[0].sku, 8));
}

TEST_CASE_FIXTURE(Shop, "a buyer at the limit takes nothing from the next one") {
  Inventory shop = open({{"A", 2}});
  REQUIRE(shop.set_rules("A", {.per_buyer = 1}).applied());
  in_threads(3, [&](int i) { (void)shop.sell({std::to_string(i), {{"A", 1}}, "x"}); });
  CHECK(shop.sell({"again", {{"A", 1}}, "x"}).reason() == Reason::over_limit);
  CHECK(shop.sell({"nobody", {{"A", 1}}}).reason() == Reason::buyer_required);
  CHECK(both_have("A", 1));
  CHECK(shop.sell({"other", {{"A", 1}}, "y"}).applied());
  CHECK(both_have("A", 0));
}

TEST_CASE_FIXTURE(Shop, "the allowance comes back with a refund, an overdue hold or a new sale") {
  Inventory shop = open({{"A", 10}});
  REQUIRE(shop.set_rules("A", {.per_buyer = 1}).applied());
  outlast(shop.hold({"1", {{"A", 1}}, "x"}, 10ms));
  CHECK(shop.sell({"2", {{"A", 1}}, "x"}).applied());
  REQUIRE(shop.refund("2").applied());
  CHECK(shop.sell({"3", {{"A", 1}}, "x"}).applied());
  db.run("UPDATE stockcas_orders SET created_at = created_at - 7200000");
  REQUIRE(shop.set_rules("A", {.per_buyer = 1, .opens = now() - 1h}).applied());
  CHECK(shop.sell({"4", {{"A", 1}}, "x"}).applied());
  CHECK(shop.sell({"5", {{"A", 1}}, "x"}).reason() == Reason::over_limit);
}

TEST_CASE_FIXTURE(Shop, "nothing sells before opening or after closing") {
  Inventory shop = open({{"A", 5}});
  REQUIRE(shop.hold({"early", {{"A", 1}}}, 1h).applied());
  const Rules later{.opens = std::chrono::floor<std::chrono::seconds>(now() + 1h)};
  REQUIRE(shop.set_rules("A", later).applied());
  CHECK(shop.rules("A") == later);
  CHECK(shop.sell({"1", {{"A", 1}}}).reason() == Reason::not_open);
  REQUIRE(shop.set_rules("A", {.closes = now() - 1s}).applied());
  CHECK(shop.sell({"1", {{"A", 1}}}).reason() == Reason::closed);
  CHECK(shop.confirm("early").applied());
  CHECK(both_have("A", 4));
  REQUIRE(shop.set_rules("A", {}).applied());
  CHECK(shop.sell({"1", {{"A", 1}}}).applied());
  CHECK(shop.set_rules("B", later).reason() == Reason::not_seeded);
}

TEST_SUITE_END();
