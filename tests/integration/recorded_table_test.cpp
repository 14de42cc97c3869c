// Which stock table the order tables belong to.

#include <stockcas/prune.hpp>
#include <stockcas/schema.hpp>
#include <stockcas/stock_table.hpp>

#include "compat/recorded.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;

namespace {

struct TwoTables : Shop {
  /// Creates a table of the user's with three units of A.
  TableOptions own_table(const std::string& name) {
    db.run("CREATE TABLE " + name + " (code VARCHAR(20) PRIMARY KEY, units INT, revision INT)");
    db.run("INSERT INTO " + name + " VALUES ('A', 3, 0)");
    return {.database = db.location(),
            .table = name,
            .sku_column = "code",
            .quantity_column = "units",
            .version_column = "revision"};
  }

  /// Makes `sql` a new user's, who has all rights to the rows of these tables and no others.
  void sign_in_with(const std::vector<std::string>& tables) {
    const bool postgres = db.kind() == "postgres";
    const std::string user = db.name();
    db.run("CREATE USER " + user + (postgres ? " PASSWORD 'pw'" : " IDENTIFIED BY 'pw'"));
    if (!postgres) db.run("CREATE USER " + user + "@localhost IDENTIFIED BY 'pw'");
    grant(tables);
    const std::size_t first = sql.database.find("//") + 2;
    sql.database.replace(first, sql.database.find('@') - first, user + ":pw");
  }

  void grant(const std::vector<std::string>& tables) {
    std::string to = " TO " + db.name();
    if (db.kind() == "mariadb") to += ", " + db.name() + "@localhost";
    for (const std::string& table : tables) {
      db.run(std::string("GRANT SELECT, INSERT, UPDATE, DELETE ON ").append(table).append(to));
    }
  }

  std::optional<std::int64_t> units(const std::string& table) {
    return db.number("SELECT units FROM " + table + " WHERE code = 'A'");
  }

  StockLevel shown(const std::string& sku) {
    StockLevel found;
    show(sql, counter, {sku}, [&](const StockLevel& level) { found = level; });
    return found;
  }

  bool has_our_table() {
    try {
      db.run("SELECT 1 FROM stockcas_stock");
      return true;
    } catch (const stockcas::sql::Error&) {
      db.run(db.kind() == "postgres" ? "ROLLBACK" : "SELECT 1");
      return false;
    }
  }
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(TwoTables, "seed creates no table in a database that has one") {
  SUBCASE("a table of the user's") { own_table("goods"); }
  SUBCASE("order tables that have lost ours") {
    init(sql);
    db.run("DROP TABLE stockcas_stock");
  }
  for (const bool dry_run : {true, false}) {
    const std::string message = thrown<ConfigError>([&] {
      seed({{"A", 500}}, {.dry_run = dry_run});
    });
    CHECK(contains(message, "stockctl init"));
    CHECK(contains(message, "--table"));
  }
  CHECK(!has_our_table());
  CHECK(counter.peek("A").reason() == Reason::not_seeded);
  CHECK(init(sql));
  CHECK(seed({{"A", 500}}).created == 1);
}

TEST_CASE_FIXTURE(TwoTables, "a caller who names no table gets the recorded one") {
  CHECK(init(own_table("goods")));
  CHECK(!init(sql));
  CHECK(seed({{"A", 9}}).kept == 1);
  CHECK(contains(thrown<ConfigError>([&] { seed({{"B", 1}}); }), "--create"));
  CHECK(inventory().sell({"1", {{"A", 1}}}).applied());
  CHECK(StockTable(sql, Guard::version).take("A", 1).applied());
  CHECK(audit()["A"].ledger.value_or(LedgerTotals()).sold == 1);
  CHECK(prune(sql, Time::max()).orders == 1);
  CHECK(units("goods") == 1);
  CHECK(db.number("SELECT revision FROM goods") == 2);
  CHECK(!has_our_table());
}

TEST_CASE_FIXTURE(TwoTables,
                  "the order tables refuse another table, which still works without them") {
  REQUIRE(open({{"A", 5}}).hold({"1", {{"A", 1}}}, std::chrono::hours(1)).applied());
  sql = own_table("goods");
  CHECK(contains(thrown<ConfigError>([&] { (void)inventory(); }),
                 "belong to the stock table 'stockcas_stock'"));
  CHECK_THROWS_AS(init(sql), ConfigError);
  CHECK_THROWS_AS(upgrade(sql), ConfigError);
  CHECK_THROWS_AS(prune(sql, Time::max()), ConfigError);

  CHECK(seed({{"A", 7}}, {.overwrite = true}).overwritten == 1);
  CHECK(StockTable(sql).take("A", 1).applied());
  const AuditItem item = audit()["A"];
  CHECK(item.sql == 6);
  CHECK(!item.ledger);
  CHECK(db.number("SELECT COUNT(*) FROM stockcas_movements") == 1);

  sql.table_prefix = "second_";
  CHECK(init(sql));
  CHECK(inventory().sell({"1", {{"A", 1}}}).applied());
  CHECK(db.available("A") == 4);
}

TEST_CASE_FIXTURE(TwoTables, "another column of the recorded table is another stock") {
  sql = own_table("goods");
  init(sql);
  REQUIRE(inventory().sell({"1", {{"A", 1}}}).applied());
  std::swap(sql.quantity_column, sql.version_column);
  CHECK_THROWS_AS((void)inventory(), ConfigError);
  CHECK_THROWS_AS(init(sql), ConfigError);
}

TEST_CASE_FIXTURE(TwoTables, "the recorded table may be spelt in another way") {
  sql = own_table("goods");
  init(sql);
  sql.table = (db.kind() == "sqlite"     ? "main"
               : db.kind() == "postgres" ? "public"
                                         : db.name()) +
              ".goods";
  sql.quantity_column = "UNITS";
  CHECK(inventory().sell({"1", {{"A", 1}}}).applied());
  CHECK(!init(sql));
}

TEST_CASE_FIXTURE(TwoTables, "names with quotes and backslashes are recorded as they are") {
  const char quote = db.kind() == "mariadb" ? '`' : '"';
  TableOptions odd = own_table("goods");
  odd.table = R"(it's a\?)";
  db.run("ALTER TABLE goods RENAME TO " + (quote + odd.table + quote));
  init(odd);
  CHECK(inventory().sell({"1", {{"A", 3}}}).applied());
}

TEST_CASE_FIXTURE(TwoTables, "init may name a table after a bare init, until ours is stocked") {
  const TableOptions goods = own_table("goods");
  init(sql);
  SUBCASE("nothing is stocked") {
    CHECK(init(goods));
    CHECK(inventory().sell({"1", {{"A", 1}}}).applied());
    CHECK(units("goods") == 2);
  }
  SUBCASE("ours is stocked") {
    seed({{"A", 1}});
    CHECK_THROWS_AS(init(goods), ConfigError);
  }
}

TEST_CASE_FIXTURE(TwoTables, "init records a table that has been renamed") {
  TableOptions goods = own_table("goods");
  init(goods);
  REQUIRE(inventory().sell({"1", {{"A", 1}}}).applied());
  db.run("ALTER TABLE goods RENAME TO wares");
  CHECK(contains(thrown<ConfigError>([&] { seed({{"A", 3}}); }), "no table 'goods'"));
  goods.table = "wares";
  CHECK(init(goods));
  CHECK(inventory().refund("1").applied());
  CHECK(units("wares") == 3);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(TwoTables,
                  "a user with rights to our stock table alone can seed, take and audit") {
  init(sql);
  sign_in_with({"stockcas_stock"});
  CHECK(seed({{"A", 3}}).created == 1);
  CHECK(StockTable(sql).take("A", 1).applied());
  CHECK(audit({.repair = true})["A"].repaired);
  CHECK(!shown("A").ledger_known);
  CHECK(!shown("A").rules_read_at);

  grant({"stockcas_movements", "stockcas_schema", "stockcas_settings", "stockcas_totals"});
  CHECK(!shown("A").ledger_known);
  grant({"stockcas_orders"});
  CHECK(shown("A").ledger_known);
  CHECK(!shown("A").rules_read_at);
  grant({"stockcas_rules"});
  CHECK(shown("A").rules_read_at);
}

TEST_CASE_FIXTURE(TwoTables,
                  "a user who has only the tables of schema 1 is told what to be granted") {
  seed({{"A", 3}});
  sign_in_with({"stockcas_stock", "stockcas_orders", "stockcas_movements", "stockcas_adjustments",
                "stockcas_rules", "stockcas_schema"});
  CHECK(contains(thrown<ConfigError>([&] { (void)inventory(); }), "GRANT on stockcas_settings"));
  CHECK(contains(thrown<ConfigError>([&] { audit(); }), "GRANT on stockcas_settings"));
  CHECK(StockTable(sql).take("A", 1).applied());
  grant({"stockcas_settings", "stockcas_events", "stockcas_counts", "stockcas_totals"});
  CHECK(inventory().sell({"1", {{"A", 1}}}).applied());
  CHECK(prune(sql, Time::max()).orders == 1);
}

TEST_CASE_FIXTURE(TwoTables, "an upgrade does not lock out a user who was granted single tables") {
  recorded::restore(db);
  sign_in_with({"stockcas_stock", "stockcas_orders", "stockcas_movements", "stockcas_adjustments",
                "stockcas_rules", "stockcas_schema"});
  if (db.kind() == "mariadb") {
    const std::string message = thrown<ConfigError>([&] { upgrade(db.options()); });
    CHECK(contains(message, "stockcas_totals"));
    CHECK(contains(message, db.name()));
    grant({"stockcas_settings", "stockcas_events", "stockcas_counts", "stockcas_totals"});
  }
  CHECK(upgrade(db.options()));
  CHECK(enable_events(db.options()));
  CHECK(inventory().sell({"restarted", {{"PHONE", 1}}}).applied());
  CHECK(prune(sql, Time::max()).orders > 0);
}

TEST_SUITE_END();
