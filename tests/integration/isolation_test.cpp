// One SKU's trouble stays its own: the other calls get the right answers, and at little more cost.
// Cost is counted in statements, transactions and rows read.

#include "integration/sale.hpp"
#include "ledger/survey.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

struct Trouble : Sale {
  [[nodiscard]] bool mariadb() const { return db.kind() == "mariadb"; }

  /// Writes `thousands` (at most ten) times 1,000 orders for one unit, as if the stock had once
  /// been that much higher. They are all either sold, or held until about `due`.
  void add_history(const std::string& sku, int thousands, OrderState state,
                   const std::string& buyer, const std::string& due = "2") {
    std::string digits = "(SELECT 0 AS d";
    for (int d = 1; d < 10; ++d) digits += " UNION ALL SELECT " + std::to_string(d);
    digits += ")";
    const std::string numbers = " FROM (SELECT a.d * 1000 + b.d * 100 + c.d * 10 + e.d AS n FROM " +
                                digits + " a, " + digits + " b, " + digits + " c, " + digits +
                                " e WHERE a.d < " + std::to_string(thousands) + ") numbers";
    const std::string id = mariadb() ? "CONCAT('old ', n)" : "'old ' || n";
    const bool held = state == OrderState::held;
    db.run("INSERT INTO stockcas_orders (id, state, buyer, created_at, expires_at) SELECT " + id +
           ", '" + std::string(to_string(state)) + "', '" + buyer + "', 1, " +
           (held ? due + " + n" : "NULL") + numbers);
    db.run(
        "INSERT INTO stockcas_movements (sku, kind, order_id, delta, balance, created_at) SELECT "
        "'" +
        sku + (held ? "', 'hold', " : "', 'sell', ") + id + ", -1, 0, 1" + numbers);
    // A real history has a checkpoint. Without one, any sale may be picked to add it all up.
    const stockcas::sql::Database database{db.location(), 60s};
    const auto own = connect(database, stockcas::sql::Access::write);
    own->run(own->begin());
    detail::roll_totals(*own, {database.dialect(), sql.table_prefix}, {&sku, 1});
    // Published later, these reads would count as the test's.
    if (db.kind() == "postgres") own->run({"SELECT pg_stat_force_next_flush()"});
    own->run({"COMMIT"});
  }

  void analyze() {
    db.run(mariadb() ? "ANALYZE TABLE stockcas_orders, stockcas_movements"
                     : "ANALYZE stockcas_orders, stockcas_movements");
  }

  /// Runs `send(answers)` while an inventory with one connection is busy, so that its calls share a
  /// transaction. The SKU "BUSY" must be seeded.
  template <class Send>
  static Reasons in_one_batch(Inventory& shop, Proxy& proxy, Send send) {
    Answers answers;
    Delay delay(proxy);
    const auto busy = std::async(std::launch::async, [&] { return shop.set_rules("BUSY", {}); });
    CHECK(delay.begun());
    send(answers);
    CHECK(eventually([&] { return shop.stats().cache.pending == 0; }));
    delay.end();
    return answers.wait();
  }

  /// The rows and index entries that the server reads during `action`.
  template <class Action>
  std::int64_t rows_read_by(Action action) {
    if (!mariadb()) db.run("SELECT pg_stat_force_next_flush()");
    const std::int64_t before = rows_read();
    action();
    if (!mariadb()) {
      // PostgreSQL publishes a connection's counts late, but always when the connection ends.
      db.run(
          "SELECT pg_stat_force_next_flush(), COUNT(pg_terminate_backend(pid, 30000))"
          " FROM pg_stat_activity WHERE datname = current_database()"
          " AND backend_type = 'client backend' AND pid <> pg_backend_pid()");
    }
    const std::int64_t rows = rows_read() - before;
    CHECK(rows > 0);  // or the server is not counting
    return rows;
  }

  std::int64_t rows_read() {
    if (!mariadb()) {
      return db
          .number(
              "SELECT (SELECT SUM(seq_tup_read) FROM pg_stat_user_tables)"
              " + (SELECT SUM(idx_tup_read) FROM pg_stat_user_indexes)")
          .value_or(0);
    }
    std::int64_t rows = 0;
    for (const auto& row : db.run("SHOW GLOBAL STATUS LIKE 'Handler_read%'").rows) {
      rows += row.number(1).value_or(0);
    }
    return rows;
  }
};

}  // namespace

TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(Trouble, "a SKU that a uuid key cannot hold fails only its own caller") {
  const std::string gone = "00000000-0000-1000-8000-000000000001";
  const std::string good = "00000000-0000-1000-8000-000000000002";
  use_own_table(mariadb() ? "CHAR(36)" : "UUID");  // MySQL has no such type
  const Reason refusal = mariadb() ? Reason::not_seeded : Reason::rejected;
  const Order sold{"sold", {{gone, 1}}};
  REQUIRE(open({{gone, 1}, {good, 1000}}).sell(sold).applied());
  SUBCASE("with a cache") {}
  SUBCASE("with no cache") { cache.servers.clear(); }
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);

  Answers retries;
  Answers orders;
  Answers typos;
  Delay delay(proxy);  // so that they all queue up, and share batches
  for (int i = 0; i < 200; ++i) {
    if (i == 77) shop.async_sell({"typo", {{"typo", 1}}}, {}, typos.next());
    shop.async_sell(sold, {}, retries.next());
    shop.async_sell({std::to_string(i), {{good, 1}}}, {}, orders.next());
  }
  delay.end();
  CHECK(retries.wait() == Reasons{{Reason::none, 200}});
  CHECK(orders.wait() == Reasons{{Reason::none, 200}});
  CHECK(typos.wait() == Reasons{{refusal, 1}});
  CHECK(shop.stats().probes.attempts + shop.stats().commits.attempts < 100);
  CHECK(in_sql(good) == 800);
}

TEST_CASE_FIXTURE(Trouble, "carts that wait for a locked row hold up no other SKU") {
  constexpr int rounds = 30;
  const auto side_line = [](int i) { return Line{"C" + std::to_string(i), 1}; };
  std::vector<Line> stock{{"HOT", 1000}, {"OTHER", 1000}};
  for (int i = 0; i <= rounds; ++i) stock.push_back({side_line(i).sku, 1000});
  Inventory shop = open(stock);
  bool shares_a_cart = false;
  SUBCASE("one that is in none of the carts") {}
  SUBCASE("one that is in a waiting cart") { shares_a_cart = true; }

  Answers carts;
  db.lock("HOT");
  shop.async_sell({"cart 0", {side_line(0), {"HOT", 1}}}, {}, carts.next());
  const auto lock_timeouts = [&] { return shop.stats().commits.conflicts; };
  CHECK(eventually([&] { return lock_timeouts() > 0; }));

  // If a sale queued behind the carts, each round would sit through a lock timeout.
  int round = 1;
  for (; round <= rounds && lock_timeouts() < rounds / 2; ++round) {
    const std::string number = std::to_string(round);
    shop.async_sell({"cart " + number, {side_line(round), {"HOT", 1}}}, {}, carts.next());
    CHECK(shop.sell({number, {shares_a_cart ? side_line(0) : Line{"OTHER", 1}}}).applied());
  }
  CHECK(lock_timeouts() < rounds / 2);
  db.run("ROLLBACK");
  CHECK(carts.wait() == Reasons{{Reason::none, round}});
  CHECK(both_have("HOT", 1000 - round));
}

TEST_CASE_FIXTURE(Trouble, "a sold-out answer does not read another SKU's overdue holds") {
  Inventory shop = open({{"ABANDONED", 0}, {"GONE", 0}});
  add_history("ABANDONED", 3, OrderState::held, "x");
  analyze();
  constexpr int buyers = 200;
  const std::int64_t rows = rows_read_by([&] {
    for (int i = 0; i < buyers; ++i) {
      REQUIRE(shop.sell({std::to_string(i), {{"GONE", 1}}}).reason() == Reason::insufficient);
    }
  });
  // This leaves room to release the whole backlog, but not to walk through it for each buyer.
  CHECK(rows < buyers * 3000 / 5);
}

TEST_CASE_FIXTURE(Trouble,
                  "holds that all come due at once are read once, and not for each buyer") {
  Inventory shop = open({{"ABANDONED", 0}, {"GONE", 0}});
  add_history("ABANDONED", 3, OrderState::held, "x", "9000000000000");
  analyze();
  const auto buy = [&] { return shop.sell({unique_name(), {{"GONE", 1}}}).reason(); };
  constexpr int buyers = 40;
  const std::int64_t rows = rows_read_by([&] {
    REQUIRE(buy() == Reason::insufficient);  // which finds no backlog yet
    db.run("UPDATE stockcas_orders SET expires_at = 1");
    for (int i = 0; i < buyers; ++i) REQUIRE(buy() == Reason::insufficient);
  });
  CHECK(rows < buyers * 3000 / 2);
}

TEST_CASE_FIXTURE(Trouble,
                  "a count reads neither other SKUs' holds, nor a history under its lock") {
  seed({{"A", 0}, {"B", 5}});
  add_history("A", 5, OrderState::held, "x", "9000000000000");
  analyze();
  Inventory shop = inventory();
  CHECK(rows_read_by([&] { CHECK(shop.count("b", {{"B", 5}}).applied()); }) < 5000 / 2);

  // The count's last read of A's history is held up, and a restock of A goes ahead.
  Proxy proxy(db.location());
  proxy.once("MIN(CASE", [&] {
    CHECK(shop.restock("meanwhile", {{"A", 7}}, {.timeout = 5s}).applied());
    return Fate::pass;
  });
  CHECK(inventory_through(proxy).count("a", {{"A", 5001}}, Time(5ms)).lines().at(0).change == 1);
  CHECK(in_sql("A") == 8);
}

TEST_CASE_FIXTURE(Trouble, "a buyer's history is not read for a SKU that has no limit") {
  Quantity stock = 0;
  SUBCASE("with plenty of stock") { stock = 1000; }
  SUBCASE("with little") { stock = 21; }
  seed({{"LIMITED", stock}, {"OPEN", stock}, {"BUSY", 0}});
  add_history("OPEN", 5, OrderState::sold, "wholesaler");
  analyze();
  sql.connections = 1;
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);
  REQUIRE(shop.set_rules("LIMITED", {.per_buyer = 1}).applied());
  const std::int64_t rows = rows_read_by([&] {
    REQUIRE(shop.sell({"first", {{"LIMITED", 1}, {"OPEN", 1}}, "first"}).applied());
    const Reasons reasons = in_one_batch(shop, proxy, [&](Answers& answers) {
      for (int i = 0; i < 20; ++i) {
        const std::string number = std::to_string(i);
        shop.async_sell({"open " + number, {{"OPEN", 1}}, "wholesaler"}, {}, answers.next());
        shop.async_sell({"limited " + number, {{"LIMITED", 1}}, number}, {}, answers.next());
      }
    });
    CHECK(reasons == Reasons{{Reason::none, 40}});
  });
  CHECK(rows < 5000 / 2);
}

TEST_CASE_FIXTURE(Trouble, "statistics from empty order tables do not make holds read them all") {
  Quantity stock = 0;
  SUBCASE("with plenty of stock") { stock = 1000; }
  SUBCASE("with little") { stock = 30; }
  seed({{"A", stock}, {"LIMITED", stock}, {"BUSY", 0}});
  analyze();
  sql.connections = 1;
  Proxy proxy(db.location());
  Inventory shop = inventory_through(proxy);
  REQUIRE(shop.set_rules("LIMITED", {.per_buyer = 1}).applied());
  const auto check_out = [&](int wave) {
    const auto for_each_order = [&](const auto& start) {
      const Reasons reasons = in_one_batch(shop, proxy, [&](Answers& answers) {
        for (int i = 0; i < 16; ++i) {
          const std::string id = std::to_string(wave * 100 + i);
          start(Order{id, {{i % 2 == 0 ? "A" : "LIMITED", 1}}, id}, answers.next());
        }
      });
      CHECK(reasons == Reasons{{Reason::none, 16}});
    };
    for_each_order([&](const Order& order, auto done) { shop.async_hold(order, 1h, {}, done); });
    for_each_order(
        [&](const Order& order, auto done) { shop.async_hold(order, 1h, {}, done); });  // replays
    for_each_order([&](const Order& order, auto done) { shop.async_confirm(order.id, {}, done); });
    for_each_order([&](const Order& order, auto done) { shop.async_refund(order.id, {}, done); });
  };
  // The first wave finds the tables empty, and PostgreSQL settles on its plans by the sixth.
  for (int wave = 0; wave < 6; ++wave) check_out(wave);
  add_history("A", 10, OrderState::sold, "x");
  CHECK(rows_read_by([&] { check_out(6); }) < 10'000);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Trouble, "a backlog of overdue holds is released under sales alone") {
  Inventory shop = open({{"ABANDONED", 100'000}, {"OTHER", 100'000}});
  add_history("ABANDONED", 1, OrderState::held, "x");
  std::string sku;
  SUBCASE("of the same SKU") { sku = "ABANDONED"; }
  SUBCASE("of another") { sku = "OTHER"; }
  const auto held = [&] {
    return db.number("SELECT COUNT(*) FROM stockcas_orders WHERE state = 'held'").value_or(0);
  };
  Quantity sold = 0;
  CHECK(eventually([&] {
    sold += shop.sell({unique_name(), {{sku, 1}}}).applied();
    return held() < 256;
  }));
  CHECK(shop.expire().applied());
  CHECK(both_have("ABANDONED", 101'000 - (sku == "ABANDONED" ? sold : 0)));
}

TEST_CASE_FIXTURE(Trouble, "a crowd that fails for another reason makes nothing look sold out") {
  Inventory shop = open({{"A", 15}, {"Z", 0}});
  Inventory neighbour = inventory();
  REQUIRE(shop.sell({"first", {{"A", 1}}, "greedy"}).applied());
  Order doomed{.lines = {{"A", 1}}, .buyer = "greedy", .first_attempt = true};
  Reason reason = Reason::none;
  SUBCASE("before the opening") {
    REQUIRE(neighbour.set_rules("A", {.opens = moment() + 1h}).applied());
    reason = Reason::not_open;
  }
  SUBCASE("over its limit") {
    REQUIRE(neighbour.set_rules("A", {.per_buyer = 1}).applied());
    reason = Reason::over_limit;
  }
  SUBCASE("with a sold-out line in each cart") {
    doomed.lines.push_back({"Z", 1});
    reason = Reason::insufficient;
  }

  Answers crowd;
  std::atomic<int> blamed_a = 0;
  Quantity left = 14;
  for (int wave = 0; wave < 6; ++wave) {
    for (int i = 0; i < 500; ++i) {
      doomed.id = std::to_string(wave * 500 + i);
      shop.async_sell(doomed, {}, [&, done = crowd.next()](const OrderResult& result) {
        blamed_a += result.reason() == Reason::insufficient && result.sku() == "A";
        done(result);
      });
    }
    for (Inventory* process : {&shop, &neighbour}) {
      CHECK(process->peek("A").available() > 0);
      const std::string honest = unique_name();
      const OrderResult result = process->sell({honest, {{"A", 1}}, honest, true});
      CHECK(result.reason() == (reason == Reason::not_open ? reason : Reason::none));
      left -= result.applied();
    }
  }
  CHECK(crowd.wait() == Reasons{{reason, 3000}});
  CHECK(blamed_a.load() == 0);
  CHECK(eventually([&] { return shop.stats().cache.pending == 0; }));
  CHECK(both_have("A", left));
}

TEST_CASE_FIXTURE(Trouble, "an empty cell is not believed until SQL has confirmed it") {
  Inventory shop = open({{"A", 3}});
  REQUIRE(counter.take("A", 3).applied());  // as by another process's orders, which will fail
  SUBCASE("by peek") { CHECK(shop.peek("A").available() == 3); }
  SUBCASE("by a first attempt") { CHECK(shop.sell({"1", {{"A", 1}}, "", true}).applied()); }
}

TEST_CASE_FIXTURE(Trouble, "first attempts that lose cost under 1% as many statements") {
  Inventory shop = open({{"A", 10}, {"Z", 1}});
  REQUIRE(shop.sell({"winner", {{"Z", 1}}}).applied());
  Order order{.lines = {{"Z", 1}}, .first_attempt = true};
  SUBCASE("for one SKU") {}
  SUBCASE("with a sold-out line in each cart") { order.lines.push_back({"A", 1}); }
  constexpr int losers = 50'000;
  Answers crowd;
  const std::uint64_t before = shop.stats().sql_statements;
  for (int i = 0; i < losers; ++i) {
    order.id = std::to_string(i);
    shop.async_sell(order, {}, crowd.next());
    if (i % 500 == 0) crowd.wait(500);
  }
  CHECK(crowd.wait() == Reasons{{Reason::insufficient, losers}});
  CHECK(shop.stats().sql_statements - before < losers / 100);
  CHECK(both_have("A", 10));
}

TEST_SUITE_END();
