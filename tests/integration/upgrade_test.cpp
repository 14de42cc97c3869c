// The migration to schema 2, from data that release 1.0 stored, and turning events on.

#include <stockcas/prune.hpp>
#include <stockcas/schema.hpp>

#include "compat/release_1_0.hpp"
#include "support/proxy.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

std::vector<std::string> statements_of(const std::string& script) {
  std::vector<std::string> statements;
  for (std::size_t start = 0, end = 0; (end = script.find(";\n", start)) != script.npos;
       start = end + 2) {
    statements.push_back(script.substr(start, end - start));
  }
  return statements;
}

struct OldDatabase : Shop {
  std::optional<std::int64_t> version() {
    return db.number("SELECT MAX(version) FROM stockcas_schema");
  }

  /// The units available, held, sold and external of each SKU that has a history, but for LAST,
  /// whose hold is overdue and may be released at any moment.
  std::map<std::string, std::array<Quantity, 4>> levels() {
    std::map<std::string, std::array<Quantity, 4>> found;
    show(sql, counter, {}, [&](const StockLevel& level) {
      if (!level.ledger || level.sku == "LAST") return;
      found[level.sku] = {level.sql.value_or(-1), level.ledger->held, level.ledger->sold,
                          level.ledger->external};
    });
    return found;
  }

  void check_upgraded() {
    CHECK(version() == 2);
    CHECK(db.number("SELECT COUNT(note) FROM stockcas_adjustments") == 0);
    for (const char* table : {"events", "counts", "totals"}) {
      CHECK(db.number(std::string("SELECT COUNT(*) FROM stockcas_") + table) == 0);
    }
    Inventory shop({cache, db.options()});
    CHECK(shop.sell({"sold", {{"CABLE", 3}, {"PHONE", 2}}, "ann"}).replay());
    CHECK(shop.confirm("held").applied());
  }
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(OldDatabase, "only upgrade migrates, and it keeps everything") {
  SUBCASE("our table") { sql = release_1_0::restore(db); }
  SUBCASE("the user's table") { sql = release_1_0::restore(db, release_1_0::Table::users); }
  const auto before = levels();
  REQUIRE(before.contains("PHONE"));
  CHECK(!init(sql));
  seed({{"PHONE", 1}});
  CHECK(contains(thrown<ConfigError>([&] { prune(sql, Time::max()); }), "stockctl init --upgrade"));
  CHECK(contains(thrown<ConfigError>([&] { enable_events(sql); }), "stockctl init --upgrade"));
  CHECK(version() == 1);

  CHECK(upgrade(sql));
  CHECK(!upgrade(sql));
  sql = db.options();
  CHECK(levels() == before);
  check_upgraded();
}

TEST_CASE_FIXTURE(OldDatabase, "upgrade sets up an empty database") {
  CHECK(upgrade(sql));
  CHECK(version() == 2);
}

TEST_CASE(
    "an upgrade that stops after any statement leaves a shop that sells, and can be finished") {
  for (std::size_t done = 1, all = 2; done <= all; ++done) {
    CAPTURE(done);
    OldDatabase old;
    old.sql = release_1_0::restore(old.db, release_1_0::Table::users);
    const std::vector<std::string> script = statements_of(upgrade_sql(old.sql));
    all = script.size();
    for (std::size_t i = 0; i < done; ++i) old.db.run(script[i]);
    if (script[done - 1] != "COMMIT") old.db.run("ROLLBACK");

    CHECK(old.version() == (done == all ? 2 : 1));
    CHECK(old.inventory().sell({"meanwhile", {{"PHONE", 1}}}).applied());
    CHECK(upgrade(old.sql) == (done < all));
    old.check_upgraded();
  }
}

TEST_CASE_FIXTURE(OldDatabase, "printed SQL that does not fit the database leaves it on schema 1") {
  const TableOptions goods = release_1_0::restore(db, release_1_0::Table::users);
  SUBCASE("an upgrade with the table forgotten") {
    const auto run_all = [&] {
      for (const std::string& statement : statements_of(upgrade_sql(sql))) db.run(statement);
    };
    CHECK_THROWS_AS(run_all(), stockcas::sql::Error);
    db.run("ROLLBACK");
  }
  SUBCASE("the script for a new database") {
    for (const std::string& statement : statements_of(schema_sql(goods))) db.run(statement);
  }
  CHECK(version() == 1);
  CHECK(upgrade(goods));
  check_upgraded();
}

TEST_CASE_FIXTURE(OldDatabase, "upgrade must be told which of two stock tables to record") {
  TableOptions goods = release_1_0::restore(db, release_1_0::Table::users);
  // What `seed` without --table did in release 1.0.
  db.run(statements_of(schema_sql(sql)).front());
  db.run("INSERT INTO stockcas_stock (sku, available) SELECT code, units FROM goods");
  db.run("UPDATE stockcas_stock SET available = 100 WHERE sku = 'PHONE'");
  CHECK(contains(thrown<ConfigError>([&] { upgrade(sql); }), "--table"));
  CHECK(version() == 1);

  SUBCASE("the user's") {
    CHECK(upgrade(goods));
    CHECK(levels().at("PHONE")[0] == 101);
  }
  SUBCASE("ours") {
    CHECK(upgrade({.database = db.location(), .table = "stockcas_stock"}));
    CHECK(levels().at("PHONE")[0] == 100);
    CHECK(seed({{"NEW", 1}}).created == 1);
  }
}

TEST_CASE_FIXTURE(OldDatabase, "upgrade needs no telling while nothing points to a second table") {
  release_1_0::restore(db);
  SUBCASE("there are other tables") { db.run("CREATE TABLE customers (id INT PRIMARY KEY)"); }
  SUBCASE("the stock was edited") { db.run("UPDATE stockcas_stock SET available = available + 1"); }
  CHECK(upgrade(sql));
}

TEST_CASE_FIXTURE(OldDatabase, "upgrades that race, during a sale, cost no order") {
  release_1_0::restore(db);
  sql.timeout = 60s;
  Inventory shop = inventory();
  std::atomic<int> rounds = 0;
  std::jthread sale([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++rounds) {
      const std::string id = "live-" + std::to_string(rounds);
      CHECK(shop.sell({id, {{"PHONE", 2}}}).applied());
      CHECK(shop.refund(id, id, {{"PHONE", 2}}).applied());
    }
  });
  REQUIRE(eventually([&] { return rounds > 2; }));
  in_threads(2, [&](int) { CHECK_NOTHROW(upgrade(sql)); });
  CHECK(enable_events(sql));
  REQUIRE(eventually([&, then = rounds.load()] { return rounds > then + 2; }));
  sale = {};
  CHECK(version() == 2);
  CHECK(levels().at("PHONE") == std::array<Quantity, 4>{101, 3, 6, 0});
}

TEST_CASE_FIXTURE(OldDatabase, "the printed SQL turns events on") {
  init(sql);
  for (const std::string& statement : statements_of(events_sql(sql))) db.run(statement);
  CHECK(!enable_events(sql));
}

TEST_CASE_FIXTURE(OldDatabase, "the id of an event is never used again") {
  init(sql);
  CHECK(enable_events(sql));
  CHECK(!enable_events(sql));
  const auto add_and_acknowledge = [&] {
    db.run(
        "INSERT INTO stockcas_events (order_id, kind, state, created_at) VALUES ('1', 'sell', "
        "'sold', 1)");
    const auto id = db.number("SELECT id FROM stockcas_events");
    db.run("DELETE FROM stockcas_events");
    return id;
  };
  const auto first = add_and_acknowledge();
  CHECK(add_and_acknowledge() > first);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(OldDatabase, "an upgrade that loses its server again and again gets there") {
  release_1_0::restore(db);
  const auto before = levels();
  Proxy proxy(db.location());
  const TableOptions hasty{.database = proxy.address(), .timeout = 1ms};
  int interruptions = 0;
  for (bool finished = false; !finished; ++interruptions) {
    REQUIRE(interruptions < 500);
    proxy.script([left = std::make_shared<std::atomic<int>>(interruptions)](auto) {
      const int before_cut = (*left)--;
      if (before_cut == 0) return Fate::cut_reply;
      return before_cut > 0 ? Fate::pass : Fate::cut_request;
    });
    try {
      upgrade(hasty);
      finished = true;
    } catch (const UnavailableError&) {
      continue;
    } catch (const InDoubtError&) {
      continue;
    }
  }
  CHECK(interruptions > 10);
  CHECK(levels() == before);
  check_upgraded();
}

TEST_CASE_FIXTURE(OldDatabase,
                  "an upgrade gives way to a long transaction, and does not stop sales") {
  release_1_0::restore(db);
  Inventory shop = inventory();
  db.run("BEGIN");
  db.run("SELECT COUNT(*) FROM stockcas_adjustments");
  CHECK(contains(
      thrown<UnavailableError>([&] { upgrade({.database = db.location(), .timeout = 1ms}); }),
      "long transaction"));

  auto upgrading = std::async(std::launch::async,
                              [&] { return upgrade({.database = db.location(), .timeout = 60s}); });
  CHECK(shop.restock("meanwhile", {{"PHONE", 1}}).applied());
  CHECK(version() == 1);
  db.run("ROLLBACK");
  CHECK(upgrading.get());
}

TEST_CASE_FIXTURE(OldDatabase, "enable_events does not return while a writer may think them off") {
  init(sql);
  db.run("BEGIN");
  SUBCASE("it has read the flag") { db.run("SELECT events FROM stockcas_settings"); }
  SUBCASE("it has read only the version") { version(); }
  const TableOptions hasty{.database = db.location(), .timeout = 1ms};
  CHECK_THROWS_AS(enable_events(hasty), UnavailableError);
  CHECK_THROWS_AS(enable_events(hasty), UnavailableError);  // although the flag is set by now
  db.run("COMMIT");
  CHECK_NOTHROW(enable_events(sql));
  CHECK(db.number("SELECT events FROM stockcas_settings") == 1);
}

TEST_SUITE_END();
