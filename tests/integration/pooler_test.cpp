// What is special behind PgBouncer in transaction mode. The SQL contract runs through one too.

#include <stockcas/stock_table.hpp>

#include "support/shop.hpp"

using namespace stockcas;
using namespace support;

TEST_SUITE_BEGIN("drivers");

TEST_CASE("behind PgBouncer everything runs at READ COMMITTED, and nothing is left behind") {
  const Server postgres("postgres", {"-c", "default_transaction_isolation=serializable"});
  // With one server connection, the next application gets the one that we used.
  const Server pooler("pgbouncer", {std::to_string(postgres.port()), "default_pool_size=1"});
  const auto session_state = [&] {
    const Output psql = run({"psql", "-XAt", pooler.address(), "-c",
                             "SELECT pg_backend_pid(), COUNT(*) FROM pg_prepared_statements", "-c",
                             "SELECT name, setting FROM pg_settings"});
    REQUIRE(psql.code == 0);
    return psql.out;
  };
  const std::string before = session_state();

  const TableOptions table{.database = pooler.address()};
  const CounterOptions cache = cache_options();
  Counter counter(cache);
  seed(table, counter, std::vector<Line>{{"A", 5}});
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

  // A write that is planned before its lock, and transactions that fail at each stage of that.
  const auto locked_write = [&](const std::string& lock, const std::string& write) {
    const std::string text = "it's ? \\'; --";
    std::string echo;
    try {
      const std::vector<sql::Statement> transaction{
          connection->begin(),
          {"SELECT " + lock + " FROM stockcas_stock" +
           std::string(connection->dialect().for_update)},
          {"WITH w AS (SELECT " + write + ") SELECT CAST(? AS TEXT), * FROM w", {text}},
          sql::commit()};
      echo = connection->run(transaction).at(2).rows.at(0).text(0);
    } catch (const sql::Error&) {
      connection->rollback();
    }
    return echo == text;
  };
  CHECK(!locked_write("1", "no_such_column"));
  CHECK(!locked_write("1", "1 / 0"));
  CHECK(!locked_write("1 / 0", "1"));
  CHECK(!locked_write("1", "1 / (pg_backend_pid() * 0)"));
  CHECK(locked_write("1", "1"));

  CHECK(session_state() == before);
}

TEST_SUITE_END();
