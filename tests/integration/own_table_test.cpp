// A user's own table, as it stands, on each database.

#include <stockcas/schema.hpp>
#include <stockcas/stock_table.hpp>

#include "support/shop.hpp"

using namespace stockcas;
using namespace support;

namespace {

struct Goods : Shop {
  void create(const std::string& key_type, const std::string& quantity_type,
              const std::string& rows) {
    db.run("CREATE TABLE " + sql.table + " (code " + key_type + " PRIMARY KEY, account " +
           quantity_type + ", version INT)");
    db.run("INSERT INTO " + sql.table + " (code, account) VALUES " + rows);
  }

  std::string caseless() {
    if (db.kind() == "sqlite") return "TEXT COLLATE NOCASE";
    if (db.kind() == "mariadb") return "VARCHAR(40) COLLATE utf8mb4_general_ci";
    db.run(
        "CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level2', deterministic = false)");
    return "VARCHAR(40) COLLATE ci";
  }

  /// Gives `sql` a new user, with only these rights on these tables.
  void limit_rights(const std::string& rights, const std::vector<std::string>& tables) {
    const std::string user = db.name();
    db.run("CREATE USER " + user +
           (db.kind() == "postgres" ? " PASSWORD 'pw'" : " IDENTIFIED BY 'pw'"));
    if (db.kind() == "mariadb") db.run("CREATE USER " + user + "@localhost IDENTIFIED BY 'pw'");
    const std::string to =
        " TO " + user + (db.kind() == "mariadb" ? ", " + user + "@localhost" : "");
    for (const std::string& table : tables) db.run("GRANT " + rights + " ON " + table + to);
    const std::size_t first = sql.database.find("//") + 2;
    sql.database.replace(first, sql.database.find('@') - first, user + ":pw");
  }

  Goods() {
    sql.table = "goods";
    sql.sku_column = "code";
    sql.quantity_column = "account";
    sql.version_column = "version";
  }
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Goods, "rows that are negative or NULL sell nothing, under every guard") {
  create("CHAR(20)", "INT", "('A', 3), ('owed', -2), ('untracked', NULL), (' bad', 1)");
  for (const Guard guard : {Guard::state, Guard::version, Guard::row_lock}) {
    StockTable table(sql, guard);
    CHECK(table.take("A", Quantity{1} << 40).reason() == Reason::insufficient);
    CHECK(table.take("A", 1).applied());
    CHECK(table.take("owed", 1).reason() == Reason::insufficient);
    CHECK(table.take("untracked", 1).reason() == Reason::not_seeded);
  }
  CHECK(db.number("SELECT version FROM goods WHERE code = 'A'") == 3);

  const SeedReport report = seed_cache(sql, counter);
  CHECK(report.cells_loaded == 2);
  CHECK(report.skipped == 2);
  CHECK(counter.peek("owed").available() == 0);
  Audited items = audit({.repair = true});
  CHECK(items["A"].status == AuditStatus::ok);
  CHECK(items["owed"].status == AuditStatus::negative);
  CHECK(items["untracked"].status == AuditStatus::ok);
  CHECK(items.size() == 3);
}

TEST_CASE_FIXTURE(Goods, "a case-insensitive key still matches byte for byte") {
  create(caseless(), "INT", "('ABC', 5)");
  init(sql);
  for (const Guard guard : {Guard::state, Guard::version, Guard::row_lock}) {
    CHECK(StockTable(sql, guard).take("abc", 1).reason() == Reason::not_seeded);
  }
  CHECK(inventory().sell({"1", {{"abc", 1}}}).reason() == Reason::not_seeded);
  CHECK(inventory().sell({"1", {{"ABC", 1}}}).applied());
  CHECK(contains(thrown<ConfigError>([&] { seed({{"abc", 9}}, {.overwrite = true}); }), "'ABC'"));
  CHECK(contains(thrown<ConfigError>([&] {
                   seed({{"x", 1}, {"X", 2}}, {.create = true});
                 }),
                 "the same"));
  CHECK(db.number("SELECT SUM(account) FROM goods") == 4);
  CHECK(audit()["ABC"].ledger.value_or(LedgerTotals()).sold == 1);
}

TEST_CASE_FIXTURE(Goods, "an integer key matches only its own spelling") {
  create("INT", "DECIMAL(12, 4)", "(1234, 5), (0, 5), (99, 5)");
  init(sql);
  StockTable table(sql);
  for (const char* sku : {"01234", "1234.0", "A", "99999999999"}) {
    CHECK(table.take(sku, 1).reason() == Reason::not_seeded);
    CHECK(inventory().sell({"1", {{sku, 1}}}).reason() == Reason::not_seeded);
  }
  CHECK(table.take("1234", 1).applied());
  CHECK(inventory().sell({"1", {{"1234", 1}, {"99", 2}}}).applied());
  CHECK_THROWS_AS(seed({{"007", 1}}, {.create = true}), ConfigError);
  CHECK(db.number("SELECT SUM(account) FROM goods") == 11);
  CHECK(audit()["1234"].sql == 3);
}

TEST_CASE_FIXTURE(Goods, "seed adds rows to a table of your own only when allowed") {
  create("VARCHAR(20)", "INT", "('A', 3)");
  CHECK(contains(thrown<ConfigError>([&] {
                   seed({{"A", 9}, {"B", 1}}, {.overwrite = true});
                 }),
                 "--create"));
  CHECK(db.number("SELECT SUM(account) FROM goods") == 3);
  CHECK(seed({{"A", 9}, {"B", 1}}, {.create = true}).created == 1);
  CHECK(db.number("SELECT SUM(account) FROM goods") == 4);
}

TEST_CASE_FIXTURE(Goods, "a table's name may have a schema") {
  if (db.kind() == "postgres") db.run("CREATE SCHEMA " + db.name());
  const std::string schema = db.kind() == "sqlite" ? "main" : db.name();
  sql.table = schema + ".goods";
  sql.table_prefix = schema + ".sale_";
  create("VARCHAR(20)", "INT", "('A', 3)");
  init(sql);
  CHECK(inventory().sell({"1", {{"A", 1}}}).applied());
  CHECK(audit()["A"].sql == 2);
  CHECK(db.number("SELECT COUNT(*) FROM " + schema + ".sale_orders") == 1);
}

TEST_CASE_FIXTURE(Goods, "an order that a constraint rejects fails alone, and changes nothing") {
  create("VARCHAR(20)", "INT CHECK (account <> 4)", "('A', 100), ('bad', 5)");
  init(sql);
  seed_cache(sql, counter);
  std::map<Reason, int> answers;
  std::mutex mutex;
  Inventory shop = inventory();
  for (int i = 0; i < 40; ++i) {
    shop.async_sell({std::to_string(i), {{i == 17 ? "bad" : "A", 1}}}, {},
                    [&](const OrderResult& result) {
                      const std::lock_guard lock(mutex);
                      ++answers[result.reason()];
                    });
  }
  REQUIRE(eventually([&] {
    const std::lock_guard lock(mutex);
    return answers[Reason::none] + answers[Reason::rejected] == 40;
  }));
  CHECK(answers[Reason::rejected] == 1);
  CHECK(db.number("SELECT SUM(account) FROM goods") == 66);
  CHECK(shop.peek("bad").available() == 5);
}

TEST_CASE_FIXTURE(Goods, "a hold that the table will not take back keeps no buyer waiting") {
  create("VARCHAR(20)", "INT CHECK (account <= 10)", "('A', 5)");
  init(sql);
  Inventory shop = inventory();
  REQUIRE(shop.hold({"1", {{"A", 5}}}, std::chrono::hours(1)).applied());
  db.run("UPDATE goods SET account = 8");
  db.run("UPDATE stockcas_orders SET expires_at = 1");
  CHECK(shop.sell({"2", {{"A", 9}}}).reason() == Reason::insufficient);
}

TEST_CASE_FIXTURE(Goods, "a whole page of holds that cannot be released hides no other hold") {
  create("VARCHAR(20)", "INT CHECK (account <= 1000)", "('A', 310), ('full', 260)");
  init(sql);
  Inventory shop = inventory();
  for (int i = 0; i < 260; ++i) {
    shop.async_hold({std::to_string(i), {{"A", 1}, {"full", 1}}}, std::chrono::hours(1), {},
                    [](const OrderResult&) {});
  }
  REQUIRE(shop.hold({"last", {{"A", 50}}}, std::chrono::hours(1)).applied());
  REQUIRE(eventually([&] { return shop.stats().calls.applied == 261; }));
  db.run("UPDATE goods SET account = 1000 WHERE code = 'full'");
  db.run("UPDATE stockcas_orders SET expires_at = CASE id WHEN 'last' THEN 2 ELSE 1 END");
  const CallOptions patient{.timeout = std::chrono::minutes(2)};
  SUBCASE("from a buyer") {
    CHECK(shop.sell({"next", {{"A", 50}}}, patient).reason() == Reason::none);
  }
  SUBCASE("from expire") { CHECK(shop.expire(patient).reason() == Reason::rejected); }
  CHECK(shop.order("last").value_or(OrderRecord()).state == OrderState::expired);
}

TEST_CASE_FIXTURE(Goods, "a long restock that stops part of the way never says not applied") {
  create("VARCHAR(20)", "INT CHECK (account <= 10)", "('last', 0)");
  init(sql);
  std::vector<Line> lines;
  for (std::size_t i = 0; i < limits::cart_lines; ++i) lines.push_back({std::to_string(i), 1});
  seed(lines, {.create = true});
  lines.push_back({"last", 1});

  // The last line passes its trial, and is refused only once the first part has been applied.
  const std::string fill = "UPDATE goods SET account = 10 WHERE code = 'last';";
  if (db.kind() == "postgres") {
    db.run("CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN " + fill +
           " RETURN NULL; END$$");
  }
  db.run("CREATE TRIGGER fill AFTER INSERT ON stockcas_adjustments FOR EACH ROW " +
         (db.kind() == "postgres" ? "WHEN (NEW.kind = 'restock') EXECUTE FUNCTION fill()"
          : db.kind() == "sqlite" ? "WHEN NEW.kind = 'restock' BEGIN " + fill + " END"
                                  : fill.substr(0, fill.size() - 1) + " AND NEW.kind = 'restock'"));
  const OrderResult stopped = inventory().restock_many("delivery", lines);
  CHECK(stopped.effect() == Effect::in_doubt);
  CHECK(!stopped.retryable());
  CHECK(contains(stopped.detail(), "before 'last'"));
  db.run("UPDATE goods SET account = 0 WHERE code = 'last'");
  CHECK(inventory().restock_many("delivery", lines).applied());
  CHECK(db.number("SELECT SUM(account) FROM goods") == 201);
}

TEST_CASE_FIXTURE(Goods, "an UPDATE that a trigger swallows is no sale") {
  if (db.kind() == "mariadb") return;  // its triggers cannot skip a row
  create("VARCHAR(20)", "INT", "('A', 1)");
  init(sql);
  const bool sqlite = db.kind() == "sqlite";
  if (!sqlite)
    db.run("CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'");
  db.run(std::string("CREATE TRIGGER frozen BEFORE UPDATE ON goods FOR EACH ROW ") +
         (sqlite ? "BEGIN SELECT RAISE(IGNORE); END" : "EXECUTE FUNCTION skip()"));
  CHECK(StockTable(sql, Guard::row_lock).take("A", 1).reason() == Reason::rejected);
  CHECK(inventory().sell({"1", {{"A", 1}}}).reason() == Reason::rejected);
  CHECK(db.number("SELECT COUNT(*) FROM stockcas_orders") == 0);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(Goods, "a call that waits for a locked row is not told of another's rejection") {
  create("VARCHAR(20)", "INT CHECK (account <> 4)", "('HOT', 100), ('bad', 5)");
  init(sql);
  sql.timeout = std::chrono::minutes(1);
  Inventory shop({.sql = sql});
  const auto ignore = [](const OrderResult&) {};
  for (int i = 0; i < 10; ++i) {
    REQUIRE(shop.hold({std::to_string(i), {{"HOT", 1}}}, std::chrono::hours(1)).applied());
  }
  db.run("BEGIN");
  db.run("UPDATE goods SET version = 0 WHERE code = 'HOT'");
  shop.async_cancel("0", {}, ignore);
  REQUIRE(eventually([&] { return shop.stats().lock_timeouts > 0; }));
  for (int i = 1; i < 10; ++i) {
    shop.async_cancel(std::to_string(i), {}, ignore);
    // A restock goes straight to the same lane as the cancel.
    CHECK(shop.restock("r", {{"bad", INT32_MAX}}).reason() == Reason::overflow);
  }
  db.run("ROLLBACK");
  REQUIRE(eventually([&] { return shop.stats().calls.pending == 0; }));
  CHECK(shop.stats().calls.applied == 20);
}

TEST_CASE_FIXTURE(Goods, "a quantity that cannot count exactly is refused") {
  create("VARCHAR(20)", "FLOAT(24)", "('A', 20000000)");
  CHECK(contains(thrown<ConfigError>([&] { const StockTable table(sql); }), "exact"));
}

TEST_CASE_FIXTURE(Goods, "a column can be widened under a live connection") {
  create("VARCHAR(20)", "INT", "('A', 2)");
  sql.connections = 1;
  StockTable table(sql, Guard::row_lock);
  REQUIRE(table.take("A", 1).applied());
  db.run(db.kind() == "postgres" ? "ALTER TABLE goods ALTER account TYPE BIGINT"
                                 : "ALTER TABLE goods MODIFY account BIGINT");
  CHECK(table.take("A", 1).applied());
}

TEST_CASE_FIXTURE(Goods, "an audit visits each row once, whatever the key looks like") {
  const bool mariadb = db.kind() == "mariadb";
  std::string type = mariadb ? "INT(6) ZEROFILL" : "NUMERIC";
  std::string key = "#";
  SUBCASE("a number") {}
  SUBCASE("bytes") {
    type = mariadb ? "BINARY(16)" : "BYTEA";
    key = mariadb ? "UNHEX(LEFT(SHA2('#', 256), 32))" : "DECODE(MD5('#'), 'hex')";
  }
  std::string rows;
  for (int i = 0; i < 2500; ++i) {
    rows += (i == 0 ? "(" : ",(") + std::string(key).replace(key.find('#'), 1, std::to_string(i)) +
            ", 1)";
  }
  create(type, "INT", rows);
  const AuditReport report = stockcas::audit(sql, counter);
  CHECK(report.checked + report.skipped == 2500);
  if (key == "#") CHECK(StockTable(sql).take("42", 1).applied());
}

TEST_CASE_FIXTURE(Goods, "a 32-bit quantity refuses to overflow") {
  const bool is_unsigned = db.kind() == "mariadb";
  const Quantity most = is_unsigned ? 4'294'967'295 : 2'147'483'647;
  create("VARCHAR(20)", is_unsigned ? "INT UNSIGNED" : "INT", "('A', 1)");
  init(sql);
  StockTable table(sql);
  CHECK(table.take("A", 2).reason() == Reason::insufficient);
  CHECK(table.restock("A", most).reason() == Reason::overflow);
  CHECK(inventory().restock("r", {{"A", most}}).reason() == Reason::overflow);
  CHECK_THROWS_AS(seed({{"A", most + 1}}, {.overwrite = true}), ConfigError);
  CHECK(table.restock("A", most - 1).available() == most);
  CHECK(inventory().sell({"1", {{"A", most}}}).applied());
}

TEST_CASE_FIXTURE(Goods, "seed from SQL, audit and repair need only the right to read the stock") {
  create("VARCHAR(20)", "INT", "('A', 3)");
  init(sql);
  limit_rights("SELECT", {"goods"});
  CHECK(seed_cache(sql, counter).cells_loaded == 1);
  REQUIRE(counter.take("A", 1).applied());
  CHECK(audit({.repair = true})["A"].repaired);
  CHECK(StockTable(sql).take("A", 1).reason() == Reason::misconfigured);
}

TEST_CASE_FIXTURE(Goods, "a running inventory needs no DDL rights") {
  create("VARCHAR(20)", "INT", "('A', 3)");
  init(sql);
  limit_rights("SELECT, INSERT, UPDATE, DELETE",
               {"goods", "stockcas_orders", "stockcas_movements", "stockcas_adjustments",
                "stockcas_rules", "stockcas_schema", "stockcas_settings", "stockcas_events",
                "stockcas_counts", "stockcas_totals"});
  Inventory shop = inventory();
  CHECK(shop.set_rules("A", {.per_buyer = 2}).applied());
  CHECK(shop.sell({"1", {{"A", 2}}, "x"}).applied());
  CHECK(shop.refund("1", "r", {{"A", 1}}).applied());
}

TEST_SUITE_END();
