// StockTable's contract, with each guard, on each database.

#include <stockcas/stock_table.hpp>

#include <limits>

#include <stockcas/schema.hpp>

#include "support/proxy.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

Guard each_guard() {
  Guard guard{};
  SUBCASE("state") { guard = Guard::state; }
  SUBCASE("version") { guard = Guard::version; }
  SUBCASE("row lock") { guard = Guard::row_lock; }
  return guard;
}

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Shop,
                  "a table sells its last unit and no more, and tells unknown from sold out") {
  constexpr Quantity most = std::numeric_limits<Quantity>::max();
  seed({{"A", 5}, {"it's ? \"big\" \\", most}});
  StockTable table(sql, each_guard());
  CHECK(table.take("A", 6).reason() == Reason::insufficient);
  CHECK(table.take("A", 5).applied());
  CHECK(table.take("A", 1).reason() == Reason::insufficient);
  CHECK(table.take("a", 1).reason() == Reason::not_seeded);
  CHECK_THROWS_AS((void)table.take("A", -5), std::invalid_argument);
  CHECK(table.restock("A", 2).available() == 2);
  CHECK(db.number("SELECT version FROM stockcas_stock WHERE sku = 'A'") == 2);

  CHECK(table.restock("it's ? \"big\" \\", 1).reason() == Reason::overflow);
  CHECK(table.take("it's ? \"big\" \\", most - 1).applied());
  CHECK(table.peek("it's ? \"big\" \\").available() == 1);
}

TEST_CASE_FIXTURE(Shop,
                  "a crowd takes exactly the table's stock, and a lost race is never sold out") {
  seed({{"A", 150}});
  sql.timeout = 60s;
  StockTable table(sql, each_guard());
  std::atomic<int> taken = 0;
  in_threads(12, [&](int) {
    Outcome outcome;
    while ((outcome = table.take("A", 1)).applied()) ++taken;
    CHECK(outcome.reason() == Reason::insufficient);
    CHECK(table.peek("A").available() == 0);
  });
  CHECK(taken == 150);
}

TEST_CASE_FIXTURE(Shop, "a call keeps its deadline behind a locked row") {
  seed({{"A", 5}});
  StockTable table(sql, Guard::row_lock);
  db.lock("A");
  CHECK(table.take("A", 1, {.timeout = 100ms}).effect() == Effect::not_applied);
  db.run("ROLLBACK");
  CHECK(table.take("A", 1).applied());
  CHECK(db.available("A") == 4);
}

TEST_CASE_FIXTURE(Shop, "a table that cannot guard stock is refused, with the cause") {
  const auto refusal = [&](const char* name, Guard guard = Guard::state) {
    sql.table = name;
    return thrown<ConfigError>([&] { StockTable(sql, guard); });
  };
  db.run("CREATE TABLE no_key (sku VARCHAR(20), available INT)");
  db.run(
      "CREATE TABLE wide_key (sku VARCHAR(20), depot INT, available INT, PRIMARY KEY (sku, "
      "depot))");
  db.run("CREATE TABLE other_names (code VARCHAR(20) PRIMARY KEY, account INT)");
  db.run("CREATE TABLE no_version (sku VARCHAR(20) UNIQUE, available INT)");
  CHECK(contains(refusal("absent"), "no table 'absent'"));
  CHECK(contains(refusal("x; DROP TABLE no_key"), "no table"));
  CHECK(contains(refusal("no_key"), "unique key"));
  CHECK(contains(refusal("wide_key"), "unique key"));
  CHECK(contains(refusal("other_names"), "it has code, account"));
  CHECK(contains(refusal("no_version", Guard::version), "version column"));
  if (db.kind() == "mariadb") {
    db.run("CREATE TABLE old (sku VARCHAR(20) PRIMARY KEY, available INT) ENGINE=MyISAM");
    CHECK(contains(refusal("old"), "transactions"));
  }
}

TEST_CASE_FIXTURE(Shop, "the printed schema is what init makes, and a later one is refused") {
  std::string script = schema_sql(sql);
  for (std::size_t end = 0; (end = script.find(';')) != script.npos; script.erase(0, end + 2)) {
    db.run(script.substr(0, end));
  }
  CHECK(!init(sql));
  CHECK(open({{"A", 1}}).sell({"1", {{"A", 1}}}).applied());
  db.run("UPDATE stockcas_schema SET version = 3");
  CHECK(contains(thrown<ConfigError>([&] { (void)inventory(); }), "version 3"));
  CHECK_THROWS_AS(init(sql), ConfigError);
  CHECK_THROWS_AS(seed({{"B", 1}}), ConfigError);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(Shop,
                  "five lost version races in a row are retried or contended, never sold out") {
  seed({{"A", 100}});
  Proxy proxy(db.location());
  sql.database = proxy.address();
  StockTable patient(sql, Guard::version);
  sql.backoff.max_attempts = 5;
  StockTable hasty(sql, Guard::version);
  std::mutex mutex;  // each connection runs the script on a thread of its own
  const auto lose_five_races = [&](StockTable& table) {
    proxy.script([&](auto) {
      const std::lock_guard lock(mutex);
      if (table.stats().conflicts < 5) db.run("UPDATE stockcas_stock SET version = version + 1");
      return Fate::pass;
    });
    return table.take("A", 1);
  };
  CHECK(lose_five_races(hasty).reason() == Reason::contended);
  CHECK(lose_five_races(patient).applied());
  CHECK(patient.stats().conflicts == 5);
  proxy.script(nullptr);
  CHECK(db.available("A") == 99);
}

TEST_CASE_FIXTURE(Shop, "a write with no answer is in doubt, and is not repeated") {
  seed({{"A", 5}});
  Proxy proxy(db.location());
  sql.database = proxy.address();
  sql.connections = 1;
  StockTable table(sql);
  REQUIRE(table.take("A", 1).applied());
  proxy.once("", [] { return Fate::cut_reply; });
  CHECK(table.take("A", 1).effect() == Effect::in_doubt);
  CHECK(db.available("A") == 3);
  CHECK(table.take("A", 1).applied());
}

TEST_CASE("a table goes on after its server restarts, with nothing in doubt") {
  Server server(sql_kind());
  Database db(sql_kind(), server.address());
  init(db.options());
  db.run("INSERT INTO stockcas_stock VALUES ('A', 5, 0)");
  StockTable table(db.options());
  REQUIRE(table.take("A", 1).applied());
  server.kill();
  const Outcome down = table.take("A", 1);
  CHECK(down.effect() == Effect::not_applied);
  CHECK(down.reason() == Reason::unavailable);
  CHECK_THROWS_AS(StockTable(db.options()), UnavailableError);
  server.start();
  CHECK(table.take("A", 1).applied());
  CHECK(db.available("A") == 3);
}

TEST_SUITE_END();
