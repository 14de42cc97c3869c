// seed, audit and show, on each database.

#include <stockcas/prune.hpp>
#include <stockcas/schema.hpp>

#include "ledger/survey.hpp"
#include "support/no_threads.hpp"
#include "support/proxy.hpp"
#include "support/shop.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;
using enum stockcas::AuditStatus;

namespace {

std::vector<Line> numbered(int count) {
  std::vector<Line> stock;
  stock.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) stock.push_back({"SKU " + std::to_string(i), i});
  return stock;
}

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Shop, "seeding twice brings no sold stock back, unless told to overwrite") {
  REQUIRE(open({{"A", 2}}).sell({"1", {{"A", 1}}}).applied());
  REQUIRE(counter.erase("A").applied());
  const SeedReport again = seed({{"A", 2}, {"B", 0}});
  CHECK(again.kept == 1);
  CHECK(again.created == 1);
  CHECK(both_have("A", 1));

  CHECK(seed({{"A", 7}}, {.overwrite = true}).overwritten == 1);
  CHECK(both_have("A", 7));
  CHECK(inventory().history("A").back().delta == 6);
  CHECK(audit()["A"].ledger.value_or(LedgerTotals{.external = 1}).external == 0);
}

TEST_CASE_FIXTURE(Shop, "an overwrite over a hold is refused whole") {
  REQUIRE(open({{"A", 2}, {"B", 2}}).hold({"1", {{"B", 1}}}, 1h).applied());
  CHECK(seed({{"A", 9}, {"B", 9}, {"C", 9}}, {.overwrite = true}).blocked_by_holds ==
        std::vector<std::string>{"B"});
  CHECK(db.number("SELECT SUM(available) FROM stockcas_stock") == 3);
}

TEST_CASE_FIXTURE(Shop, "every overwrite leaves a movement, and names the SKUs that had orders") {
  Inventory shop = open({{"quiet", 2}, {"same", 2}, {"selling", 2}});
  REQUIRE(shop.sell({"1", {{"selling", 1}}}).applied());
  const std::vector<Line> stock{{"quiet", 5}, {"same", 2}, {"selling", 5}};
  const std::vector<std::string> selling{"selling"};
  CHECK(seed(stock, {.overwrite = true, .dry_run = true}).had_orders == selling);
  CHECK(shop.history("quiet").empty());
  CHECK(seed(stock, {.overwrite = true}).had_orders == selling);
  CHECK(shop.history("quiet").at(0).delta == 3);
  CHECK(shop.history("same").at(0).kind == MovementKind::seed);
  CHECK(seed(stock, {.overwrite = true}).had_orders == selling);
}

TEST_CASE_FIXTURE(Shop, "a row that is deleted under a hold is not seeded again until that ends") {
  Inventory shop = open({{"A", 4}});
  REQUIRE(shop.hold({"1", {{"A", 4}}}, 1h).applied());
  REQUIRE(both_have("A", 0));  // or the deduction could reach the cell after the seed
  db.run("DELETE FROM stockcas_stock");
  for (const bool dry_run : {true, false}) {
    CHECK(seed({{"A", 2}, {"B", 1}}, {.dry_run = dry_run}).blocked_by_holds ==
          std::vector<std::string>{"A"});
  }
  CHECK(db.number("SELECT COUNT(*) FROM stockcas_stock") == 0);
  REQUIRE(shop.cancel("1").applied());
  CHECK(seed({{"A", 2}}).created == 1);
  CHECK(both_have("A", 2));
}

TEST_CASE_FIXTURE(Shop, "audit lists a SKU that has lost its row, if units are caught by that") {
  Inventory shop = open({{"held", 5}, {"cancelled", 5}, {"refunded", 5}, {"retired", 5}});
  REQUIRE(shop.hold({"1", {{"held", 1}}}, 1h).applied());
  REQUIRE(shop.hold({"2", {{"cancelled", 2}}}, 1h).applied());
  REQUIRE(shop.sell({"3", {{"refunded", 3}}}).applied());
  REQUIRE(shop.sell({"4", {{"retired", 4}}}).applied());
  REQUIRE(both_have("cancelled", 3));
  db.run("DELETE FROM stockcas_stock");
  REQUIRE(shop.cancel("2").applied());
  REQUIRE(shop.refund("3").applied());

  Audited items = audit({.repair = true});
  CHECK(items.size() == 3);
  for (const auto& [sku, item] : items) CHECK(item.status == orphaned);
  CHECK(items["held"].ledger.value_or(LedgerTotals()).held == 1);
  CHECK(items["cancelled"].ledger.value_or(LedgerTotals()).stranded == 2);
  CHECK(items["refunded"].ledger.value_or(LedgerTotals()).stranded == 3);
  CHECK(audit({.skus = {"held"}})["held"].status == orphaned);

  seed({{"cancelled", 5}});
  CHECK(audit()["cancelled"].status == ok);
  CHECK(prune(sql, Time::max()).orders == 1);  // it keeps the orders whose units are stranded
  items = audit();
  CHECK(items["held"].status == orphaned);
  CHECK(items["refunded"].status == orphaned);
}

TEST_CASE_FIXTURE(Shop, "audit lists a SKU once if its row has holds but no quantity") {
  db.run("CREATE TABLE goods (sku VARCHAR(9) PRIMARY KEY, available INT)");
  sql.table = "goods";
  init(sql);
  seed({{"A", 5}}, {.create = true});
  REQUIRE(inventory().hold({"1", {{"A", 1}}}, 1h).applied());
  db.run("UPDATE goods SET available = NULL");
  CHECK(stockcas::audit(sql, counter, {.settle = 1ms}).found ==
        std::map<AuditStatus, std::size_t>{{orphaned, 1}});
}

TEST_CASE_FIXTURE(Shop, "show gives each SKU's rules, and whether it is open") {
  Inventory shop = open({{"early", 1}, {"free", 1}, {"late", 1}, {"now", 1}});
  const Time now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  const Rules running{2, now - 1h, now + 1h};
  REQUIRE(shop.set_rules("early", {.opens = now + 1h}).applied());
  REQUIRE(shop.set_rules("late", {.closes = now - 1h}).applied());
  REQUIRE(shop.set_rules("now", running).applied());
  std::vector<bool> is_open;
  Rules last;
  show(sql, counter, {}, [&](const StockLevel& level) {
    is_open.push_back(level.open);
    last = level.rules;
  });
  CHECK(is_open == std::vector{false, true, false, true});
  CHECK(last == running);
}

TEST_CASE_FIXTURE(Shop, "show does without a thread of its own if none can be started") {
  seed({{"A", 1}});
  REQUIRE(counter.peek_many({"A"}).front().applied());  // the counter has its threads from here on

  const NoThreads no_threads;
  std::optional<Quantity> cached;
  show(sql, counter, {}, [&](const StockLevel& level) { cached = level.cache.available(); });
  CHECK(cached == 1);
}

TEST_CASE_FIXTURE(Shop, "show refuses to block inside a callback") {
  seed({{"A", 1}});
  std::promise<void> done;
  Counter other(cache);
  other.async_take("A", 1, {}, [&](const TakeResult&) {
    CHECK_THROWS_AS(show(sql, counter, {}, [](const StockLevel&) {}), std::logic_error);
    done.set_value();
  });
  done.get_future().wait();
}

TEST_CASE_FIXTURE(Shop, "a seed that is a dry run, is invalid or has no cache changes nothing") {
  seed({{"A", 1}});
  std::vector<SeedItem> items;
  seed({{"A", 5}, {"B", 5}}, {.overwrite = true,
                              .dry_run = true,
                              .on_item = [&](const SeedItem& item) { items.push_back(item); }});
  REQUIRE(items.size() == 2);
  CHECK(items[0].before == 1);
  CHECK(items[0].after == 5);
  CHECK_THROWS_AS(seed({{"B", 1}, {"C", -1}}), std::invalid_argument);
  CHECK_THROWS_AS(seed({{"B", 1}, {"B", 1}}), std::invalid_argument);
  Counter nobody({.servers = {"127.0.0.1:" + std::to_string(free_port())}});
  CHECK_THROWS_AS((void)stockcas::seed(sql, nobody, numbered(2)), UnavailableError);
  CHECK(db.number("SELECT COUNT(*) FROM stockcas_stock") == 1);
  CHECK(both_have("A", 1));
}

TEST_CASE_FIXTURE(Shop, "a dry run counts the cells that it would load") {
  seed({{"A", 1}, {"B", 1}});
  REQUIRE(counter.erase("A").applied());
  CHECK(seed_cache(sql, counter, {.dry_run = true}).cells_loaded == 1);
  CHECK(counter.peek("A").reason() == Reason::not_seeded);
}

TEST_CASE_FIXTURE(Shop, "a new database takes over the cells of another only if told to") {
  REQUIRE(counter.load("A", 99).applied());
  for (const bool dry_run : {true, false}) {
    const std::string message = thrown<ConfigError>([&] {
      seed({{"A", 5}, {"0", 1}}, {.dry_run = dry_run});
    });
    for (const char* part : {"'A'", "--db", "--overwrite"}) CHECK(contains(message, part));
  }
  CHECK(counter.peek("A").available() == 99);
  CHECK(counter.peek("0").reason() == Reason::not_seeded);
  CHECK_THROWS_AS(audit(), ConfigError);  // there is still no table

  CHECK(seed({{"A", 5}}, {.overwrite = true}).created == 1);
  CHECK(both_have("A", 5));
  REQUIRE(counter.raise_to("A", 99).applied());  // as if that seed had stopped short of the cell
  CHECK(seed({{"A", 5}}).cells_differing == 1);
}

TEST_CASE_FIXTURE(Shop, "a SKU that is new to its database takes over a cell only if told to") {
  seed({{"other", 1}});
  REQUIRE(counter.load("A", 99).applied());
  for (const bool dry_run : {true, false}) {
    const std::string message = thrown<ConfigError>([&] {
      seed({{"A", 5}, {"other", 2}}, {.dry_run = dry_run});
    });
    for (const char* part : {"'A'", "--db", "--overwrite"}) CHECK(contains(message, part));
  }
  CHECK(counter.peek("A").available() == 99);
  CHECK(db.number("SELECT COUNT(*) FROM stockcas_stock") == 1);
  CHECK(seed({{"A", 5}}, {.overwrite = true}).created == 1);
  CHECK(both_have("A", 5));
}

TEST_CASE_FIXTURE(Shop, "a seed that is interrupted leaves SQL whole, and the next one finishes") {
  const std::vector<Line> stock = numbered(2500);
  CHECK_THROWS_AS(seed(stock, {.on_item = [](const SeedItem&) { throw std::range_error("stop"); }}),
                  std::range_error);
  CHECK(db.number("SELECT COUNT(*) FROM stockcas_stock") == 2500);
  CHECK(seed(stock).cells_loaded == 2500 - detail::page_size);
  CHECK(stockcas::audit(sql, counter).found == std::map<AuditStatus, std::size_t>{{ok, 2500}});
}

TEST_CASE_FIXTURE(Shop, "seeds that race create each row once") {
  std::atomic<std::size_t> created = 0;
  in_threads(3, [&](int) { CHECK_NOTHROW(created += seed(numbered(300)).created); });
  CHECK(created == 300);
}

TEST_CASE_FIXTURE(Shop, "audit names each kind of drift, and repair mends only the cache") {
  seed({{"fine", 5}, {"gone", 5}, {"hidden", 5}, {"excess", 5}, {"garbled", 5}, {"owed", 5}});
  REQUIRE(counter.erase("gone").applied());
  REQUIRE(counter.take("hidden", 2).applied());
  REQUIRE(counter.restock("excess", 2).applied());
  db.run("UPDATE stockcas_stock SET available = -1 WHERE sku = 'owed'");
  const auto [host, port] = host_and_port(cache.servers[0]);
  const Socket memcached = Socket::connect(host, port);
  memcached.send("set " + cache.key_prefix + "garbled 0 0 1\r\nx\r\n");
  REQUIRE(memcached.receive() == "STORED\r\n");

  using Statuses = std::vector<AuditStatus>;
  const auto statuses = [&](const AuditOptions& options) {
    Audited items = audit(options);
    Statuses found;
    for (const char* sku : {"fine", "gone", "hidden", "excess", "garbled", "owed"})
      found.push_back(items.at(sku).status);
    return found;
  };
  CHECK(statuses({}) == Statuses{ok, missing, low, high, corrupt, negative});
  CHECK(statuses({.repair = true, .lower_only = true}) ==
        Statuses{ok, missing, low, high, corrupt, negative});
  CHECK(statuses({.repair = true}) == Statuses{ok, missing, low, ok, corrupt, negative});
  CHECK(statuses({}) == Statuses{ok, ok, ok, ok, ok, negative});
  CHECK(counter.peek("owed").available() == 0);
  REQUIRE(counter.raise_to("owed", 3).applied());
  CHECK(audit({.repair = true})["owed"].repaired);
  CHECK(db.number("SELECT SUM(available) FROM stockcas_stock") == 24);
  CHECK(audit({.skus = {"typo"}})["typo"].status == missing);
}

TEST_CASE_FIXTURE(Shop, "audit finds and repairs a wrong cell while its SKU goes on selling") {
  seed({{"A", 1'000'000}});
  Quantity error = 0;
  SUBCASE("low") { error = -500'000; }
  SUBCASE("high") { error = 500'000; }
  REQUIRE(counter.erase("A").applied());
  REQUIRE(counter.load("A", 1'000'000 + error).applied());
  std::atomic<Quantity> sold = 0;
  std::jthread sale([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++sold) {
      CHECK(counter.take("A", 1).applied());
      db.run("UPDATE stockcas_stock SET available = available - 1");
    }
  });
  REQUIRE(eventually([&] { return sold > 0; }));
  // Both see the same drift, and it must be corrected only once.
  std::atomic<int> found = 0;
  in_threads(2, [&](int) {
    const AuditItem item = audit({.repair = true})["A"];
    found += item.repaired && item.status == (error < 0 ? low : high);
  });
  sale = {};
  CHECK(found > 0);
  // What was sold while the audit watched could not be told from the drift.
  const Quantity left_over = counter.peek("A").available().value_or(0) - (1'000'000 - sold);
  CHECK(std::abs(left_over) <= sold);
}

TEST_CASE_FIXTURE(Shop, "audit finds a cell that buyers keep moving above a row that is sold out") {
  seed({{"A", 0}});
  REQUIRE(counter.raise_to("A", 43).applied());
  const std::jthread refused_buyers([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (const TakeResult taken = counter.take("A", 1); taken.applied())
        (void)counter.put_back(taken.receipt());
    }
  });
  const AuditItem item = audit({.repair = true})["A"];
  CHECK(item.status == high);
  CHECK(item.drift <= -42);
  CHECK(eventually([&] { return counter.peek("A").available() <= 1; }));
}

TEST_CASE_FIXTURE(Shop,
                  "audit repairs nothing in a healthy sale whose cell is never level with SQL") {
  seed({{"A", 1'000'000}});
  REQUIRE(counter.take("A", 5).applied());  // five buyers are always between the cache and SQL
  const std::jthread sale([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(5ms)) {
      CHECK(counter.take("A", 5).applied());
      db.run("UPDATE stockcas_stock SET available = available - 5");
    }
  });
  const AuditReport report = stockcas::audit(sql, counter, {.repair = true, .settle = 2s});
  CHECK(report.repairable == 0);
  CHECK(report.found.count(moving) + report.found.count(ok) == 1);
}

TEST_CASE_FIXTURE(Shop, "audit repairs nothing while a crowd holds more units than it buys") {
  seed({{"A", 1000}});
  REQUIRE(counter.take("A", 30).applied());  // the crowd, which buys at most 21 in the window
  const std::jthread sale([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(100ms)) {
      CHECK(counter.take("A", 1).applied());
      db.run("UPDATE stockcas_stock SET available = available - 1");
    }
  });
  const AuditReport report = stockcas::audit(sql, counter, {.repair = true, .settle = 2s});
  CHECK(report.repairable == 0);
  CHECK(report.found.count(moving) == 1);
}

TEST_CASE_FIXTURE(Shop, "only the cells that are asked for are loaded, or audited") {
  seed({{"A", 1}, {"B", 2}, {"C", 3}});
  for (const char* sku : {"A", "B"}) REQUIRE(counter.erase(sku).applied());
  const SeedReport report = seed_cache(sql, counter, {}, {"A", "typo", "A"});
  CHECK(report.cells_loaded == 1);
  CHECK(report.kept == 1);
  CHECK(report.skipped == 1);
  CHECK(both_have("A", 1));

  REQUIRE(counter.take("C", 1).applied());
  Audited items = audit({.repair = true, .cached_only = true});
  CHECK(items["B"].status == ok);
  CHECK(items["C"].status == low);
  CHECK(counter.peek("B").reason() == Reason::not_seeded);
  CHECK(audit({.skus = {"typo"}, .cached_only = true})["typo"].status == missing);
}

TEST_CASE_FIXTURE(Shop, "audit checks the other servers while one is down") {
  Server other("memcached");
  cache.servers.push_back(other.address());
  counter = Counter(cache);
  seed(numbered(100));
  other.kill();
  AuditReport report = stockcas::audit(sql, counter, {.repair = true});
  CHECK(report.found[unavailable] > 0);
  CHECK(report.found[ok] > 0);
  CHECK(report.found[ok] + report.found[unavailable] == 100);
}

TEST_CASE_FIXTURE(Shop, "the ledger gives units held, sold and external, and shows a hand edit") {
  Inventory shop = open({{"A", 20}, {"B", 1}});
  REQUIRE(shop.sell({"sold", {{"A", 5}}}).applied());
  REQUIRE(shop.refund("sold", "r", {{"A", 1}}).applied());
  db.run("UPDATE stockcas_stock SET available = available + 7 WHERE sku = 'A'");
  REQUIRE(shop.hold({"held", {{"A", 3}}}, 1h).applied());
  Audited items = audit({.repair = true});
  const LedgerTotals totals = items["A"].ledger.value_or(LedgerTotals());
  CHECK(totals.held == 3);
  CHECK(totals.sold == 4);
  CHECK(totals.external == 7);
  CHECK(!items["B"].ledger);
  CHECK(audit()["A"].status == ok);
  db.run("UPDATE stockcas_orders SET state = 'cancelled' WHERE id = 'held'");
  CHECK(audit()["A"].status == corrupt);
}

TEST_CASE_FIXTURE(Shop,
                  "100 audits during a live sale raise no alarm, and a leak is found at rest") {
  Inventory shop = open({{"A", 1'000'000}, {"B", 1'000'000}});
  std::atomic<bool> selling = true;
  std::jthread sale([&] {
    in_threads(4, [&](int thread) {
      for (int i = 0; selling; ++i) {
        const std::string id = std::to_string(thread) + "-" + std::to_string(i);
        CHECK(shop.hold({id, {{"A", 1}, {"B", 1 + i % 3}}}, 1h).applied());
        CHECK((i % 3 == 0 ? shop.cancel(id) : shop.confirm(id)).applied());
        std::this_thread::sleep_for(2ms);
      }
    });
  });
  std::atomic<int> alarms = 0;
  const auto judge = [&](const AuditItem& item) {
    alarms += (item.status != ok && item.status != moving) ||
              item.ledger.value_or(LedgerTotals()).external != 0;
  };
  in_threads(10, [&](int) {
    for (int i = 0; i < 10; ++i)
      CHECK_NOTHROW((void)stockcas::audit(sql, counter, {.on_item = judge}));
  });
  selling = false;
  sale.join();
  CHECK(alarms == 0);
  CHECK(shop.stats().calls.applied > 0);
  REQUIRE(both_have("A", db.available("A").value_or(0)));
  shop = inventory();  // the old one may still be watching the cell, and would mend it
  REQUIRE(counter.take("A", 3).applied());  // as a buyer who is killed before SQL would
  const AuditItem leak = audit()["A"];
  CHECK(leak.status == low);
  CHECK(leak.cache.available() == leak.sql.value_or(0) - 3);
}

TEST_SUITE_END();
