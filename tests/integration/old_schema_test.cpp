// Inventory on a database that release 1.0 made, before and during its upgrade.

#include "compat/release_1_0.hpp"
#include "integration/sale.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Sale, "on schema 1, a call that needs schema 2 names the upgrade command") {
  sql = release_1_0::restore(db);
  Inventory shop = inventory();
  const auto movements = db.number("SELECT COUNT(*) FROM stockcas_movements");
  const std::string command = "stockctl init --upgrade";
  for (const Outcome& refusal : std::initializer_list<Outcome>{
           shop.amend("held", "edit", {{"PHONE", 1}}), shop.confirm_late("expired"),
           shop.refund("sold", {}, Restock::no),
           shop.refund("sold", "broken", {{"PHONE", 1}}, {}, Restock::no),
           shop.adjust("damage", {{"PHONE", -1}}), shop.count("count", {{"PHONE", 1}}),
           shop.count("count", {{"PHONE", 1}}, {}, {}, DryRun::yes), shop.acknowledge({{1}})}) {
    CAPTURE(refusal.detail());
    CHECK(refusal.effect() == Effect::not_applied);
    CHECK(refusal.reason() == Reason::misconfigured);
    CHECK(contains(refusal.detail(), command));
  }
  CHECK(contains(thrown<ConfigError>([&] { (void)shop.events(); }), command));
  CHECK(contains(thrown<ConfigError>([&] { enable_events(sql); }), command));
  CHECK(db.number("SELECT COUNT(*) FROM stockcas_movements") == movements);

  // The refusal is the call's own, and the calls that need no new table work.
  Answers sales;
  Answers amends;
  for (int i = 0; i < 10; ++i) {
    shop.async_sell({std::to_string(i), {{"PHONE", 1}}}, {}, sales.next());
    shop.async_amend("held", "edit", {{"PHONE", 1}}, {}, amends.next());
  }
  CHECK(sales.wait() == Reasons{{Reason::none, 10}});
  CHECK(amends.wait() == Reasons{{Reason::misconfigured, 10}});
  CHECK(shop.restock_many("truck", {{"PHONE", 9}}).applied());
  CHECK(shop.peek_many({"PHONE"}).at(0).available() == 100);
  CHECK(shop.orders({.buyer = "ann"}).size() == 2);
  CHECK(db.number("SELECT MAX(version) FROM stockcas_schema") == 1);
}

TEST_CASE_FIXTURE(Sale, "an inventory sells through the upgrade, and then has the new calls") {
  SUBCASE("on our table") { sql = release_1_0::restore(db); }
  SUBCASE("on a user's table") { sql = release_1_0::restore(db, release_1_0::Table::users); }
  sql.timeout = 60s;
  Inventory shop = inventory();
  Inventory idle = inventory();
  REQUIRE(shop.restock("truck", {{"CABLE", 100'000}}).applied());
  REQUIRE(idle.confirm_late("expired").reason() == Reason::misconfigured);

  std::atomic<int> sold = 0;
  std::vector<std::jthread> buyers;
  for (int i = 0; i < 3; ++i) {
    buyers.emplace_back([&](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++sold) {
        const std::string id = unique_name();
        CHECK(shop.hold({id, {{"CABLE", 1}}}, 1h).reason() == Reason::none);
        CHECK(shop.confirm(id).reason() == Reason::none);
      }
    });
  }
  CHECK(eventually([&] { return sold > 10; }));
  CHECK(upgrade(sql));
  CHECK(eventually([&, before = sold.load()] { return sold > before + 10; }));
  buyers.clear();

  // These change orders that 1.0 stored.
  enable_events(sql);
  CHECK(idle.events().empty());
  CHECK(idle.confirm_late("expired").reason() == Reason::none);
  CHECK(shop.amend("held", "edit", {{"PHONE", 1}}).reason() == Reason::none);
  CHECK(shop.hold({"held", {{"PHONE", 3}}, "bob"}, 1h).replay());
  CHECK(shop.refund("part-refunded", "return-1", {{"PHONE", 2}}).replay());
  CHECK(shop.refund("part-refunded", {}, Restock::no).reason() == Reason::none);
  CHECK(shop.adjust("damage", {{"PHONE", -3}}, "dropped").reason() == Reason::none);
  CHECK(shop.history("PHONE").back().note == "dropped");
  CHECK(shop.count("count", {{"PHONE", 99}}).lines().at(0).change == -2);
  CHECK(shop.events().size() == 3);
  CHECK(in_sql("PHONE") == 98);
  CHECK(both_have("CABLE", 100'065 - 5 - sold));
  for (const auto& [sku, item] : audit()) {
    CHECK(item.ledger.value_or(LedgerTotals()).unbalanced_orders == 0);
  }
}

TEST_SUITE_END();
