// What is special behind PgBouncer in transaction mode. The SQL contract runs through one too.

#include <stockcas/stock_table.hpp>

#include "sql/connection.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;

TEST_SUITE_BEGIN("drivers");

TEST_CASE("behind PgBouncer everything runs at READ COMMITTED, and nothing is left behind") {
  const Server postgres("postgres", {"-c", "default_transaction_isolation=serializable"});
  // With one server connection, the next application gets the one that we used.
  const Server pooler("pgbouncer", {std::to_string(postgres.port()), "default_pool_size=1"});
  const auto session_state = [&] {
    // From version 1.21, PgBouncer may keep statements of its own there.
    const Output psql =
        run({"psql", "-XAt", pooler.address(), "-c", "SELECT pg_backend_pid()", "-c",
             "SELECT name FROM pg_prepared_statements WHERE name !~ '^PGBOUNCER_'", "-c",
             "SELECT name, setting FROM pg_settings"});
    REQUIRE(psql.code == 0);
    return psql.out;
  };
  const std::string before = session_state();

  const TableOptions table{.database = pooler.address()};
  const CounterOptions cache = cache_options();
  Counter counter(cache);
  (void)seed(table, counter, std::vector<Line>{{"A", 5}});
  Inventory inventory({cache, table});
  CHECK(inventory.sell({"1", {{"A", 1}}}).applied());
  CHECK(inventory.sell({"1", {{"A", 1}}}).applied());
  CHECK(StockTable(table).take("A", 1).applied());
  CHECK(StockTable(table, Guard::row_lock).take("A", 9).reason() == Reason::insufficient);

  const sql::Database database(pooler.address(), std::chrono::seconds(30));
  const auto connection = connect(database, sql::Access::write);
  const sql::Statement settings{
      "SELECT current_setting('transaction_isolation') || ' ' || current_setting('lock_timeout')"};
  CHECK(connection->run(settings).rows.at(0).text(0) == "read committed 1s");
  connection->run(connection->begin());
  CHECK(connection->run(settings).rows.at(0).text(0) == "read committed 1s");
  connection->rollback();
  CHECK_THROWS_AS(connection->run({"SELECT 1 / 0"}), sql::Error);

  // A statement whose first run is skipped after an error can still be used, and so can one whose
  // column has changed its type.
  const sql::Statement units{"SELECT available FROM stockcas_stock WHERE sku = ?", {"A"}};
  CHECK_THROWS_AS(connection->run(std::vector<sql::Statement>{{"SELECT 1 / 0"}, units}),
                  sql::Error);
  CHECK(connection->run(units).rows.at(0).number(0) == 3);
  connection->run({"ALTER TABLE stockcas_stock ALTER available TYPE INT"});
  CHECK(sql::Session(database, sql::Access::read)
            .run_with_retries(std::chrono::seconds(30), [&](auto& fresh) {
              return fresh.run(units).rows.at(0).number(0).value_or(0);
            }) == 3);

  CHECK(session_state() == before);
}

TEST_CASE("behind PgBouncer, a new process can sell after the key column has changed its type") {
  const Server postgres("postgres");
  const Server pooler("pgbouncer", {std::to_string(postgres.port()), "default_pool_size=1"});
  const TableOptions table{.database = pooler.address(), .table = "goods"};
  const sql::Database database(pooler.address(), std::chrono::seconds(30));
  const auto dba = connect(database, sql::Access::write);
  const std::string uuid = "00000000-0000-4000-8000-000000000001";
  dba->run({"CREATE TABLE goods (sku uuid PRIMARY KEY, available INT NOT NULL)"});
  dba->run({"INSERT INTO goods VALUES (?, 5)", {uuid}});
  CHECK(StockTable(table).take(uuid, 1).applied());

  dba->run({"ALTER TABLE goods ALTER sku TYPE TEXT"});
  CHECK(StockTable(table).take(uuid, 1).applied());
}

TEST_SUITE_END();
