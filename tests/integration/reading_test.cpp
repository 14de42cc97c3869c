// What Inventory shows: a listing page's stock, pages of orders, and its log.

#include "integration/sale.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Sale, "peek_many answers each SKU in order, and heals as peek does") {
  Inventory shop = open({{"fine", 1}, {"evicted", 2}, {"hidden", 3}, {"unpaid", 4}, {"gone", 0}});
  REQUIRE(counter.erase("evicted").applied());
  REQUIRE(counter.take("hidden", 3).applied());
  REQUIRE(inventory().hold({"1", {{"unpaid", 4}}}, 1h).applied());
  make_overdue("1");

  const std::vector<std::string> skus{"hidden", "fine", "evicted", "gone", "unknown", "fine"};
  const std::vector<StockResult> page = shop.peek_many(skus);
  REQUIRE(page.size() == 6);
  CHECK(page[0].available() == 3);
  CHECK(page[1].available() == 1);
  CHECK(page[2].available() == 2);
  CHECK(page[3].available() == 0);
  CHECK(page[4].reason() == Reason::not_seeded);
  CHECK(page[5].available() == 1);
  CHECK(eventually([&] { return shop.peek_many({"unpaid"}).at(0).available() == 4; }));
  CHECK(both_have("evicted", 2));
  CHECK(both_have("hidden", 3));
  CHECK(both_have("unpaid", 4));

  CHECK(shop.peek_many({}).empty());
  CHECK_THROWS_AS((void)shop.peek_many({"fine", ""}), std::invalid_argument);
}

TEST_CASE_FIXTURE(Sale, "a long page of stock comes from SQL in few statements if it must") {
  std::vector<Line> stock;
  std::vector<std::string> skus;
  for (int i = 0; i < 600; ++i) {
    stock.push_back({std::to_string(i), i});
    skus.push_back(std::to_string(i));
  }
  seed(stock);
  SUBCASE("with no cache") { cache.servers.clear(); }
  SUBCASE("with a dead one") { cache.servers = {"127.0.0.1:" + std::to_string(free_port())}; }
  Inventory shop = inventory();
  const std::uint64_t before = shop.stats().sql_statements;
  const std::vector<StockResult> page = shop.peek_many(skus);
  REQUIRE(page.size() == stock.size());
  for (std::size_t i = 0; i < page.size(); ++i) REQUIRE(page[i].available() == stock[i].quantity);
  CHECK(shop.stats().sql_statements - before < stock.size() / 2);
}

TEST_CASE_FIXTURE(Sale, "orders are listed by buyer, SKU, state and time") {
  Inventory shop = open({{"A", 100}, {"B", 100}});
  REQUIRE(shop.sell({"d", {{"A", 1}, {"B", 2}}, "ann"}).applied());
  REQUIRE(shop.hold({"c", {{"A", 1}}, "Ann"}, 1h).applied());
  const Time noon = moment();
  REQUIRE(shop.sell({"b", {{"B", 1}}, "ann"}).applied());
  REQUIRE(shop.refund("b").applied());
  REQUIRE(shop.cancel("a").applied());
  const auto ids = [&](const OrderFilter& filter) {
    std::string text;
    for (const OrderRecord& order : shop.orders(filter)) text += order.id;
    return text;
  };
  CHECK(ids({}) == "abcd");
  CHECK(ids({.buyer = "ann"}) == "bd");
  CHECK(ids({.buyer = "' OR ''='"}).empty());
  CHECK(ids({.sku = "A"}) == "cd");
  CHECK(ids({.state = OrderState::held}) == "c");
  CHECK(ids({.since = noon}) == "ab");
  CHECK(ids({.until = noon}) == "cd");
  CHECK(ids({.buyer = "ann", .sku = "B", .state = OrderState::refunded, .since = noon}) == "b");

  const OrderRecord cart = shop.orders({.buyer = "ann", .sku = "A"}).at(0);
  CHECK(cart.lines == std::vector<OrderLine>{{"A", 1}, {"B", 2}});
  CHECK(ids({.sku = "B", .since = cart.created_at}) == "bd");
  CHECK(ids({.until = cart.created_at}).empty());

  REQUIRE(shop.amend("c", "edit", {{"B", 1}}).applied());
  CHECK(ids({.sku = "A"}) == "d");
  CHECK(ids({.sku = "B"}) == "bcd");
}

TEST_CASE_FIXTURE(Sale, "pages of orders are full, and hold each order once and whole") {
  Inventory shop = open({{"A", 100}, {"B", 100}, {"C", 100}});
  std::vector<std::string> wanted;
  for (int i = 10; i < 30; ++i) {
    const std::string id = (i % 3 == 0 ? "Z" : "é") + std::to_string(i);
    REQUIRE(shop.sell({id, {{"A", 1}, {i % 2 == 0 ? "B" : "C", 1}}}).applied());
    if (i % 2 == 0) wanted.push_back(id);
  }
  std::ranges::sort(wanted);

  std::vector<std::string> seen;
  OrderFilter filter{.sku = "B", .limit = 4};
  for (const std::size_t size : {4, 4, 2, 0}) {
    const std::vector<OrderRecord> page = shop.orders(filter);
    CHECK(page.size() == size);
    for (const OrderRecord& order : page) {
      CHECK(order.lines.size() == 2);
      seen.push_back(order.id);
      filter.after = order.id;
    }
  }
  CHECK(seen == wanted);
}

TEST_CASE_FIXTURE(Sale, "the log says when a lock holds sales up, and on which SKU") {
  std::mutex mutex;
  std::string warnings;
  sql.log = [&](LogLevel level, std::string_view message) {
    const std::lock_guard lock(mutex);
    if (level == LogLevel::warning) warnings.append(message).append("\n");
  };
  const auto logged = [&](std::string_view word) {
    const std::lock_guard lock(mutex);
    return contains(warnings, word);
  };
  Inventory shop = open({{"CABLE", 5}, {"PHONE", 5}});
  REQUIRE(shop.sell({"1", {{"PHONE", 1}}}).applied());
  CHECK(!logged("lock"));

  Answers answers;
  db.lock("PHONE");
  shop.async_sell({"2", {{"CABLE", 1}, {"PHONE", 1}}}, {}, answers.next());
  const bool has_row_locks = db.kind() != "sqlite";
  CHECK(eventually([&] { return logged("lock") && (logged("PHONE") || !has_row_locks); }));
  CHECK(eventually([&] { return shop.stats().lock_timeouts > 0; }));
  db.run("ROLLBACK");
  CHECK(answers.wait() == Reasons{{Reason::none, 1}});
}

TEST_SUITE_END();
