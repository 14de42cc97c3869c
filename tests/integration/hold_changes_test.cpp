// Editing a cart, taking a late payment, and refunds that do not restock.

#include "integration/sale.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

using OrderLines = std::vector<OrderLine>;

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Sale, "a buyer who holds all the stock can ask for less, and no rival slips in") {
  on_either_table();
  Inventory shop = open({{"A", 5}});
  const OrderResult held = shop.hold({"1", {{"A", 5}}}, 1h);
  // The rival wants two units, which are free only if the hold is ever let go.
  std::jthread rival([&](const std::stop_token& stop) {
    Inventory other = inventory();
    while (!stop.stop_requested()) {
      CHECK(other.sell({"rival", {{"A", 2}}}).reason() == Reason::insufficient);
    }
  });
  for (int edit = 0; edit <= 20; ++edit) {
    const OrderResult amended = shop.amend("1", std::to_string(edit), {{"A", 4 + edit % 2}});
    CHECK(amended.reason() == Reason::none);
    CHECK(amended.state() == OrderState::held);
    CHECK(amended.expires_at() == held.expires_at());
  }
  rival = {};
  CHECK(lines_of(shop, "1") == OrderLines{{"A", 4}});
  CHECK(both_have("A", 1));
}

TEST_CASE_FIXTURE(Sale, "a refused amend names its cause, and the old hold stands") {
  Inventory shop = open({{"A", 5}, {"B", 5}, {"SOON", 5}});
  REQUIRE(shop.set_rules("SOON", {.opens = moment() + 1h}).applied());
  REQUIRE(shop.hold({"1", {{"A", 4}}}, 1h).applied());

  const OrderResult too_many = shop.amend("1", "edit", {{"A", 6}, {"B", 1}});
  CHECK(too_many.reason() == Reason::insufficient);
  CHECK(too_many.sku() == "A");
  CHECK(too_many.available() == 1);
  CHECK(too_many.state() == OrderState::held);
  CHECK(!too_many.retryable());
  const OrderResult unknown = shop.amend("1", "edit", {{"B", 1}, {"C", 1}});
  CHECK(unknown.reason() == Reason::not_seeded);
  CHECK(unknown.sku() == "C");
  CHECK(shop.amend("1", "edit", {{"SOON", 1}}).reason() == Reason::not_open);
  CHECK_THROWS_AS((void)shop.amend("1", "edit", {}), std::invalid_argument);
  CHECK_THROWS_AS((void)shop.amend("1", "edit", {{"A", -1}}), std::invalid_argument);
  CHECK_THROWS_AS((void)shop.amend("1", "", {{"A", 1}}), std::invalid_argument);

  CHECK(lines_of(shop, "1") == OrderLines{{"A", 4}});
  CHECK(shop.history("A").size() == 1);
  CHECK(both_have("A", 1));
  CHECK(both_have("B", 5));
  CHECK(shop.amend("1", "edit", {{"A", 5}}).applied());  // a refusal leaves the id free
  CHECK(both_have("A", 0));
}

TEST_CASE_FIXTURE(Sale, "only a live hold can be amended") {
  Inventory shop = open({{"A", 10}});
  for (const char* id : {"sold", "refunded", "cancelled", "overdue"}) {
    REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());
  }
  REQUIRE(shop.confirm("sold").applied());
  REQUIRE(shop.confirm("refunded").applied());
  REQUIRE(shop.refund("refunded").applied());
  REQUIRE(shop.cancel("cancelled").applied());
  make_overdue("overdue");
  const auto amend = [&](const char* id) { return shop.amend(id, id, {{"A", 2}}).reason(); };
  CHECK(amend("sold") == Reason::already_sold);
  CHECK(amend("refunded") == Reason::refunded);
  CHECK(amend("cancelled") == Reason::cancelled);
  CHECK(amend("overdue") == Reason::expired);
  CHECK(amend("unknown") == Reason::unknown_order);
  CHECK(!shop.order("unknown"));
  CHECK(shop.expire().applied());
  CHECK(both_have("A", 9));
}

TEST_CASE_FIXTURE(Sale, "after amends, the first hold and each earlier amend stay replays") {
  on_either_table();
  Inventory shop = open({{"A", 10}, {"B", 10}, {"C", 10}});
  const Order first{"1", {{"A", 2}, {"B", 1}}, "x"};
  REQUIRE(shop.hold(first, 1h).applied());
  REQUIRE(shop.hold({"2", {{"A", 1}}}, 1h).applied());
  CHECK(!shop.amend("1", "more", {{"A", 3}, {"B", 1}}).replay());
  CHECK(!shop.amend("1", "swap", {{"C", 4}, {"A", 1}}).replay());

  for (const OrderResult& again :
       {shop.hold(first, 1h), shop.amend("1", "more", {{"A", 3}, {"B", 1}}),
        shop.amend("1", "swap", {{"A", 1}, {"C", 4}})}) {
    CHECK(again.applied());
    CHECK(again.replay());
  }
  CHECK(shop.amend("1", "more", {{"A", 4}}).reason() == Reason::id_conflict);
  CHECK(shop.amend("2", "more", {{"A", 3}, {"B", 1}}).reason() == Reason::id_conflict);
  CHECK(shop.hold({"1", {{"A", 1}, {"C", 4}}, "x"}, 1h).reason() == Reason::id_conflict);
  CHECK(lines_of(shop, "1") == OrderLines{{"A", 1}, {"C", 4}});
  CHECK(both_have("A", 8));
  CHECK(both_have("B", 10));
  CHECK(both_have("C", 6));

  // What follows goes by the new lines.
  REQUIRE(shop.confirm("1").applied());
  CHECK(shop.amend("1", "swap", {{"A", 1}, {"C", 4}}).replay());
  CHECK(shop.refund("1", "r", {{"B", 1}}).reason() == Reason::over_refund);
  CHECK(shop.refund("1").applied());
  CHECK(shop.amend("1", "swap", {{"A", 1}, {"C", 4}}).reason() == Reason::refunded);
  CHECK(both_have("B", 10));
  CHECK(both_have("C", 10));
  for (const auto& [sku, item] : audit()) CHECK(item.status == AuditStatus::ok);
}

TEST_CASE_FIXTURE(Sale, "the rules apply to what an amend adds, and not to what it keeps") {
  Inventory shop = open({{"A", 1000}, {"B", 1000}});
  REQUIRE(shop.set_rules("A", {.per_buyer = 3}).applied());
  REQUIRE(shop.sell({"earlier", {{"A", 1}}, "x"}).applied());
  REQUIRE(shop.hold({"1", {{"B", 1}}, "x"}, 1h).applied());
  REQUIRE(shop.hold({"anonymous", {{"B", 1}}}, 1h).applied());
  CHECK(shop.amend("anonymous", "a", {{"A", 1}}).reason() == Reason::buyer_required);
  CHECK(shop.amend("1", "b", {{"A", 3}}).reason() == Reason::over_limit);
  CHECK(shop.amend("1", "c", {{"A", 1}}).applied());
  CHECK(shop.amend("1", "d", {{"A", 2}}).applied());
  CHECK(shop.sell({"2", {{"A", 1}}, "x"}).reason() == Reason::over_limit);

  REQUIRE(shop.set_rules("A", {.per_buyer = 1, .closes = moment() - 1h}).applied());
  CHECK(shop.amend("1", "e", {{"A", 3}}).reason() == Reason::closed);
  CHECK(shop.amend("1", "f", {{"A", 2}, {"B", 1}}).applied());
  CHECK(shop.amend("1", "g", {{"A", 1}}).applied());

  REQUIRE(shop.set_rules("A", {.per_buyer = 3}).applied());
  CHECK(shop.sell({"2", {{"A", 1}}, "x"}).applied());  // the unit that was given up
  CHECK(both_have("A", 997));
}

TEST_CASE_FIXTURE(Sale, "a cart from before the opening is no way around the buyer's limit") {
  Inventory shop = open({{"A", 1000}, {"B", 1000}});
  for (const char* id : {"1", "2", "3"}) REQUIRE(shop.hold({id, {{"B", 1}}, "x"}, 1h).applied());
  REQUIRE(shop.set_rules("A", {.per_buyer = 1, .opens = moment()}).applied());
  int bought = 0;
  for (const char* id : {"1", "2", "3"}) bought += shop.amend(id, id, {{"A", 1}}).applied();
  bought += shop.sell({"4", {{"A", 1}}, "x"}).applied();
  CHECK(bought == 1);
  CHECK(both_have("A", 999));
}

TEST_CASE_FIXTURE(Sale, "units in an overdue hold are there for an amend or a late payment") {
  Inventory shop = open({{"A", 2}});
  REQUIRE(shop.hold({"late", {{"A", 1}}}, 1h).applied());
  make_overdue("late");
  REQUIRE(shop.expire().applied());
  for (const char* id : {"live", "unpaid"}) REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());
  make_overdue("unpaid");
  SUBCASE("amend") { CHECK(shop.amend("live", "e", {{"A", 2}}).reason() == Reason::none); }
  SUBCASE("confirm_late") { CHECK(shop.confirm_late("late").reason() == Reason::none); }
  CHECK(both_have("A", 0));
}

TEST_CASE_FIXTURE(Sale, "a late payment sells an expired hold under its own id") {
  on_either_table();
  Inventory shop = open({{"A", 2}});
  for (const bool released : {true, false}) {
    CAPTURE(released);
    const Order order{released ? "released" : "overdue", {{"A", 1}}};
    REQUIRE(shop.hold(order, 1h).applied());
    make_overdue(order.id);
    if (released) REQUIRE(shop.confirm(order.id).reason() == Reason::expired);

    const OrderResult paid = shop.confirm_late(order.id);
    CHECK(paid.reason() == Reason::none);
    CHECK(paid.state() == OrderState::sold);
    CHECK(!paid.replay());
    CHECK(shop.confirm_late(order.id).replay());
    CHECK(shop.confirm(order.id).applied());
    CHECK(shop.hold(order, 1h).applied());
    CHECK(lines_of(shop, order.id) == OrderLines{{"A", 1}});
    CHECK(both_have("A", 1));
    CHECK(audit()["A"].ledger.value_or(LedgerTotals()).sold == 1);
    CHECK(shop.refund(order.id).applied());
    CHECK(shop.confirm_late(order.id).reason() == Reason::refunded);
    CHECK(both_have("A", 2));
  }
  CHECK(audit()["A"].status == AuditStatus::ok);
}

TEST_CASE_FIXTURE(Sale, "a late payment is refused whole once another buyer has the last unit") {
  Inventory shop = open({{"A", 2}, {"B", 2}});
  REQUIRE(shop.hold({"1", {{"A", 1}, {"B", 1}}}, 1h).applied());
  make_overdue("1");
  REQUIRE(shop.sell({"2", {{"B", 2}}}).applied());
  const OrderResult paid = shop.confirm_late("1");
  CHECK(paid.reason() == Reason::insufficient);
  CHECK(paid.sku() == "B");
  CHECK(paid.available() == 0);
  CHECK(paid.state() == OrderState::expired);
  CHECK(!paid.retryable());
  CHECK(both_have("A", 2));
  CHECK(both_have("B", 0));
}

TEST_CASE_FIXTURE(Sale,
                  "confirm_late sells a live hold and an amended one, never a cancelled one") {
  Inventory shop = open({{"A", 10}, {"B", 10}});
  for (const char* id : {"live", "amended", "cancelled"}) {
    REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());
  }
  REQUIRE(shop.amend("amended", "edit", {{"B", 3}}).applied());
  make_overdue("amended");
  REQUIRE(shop.expire().applied());
  REQUIRE(shop.cancel("cancelled").applied());
  REQUIRE(shop.cancel("tombstone").applied());
  REQUIRE(shop.set_rules("B", {.closes = moment()}).applied());  // a hold outlives the closing

  CHECK(shop.confirm_late("live").state() == OrderState::sold);
  CHECK(shop.confirm_late("amended").reason() == Reason::none);
  CHECK(shop.confirm_late("cancelled").reason() == Reason::cancelled);
  CHECK(shop.confirm_late("tombstone").reason() == Reason::cancelled);
  CHECK(shop.confirm_late("unknown").reason() == Reason::unknown_order);
  CHECK(both_have("A", 9));
  CHECK(both_have("B", 7));
}

TEST_CASE_FIXTURE(Sale, "a hold that was cancelled after it ran out is not sold late") {
  Inventory shop = open({{"A", 1}});
  REQUIRE(shop.hold({"1", {{"A", 1}}}, 1h).applied());
  make_overdue("1");
  SUBCASE("before its release") {}
  SUBCASE("after its release") { REQUIRE(shop.expire().applied()); }
  REQUIRE(shop.cancel("1").applied());
  CHECK(shop.confirm_late("1").reason() == Reason::cancelled);
  CHECK(both_have("A", 1));
}

TEST_CASE_FIXTURE(Sale, "a late payment is no way around the buyer's limit") {
  Inventory shop = open({{"A", 1000}});
  REQUIRE(shop.set_rules("A", {.per_buyer = 1}).applied());
  for (const char* id : {"1", "2", "3"}) {
    REQUIRE(shop.hold({id, {{"A", 1}}, "x"}, 1h).applied());
    make_overdue(id);
  }
  SUBCASE("before the holds are released") {}
  SUBCASE("after") { REQUIRE(shop.expire().applied()); }
  Answers payments;
  for (const char* id : {"1", "2", "3"}) shop.async_confirm_late(id, {}, payments.next());
  CHECK(payments.wait() == Reasons{{Reason::none, 1}, {Reason::over_limit, 2}});
  CHECK(shop.sell({"4", {{"A", 1}}, "x"}).reason() == Reason::over_limit);
  CHECK(shop.expire().applied());
  CHECK(both_have("A", 999));
}

TEST_CASE_FIXTURE(Sale, "a unit that comes back broken is refunded, and stays out of stock") {
  on_either_table();
  Inventory shop = open({{"A", 3}});
  REQUIRE(shop.sell({"1", {{"A", 2}}}).applied());
  CHECK(shop.refund("1", "broken", {{"A", 1}}, {}, Restock::no).state() == OrderState::sold);
  CHECK(shop.refund("1", "broken", {{"A", 1}}, {}, Restock::no).replay());
  CHECK(shop.refund("1", "broken", {{"A", 1}}).reason() == Reason::id_conflict);
  CHECK(shop.refund("1", "more", {{"A", 2}}, {}, Restock::no).reason() == Reason::over_refund);
  CHECK(lines_of(shop, "1") == OrderLines{{"A", 2, 1}});
  CHECK(both_have("A", 1));

  CHECK(shop.refund("1", {}, Restock::no).state() == OrderState::refunded);
  CHECK(shop.refund("1", {}, Restock::no).replay());
  CHECK(shop.refund("1").reason() == Reason::refunded);  // it would not put the units back
  CHECK(lines_of(shop, "1") == OrderLines{{"A", 2, 2}});
  CHECK(shop.history("A").back().kind == MovementKind::write_off);
  CHECK(both_have("A", 1));
  const AuditItem item = audit()["A"];
  CHECK(item.status == AuditStatus::ok);
  CHECK(item.ledger.value_or(LedgerTotals{.sold = -1}).sold == 0);
}

TEST_CASE_FIXTURE(Sale, "units whose row was renamed or deleted are said to have nowhere to go") {
  Inventory shop = open({{"A", 10}, {"B", 10}});
  REQUIRE(shop.hold({"held", {{"A", 2}, {"B", 1}}}, 1h).applied());
  REQUIRE(shop.sell({"sold", {{"A", 3}}}).applied());
  REQUIRE(shop.sell({"unharmed", {{"B", 1}}}).applied());
  SUBCASE("renamed") { db.run("UPDATE stockcas_stock SET sku = 'A2' WHERE sku = 'A'"); }
  SUBCASE("deleted") { db.run("DELETE FROM stockcas_stock WHERE sku = 'A'"); }

  const OrderResult cancelled = shop.cancel("held");
  CHECK(cancelled.applied());
  CHECK(cancelled.stranded() == std::vector<Line>{{"A", 2}});
  CHECK(contains(cancelled.detail(), "'A'"));
  const OrderResult refunded = shop.refund("sold");
  CHECK(refunded.applied());
  CHECK(refunded.stranded() == std::vector<Line>{{"A", 3}});
  CHECK(shop.refund("unharmed").stranded().empty());
  CHECK(!in_sql("A"));
  CHECK(both_have("B", 10));
}

TEST_CASE_FIXTURE(Sale, "the asynchronous calls return while SQL is locked, and chain") {
  Inventory shop = open({{"A", 10}});
  for (const char* id : {"amend", "extend", "confirm", "late", "cancel"}) {
    REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());
  }
  for (const char* id : {"whole", "part"}) REQUIRE(shop.sell({id, {{"A", 2}}}).applied());
  make_overdue("late");

  Answers answers;
  db.lock("A");
  // The ids are temporaries, so each call must take its own copy.
  shop.async_amend(
      std::string("amend"), std::string("edit"), {{"A", 2}}, {},
      [&, done = answers.next()](const OrderResult&) { shop.async_confirm("amend", {}, done); });
  shop.async_extend(std::string("extend"), 48h, {}, answers.next());
  shop.async_confirm(std::string("confirm"), {}, answers.next());
  shop.async_confirm_late(std::string("late"), {}, answers.next());
  shop.async_cancel(std::string("cancel"), {}, answers.next());
  shop.async_refund(std::string("whole"), {}, answers.next());
  shop.async_refund(std::string("part"), std::string("r"), {{"A", 1}}, {}, answers.next(),
                    Restock::no);
  CHECK(shop.stats().calls.pending >= 7);
  db.run("ROLLBACK");

  CHECK(answers.wait() == Reasons{{Reason::none, 7}});
  CHECK(shop.orders({.state = OrderState::sold}).size() == 4);
  CHECK(shop.order("extend").value_or(OrderRecord()).expires_at > moment() + 47h);
  CHECK(both_have("A", 3));
}

TEST_CASE_FIXTURE(Sale, "an answer is retryable until it is final") {
  Inventory shop = open({{"A", 3}});
  const Order order{"1", {{"A", 1}}};
  db.lock("A");
  CHECK(shop.sell(order, {.timeout = 100ms}).retryable());
  db.run("ROLLBACK");
  const OrderResult sold = shop.sell(order);
  CHECK(sold.applied());
  CHECK(!sold.retryable());
  CHECK(!sold.available());

  for (const bool first_attempt : {false, true, true}) {
    const OrderResult refused = shop.sell({unique_name(), {{"A", 3}}, "", first_attempt});
    CHECK(refused.reason() == Reason::insufficient);
    CHECK(refused.available() == 2);
    CHECK(!refused.retryable());
  }
}

TEST_SUITE_END();
