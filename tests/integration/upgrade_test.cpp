// The migration to schema 2, from data that release 1.0 stored, and turning events on.

#include <stockcas/prune.hpp>
#include <stockcas/schema.hpp>
#include <stockcas/stock_table.hpp>

#include "compat/recorded.hpp"
#include "sql/connection.hpp"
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
    CHECK(levels().at("PHONE") == std::array<Quantity, 4>{101, 3, 6, 0});
    Inventory shop({cache, db.options()});
    CHECK(shop.sell({"sold", {{"CABLE", 3}, {"PHONE", 2}}, "ann"}).replay());
    CHECK(shop.confirm("held").applied());
  }
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(OldDatabase,
                  "everything refuses schema 1 and names the upgrade, which migrates") {
  SUBCASE("our table") { sql = recorded::restore(db); }
  SUBCASE("the user's table") { sql = recorded::restore(db, recorded::Table::users); }
  const std::vector<Line> stock{{"LAST", 1}};
  const std::vector<std::function<void()>> calls{[&] { init(sql); },
                                                 [&] { seed(stock); },
                                                 [&] { seed(stock, {.overwrite = true}); },
                                                 [&] { seed(stock, {.dry_run = true}); },
                                                 [&] { (void)inventory(); },
                                                 [&] { const StockTable table(db.options()); },
                                                 [&] { levels(); },
                                                 [&] { audit(); },
                                                 [&] { prune(sql, Time::max()); },
                                                 [&] { enable_events(sql); }};
  for (const auto& call : calls) {
    CHECK(contains(thrown<ConfigError>(call), "stockctl init --upgrade"));
  }
  CHECK(version() == 1);
  CHECK(counter.peek("LAST").reason() == Reason::not_seeded);

  CHECK(upgrade(sql));
  CHECK(!upgrade(sql));
  sql = db.options();
  check_upgraded();
}

TEST_CASE_FIXTURE(OldDatabase, "upgrade refuses a forgotten or unusable table") {
  TableOptions goods = recorded::restore(db, recorded::Table::users);
  CHECK(contains(thrown<ConfigError>([&] { upgrade(sql); }), "--table"));
  goods.quantity_column = "typo";
  CHECK(contains(thrown<ConfigError>([&] { upgrade(goods); }), "no column 'typo'"));
  CHECK(version() == 1);
}

TEST_CASE_FIXTURE(OldDatabase, "upgrade sets up an empty database") {
  CHECK(upgrade(sql));
  CHECK(version() == 2);
}

TEST_CASE("an upgrade that stops after any statement can be finished") {
  for (std::size_t done = 1, all = 2; done <= all; ++done) {
    CAPTURE(done);
    OldDatabase old;
    old.sql = recorded::restore(old.db, recorded::Table::users);
    const std::vector<std::string> script = statements_of(upgrade_sql(old.sql));
    all = script.size();
    for (std::size_t i = 0; i < done; ++i) old.db.run(script[i]);
    if (script[done - 1] != "COMMIT") old.db.run("ROLLBACK");

    CHECK(old.version() == (done == all ? 2 : 1));
    CHECK(upgrade(old.sql) == (done < all));
    old.check_upgraded();
  }
}

TEST_CASE_FIXTURE(OldDatabase, "printed SQL that does not fit the database leaves it on schema 1") {
  const TableOptions goods = recorded::restore(db, recorded::Table::users);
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
  TableOptions goods = recorded::restore(db, recorded::Table::users);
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
  recorded::restore(db);
  SUBCASE("there are other tables") { db.run("CREATE TABLE customers (id INT PRIMARY KEY)"); }
  SUBCASE("the stock was edited") { db.run("UPDATE stockcas_stock SET available = available + 1"); }
  CHECK(upgrade(sql));
}

TEST_CASE_FIXTURE(OldDatabase, "upgrades that race all succeed") {
  recorded::restore(db);
  sql.timeout = 60s;
  in_threads(2, [&](int) { CHECK_NOTHROW(upgrade(sql)); });
  check_upgraded();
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
  recorded::restore(db);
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
  check_upgraded();
}

TEST_CASE_FIXTURE(OldDatabase,
                  "an upgrade gives way to a long transaction, and does not stop other writers") {
  recorded::restore(db);
  db.run("BEGIN");
  db.run("SELECT COUNT(*) FROM stockcas_adjustments");
  CHECK(contains(
      thrown<UnavailableError>([&] { upgrade({.database = db.location(), .timeout = 1ms}); }),
      "long transaction"));

  auto upgrading = std::async(std::launch::async,
                              [&] { return upgrade({.database = db.location(), .timeout = 60s}); });
  const stockcas::sql::Database database(db.location(), 60s);
  CHECK(stockcas::sql::Session(database, stockcas::sql::Access::write)
            .run_with_retries(60s, [](auto& writer) {
              return writer.run({"UPDATE stockcas_adjustments SET content = content"}).changed;
            }) == 2);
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
