// sql_source, on each database.

#include <stockcas/stock_table.hpp>

#include "support/checks.hpp"
#include "support/database.hpp"
#include "support/proxy.hpp"

using namespace stockcas;
using namespace support;

namespace {

struct OwnTables {
  using Keys = std::vector<std::string>;
  using Stock = std::vector<std::optional<Quantity>>;

  void create(const std::string& sku_type, const std::string& id_type) {
    db.run("CREATE TABLE goods (code " + sku_type + " PRIMARY KEY, stock INTEGER)");
    db.run("CREATE TABLE sales (ref " + id_type + ")");
  }
  [[nodiscard]] Source source() const { return sql_source(goods, sales); }
  /// As the README writes it. GCC 12 would crash here if `sql_source` itself threw.
  [[nodiscard]] Gate open_gate(const std::string& cache) const {
    return Gate({.cache = {.servers = {cache}}, .source = sql_source(goods, sales)});
  }

  Database db{sql_kind()};
  TableOptions goods{.database = db.location(),
                     .table = "goods",
                     .sku_column = "code",
                     .quantity_column = "stock"};
  OrderTable sales{.table = "sales", .id_column = "ref"};
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(OwnTables, "a gate sells from a shop's own tables, and knows its orders") {
  create("VARCHAR(40)", "VARCHAR(40)");
  db.run("INSERT INTO goods VALUES ('A', 1), ('it''s \"B\"', 7), ('untracked', NULL)");
  db.run("INSERT INTO sales VALUES ('old'), ('old')");
  CHECK(source().stock(Keys{"it's \"B\"", "a", "untracked", "A", "' OR ''='"}) ==
        Stock{7, {}, {}, 1, {}});
  CHECK(source().orders(Keys{"new", "old", "' OR ''='"}) == std::vector{false, true, false});
  CHECK(sql_source(goods).orders == nullptr);

  Gate gate({.cache = cache_options(), .source = source()});
  CHECK(gate.ping().applied());
  Admission admission = gate.admit({{"A", 1}}, "1");
  REQUIRE(admission.applied());
  db.run("INSERT INTO sales VALUES ('1')");
  db.run("UPDATE goods SET stock = 0 WHERE code = 'A'");
  admission.sold();
  CHECK(gate.admit({{"A", 1}}, "2").reason() == Reason::insufficient);
  CHECK(gate.admit({{"A", 1}}, "1").replay());
}

TEST_CASE_FIXTURE(OwnTables, "a source reads keys that are numbers, a thousand at a time") {
  create("INTEGER", "BIGINT");
  db.run("INSERT INTO goods VALUES (0, 3), (12, 5)");
  db.run("INSERT INTO sales VALUES (0), (12)");
  Keys keys{"12", "12abc", "abc", "99999999999999999999"};
  while (keys.size() < 1000) keys.push_back(std::to_string(keys.size() + 100));
  Stock stock(1000);
  std::vector<bool> exist(1000);
  stock[0] = 5;
  exist[0] = true;
  CHECK(source().stock(keys) == stock);
  CHECK(source().orders(keys) == exist);
}

TEST_CASE_FIXTURE(OwnTables,
                  "a key that its column cannot hold, or spells otherwise, spoils no batch") {
  const std::string type = db.kind() == "postgres" ? "UUID"
                           : db.kind() == "sqlite" ? "TEXT COLLATE NOCASE"
                                                   : "VARCHAR(40) CHARACTER SET latin1";
  const std::string id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
  const std::string in_capitals = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11";
  const std::string other = "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
  create(type, type);
  db.run("INSERT INTO goods VALUES ('" + id + "', 4)");
  db.run("INSERT INTO sales VALUES ('" + id + "')");
  CHECK(source().stock(Keys{"手机", id, other}) == Stock{{}, 4, {}});
  CHECK(source().orders(Keys{other, "手机", id}) == std::vector{false, false, true});
  CHECK(source().orders(Keys{other, in_capitals}) == std::vector{false, true});
}

TEST_CASE_FIXTURE(OwnTables, "a source names the table or column that is missing") {
  create("VARCHAR(40)", "VARCHAR(40)");
  std::string name = "'typo'";
  SUBCASE("the stock") { goods.table = "typo"; }
  SUBCASE("the orders") { sales.table = "typo"; }
  SUBCASE("their id") { sales.id_column = "typo"; }
  CHECK(contains(thrown<ConfigError>([&] { (void)open_gate("memory:"); }), name));
}

TEST_CASE_FIXTURE(OwnTables, "a source whose table is gone throws, and does not say 'unknown'") {
  create("VARCHAR(40)", "VARCHAR(40)");
  const Source tables = source();
  db.run("DROP TABLE goods");
  db.run("DROP TABLE sales");
  CHECK_THROWS_AS(tables.stock(Keys{"A", "B"}), Error);
  CHECK_THROWS_AS(tables.orders(Keys{"1", "2"}), Error);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(OwnTables, "a source needs only the right to read, and outlasts its connection") {
  create("VARCHAR(40)", "VARCHAR(40)");
  db.run("INSERT INTO goods VALUES ('A', 2)");
  const bool postgres = db.kind() == "postgres";
  const std::string users = postgres ? db.name() : db.name() + ", " + db.name() + "@localhost";
  db.run("CREATE USER " + db.name() + (postgres ? " PASSWORD 'pw'" : " IDENTIFIED BY 'pw'"));
  if (!postgres) db.run("CREATE USER " + db.name() + "@localhost IDENTIFIED BY 'pw'");
  Proxy proxy(db.location());
  goods.database = proxy.address();
  const std::size_t user = goods.database.find("//") + 2;
  goods.database.replace(user, goods.database.find('@') - user, db.name() + ":pw");

  db.run("GRANT SELECT ON goods TO " + users);
  CHECK(contains(thrown<ConfigError>([&] { (void)open_gate("memory:"); }), "sales"));
  db.run("GRANT SELECT ON sales TO " + users);
  const Source tables = source();
  CHECK(tables.stock(Keys{"A"}) == Stock{2});
  proxy.once("cut here", [] { return Fate::cut_reply; });
  CHECK(tables.orders(Keys{"cut here"}) == std::vector{false});
}

TEST_SUITE_END();
