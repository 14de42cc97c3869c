// Long histories: the checkpoints that keep `show` quick, and prune.

#include <stockcas/prune.hpp>
#include <stockcas/schema.hpp>

#include "compat/recorded.hpp"
#include "ledger/ledger.hpp"
#include "ledger/survey.hpp"
#include "support/proxy.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

/// The units available, held, sold and external.
using Units = std::array<Quantity, 4>;

struct AgedShop : Shop {
  /// What `show` says, which a clean audit must confirm.
  Units units(const std::string& sku) {
    const auto of = [](const StockLevel& level) {
      const LedgerTotals totals = level.ledger.value_or(LedgerTotals{-1, -1, -1, 1});
      CHECK(totals.unbalanced_orders == 0);
      return Units{level.sql.value_or(-1), totals.held, totals.sold, totals.external};
    };
    Units shown{};
    show(sql, counter, {sku}, [&](const StockLevel& level) { shown = of(level); });
    CHECK(of(audit({.skus = {sku}})[sku]) == shown);
    return shown;
  }

  std::int64_t rows(const std::string& table) {
    return db.number("SELECT COUNT(*) FROM stockcas_" + table).value_or(-1);
  }

  /// Those that have lines, and so have not been pruned.
  std::vector<std::string> orders() {
    std::vector<std::string> ids;
    for (const OrderRecord& order : inventory().orders()) {
      if (!order.lines.empty()) ids.push_back(order.id);
    }
    return ids;
  }

  /// Confirms as a shop would, in a transaction on `db` that this leaves open.
  void begin_confirm(const Inventory& shop, const std::string& id) {
    db.run("BEGIN");
    const std::string parameter = db.kind() == "postgres" ? "$1" : "?";
    for (std::string statement : shop.confirm_sql()) {
      db.run(statement.replace(statement.find(parameter), parameter.size(), "'" + id + "'"));
    }
  }

  void analyse() {
    db.run(db.kind() == "mariadb" ? "ANALYZE TABLE stockcas_orders, stockcas_movements"
                                  : "ANALYZE");
  }

  void roll(const std::string& sku) {
    const auto own = connect(database, stockcas::sql::Access::write);
    detail::roll_totals(*own, {database.dialect(), sql.table_prefix}, {&sku, 1});
  }

  /// Writes `hundreds` times 100 old orders for one unit each, far faster than selling would.
  void add_old_orders(const std::string& sku, int hundreds) {
    const auto numbers = [](int count) {
      std::string text = "(SELECT 0 AS n";
      for (int i = 1; i < count; ++i) text += " UNION ALL SELECT " + std::to_string(i);
      return text + ")";
    };
    const std::string from = " FROM (SELECT a.n * 100 + b.n AS n FROM " + numbers(hundreds) +
                             " a, " + numbers(100) + " b) o ORDER BY n";
    const std::string start = "'" + unique_name() + "-'";
    const std::string id = db.kind() == "mariadb" ? "CONCAT(" + start + ", n)" : start + " || n";
    db.run("INSERT INTO stockcas_orders (id, state, created_at) SELECT " + id + ", 'sold', 1" +
           from);
    db.run(
        "INSERT INTO stockcas_movements (sku, kind, order_id, delta, balance, created_at) SELECT "
        "'" +
        sku + "', 'sell', " + id + ", -1, " + std::to_string(db.available(sku).value_or(0)) +
        " - n - 1, 1" + from);
    db.run("UPDATE stockcas_stock SET available = available - " + std::to_string(hundreds * 100) +
           " WHERE sku = '" + sku + "'");
  }

  /// The server's own count of the work that `action(Connection&)` takes: rows and index entries
  /// read or, on SQLite, steps of its virtual machine.
  template <class Action>
  std::int64_t cost_of(Action action) {
    const auto own = connect(database, stockcas::sql::Access::write);
    std::string work = "SELECT SUM(nstep) FROM sqlite_stmt";
    if (db.kind() == "postgres") {
      work =
          "SELECT SUM(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE "
          "'stockcas%'";
    } else if (db.kind() == "mariadb") {
      work = std::string("SELECT SUM(variable_value) FROM ") +
             (oracle_mysql() ? "performance" : "information") +
             "_schema.session_status WHERE variable_name LIKE 'HANDLER_READ%' OR variable_name = "
             "'HANDLER_ICP_ATTEMPTS'";
    }
    own->run(own->begin());
    const auto before = own->run({work}).rows.front().number(0);
    action(*own);
    return own->run({work}).rows.front().number(0).value_or(0) - before.value_or(0);
  }

  /// Of the summaries of `sku` and of "new", which has no history. With one SKU alone, some
  /// databases find a good plan that they do not find for a page of them.
  std::int64_t cost_of_summary(const std::string& sku) {
    const detail::Survey survey(sql);
    return cost_of([&](stockcas::sql::Connection& connection) {
      std::vector<StockLevel> page{{sku}, {"new"}};
      survey.read_totals(connection, page, detail::CheckOrders::no);
      CHECK((page[0].ledger && !page[1].ledger));
      connection.run(survey.select_moved_after(sku));
    });
  }

  const stockcas::sql::Database database{db.location(), 60s};
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(AgedShop, "show reads no more for a long history than for a short one") {
  Inventory shop = open({{"A", 100'000}, {"0", 100'000}});
  REQUIRE(shop.hold({"held", {{"A", 2}}}, 1h).applied());
  add_old_orders("A", 2);
  roll("A");
  analyse();
  const std::int64_t young = cost_of_summary("A");

  add_old_orders("A", 210);
  CHECK(cost_of_summary("A") > 21'000);
  roll("A");
  REQUIRE(shop.sell({"new", {{"A", 1}}}).applied());
  CHECK(cost_of_summary("A") < young + 300);
  analyse();
  CHECK(cost_of_summary("A") < young + 300);
  add_old_orders("0", 20);  // nor for what other SKUs have sold since
  CHECK(cost_of_summary("A") < young + 300);
  CHECK(units("A") == Units{78'797, 2, 21'201, 0});

  const std::vector<std::string> skus{"A"};
  CHECK(cost_of([&](stockcas::sql::Connection& connection) {
          detail::roll_totals(connection, {database.dialect(), sql.table_prefix}, skus);
        }) < 21'000);
}

TEST_CASE_FIXTURE(AgedShop, "a quiet SKU's history is found without reading a busy one's") {
  seed({{"QUIET", 500}, {"BUSY", 100'000}});
  add_old_orders("BUSY", 50);
  add_old_orders("QUIET", 1);
  add_old_orders("BUSY", 50);
  analyse();
  const detail::Ledger ledger(sql);
  const std::vector<std::string> skus{"QUIET"};
  const std::int64_t limit = db.kind() == "sqlite" ? 20'000 : 2500;  // a row takes many steps
  CHECK(cost_of([&](stockcas::sql::Connection& connection) {
          CHECK(ledger.history(connection, "QUIET", 0, 1000).size() >= 100);
        }) < limit);
  CHECK(cost_of([&](stockcas::sql::Connection& connection) {
          detail::roll_totals(connection, ledger.tables(), skus);
        }) < limit);
}

TEST_CASE_FIXTURE(AgedShop, "show reads no more for a page however many holds other pages have") {
  Inventory shop = open({{"A", 5}, {"0", 100'000}});
  REQUIRE(shop.hold({"held", {{"A", 2}}}, 1h).applied());
  roll("A");
  add_old_orders("0", 30);
  db.run("UPDATE stockcas_orders SET state = 'held', expires_at = 4000000000000");
  analyse();
  CHECK(cost_of_summary("A") < 3000);
  CHECK(units("A") == Units{3, 2, 0, 0});
}

// An index entry that PostgreSQL passes over is not counted as read, so this counts blocks.
TEST_CASE_FIXTURE(AgedShop, "show walks no whole index while PostgreSQL has no statistics") {
  if (db.kind() != "postgres") return;
  REQUIRE(open({{"A", 5}}).sell({"1", {{"A", 1}}}).applied());
  db.run("ALTER TABLE stockcas_movements SET (autovacuum_enabled = false)");
  db.run(
      "INSERT INTO stockcas_movements (sku, order_id, kind, delta, balance, created_at) "
      "SELECT 'sku-' || n, 'order-' || n, 'sell', -1, 0, 0 FROM generate_series(1, 30000) n");
  const detail::Survey survey(sql);
  const auto own = connect(database, stockcas::sql::Access::write);
  own->run(own->begin());
  const auto blocks = [&] {
    return own
        ->run({"SELECT pg_stat_get_xact_blocks_fetched('stockcas_movements_order'::regclass)"})
        .rows.at(0)
        .number(0)
        .value_or(0);
  };
  const std::int64_t before = blocks();
  std::vector<StockLevel> page{{"A"}, {"new"}};
  survey.read_totals(*own, page, detail::CheckOrders::no);
  CHECK(blocks() - before < 50);
}

TEST_CASE_FIXTURE(AgedShop,
                  "the totals follow every kind of movement, wherever the checkpoint is") {
  Inventory shop = open({{"A", 100}, {"B", 100}});
  const auto applied = [](const Outcome& outcome) { REQUIRE(outcome.applied()); };
  const std::vector<std::pair<std::function<void()>, Units>> steps{
      {[&] {
         applied(shop.hold({"1", {{"A", 5}}}, 1h));
       },
       {95, 5, 0, 0}},
      {[&] {
         applied(shop.amend("1", "less", {{"A", 3}}));
       },
       {97, 3, 0, 0}},
      {[&] {
         applied(shop.amend("1", "none", {{"B", 3}}));
       },
       {100, 0, 0, 0}},
      {[&] {
         CHECK(seed({{"A", 90}}, {.overwrite = true}).overwritten == 1);
       },
       {90, 0, 0, 0}},
      {[&] {
         applied(shop.amend("1", "back", {{"A", 4}}));
       },
       {86, 4, 0, 0}},
      {[&] {
         db.run("UPDATE stockcas_orders SET expires_at = 1");
         applied(shop.expire());
       },
       {90, 0, 0, 0}},
      {[&] { applied(shop.confirm_late("1")); }, {86, 0, 4, 0}},
      {[&] {
         applied(shop.refund("1", "broken", {{"A", 1}}, {}, Restock::no));
       },
       {86, 0, 3, 0}},
      {[&] {
         applied(shop.adjust("lost", {{"A", -6}}));
       },
       {80, 0, 3, 0}},
      {[&] {
         applied(shop.count("counted", {{"A", 70}}));
       },
       {70, 0, 3, 0}},
      {[&] { CHECK(prune(sql, Time::max()).orders == 1); }, {70, 0, 3, 0}},
      {[&] {
         applied(shop.hold({"2", {{"A", 7}}}, 1h));
         begin_confirm(shop, "2");
         db.run("COMMIT");
       },
       {63, 0, 10, 0}},
      {[&] {
         CHECK(shop.history("A").back().kind == MovementKind::confirm);
         CHECK(prune(sql, Time::max()).orders == 1);
       },
       {63, 0, 10, 0}}};
  std::size_t roll_every = 1;
  SUBCASE("after every step") {}
  SUBCASE("after some") { roll_every = 4; }
  SUBCASE("only for the prune") { roll_every = steps.size(); }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    CAPTURE(i);
    steps[i].first();
    CHECK(units("A") == steps[i].second);
    if ((i + 1) % roll_every == 0) roll("A");
  }
  CHECK(shop.adjust("lost", {{"A", -6}}).replay());
}

TEST_CASE_FIXTURE(AgedShop, "upgrade gives a long history its checkpoint") {
  recorded::restore(db);
  db.run("UPDATE stockcas_stock SET available = 5000 WHERE sku = 'UNTOUCHED'");
  add_old_orders("UNTOUCHED", 30);
  upgrade(sql);
  CHECK(cost_of_summary("UNTOUCHED") < 3000);
  CHECK(units("UNTOUCHED") == Units{2000, 0, 3000, 0});
}

TEST_CASE_FIXTURE(AgedShop, "audit still checks the orders behind a checkpoint") {
  REQUIRE(open({{"A", 5}}).sell({"1", {{"A", 1}}}).applied());
  roll("A");
  db.run("UPDATE stockcas_orders SET state = 'cancelled'");
  CHECK(audit()["A"].status == AuditStatus::corrupt);
}

TEST_CASE_FIXTURE(AgedShop,
                  "prune deletes old orders, keeps what is needed, and changes no total") {
  recorded::restore(db);
  upgrade(sql);
  db.run("UPDATE stockcas_stock SET available = available + 7 WHERE sku = 'CABLE'");
  db.run(
      "INSERT INTO stockcas_events (order_id, kind, state, created_at) VALUES ('expired', "
      "'expire', 'expired', 1)");
  db.run("UPDATE stockcas_orders SET expires_at = expires_at + 86400000 WHERE id = 'overdue'");
  const Time cutoff = std::chrono::system_clock::now() - 30s;
  REQUIRE(inventory().refund("sold", "recent", {{"CABLE", 1}}).applied());
  const auto all_units = [&] {
    return std::vector{units("PHONE"), units("CABLE"), units("LIMITED"), units("RESEEDED"),
                       units("007")};
  };
  const auto before = all_units();
  const std::int64_t movements = rows("movements");

  const PruneReport preview = prune(sql, cutoff, {.dry_run = true});
  CHECK(rows("orders") == 12);
  CHECK(rows("totals") == 0);
  CHECK(!db.number("SELECT pruned_before FROM stockcas_settings"));

  const PruneReport report = prune(sql, cutoff);
  CHECK(orders() == std::vector<std::string>{"at-limit", "expired", "held", "overdue", "sold"});
  for (const PruneReport& each : {preview, report}) {
    CHECK(each.orders == 6);
    CHECK(each.movements == movements - rows("movements"));
    CHECK(each.kept_for_limits == 1);
    CHECK(each.kept_for_events == 1);
  }
  CHECK(db.number("SELECT COUNT(buyer) FROM stockcas_orders") == 3);
  CHECK(all_units() == before);

  const auto pruned_before = db.number("SELECT pruned_before FROM stockcas_settings");
  CHECK(pruned_before ==
        std::chrono::floor<std::chrono::milliseconds>(cutoff).time_since_epoch().count());
  CHECK(prune(sql, cutoff - 1h).orders == 0);
  CHECK(db.number("SELECT pruned_before FROM stockcas_settings") == pruned_before);

  Inventory shop = inventory();
  CHECK(shop.sell({"more", {{"LIMITED", 1}}, "ann"}).reason() == Reason::over_limit);
}

TEST_CASE_FIXTURE(AgedShop, "no id is applied again after a prune, until it is forgotten") {
  Inventory shop = open({{"A", 20}});
  const std::vector<Line> one{{"A", 1}};
  const std::vector<Line> two{{"A", 2}};
  for (const OrderResult& result :
       {shop.sell({"sold", two, "ann"}), shop.refund("sold", "return", one),
        shop.sell({"refunded", one}), shop.refund("refunded"), shop.cancel("unplaced"),
        shop.hold({"cancelled", one}, 1h), shop.amend("cancelled", "edit", two),
        shop.cancel("cancelled"), shop.hold({"expired", one}, 1h), shop.restock("truck", one)}) {
    REQUIRE(result.applied());
  }
  db.run("UPDATE stockcas_orders SET expires_at = 1 WHERE id = 'expired'");
  REQUIRE(shop.expire().applied());
  CHECK(prune(sql, Time::max()).orders == 4);
  CHECK(prune(sql, Time::max()).orders == 0);

  const OrderResult repeat = shop.sell({"sold", two, "ann"});
  CHECK(repeat.reason() == Reason::too_old);
  CHECK(repeat.state() == OrderState::sold);
  CHECK(shop.sell({.id = "refunded", .lines = one, .first_attempt = true}).reason() ==
        Reason::too_old);
  for (const char* id : {"unplaced", "cancelled", "expired"}) {
    CHECK(shop.hold({id, one}, 1h).reason() == Reason::cancelled);
    CHECK(shop.confirm_late(id).reason() == Reason::cancelled);
  }
  CHECK(shop.refund("sold").reason() == Reason::too_old);
  CHECK(shop.refund("sold", "return", one).replay());
  CHECK(shop.restock("truck", one).replay());
  REQUIRE(shop.hold({"new", two}, 1h).applied());
  CHECK(shop.amend("new", "edit", one).reason() == Reason::id_conflict);
  REQUIRE(shop.amend("new", "new edit", one).applied());
  CHECK(units("A") == Units{19, 1, 1, 0});

  CHECK(prune(sql, Time(), {.forget_ids = true}).forgotten_ids == 0);
  CHECK(prune(sql, Time::max(), {.dry_run = true, .forget_ids = true}).forgotten_ids == 5);
  CHECK(rows("adjustments") == 4);
  CHECK(prune(sql, Time::max(), {.forget_ids = true}).forgotten_ids == 5);
  CHECK(rows("orders") == 1);
  CHECK(rows("adjustments") == 2);
  CHECK(shop.amend("new", "new edit", one).replay());
  CHECK(shop.sell({"sold", two, "ann"}).applied());
  CHECK(units("A") == Units{17, 1, 3, 0});
}

TEST_CASE_FIXTURE(AgedShop, "prune lets go of an order once no limit counts it") {
  Inventory shop = open({{"A", 5}});
  REQUIRE(shop.set_rules("A", {.per_buyer = 1}).applied());
  REQUIRE(shop.sell({"1", {{"A", 1}}, "ann"}).applied());
  const Time now = std::chrono::system_clock::now();
  REQUIRE(prune(sql, Time::max()).kept_for_limits == 1);
  SUBCASE("a new sale is set") {
    REQUIRE(shop.set_rules("A", {.per_buyer = 1, .opens = now + 1h}).applied());
  }
  SUBCASE("the sale is over") {
    REQUIRE(shop.set_rules("A", {.per_buyer = 1, .closes = now - 1h}).applied());
  }
  SUBCASE("it is refunded") { REQUIRE(shop.refund("1").applied()); }
  CHECK(prune(sql, Time::max()).orders == 1);
}

TEST_CASE_FIXTURE(AgedShop, "prune keeps an order while its units are stranded") {
  Inventory shop = open({{"A", 5}});
  REQUIRE(shop.hold({"1", {{"A", 2}}}, 1h).applied());
  db.run("DELETE FROM stockcas_stock");
  REQUIRE(shop.cancel("1").applied());
  CHECK(prune(sql, Time::max()).orders == 0);
  CHECK(audit()["A"].status == AuditStatus::orphaned);

  REQUIRE(shop.adjust("back", {{"A", 5}}, "", {}, Create::yes).applied());
  CHECK(prune(sql, Time::max()).orders == 1);
}

TEST_CASE_FIXTURE(AgedShop, "the id of a pruned movement is never used again") {
  Inventory shop = open({{"A", 5}});
  std::int64_t last = 0;
  for (int i = 0; i < 3; ++i) {
    REQUIRE(shop.sell({std::to_string(i), {{"A", 1}}}).applied());
    const std::vector<Movement> history = shop.history("A");
    REQUIRE(history.size() == 1);
    CHECK(history.front().id > std::exchange(last, history.front().id));
    CHECK(prune(sql, Time::max()).orders == 1);
  }
  CHECK(rows("movements") <= 1);
  CHECK(units("A") == Units{2, 0, 3, 0});
  CHECK(seed({{"A", 5}}, {.overwrite = true}).had_orders == std::vector<std::string>{"A"});
}

TEST_CASE_FIXTURE(AgedShop, "prunes, checkpoints, refunds and shows that race lose no unit") {
  sql.timeout = 60s;
  Inventory shop = open({{"A", 1000}});
  add_old_orders("A", 6);
  std::atomic<bool> selling = true;
  std::atomic<Quantity> kept = 600;
  std::atomic<std::size_t> pruned = 0;
  in_threads(5, [&](int thread) {
    for (int i = 0; thread == 0 && i < 60; ++i) {
      const std::string id = std::to_string(i);
      CHECK(shop.hold({id, {{"A", 2}}}, 1h).applied());
      CHECK(shop.confirm(id).applied());
      const OrderResult refund = shop.refund(id, id, {{"A", 1}});
      CHECK((refund.applied() || refund.reason() == Reason::too_old));
      kept += refund.applied() ? 1 : 2;
    }
    if (thread == 0) selling = false;
    while (selling) {
      if (thread <= 2) CHECK_NOTHROW(pruned += prune(sql, Time::max()).orders);
      if (thread == 3) roll("A");
      if (thread < 4) continue;
      show(sql, counter, {"A"}, [](const StockLevel& level) {
        const LedgerTotals totals = level.ledger.value_or(LedgerTotals());
        CHECK(level.sql.value_or(0) + totals.held + totals.sold == 1000);
        CHECK(totals.external == 0);
      });
    }
  });
  CHECK(pruned + prune(sql, Time::max()).orders == 660);
  CHECK(prune(sql, Time::max(), {.forget_ids = true}).forgotten_ids == 660);
  CHECK(rows("adjustments") == 0);
  CHECK(units("A") == Units{1000 - kept, 0, kept, 0});
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(AgedShop, "a shop's open confirm holds up no prune, show or audit") {
  Inventory shop = open({{"A", 10}});
  REQUIRE(shop.sell({"1", {{"A", 1}}}).applied());
  REQUIRE(shop.hold({"2", {{"A", 2}}}, 1h).applied());
  begin_confirm(shop, "2");
  REQUIRE(shop.sell({"3", {{"A", 3}}}).applied());
  CHECK(prune(sql, Time::max()).orders == 2);  // the checkpoint passes the uncommitted confirm
  CHECK(prune(sql, Time::max(), {.forget_ids = true}).forgotten_ids == 2);
  CHECK(units("A") == Units{4, 2, 4, 0});
  db.run("COMMIT");
  CHECK(units("A") == Units{4, 0, 6, 0});
}

TEST_CASE_FIXTURE(AgedShop, "prune loses no event of a shop's confirm") {
  REQUIRE(open({{"A", 10}}).hold({"1", {{"A", 2}}}, 1h).applied());
  enable_events(sql);
  begin_confirm(inventory(), "1");
  db.run("COMMIT");
  CHECK(prune(sql, Time::max()).orders == 0);
  Inventory shop = inventory();
  const std::vector<Event> events = shop.events();
  REQUIRE(events.size() == 1);
  REQUIRE(shop.acknowledge(events).applied());
  CHECK(prune(sql, Time::max()).orders == 1);
  CHECK(units("A") == Units{8, 0, 2, 0});
}

TEST_CASE_FIXTURE(AgedShop,
                  "a shop's confirm leads no checkpoint past a sale that has yet to commit") {
  Inventory shop = open({{"A", 10}});
  REQUIRE(shop.hold({"1", {{"A", 2}}}, 1h).applied());
  // What a sale writes. It leaves out the stock row until later, so that the prune need not wait.
  const auto sale = connect(database, stockcas::sql::Access::write);
  sale->run(sale->begin());
  sale->run({"INSERT INTO stockcas_orders (id, state, created_at) VALUES ('2', 'sold', 1)"});
  sale->run(
      {"INSERT INTO stockcas_movements (sku, kind, order_id, delta, balance, created_at)"
       " VALUES ('A', 'sell', '2', -1, 7, 1)"});
  begin_confirm(shop, "1");
  db.run("COMMIT");
  CHECK(shop.history("A").size() == 2);
  CHECK(prune(sql, Time::max()).orders == 1);
  sale->run({"UPDATE stockcas_stock SET available = 7"});
  sale->run(stockcas::sql::commit());
  CHECK(units("A") == Units{7, 0, 3, 0});
}

TEST_CASE_FIXTURE(AgedShop,
                  "prune keeps an order that is refunded just before it takes its locks") {
  Inventory shop = open({{"A", 5}});
  REQUIRE(shop.sell({"1", {{"A", 3}}}).applied());
  Proxy proxy(db.location());
  std::atomic<bool> refunded = false;
  proxy.once("INSERT INTO", [&] {  // the checkpoint, which is made between reading and locking
    refunded = shop.refund("1", "r", {{"A", 1}}).applied();
    return Fate::pass;
  });
  CHECK(prune({.database = proxy.address(), .io_timeout = 60s}, Time::max()).orders == 0);
  CHECK(refunded);
  CHECK(units("A") == Units{3, 0, 2, 0});
}

TEST_SUITE_END();
