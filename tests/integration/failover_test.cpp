// A running process follows the primary, and never confirms what a failover can take back.

#include <stockcas/schema.hpp>
#include <stockcas/stock_table.hpp>

#include "support/log_book.hpp"
#include "support/proxy.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

std::string place_of(const Server& server) { return "127.0.0.1:" + std::to_string(server.port()); }

/// Two servers that do not replicate, so that every answer shows which of them gave it. `old`
/// starts as the primary. They are shared, because starting one takes seconds.
class TwoServers {
 public:
  explicit TwoServers(const std::string& kind)
      : old(started(kind, 0)), next(started(kind, 1)), postgres_(kind == "postgres") {}

  ~TwoServers() {
    try {
      for (const Server* server : {&old, &next}) set_read_only(*server, false);
    } catch (const sql::Error& error) {
      FAIL_CHECK(error.what());
    }
  }

  /// Gives `old` the first quantity of SKU A, and `next` the second.
  void stock(Quantity on_old, Quantity on_next) {
    for (const auto& [server, quantity] : {std::pair(&next, on_next), std::pair(&old, on_old)}) {
      set_read_only(*server, false);
      REQUIRE(counter.erase("A").effect() != Effect::in_doubt);
      init(options(place_of(*server)));
      (void)seed(options(place_of(*server)), counter, std::vector<Line>{{"A", quantity}});
    }
    set_read_only(next, true);
  }

  /// Leaves the connections to `old` open, as a planned switchover does.
  void fail_over() {
    set_read_only(old, true);
    set_read_only(next, false);
  }

  void set_read_only(const Server& server, bool on) const {
    const std::string value = on ? "on" : "off";
    if (!postgres_) {
      server.run(mysql_switch + (on ? " = 1" : " = 0"));
      return;
    }
    server.run("ALTER SYSTEM SET default_transaction_read_only = " + value);
    server.run("SELECT pg_reload_conf()");
    REQUIRE(eventually([&] {
      return server.run("SHOW default_transaction_read_only").rows.at(0).text(0) == value;
    }));
  }

  [[nodiscard]] TableOptions options(const std::string& hosts) const {
    return {.database = (postgres_ ? "postgresql://" : "mysql://") + user + "@" + hosts + "/shop",
            .table_prefix = prefix_,
            .timeout = 30s,
            .log = log.sink()};
  }
  [[nodiscard]] TableOptions both() const { return options(place_of(old) + "," + place_of(next)); }

  const Server& old;
  const Server& next;
  std::string user = "shop";
  std::string mysql_switch = "SET GLOBAL read_only";
  CounterOptions cache = cache_options();
  Counter counter{cache};
  LogBook log;

 private:
  static const Server& started(const std::string& kind, int number) {
    static std::map<std::pair<std::string, int>, Server> servers;
    const auto [found, is_new] = servers.try_emplace({kind, number}, kind);
    const Server& server = found->second;
    if (is_new && kind == "postgres") {
      server.run("CREATE USER shop");
      server.run("CREATE DATABASE shop OWNER shop");
    } else if (is_new) {
      server.run("CREATE DATABASE shop");
      server.run("CREATE USER shop@localhost");
      server.run("GRANT ALL ON shop.* TO shop@localhost");
    }
    return server;
  }

  bool postgres_;
  std::string prefix_ = unique_name() + "_";
};

std::string each_sql_server() {
  std::string kind = "mariadb";
  if (oracle_mysql()) return kind;
  SUBCASE("PostgreSQL") { kind = "postgres"; }
  SUBCASE("MariaDB") { kind = "mariadb"; }
  return kind;
}

/// The ways to stop writes that leave `read_only` off.
std::string each_other_mysql_switch() {
  if (!oracle_mysql()) return "SET GLOBAL tx_read_only";
  std::string statement;
  SUBCASE("transactions") { statement = "SET GLOBAL transaction_read_only"; }
  SUBCASE("one database") { statement = "ALTER DATABASE shop READ ONLY"; }
  return statement;
}

/// A primary whose commits wait for its standby, with one unit of SKU A.
struct Replicated {
  Replicated() {
    (void)seed(sql, counter, std::vector<Line>{{"A", 1}});
    primary.make_synchronous();
  }

  /// Returns once a commit waits for the standby.
  void await_waiting_commit() const {
    REQUIRE(eventually([&] { return !primary.run("SELECT pid" + waiting).rows.empty(); }));
  }

  const std::string waiting = " FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
  Server primary{"postgres"};
  Server standby{"standby", {std::to_string(primary.port())}};
  TableOptions sql{.database = "postgresql://postgres@" + place_of(primary) + "," +
                               place_of(standby) + "/postgres?target_session_attrs=read-write",
                   .timeout = 30s};
  CounterOptions cache = cache_options();
  Counter counter{cache};
};

}  // namespace

TEST_SUITE_BEGIN("drivers mysql");

TEST_CASE("after a failover, the next write goes to the new primary, and so does every read") {
  TwoServers servers(each_sql_server());
  servers.stock(100, 500);
  StockTable table(servers.both());
  in_threads(8, [&](int) { CHECK(table.take("A", 1).applied()); });

  servers.fail_over();
  CHECK(table.take("A", 1).applied());
  in_threads(8, [&](int) { CHECK(table.peek("A").available() == 499); });
  CHECK(servers.log.count("read-only") == 1);
  CHECK(servers.log.count("database is back") == 1);
}

TEST_CASE("a process that has sold out, and so only reads, leaves a demoted primary too") {
  TwoServers servers(each_sql_server());
  servers.stock(1, 500);
  Inventory inventory({servers.cache, servers.both()});
  REQUIRE(inventory.sell({"1", {{"A", 1}}}).applied());
  REQUIRE(inventory.sell({"2", {{"A", 1}}}).reason() == Reason::insufficient);

  servers.fail_over();
  CHECK(eventually([&] { return inventory.peek("A").available() == 500; }));
  CHECK(inventory.sell({"2", {{"A", 1}}}).applied());
  CHECK(servers.log.count("read-only") == 1);
}

TEST_CASE("one address gives no stale answers after a demotion, and works once it is repointed") {
  TwoServers servers(each_sql_server());
  servers.stock(0, 500);
  Proxy address(servers.options(place_of(servers.old)).database);
  TableOptions options = servers.both();
  options.database = address.address();
  StockTable table(options);
  REQUIRE(table.peek("A").available() == 0);

  servers.fail_over();
  CHECK(eventually([&] { return table.peek("A").reason() == Reason::unavailable; }));
  in_threads(8, [&](int) { CHECK(contains(table.peek("A").detail(), "read-only")); });
  address.retarget(servers.next.address());
  CHECK(eventually([&] { return table.peek("A").available() == 500; }));
  CHECK(table.take("A", 1).applied());
}

TEST_CASE("a MySQL user who may write to a read-only server still leaves it") {
  TwoServers servers("mariadb");
  servers.user = "root";
  servers.stock(1'000'000, 5'000'000);
  StockTable table(servers.both());
  REQUIRE(table.take("A", 1).applied());
  servers.fail_over();
  StockTable next(servers.options(place_of(servers.next)));
  CHECK(eventually(
      [&] { return table.take("A", 1).applied() && next.peek("A").available() < 5'000'000; }));
}

TEST_CASE("a replica can be read and audited, and a write to it says why it fails") {
  TwoServers servers(each_sql_server());
  servers.stock(7, 7);
  const TableOptions replica = servers.options(place_of(servers.next));
  std::vector<std::string> audited;
  AuditOptions options;
  options.on_item = [&](const AuditItem& item) { audited.push_back(item.sku); };
  (void)audit(replica, servers.counter, options);
  CHECK(audited == std::vector<std::string>{"A"});

  StockTable table(replica);
  const Outcome write = table.take("A", 1);
  CHECK(write.effect() == Effect::not_applied);
  CHECK(write.reason() == Reason::unavailable);
  CHECK(contains(write.detail(), "read-only"));
  CHECK(table.peek("A").available() == 7);

  servers.fail_over();
  CHECK(eventually([&] { return table.take("A", 1).applied(); }));
}

TEST_CASE("a list of hosts may start with one that is down, but not with an empty one") {
  TwoServers servers(each_sql_server());
  servers.stock(3, 9);
  const std::string down = "127.0.0.1:" + std::to_string(free_port());
  const std::string hosts = down + "," + place_of(servers.next) + "," + place_of(servers.old);
  CHECK(StockTable(servers.options(hosts)).peek("A").available() == 3);
  CHECK_THROWS_AS(StockTable(servers.options(down + "," + down)), UnavailableError);
  CHECK_THROWS_AS(StockTable({.database = "mysql://shop@," + down + "/shop"}), ConfigError);
}

TEST_CASE("a process that connected while MySQL took no writes sells once it does") {
  TwoServers servers("mariadb");
  servers.mysql_switch = each_other_mysql_switch();
  servers.stock(100, 500);
  Inventory inventory({servers.cache, servers.options(place_of(servers.next))});
  const Order order{"1", {{"A", 1}}};
  const Outcome refusal = inventory.sell(order);
  CHECK(refusal.effect() == Effect::not_applied);
  CHECK(refusal.reason() == Reason::unavailable);

  servers.fail_over();
  CHECK(eventually([&] { return inventory.sell(order).applied(); }));
}

TEST_CASE(
    "a list of MySQL hosts leads to the one that takes writes, however the other stops them") {
  TwoServers servers("mariadb");
  servers.mysql_switch = each_other_mysql_switch();
  servers.stock(100, 500);
  StockTable running(servers.both());
  REQUIRE(running.take("A", 1).applied());

  servers.fail_over();
  CHECK(StockTable(servers.both()).take("A", 1).applied());
  CHECK(eventually([&] { return running.peek("A").available() == 499; }));
  CHECK(running.take("A", 1).applied());
}

TEST_CASE("with semi-synchronous replication, a repeat does not confirm what no replica has") {
  const std::string setting = oracle_mysql() ? "rpl_semi_sync_source_" : "rpl_semi_sync_master_";
  std::vector<std::string> arguments{"--log-bin", "--server-id=1"};
  if (oracle_mysql()) arguments.emplace_back("--plugin-load-add=semisync_source.so");
  const Server primary("mariadb", arguments);
  Database db("mariadb", primary.address());
  const CounterOptions cache = cache_options();
  Counter counter(cache);
  (void)seed(db.options(), counter, std::vector<Line>{{"A", 5}});

  // No replica ever answers, and each commit is visible while it waits for one.
  primary.run("SET GLOBAL " + setting + "wait_point = AFTER_COMMIT");
  primary.run("SET GLOBAL " + setting + "timeout = 3600000");
  primary.run("SET GLOBAL " + setting + "enabled = 1");
  const Order order{"1", {{"A", 1}}};
  Inventory inventory({cache, db.options()});
  REQUIRE(eventually([&] {
    CHECK(!inventory.sell(order, {.timeout = 3s}).applied());
    return db.available("A") == 4;
  }));
  CHECK(!Inventory({cache, db.options()}).sell(order, {.timeout = 1s}).applied());

  primary.run("SET GLOBAL " + setting + "timeout = 1");
  primary.run("SET GLOBAL " + setting + "enabled = 0");
  primary.run("SET GLOBAL " + setting + "enabled = 1");
  CHECK(eventually([&] { return inventory.sell(order).applied(); }));
  CHECK(db.available("A") == 4);
  CHECK(db.number("SELECT COUNT(*) FROM stockcas_counts") == 0);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("drivers");

TEST_CASE_FIXTURE(Replicated, "a sale goes on when the standby is promoted") {
  StockTable table(sql);
  REQUIRE(table.restock("A", 1).available() == 2);
  primary.demote();
  CHECK(table.take("A", 1).reason() == Reason::unavailable);
  standby.promote();
  CHECK(table.take("A", 1).applied());
  CHECK(table.peek("A").available() == 1);
}

TEST_CASE_FIXTURE(Replicated, "a commit whose wait for the standby is cancelled is in doubt") {
  sql.io_timeout = 60s;
  StockTable table(sql);
  standby.kill();
  auto take = std::async(std::launch::async, [&] { return table.take("A", 1); });
  await_waiting_commit();
  primary.run("SELECT pg_cancel_backend(pid)" + waiting);
  const Outcome outcome = take.get();
  CHECK(outcome.effect() == Effect::in_doubt);
  CHECK(contains(outcome.detail(), "standby"));
}

TEST_CASE_FIXTURE(Replicated, "a repeat does not confirm a sale that the standby never had") {
  const Order first{"first", {{"A", 1}}};
  standby.kill();
  {
    Inventory inventory({cache, sql});
    auto sale =
        std::async(std::launch::async, [&] { return inventory.sell(first, {.timeout = 5s}); });
    await_waiting_commit();
    // The restart makes the commit visible, although only the primary has it.
    primary.restart();
    CHECK(sale.get().effect() == Effect::in_doubt);
    REQUIRE(primary.run("SELECT id FROM stockcas_orders").rows.size() == 1);

    Inventory another({cache, sql});
    CHECK(!another.sell(first, {.timeout = 1s}).applied());
    primary.kill();
  }
  standby.start();
  standby.promote();
  Inventory inventory({cache, sql});
  CHECK(eventually([&] { return inventory.sell({"second", {{"A", 1}}}).applied(); }));
  CHECK(inventory.sell(first).reason() == Reason::insufficient);
}

TEST_CASE_FIXTURE(Replicated, "a count does not go by a sale that the standby never had") {
  standby.kill();
  {
    Inventory shop({cache, sql});
    auto sale = std::async(std::launch::async, [&] {
      return shop.sell({"lost", {{"A", 1}}}, {.timeout = 5s});
    });
    await_waiting_commit();
    primary.restart();
    CHECK(sale.get().effect() == Effect::in_doubt);
  }
  primary.restart();  // which ends that sale's waiting retries

  // The unit is on the shelf. That is one more than the primary's books have, but not the
  // standby's.
  Inventory inventory({cache, sql});
  auto count = std::async(std::launch::async, [&] {
    return inventory.count("shelf", {{"A", 1}}, std::nullopt, {.timeout = 60s});
  });
  await_waiting_commit();
  primary.kill();
  standby.start();
  standby.promote();
  CHECK(count.get().applied());
  CHECK(StockTable(sql).peek("A").available() == 1);
}

TEST_SUITE_END();
