// Confirming a hold inside the shop's own transaction.

#include <cstdlib>
#include <future>
#include <regex>

#include "integration/sale.hpp"
#include "support/own_connection.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

struct OwnTransaction : Sale {
  [[nodiscard]] std::vector<std::string> levels() const {
    if (db.kind() == "sqlite") return {"SERIALIZABLE"};
    return {"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"};
  }

  static OrderState state_of(Inventory& shop, const std::string& id) {
    return shop.order(id).value_or(OrderRecord{.state = OrderState::refunded}).state;
  }

  /// The order's movements and events, without their ids and times.
  static std::string story_of(Inventory& shop, const std::string& id, bool events) {
    std::string story;
    for (const std::string sku : {"A", "B", "C"}) {
      Quantity balance = 1000;
      for (const Movement& movement : shop.history(sku)) {
        CHECK(movement.balance == (balance += movement.delta));
        if (movement.order_id != id) continue;
        story.append(to_string(movement.kind)).append(" " + sku + " ");
        story.append(std::to_string(movement.delta) + "; ");
      }
    }
    for (const Event& event : events ? shop.events() : std::vector<Event>()) {
      if (event.order_id != id) continue;
      story.append(to_string(event.change)).append(" ").append(to_string(event.state));
      story.append(" " + event.buyer + "; ");
    }
    return story;
  }

  void check_books(const std::string& sku, Quantity held, Quantity sold) {
    const AuditItem item = audit()[sku];
    const LedgerTotals totals = item.ledger.value_or(LedgerTotals{.external = 1});
    CHECK(totals.held == held);
    CHECK(totals.sold == sold);
    CHECK(totals.external == 0);
    CHECK(totals.unbalanced_orders == 0);
  }

  /// Moves the end of a hold to a moment from now, and returns that.
  Time end_soon(Inventory& shop, const std::string& id) {
    const auto end = std::chrono::floor<std::chrono::milliseconds>(shop.now() + 300ms);
    db.run("UPDATE stockcas_orders SET expires_at = " +
           std::to_string(end.time_since_epoch().count()) + " WHERE id = '" + id + "'");
    return end;
  }

  /// Places a hold that is short, and confirms it in a transaction that stays open past its end.
  void confirm_slowly(Inventory& shop, OwnConnection& own, Order& order, const std::string& level) {
    REQUIRE(eventually([&] {
      order.id = unique_name();
      REQUIRE(shop.hold(order, 1h).applied());
      const Time end = end_soon(shop, order.id);
      own.begin(level);
      if (!own.confirm(order.id)) return !shop.cancel(order.id).applied();  // we were too slow
      std::this_thread::sleep_until(end + 2ms);
      return true;
    }));
  }
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(OwnTransaction, "a confirm in the shop's transaction leaves what confirm does") {
  Inventory shop = open({{"A", 1000}, {"B", 1000}, {"C", 1000}});
  bool events = false;
  SUBCASE("with events off") {}
  SUBCASE("with events on") { events = enable_events(sql); }
  const auto hold = [&](const std::string& id) {
    REQUIRE(shop.hold({id, {{"A", 2}, {"B", 1}}, "ann"}, 1h).applied());
    REQUIRE(shop.amend(id, id, {{"A", 1}, {"C", 3}}).applied());
  };
  hold("ours");
  REQUIRE(shop.confirm("ours").applied());
  REQUIRE(shop.refund("ours", "ours", {{"C", 1}}).applied());

  OwnConnection own(db, shop);
  for (const std::string& level : levels()) {
    CAPTURE(level);
    const std::string id = "it's 50% " + level;
    hold(id);
    own.begin(level);
    CHECK(own.confirm(id));
    own.run("ROLLBACK");
    CHECK(state_of(shop, id) == OrderState::held);

    CHECK(own.confirm_and_commit(id, level));
    CHECK(!shop.order(id).value_or(OrderRecord()).expires_at);
    CHECK(shop.confirm(id).replay());
    CHECK(shop.cancel(id).reason() == Reason::already_sold);
    CHECK(shop.refund(id, id, {{"C", 1}}).applied());
    CHECK(story_of(shop, id, events) == story_of(shop, "ours", events));
  }
  if (!events) CHECK(db.number("SELECT COUNT(*) FROM stockcas_events") == 0);
  check_books("C", 0, 2 * (1 + std::ssize(levels())));

  // A page of the history that starts with a confirm has its balance too.
  const std::vector<Movement> history = shop.history("A");
  REQUIRE(history.back().kind == MovementKind::confirm);
  CHECK(shop.history("A", {.after = history.end()[-2].id}).at(0).balance == in_sql("A"));
}

TEST_CASE_FIXTURE(OwnTransaction, "the shop's confirm changes no row unless the hold is live") {
  Inventory shop = open({{"A", 1000}});
  for (const char* id : {"sold", "cancelled", "expired", "overdue"}) {
    REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());
  }
  REQUIRE(shop.confirm("sold").applied());
  REQUIRE(shop.cancel("cancelled").applied());
  make_overdue("expired");
  REQUIRE(shop.expire().applied());
  make_overdue("overdue");
  OwnConnection own(db, shop);
  for (const std::string& level : levels()) {
    for (const char* id : {"sold", "cancelled", "expired", "overdue", "unknown"}) {
      CHECK(!own.confirm_and_commit(id, level));
    }
  }
  check_books("A", 1, 1);
}

TEST_CASE_FIXTURE(OwnTransaction, "the statements add nothing to an order that is sold already") {
  Inventory shop = open({{"A", 1000}, {"B", 1000}, {"C", 1000}});
  enable_events(sql);
  OwnConnection own(db, shop);
  REQUIRE(shop.sell({"sold", {{"A", 1}}}).applied());
  for (const char* id : {"ours", "theirs"}) REQUIRE(shop.hold({id, {{"A", 2}}}, 1h).applied());
  REQUIRE(shop.confirm("ours").applied());
  REQUIRE(own.confirm_and_commit("theirs"));
  const Time counted = moment();
  for (const char* id : {"'sold'", "'ours'", "'theirs'"}) {
    for (const std::string& statement : shop.confirm_sql()) {
      own.run(std::regex_replace(statement, std::regex(R"(\$1|\?)"), id));
    }
  }
  CHECK(shop.count("c", {{"A", 995}}, counted).lines().at(0).expected == 995);
  CHECK(shop.history("A").size() == 5);
  CHECK(shop.events().size() == 5);
}

TEST_CASE_FIXTURE(OwnTransaction, "either confirm sells a hold whose stock row has gone") {
  Inventory shop = open({{"A", 1000}});
  for (const char* id : {"ours", "theirs"}) REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());
  db.run("DELETE FROM stockcas_stock");
  CHECK(shop.confirm("ours").applied());
  CHECK(OwnConnection(db, shop).confirm_and_commit("theirs"));
}

TEST_CASE_FIXTURE(OwnTransaction, "the database's own client commits a shop's row with the sale") {
  Inventory shop = open({{"A", 1000}, {"B", 1000}, {"C", 1000}});
  enable_events(sql);
  db.run("CREATE TABLE paid (id VARCHAR(40))");
  for (const std::string& level : levels()) {
    for (const char* id : {"ours ", "theirs "}) {
      REQUIRE(shop.hold({id + level, {{"A", 1}, {"B", 2}}}, 1h).applied());
    }
    REQUIRE(shop.confirm("ours " + level).applied());

    const std::string id = "'theirs " + level + "'";
    std::vector<std::string> client{"sqlite3", "-bail", db.location()};
    std::string script = "BEGIN;\n";
    if (db.kind() == "postgres") {
      client = {"psql", "-X", "-v", "ON_ERROR_STOP=1", db.location()};
      script = "BEGIN ISOLATION LEVEL " + level + ";\n";
    } else if (db.kind() == "mariadb") {
      const auto [host, port] = host_and_port(db.location());
      client = {"mariadb", "--no-defaults", "-uroot", "-h" + host, "-P" + port, db.name()};
      script = "SET TRANSACTION ISOLATION LEVEL " + level + "; BEGIN;\n";
    }
    script += "INSERT INTO paid VALUES (" + id + ");\n";
    for (const std::string& statement : shop.confirm_sql()) {
      script += std::regex_replace(statement, std::regex(R"(\$1|\?)"), id) + ";\n";
    }
    const Output output = run(client, script + "COMMIT;\n");
    CHECK_MESSAGE(output.code == 0, output.err);
    CHECK(story_of(shop, "theirs " + level, true) == story_of(shop, "ours " + level, true));
  }
  CHECK(db.number("SELECT COUNT(*) FROM paid") == std::ssize(levels()));
}

TEST_CASE_FIXTURE(OwnTransaction, "the shop's confirm races with other calls, and one side wins") {
  Inventory shop = open({{"A", 1000}, {"B", 1000}, {"C", 1000}});
  OwnConnection own(db, shop);
  Quantity sold = 0;
  for (int i = 0; i < 36; ++i) {
    const std::string id = std::to_string(i);
    REQUIRE(shop.hold({id, {{"A", 1}}}, i % 4 == 0 ? 1ms * (1 + i / 4) : 1h).applied());
    auto rival = std::async(std::launch::async, [&]() -> Outcome {
      if (i % 4 == 0) return shop.expire();
      if (i % 4 == 1) return shop.cancel(id);
      return i % 4 == 2 ? shop.extend(id, 2h) : shop.amend(id, id, {{"A", 1}, {"B", 1}});
    });
    std::this_thread::sleep_for(150us * (i / 4));
    const bool confirmed = own.confirm_and_commit(id, levels()[i % levels().size()]);
    const Outcome other = rival.get();
    if (i % 4 == 1) CHECK(other.applied() != confirmed);
    CHECK((state_of(shop, id) == OrderState::sold) == confirmed);
    if (i % 4 == 3 && confirmed) {
      CHECK(contains(story_of(shop, id, false), "confirm B") == other.applied());
    }
    if (!confirmed) CHECK(shop.cancel(id).applied());
    sold += confirmed;
  }
  CHECK(sold > 0);
  check_books("A", 0, sold);
}

TEST_CASE_FIXTURE(OwnTransaction, "a count knows when the shop's transaction shipped its units") {
  Inventory shop = open({{"A", 10}});
  REQUIRE(shop.hold({"before", {{"A", 1}}}, 1h).applied());
  REQUIRE(shop.hold({"after", {{"A", 2}}}, 1h).applied());
  OwnConnection own(db, shop);
  REQUIRE(own.confirm_and_commit("before"));
  const Time counted = moment();
  REQUIRE(own.confirm_and_commit("after"));
  const auto expected = [&] {
    return shop.count("c", {{"A", 9}}, counted, {}, DryRun::yes).lines().at(0).expected;
  };
  CHECK(expected() == 9);

  // A process that goes on selling completes the history, though nobody reads it.
  CHECK(eventually([&] {
    return shop.confirm("after").replay() &&
           db.number("SELECT COUNT(*) FROM stockcas_movements WHERE sku = 'A'") == 4;
  }));
  CHECK(expected() == 9);
}

TEST_CASE_FIXTURE(OwnTransaction, "a process that has extended a hold completes its confirm") {
  REQUIRE(open({{"A", 10}}).hold({"1", {{"A", 1}}}, 1h).applied());  // and that process ends
  Inventory shop = inventory();
  REQUIRE(shop.extend("1", 2h).applied());
  REQUIRE(OwnConnection(db, shop).confirm_and_commit("1"));
  CHECK(eventually([&] { return db.number("SELECT COUNT(*) FROM stockcas_movements") == 2; }));
}

TEST_CASE_FIXTURE(OwnTransaction, "a count does not put on sale what was being confirmed") {
  Inventory shop = open({{"A", 10}});
  OwnConnection own(db, shop);
  REQUIRE(shop.hold({"earlier", {{"A", 1}}}, 1h).applied());
  REQUIRE(own.confirm_and_commit("earlier"));
  REQUIRE(shop.history("A").size() == 2);  // which has seen that commit
  REQUIRE(shop.hold({"open", {{"A", 2}}}, 1h).applied());
  own.begin();
  REQUIRE(own.confirm("open"));
  const Time counted = moment();  // 9 are on the shelf
  own.run("COMMIT");
  SUBCASE("before the confirm is in the history") {}
  SUBCASE("and after") { REQUIRE(shop.history("A").size() == 4); }

  const auto count = [&](Quantity units) {
    return shop.count(unique_name(), {{"A", units}}, counted).lines().at(0);
  };
  const CountLine line = count(9);
  CHECK(line.change == 0);
  CHECK(line.uncertain);
  CHECK(in_sql("A") == 7);
  // What is right either way is still corrected, and once.
  CHECK(count(12).change == 3);
  CHECK(count(12).change == 0);
  CHECK(count(9).change == -1);

  REQUIRE(shop.history("A").size() == 6);
  CHECK(shop.count("later", {{"A", 10}}, moment()).lines().at(0) == CountLine{"A", 10, 9, 1});
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("sql server");

TEST_CASE_FIXTURE(OwnTransaction, "a user who may only add movements misses no confirm") {
  Inventory admin = open({{"A", 1000}, {"B", 1000}, {"C", 1000}});
  enable_events(sql);
  REQUIRE(admin.hold({"1", {{"A", 1}, {"B", 2}}}, 1h).applied());
  OwnConnection own(db, admin);
  admin = inventory();  // the first might complete the confirm itself

  const std::string user = db.name();
  const bool postgres = db.kind() == "postgres";
  const std::string password = postgres ? " PASSWORD 'pw'" : " IDENTIFIED BY 'pw'";
  db.run("CREATE USER " + user + password);
  if (!postgres) db.run("CREATE USER " + user + "@localhost" + password);
  const std::string to = " TO " + user + (postgres ? "" : ", " + user + "@localhost");
  db.run("GRANT SELECT, INSERT ON stockcas_movements" + to);
  for (const std::string table : {"stock", "orders", "adjustments", "rules", "schema", "settings",
                                  "events", "counts", "totals"}) {
    db.run(("GRANT SELECT, INSERT, UPDATE, DELETE ON stockcas_" + table).append(to));
  }
  const std::size_t first = sql.database.find("//") + 2;
  sql.database.replace(first, sql.database.find('@') - first, user + ":pw");

  REQUIRE(own.confirm_and_commit("1"));
  Inventory shop = inventory();
  CHECK(story_of(shop, "1", true) ==
        "hold A -1; confirm A 0; hold B -2; confirm B 0; hold held ; confirm sold ; ");
  CHECK(shop.refund("1").applied());
}

TEST_CASE_FIXTURE(OwnTransaction, "a shop's open transaction delays only calls for its own order") {
  Inventory shop = open({{"A", 1000}, {"B", 1000}, {"C", 1000}, {"LAST", 3}});
  enable_events(sql);
  OwnConnection own(db, shop);
  OwnConnection neighbour(db, shop);
  Quantity sold = 0;
  for (const std::string& level : levels()) {
    CAPTURE(level);
    Order order{.lines = {{"A", 1}, {"LAST", in_sql("LAST").value_or(0)}}};
    confirm_slowly(shop, own, order, level);
    Answers losers;
    shop.async_cancel(order.id, {}, losers.next());
    shop.async_extend(order.id, 1h, {}, losers.next());
    shop.async_amend(order.id, order.id, {{"B", 1}}, {}, losers.next());
    CHECK(shop.cancel(order.id, {.timeout = 100ms}).effect() == Effect::not_applied);

    // Each of these would wait for as long as the transaction is open. The ids are those whose
    // index entries lie on either side of the order's.
    for (const std::string& id :
         {order.id.substr(0, order.id.size() - 1) + "!" + level, order.id + "!", order.id + "!!"}) {
      CHECK(shop.hold({id, {{"A", 1}}}, 1h).applied());
      CHECK((id.ends_with("!!") ? shop.confirm(id).applied()
                                : neighbour.confirm_and_commit(id, level)));
    }
    CHECK(shop.sell({"too late", {{"LAST", 1}}}).reason() == Reason::insufficient);
    const ExpireResult expiry = shop.expire();
    CHECK(expiry.applied());
    CHECK(expiry.released().empty());
    CHECK(shop.count(level, {{"LAST", 3}}).lines().at(0).change == 0);
    CHECK(shop.acknowledge(shop.events()).applied());
    CHECK(shop.prune(moment()).orders == 3 + (sold > 0));
    CHECK(shop.stats().lock_timeouts == 0);
    CHECK(shop.stats().calls.pending == 3);

    own.run("COMMIT");
    CHECK(losers.wait() == Reasons{{Reason::already_sold, 3}});
    check_books("A", 0, sold += 4);
    REQUIRE(shop.restock(level, {{"LAST", 3}}).applied());
  }
}

TEST_CASE_FIXTURE(OwnTransaction,
                  "a shop's transaction may outlast its hold and all our timeouts") {
  // Nothing of ours waits for a lock for more than a second, or keeps one for longer than this.
  sql.io_timeout = 2s;
  // A longer run by hand: STOCKCAS_TEST_OPEN_SECONDS=10.
  const char* seconds = std::getenv("STOCKCAS_TEST_OPEN_SECONDS");
  const auto open_for = seconds != nullptr ? 1s * std::stoi(seconds) : sql.io_timeout + 500ms;
  Inventory shop = open({{"A", 1'000'000}, {"LAST", 2}});
  OwnConnection own(db, shop);
  OwnConnection neighbour(db, shop);
  Order order{.lines = {{"A", 1}, {"LAST", 1}}};
  confirm_slowly(shop, own, order, "REPEATABLE READ");
  const auto end = std::chrono::steady_clock::now() + open_for;
  Answers loser;
  shop.async_cancel(order.id, {}, loser.next());

  // In each round, another hold on the same SKUs comes due behind it, and its units are needed.
  Quantity rounds = 0;
  for (; rounds < 2 || std::chrono::steady_clock::now() < end; ++rounds) {
    const std::string id = std::to_string(rounds);
    REQUIRE(shop.hold({"abandoned " + id, order.lines}, 1ms).applied());
    REQUIRE(shop.hold({"paid " + id, {{"A", 1}}}, 1h).applied());
    REQUIRE(neighbour.confirm_and_commit("paid " + id));
    REQUIRE(shop.refund("paid " + id).applied());
    std::this_thread::sleep_for(20ms);
    REQUIRE(shop.sell({id, order.lines}).applied());
    REQUIRE(shop.sell({"too late", {{"LAST", 1}}}).reason() == Reason::insufficient);
    REQUIRE(shop.refund(id).applied());
  }
  if (seconds != nullptr) MESSAGE(rounds, " rounds");
  CHECK(shop.stats().lock_timeouts == 0);
  CHECK(state_of(shop, order.id) == OrderState::held);
  own.run("COMMIT");
  CHECK(loser.wait() == Reasons{{Reason::already_sold, 1}});
  check_books("LAST", 0, 1);
}

TEST_CASE_FIXTURE(OwnTransaction, "a repeat of a hold that is being confirmed waits for no lock") {
  Inventory shop = open({{"A", 1000}});
  const Order order{"1", {{"A", 1}}};
  REQUIRE(shop.hold(order, 1h).applied());
  OwnConnection own(db, shop);
  own.begin();
  REQUIRE(own.confirm(order.id));
  CHECK(shop.hold(order, 1h).replay());
  CHECK(shop.stats().lock_timeouts == 0);
  own.run("COMMIT");
}

TEST_CASE_FIXTURE(OwnTransaction, "a hold that is being confirmed counts towards its limit") {
  Inventory shop = open({{"A", 1000}});
  REQUIRE(shop.set_rules("A", {.per_buyer = 1}).applied());
  OwnConnection own(db, shop);
  Order order{.lines = {{"A", 1}}, .buyer = "ann"};
  confirm_slowly(shop, own, order, "READ COMMITTED");
  CHECK(shop.sell({"again", {{"A", 1}}, "ann"}).reason() == Reason::over_limit);

  Answers waiting;
  shop.async_confirm(order.id, {}, waiting.next());
  own.run("ROLLBACK");
  CHECK(waiting.wait() == Reasons{{Reason::expired, 1}});
  CHECK(shop.sell({"again", {{"A", 1}}, "ann"}).applied());
}

TEST_CASE_FIXTURE(OwnTransaction, "the shop's confirm takes in a change that it has waited for") {
  Inventory shop = open({{"A", 1000}, {"B", 1000}, {"C", 1000}});
  enable_events(sql);
  Proxy proxy(db.location());
  OwnConnection own(db, shop);
  const auto is_waiting = [&] {
    return db.number(db.kind() == "postgres"
                         ? "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
                           " AND datname = current_database()"
                         : "SELECT COUNT(*) FROM information_schema.processlist WHERE db ="
                           " DATABASE() AND info LIKE 'UPDATE%'") > 0;
  };
  for (const std::string& level : levels()) {
    for (const std::string change : {"amend", "extend", "cancel"}) {
      const std::string id = change + " at " + level;
      CAPTURE(id);
      REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());
      Inventory slow = inventory_through(proxy);  // whose first transaction takes two round trips
      std::future<bool> confirmed;
      proxy.script([&, seen = std::make_shared<std::atomic<int>>()](std::string_view request) {
        const bool writes = contains(request, "INSERT") && contains(request, id);
        if (writes && ++*seen == 1) {
          confirmed =
              std::async(std::launch::async, [&] { return own.confirm_and_commit(id, level); });
          CHECK(eventually(is_waiting));
        }
        return Fate::pass;
      });
      CHECK((change == "amend"    ? slow.amend(id, id, {{"B", 2}})
             : change == "extend" ? slow.extend(id, 2h)
                                  : slow.cancel(id))
                .applied());
      proxy.script(nullptr);
      REQUIRE(confirmed.valid());
      bool sold = confirmed.get();
      // Above READ COMMITTED, PostgreSQL and newer MariaDB have the shop run its transaction again.
      if (own.aborted && level != "READ COMMITTED") sold = own.confirm_and_commit(id, level);
      CHECK(sold == (change != "cancel"));
      const std::string story = story_of(shop, id, true);
      CHECK(contains(story, "confirm A") == (change == "extend"));
      CHECK(contains(story, "confirm B") == (change == "amend"));
      CHECK(story.ends_with("confirm sold ; ") == sold);
    }
  }
  check_books("A", 0, 3);
  check_books("B", 0, 6);
}

TEST_CASE_FIXTURE(Sale, "a count sees a later confirm that has overtaken an earlier transaction") {
  Inventory shop = open({{"A", 1000}});
  REQUIRE(shop.hold({"1", {{"A", 2}}}, 1h).applied());
  Proxy proxy(db.location());
  Inventory slow = inventory_through(proxy);
  std::promise<Time> counted;
  proxy.once("INSERT", [&] {
    counted.set_value(moment());
    CHECK(shop.confirm("1").applied());
    return Fate::pass;
  });
  REQUIRE(slow.restock("delivery", {{"A", 1}}).applied());
  const CountResult count = shop.count("c", {{"A", 1001}}, counted.get_future().get());
  CHECK(count.lines().at(0) == CountLine{"A", 1001, 1001});
  CHECK(in_sql("A") == 999);
}

TEST_CASE_FIXTURE(Sale, "a confirm does not wait for the stock row") {
  Inventory shop = open({{"A", 1000}});
  for (const char* id : {"first", "1"}) REQUIRE(shop.hold({id, {{"A", 1}}}, 1h).applied());
  db.lock("A");
  CHECK(shop.confirm("1", {.timeout = 10s}).applied());
  db.run("ROLLBACK");
}

TEST_SUITE_END();
