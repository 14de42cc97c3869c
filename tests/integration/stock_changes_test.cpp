// Correcting stock during a sale: adjustments, counts and long deliveries.

#include "integration/sale.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

using CountLines = std::vector<CountLine>;

/// `quantity` of each of "SKU 1000" to "SKU 1249", which is more than one transaction takes.
std::vector<Line> long_list(Quantity quantity) {
  std::vector<Line> lines;
  for (int i = 1000; i < 1250; ++i) lines.push_back({"SKU " + std::to_string(i), quantity});
  return lines;
}

}  // namespace

template <>
struct doctest::StringMaker<CountLines> {
  static String convert(const CountLines& lines) {
    std::ostringstream text;
    for (const CountLine& line : lines) {
      text << '{' << line.sku << " counted " << line.counted << " expected " << line.expected
           << " change " << line.change << " shortfall " << line.shortfall
           << (line.skipped ? " skipped}" : "}");
    }
    return text.str().c_str();
  }
};

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Sale, "an adjustment writes off or transfers, once, whatever the rules say") {
  on_either_table();
  Inventory shop = open({{"A", 10}, {"B", 0}});
  REQUIRE(shop.set_rules("A", {.per_buyer = 1, .closes = moment() - 1h}).applied());
  const std::string note = "dropped; it's 100% \\ \"碎了\"";
  CHECK(shop.adjust("damage", {{"A", -3}}, note).applied());
  CHECK(shop.adjust("damage", {{"A", -3}}, note).replay());
  CHECK(shop.adjust("damage", {{"A", 3}}, note).reason() == Reason::id_conflict);
  CHECK(both_have("A", 7));
  const Movement movement = shop.history("A").back();
  CHECK(movement.kind == MovementKind::adjust);
  CHECK(movement.adjustment_id == "damage");
  CHECK(movement.delta == -3);
  CHECK(movement.balance == 7);
  CHECK(movement.note == note);

  REQUIRE(shop.sell({"1", {{"B", 1}}, "", true}).reason() == Reason::insufficient);
  CHECK(shop.adjust("transfer", {{"B", 7}, {"A", -7}}).applied());
  CHECK(shop.adjust("transfer", {{"A", -7}, {"B", 7}}).replay());
  CHECK(shop.sell({"2", {{"B", 1}}, "", true}).applied());
  CHECK(both_have("A", 0));
  CHECK(both_have("B", 6));
  CHECK(audit()["A"].ledger.value_or(LedgerTotals{.external = 1}).external == 0);
}

TEST_CASE_FIXTURE(Sale, "a refused adjustment names its cause, and changes nothing") {
  Inventory shop = open({{"A", 5}, {"B", 5}});
  REQUIRE(shop.hold({"1", {{"B", 3}}}, 1h).applied());
  const OrderResult below_zero = shop.adjust("a", {{"A", 3}, {"B", -3}});
  CHECK(below_zero.reason() == Reason::insufficient);
  CHECK(below_zero.sku() == "B");
  CHECK(below_zero.available() == 2);
  const OrderResult unknown = shop.adjust("a", {{"A", -1}, {"C", 1}});
  CHECK(unknown.reason() == Reason::not_seeded);
  CHECK(unknown.sku() == "C");
  CHECK(shop.adjust("a", {{"A", -1}, {"B", INT64_MAX}}).reason() == Reason::overflow);
  CHECK(shop.adjust("a", {{"A", -6}, {"C", 6}}, "", {}, Create::yes).reason() ==
        Reason::insufficient);
  CHECK(!shop.adjust("a", {{"C", -1}}, "", {}, Create::yes).applied());
  CHECK_THROWS_AS((void)shop.adjust("a", {}), std::invalid_argument);
  CHECK_THROWS_AS((void)shop.adjust("", {{"A", 1}}), std::invalid_argument);
  CHECK_THROWS_AS((void)shop.adjust("a", {{"A", INT64_MIN}, {"A", -1}}), std::invalid_argument);
  CHECK_THROWS_AS((void)shop.adjust("a", long_list(1)), std::invalid_argument);

  CHECK(!in_sql("C"));
  CHECK(shop.history("A").empty());
  CHECK(both_have("A", 5));
  CHECK(both_have("B", 2));
  CHECK(shop.adjust("a", {{"B", -2}}).applied());  // a refusal leaves the id free
}

TEST_CASE_FIXTURE(Sale, "an adjustment can create the SKU of a sale, once among many processes") {
  on_either_table();
  Inventory shop = open({{"PHONE", 8000}});
  REQUIRE(shop.sell({"early", {{"PHONE@1111", 1}}, "", true}).reason() == Reason::not_seeded);
  in_threads(3, [&](int) {
    const std::vector<Line> transfer{{"PHONE", -500}, {"PHONE@1111", 500}};
    CHECK(inventory().adjust("fill", transfer, "", {}, Create::yes).reason() == Reason::none);
  });
  CHECK(shop.sell({"1", {{"PHONE@1111", 1}}}).applied());
  CHECK(shop.peek("PHONE@1111").available() == 499);
  CHECK(both_have("PHONE@1111", 499));
  CHECK(both_have("PHONE", 7500));
}

TEST_CASE_FIXTURE(Sale, "write-offs that race with sales never take the stock below zero") {
  Inventory shop = open({{"A", 150}});
  Inventory warehouse = inventory();
  std::atomic<int> taken = 0;
  in_threads(4, [&](int thread) {
    for (int i = 0; i < 50; ++i) {
      const OrderResult result = thread == 0 ? warehouse.adjust(unique_name(), {{"A", -1}})
                                             : shop.sell({unique_name(), {{"A", 1}}});
      taken += result.applied();
    }
  });
  CHECK(taken.load() == 150);
  CHECK(both_have("A", 0));
}

TEST_CASE_FIXTURE(Sale, "a count that arrives late corrects the books, and revives no sale") {
  on_either_table();
  Inventory shop = open({{"A", 10}});
  REQUIRE(shop.hold({"held", {{"A", 2}}}, 1h).applied());
  const Time counted = moment();
  REQUIRE(shop.sell({"sold", {{"A", 3}}}).applied());

  const CountLines one_missing{{.sku = "A", .counted = 9, .expected = 10, .change = -1}};
  CHECK(shop.count("erp", {{"A", 9}}, counted, {}, DryRun::yes).lines() == one_missing);
  CHECK(both_have("A", 5));
  const CountResult result = shop.count("erp", {{"A", 9}}, counted);
  CHECK(result.applied());
  CHECK(!result.replay());
  CHECK(result.lines() == one_missing);
  CHECK(both_have("A", 4));
  CHECK(shop.history("A").back().kind == MovementKind::count);

  CHECK(shop.count("erp", {{"A", 9}}, counted).replay());
  CHECK(shop.count("erp", {{"A", 8}}, counted).reason() == Reason::id_conflict);
  CHECK(shop.count("the same moment", {{"A", 9}}, counted).lines().at(0).change == 0);
  REQUIRE(shop.cancel("held").applied());
  CHECK(both_have("A", 6));
  CHECK(audit()["A"].status == AuditStatus::ok);
}

TEST_CASE_FIXTURE(Sale, "a count sees the holds of its own moment, whatever became of them") {
  Inventory shop = open({{"A", 100}});
  const auto hold = [&](const char* id, Quantity units) {
    REQUIRE(shop.hold({id, {{"A", units}}}, 1h).applied());
  };
  hold("shipped before", 1);
  REQUIRE(shop.confirm("shipped before").applied());
  hold("paid late", 2);
  make_overdue("paid late");
  REQUIRE(shop.expire().applied());
  hold("shipped after", 4);
  hold("amended", 8);
  hold("cancelled", 16);
  const Time counted = moment();  // 99 are on the shelf

  REQUIRE(shop.confirm("shipped after").applied());
  REQUIRE(shop.confirm_late("paid late").applied());
  REQUIRE(shop.amend("amended", "edit", {{"A", 5}}).applied());
  REQUIRE(shop.cancel("cancelled").applied());
  hold("new", 32);
  REQUIRE(shop.refund("shipped before", {}, Restock::no).applied());
  REQUIRE(shop.restock("delivery", {{"A", 1000}}).applied());
  REQUIRE(both_have("A", 1056));
  CHECK(shop.count("c", {{"A", 102}}, counted).lines() ==
        CountLines{{.sku = "A", .counted = 102, .expected = 99, .change = 3}});
  CHECK(both_have("A", 1059));
}

TEST_CASE_FIXTURE(Sale, "counts apply in the order of their moments, however they arrive") {
  Inventory shop = open({{"A", 10}, {"B", 10}});
  const Time monday = moment();
  const Time tuesday = moment();
  const Time wednesday = moment();
  REQUIRE(shop.count("tuesday", {{"A", 8}}, tuesday).applied());

  const CountResult older = shop.count("monday", {{"A", 20}, {"B", 0}}, monday);
  CHECK(older.applied());
  CHECK(older.lines().at(0).skipped);
  CHECK(older.lines().at(1).change == -10);
  CHECK(both_have("A", 8));
  CHECK(both_have("B", 0));

  // Tuesday's correction was written after Wednesday's moment, and must not be made again.
  CHECK(shop.count("wednesday", {{"A", 7}}, wednesday).lines() ==
        CountLines{{.sku = "A", .counted = 7, .expected = 8, .change = -1}});
  CHECK(both_have("A", 7));

  const Time thursday = moment();
  seed({{"A", 50}}, {.overwrite = true});
  CHECK(shop.count("thursday", {{"A", 1}}, thursday).lines().at(0).skipped);
  CHECK(both_have("A", 50));
}

TEST_CASE_FIXTURE(Sale, "a count with no time is of now, and repeating it revives no sale") {
  Inventory shop = open({{"A", 10}});
  CHECK(shop.count("c", {{"A", 12}}).lines().at(0).change == 2);
  REQUIRE(shop.sell({"1", {{"A", 5}}}).applied());
  CHECK(shop.count("c", {{"A", 12}}).replay());
  CHECK(both_have("A", 7));
}

TEST_CASE_FIXTURE(Sale, "a count reports the missing units that are held, and leaves the hold") {
  Inventory shop = open({{"A", 5}});
  REQUIRE(shop.hold({"1", {{"A", 4}}}, 1h).applied());
  CHECK(shop.count("c", {{"A", 2}}).lines() ==
        CountLines{{.sku = "A", .counted = 2, .expected = 5, .change = -1, .shortfall = 2}});
  CHECK(both_have("A", 0));
  CHECK(shop.confirm("1").applied());
}

TEST_CASE_FIXTURE(Sale, "a long count applies whole though one SKU has a hold, or not at all") {
  Inventory shop = open(long_list(10));
  REQUIRE(shop.hold({"1", {{"SKU 1200", 2}}}, 1h).applied());
  const auto total = [&] { return db.number("SELECT SUM(available) FROM stockcas_stock"); };

  std::vector<Line> mistyped = long_list(7);
  mistyped.push_back({"SKU 9999", 7});
  const CountResult refused = shop.count("nightly", mistyped);
  CHECK(refused.reason() == Reason::not_seeded);
  CHECK(refused.sku() == "SKU 9999");
  CHECK_THROWS_AS((void)shop.count("nightly", {{"SKU 1000", -1}}), std::invalid_argument);
  CHECK(total() == 250 * 10 - 2);

  const CountResult result = shop.count("nightly", long_list(7));
  CHECK(result.applied());
  CHECK(result.lines().size() == 250);
  CHECK(shop.count("nightly", long_list(7)).replay());
  CHECK(total() == 250 * 7 - 2);
  CHECK(both_have("SKU 1200", 5));
  CHECK(both_have("SKU 1249", 7));
}

TEST_CASE_FIXTURE(Sale, "a delivery of 250 SKUs is restocked once, however often it is run") {
  on_either_table();
  Inventory shop = open(long_list(1));
  std::vector<Line> delivery = long_list(5);
  delivery.push_back({"SKU 9999", 5});
  const OrderResult refused = shop.restock_many("truck", delivery);
  CHECK(refused.reason() == Reason::not_seeded);
  CHECK(refused.sku() == "SKU 9999");
  CHECK(in_sql("SKU 1000") == 1);

  delivery.pop_back();
  in_threads(2, [&](int) { CHECK(inventory().restock_many("truck", delivery).applied()); });
  std::ranges::reverse(delivery);
  CHECK(shop.restock_many("truck", delivery).replay());

  // A list that differs only in its last part is still another list.
  delivery.front().quantity = 6;
  CHECK(shop.restock_many("truck", delivery).reason() == Reason::id_conflict);
  delivery.resize(200);
  CHECK(shop.restock_many("truck", delivery).reason() == Reason::id_conflict);
  CHECK(shop.restock("truck", {{"SKU 1000", 5}}).reason() == Reason::id_conflict);
  CHECK(db.number("SELECT SUM(" + sql.quantity_column + ") FROM " + stock_table()) == 250 * 6);
  CHECK(both_have("SKU 1000", 6));
  CHECK(both_have("SKU 1249", 6));
}

TEST_CASE_FIXTURE(Sale, "a count does not put back on sale what other code has taken") {
  std::string table = "goods SET units = units";
  bool has_history = true;
  bool time_is_known = false;
  SUBCASE("from a SKU with no history") { has_history = false; }
  SUBCASE("from one in our own table") {
    has_history = false;
    table = "stockcas_stock SET available = available";
  }
  SUBCASE("since the SKU's last movement") {}
  SUBCASE("between two later movements") { time_is_known = true; }
  if (table.starts_with("goods")) use_own_table();
  Inventory shop = open({{"A", 9}});
  const auto take_four = [&] { db.run("UPDATE " + table + " - 4"); };
  const auto sell_and_refund = [&](const char* id) {
    REQUIRE(shop.sell({id, {{"A", 1}}}).applied());
    REQUIRE(shop.refund(id).applied());
  };
  if (has_history) sell_and_refund("before");
  const Time counted = moment();
  if (time_is_known) sell_and_refund("after");
  take_four();
  const CountLine line = shop.count("c", {{"A", 9}}, counted).lines().at(0);
  CHECK(line.change == 0);
  CHECK(line.uncertain == !time_is_known);
  CHECK(in_sql("A") == 5);

  // From here on the balance is known, so a count can raise the stock again.
  CHECK(shop.count("later", {{"A", 7}}, moment()).lines() ==
        CountLines{{.sku = "A", .counted = 7, .expected = 5, .change = 2}});

  // The other code may have written before the moment.
  take_four();
  CHECK(shop.count("either", {{"A", 3}}, moment()).lines().at(0).change == 0);

  // A delivery before the moment hides a sale after it.
  db.run("UPDATE " + table + " + 10");
  const Time delivered = moment();
  take_four();
  CHECK(shop.count("hidden", {{"A", 13}}, delivered).lines().at(0).change == 0);
  CHECK(shop.count("now", {{"A", 15}}).lines().at(0).change == 6);
}

TEST_CASE_FIXTURE(Sale, "a long list with a line that breaks a constraint changes nothing") {
  db.run("CREATE TABLE goods (code VARCHAR(40) PRIMARY KEY, units INT CHECK (units < 100))");
  sql.table = "goods";
  sql.sku_column = "code";
  sql.quantity_column = "units";
  init(sql);
  Inventory shop = open(long_list(1));
  std::vector<Line> lines = long_list(5);
  lines[120].quantity = 500;
  for (const Outcome& refusal :
       {Outcome(shop.restock_many("truck", lines)), Outcome(shop.count("c", lines))}) {
    CHECK(refusal.reason() == Reason::rejected);
    CHECK(!refusal.retryable());
  }
  CHECK(db.number("SELECT SUM(units) FROM goods") == 250);
  CHECK(shop.restock_many("truck", long_list(5)).applied());
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(Sale, "a delivery that stops part of the way is in doubt, and a repeat ends it") {
  Inventory shop = open(long_list(1));
  Proxy proxy(db.location());
  Inventory cut_off = inventory_through(proxy);
  proxy.script([&](std::string_view request) {
    // The trial run of the whole list gets through.
    const bool last_part = contains(request, "SKU 1249") && !shop.history("SKU 1000").empty();
    return last_part ? Fate::cut_request : Fate::pass;
  });
  OrderResult stopped;
  REQUIRE(eventually([&] {
    stopped = cut_off.restock_many("truck", long_list(5), {.timeout = 500ms});
    return in_sql("SKU 1000") == 6;
  }));
  CHECK(stopped.effect() == Effect::in_doubt);
  CHECK(in_sql("SKU 1249") == 1);
  const OrderResult finished = shop.restock_many("truck", long_list(5));
  CHECK(finished.applied());
  CHECK(!finished.replay());
  CHECK(db.number("SELECT SUM(available) FROM stockcas_stock") == 250 * 6);
}

TEST_SUITE_END();
