// Each kind of trouble on a SQL server gets its own answer, and none causes a storm.

#include <stockcas/schema.hpp>
#include <stockcas/stock_table.hpp>

#include "support/log_book.hpp"
#include "support/proxy.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

/// A stock table of the shop's own with A = 5, whose trigger fails on a unique key at each `event`.
struct ClashingTrigger : Shop {
  void arm(const std::string& event) {
    db.run("CREATE TABLE goods (sku VARCHAR(20) PRIMARY KEY, available INT)");
    db.run("CREATE TABLE seen (id INT PRIMARY KEY)");
    db.run("INSERT INTO seen VALUES (1)");
    db.run("INSERT INTO goods VALUES ('A', 5)");
    sql.table = "goods";
    sql.timeout = 60s;
    init(sql);
    seed({{"A", 5}});
    const std::string head = "CREATE TRIGGER clash AFTER " + event + " ON goods FOR EACH ROW ";
    const std::string body = "BEGIN INSERT INTO seen VALUES (1); ";
    if (db.kind() != "postgres") {
      db.run(head + body + "END");
      return;
    }
    db.run("CREATE FUNCTION clash() RETURNS trigger LANGUAGE plpgsql AS '" + body +
           "RETURN NEW; END'");
    db.run(head + "EXECUTE FUNCTION clash()");
  }
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(ClashingTrigger, "a trigger's unique violation rejects a take at once") {
  arm("UPDATE");
  for (const Guard guard : {Guard::state, Guard::row_lock}) {
    StockTable table(sql, guard);
    const Outcome outcome = table.take("A", 1);
    CHECK(outcome.reason() == Reason::rejected);
    CHECK(contains(outcome.detail(), db.kind() == "mariadb" ? "Duplicate" : "seen"));
    CHECK(table.stats().conflicts == 0);
  }
}

TEST_CASE_FIXTURE(ClashingTrigger, "a trigger's unique violation rejects an order at once") {
  arm("UPDATE");
  Inventory shop = inventory();
  CHECK(shop.sell({"1", {{"A", 1}}}).reason() == Reason::rejected);
  CHECK(shop.stats().commits.conflicts < 10);
  CHECK(db.number("SELECT available FROM goods") == 5);
}

TEST_CASE_FIXTURE(ClashingTrigger, "a trigger's unique violation rejects a seed at once") {
  arm("INSERT");
  sql.timeout = 1h;  // so a seed that kept trying would hang the test
  const std::string message = thrown<Error>([&] { seed({{"B", 1}}, {.create = true}); });
  CHECK(contains(message, db.kind() == "mariadb" ? "Duplicate" : "seen"));
  CHECK(db.number("SELECT COUNT(*) FROM goods") == 1);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(Shop, "an uncommitted row that refers to a stock row does not block its sale") {
  if (db.kind() != "postgres") return;  // InnoDB has no lock that would let the two pass
  Inventory shop = open({{"A", 9}});
  db.run("CREATE TABLE wishes (sku TEXT COLLATE \"C\" REFERENCES stockcas_stock)");
  db.run("BEGIN");
  db.run("INSERT INTO wishes VALUES ('A')");
  CHECK(shop.sell({"1", {{"A", 1}}}).applied());
  CHECK(shop.refund("1").applied());
  for (const Guard guard : {Guard::state, Guard::version, Guard::row_lock}) {
    CHECK(StockTable(sql, guard).take("A", 1).applied());
  }
  db.run("COMMIT");
  CHECK(db.available("A") == 6);
}

TEST_CASE_FIXTURE(Shop, "an outage is logged once, as is its end, and reconnects are paced") {
  seed({{"A", 5}});
  Proxy proxy(db.location());
  const LogBook log;
  sql.database = proxy.address();
  sql.log = log.sink();
  StockTable table(sql);
  REQUIRE(table.take("A", 1).applied());

  proxy.script([](auto) { return Fate::cut_request; });
  const int before = proxy.connections();
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < 500; ++i) REQUIRE(table.peek("A").reason() == Reason::unavailable);
  // A slow machine only raises the allowance.
  CHECK(proxy.connections() - before <= 40 + (std::chrono::steady_clock::now() - start) / 100ms);
  CHECK(contains(table.peek("A").detail(), "SQL: "));

  proxy.script(nullptr);
  CHECK(eventually([&] { return table.take("A", 1).applied(); }));
  CHECK(log.count("database is down") == 1);
  CHECK(log.count("database is back") == 1);
}

TEST_CASE_FIXTURE(Shop, "an error that a live server reports costs no connection") {
  seed({{"A", 5}});
  if (db.kind() == "postgres") {
    db.run(
        "CREATE FUNCTION no() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE "
        "feature_not_supported USING MESSAGE = ''not today''; END'");
  }
  db.run("CREATE TRIGGER refuse BEFORE UPDATE ON stockcas_stock FOR EACH ROW " +
         std::string(db.kind() == "postgres"
                         ? "EXECUTE FUNCTION no()"
                         : "SIGNAL SQLSTATE 'HY000' SET MESSAGE_TEXT = 'not today'"));
  Proxy proxy(db.location());
  sql.database = proxy.address();
  sql.connections = 1;
  StockTable table(sql, Guard::row_lock);
  REQUIRE(table.peek("A").applied());
  const int before = proxy.connections();
  for (int i = 0; i < 5; ++i) {
    const Outcome outcome = table.take("A", 1);
    CHECK(outcome.effect() == Effect::not_applied);
    CHECK(contains(outcome.detail(), "not today"));
  }
  CHECK(proxy.connections() == before);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("drivers mysql");

TEST_CASE("MySQL's limits and settings get the right answer") {
  const Server server("mariadb",
                      {"--log-bin", "--max-prepared-stmt-count=0", "--max-allowed-packet=64K"});
  Database db("mariadb", server.address());
  const CounterOptions cache = cache_options();
  Counter counter(cache);

  // No statement is prepared, and a long run is sent in pieces.
  std::vector<Line> stock;
  for (int i = 0; i < 5000; ++i) stock.push_back({"SKU-" + std::to_string(i), 5});
  (void)seed(db.options(), counter, stock);
  CHECK(db.number("SELECT SUM(available) FROM stockcas_stock") == 25'000);
  CHECK(Inventory({cache, db.options()}).sell({"1", {{"SKU-1", 1}}}).applied());
  CHECK(contains(thrown<sql::Error>([&] { db.run("SELECT '" + std::string(70'000, 'x') + "'"); }),
                 "does not fit"));

  server.run("SET GLOBAL binlog_format = STATEMENT");
  Proxy proxy(db.location());
  const TableOptions options{.database = proxy.address(), .connections = 1};
  Inventory inventory({cache, options});
  StockTable table(options);
  for (int i = 2; i < 30; ++i) {
    for (const Outcome& outcome :
         {Outcome(inventory.sell({std::to_string(i), {{"SKU-1", 1}}})), table.take("SKU-1", 1)}) {
      CHECK(outcome.effect() == Effect::not_applied);
      CHECK(outcome.reason() == Reason::misconfigured);
      CHECK(contains(outcome.detail(), "BINLOG_FORMAT"));
    }
  }
  CHECK(proxy.connections() < 15);
}

TEST_SUITE_END();
