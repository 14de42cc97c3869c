// stockctl's commands for running a sale: editing orders, correcting stock, and watching.

#include <atomic>
#include <sstream>

#include <stockcas/schema.hpp>

#include "stockctl_fixture.hpp"

using namespace support;

namespace {

std::ptrdiff_t lines_in(const std::string& text) { return std::ranges::count(text, '\n'); }

}  // namespace

TEST_SUITE_BEGIN("stockctl");

TEST_CASE_FIXTURE(Operator, "a cart is edited, paid late, and refunded as damaged") {
  seed({{"A", 5}, {"B", 5}});
  ok({"hold", "--order", "1", "--ttl", "1h", "A=4"});
  CHECK(
      ok({"amend", "1", "--id", "e1", "A=2", "B=1"}).starts_with("order 1, after amend e1: held"));
  const Output refused = stockctl({"amend", "1", "--id", "e2", "B=6", "--json"});
  CHECK(refused.code == 1);
  CHECK(contains(refused.out, R"("sku":"B")"));
  CHECK(contains(refused.out, R"("available":4)"));
  CHECK((both_have("A", 3) && both_have("B", 4)));

  db.run("UPDATE stockcas_orders SET expires_at = 1");
  check_error({"confirm", "1"}, 1, "expired: the hold ran out");
  CHECK(ok({"confirm", "1", "--late"}) == "order 1: sold\n");
  ok({"refund", "1", "--id", "r", "A=1", "--no-restock"});
  CHECK(ok({"refund", "1", "--no-restock"}) == "order 1: refunded\n");
  CHECK((both_have("A", 3) && both_have("B", 4)));
}

TEST_CASE_FIXTURE(Operator, "the SQL that confirm prints sells a hold") {
  REQUIRE(open({{"A", 5}}).hold({"1", {{"A", 2}}}, std::chrono::hours(1)).applied());
  check_error({"confirm"}, 2, "needs an order's id");
  check_error({"confirm", "1", "--print-sql"}, 2, "takes no id");
  CHECK(ok({"confirm", "--print-sql", "--json"}).starts_with(R"({"type":"statement","sql":"UPD)"));
  std::istringstream script(ok({"confirm", "--print-sql"}));
  for (std::string statement; std::getline(script, statement);) {
    db.run(statement.replace(statement.find('?'), 1, "'1'"));
  }
  CHECK(ok({"order", "1"}).starts_with("order 1: sold"));
}

TEST_CASE_FIXTURE(Operator, "adjust moves units, and history shows its note") {
  seed({{"A", 10}});
  check_error({"adjust", "--id", "t", "A=3"}, 2, "SKU=+N or SKU=-N");
  check_error({"adjust", "--id", "t", "A=+-3"}, 2, "whole number");
  check_error({"adjust", "--id", "t", "A=-11"}, 1, "only 10 units left");
  Words transfer{"adjust", "--id", "t", "--note", "for the sale", "A=-3", "A@1=+3"};
  check_error(transfer, 1, "not_seeded for 'A@1'");
  transfer.emplace_back("--create");
  CHECK(ok(transfer) == "adjust t: done\n");
  CHECK(contains(ok(transfer), "a repeat"));
  CHECK((db.available("A") == 7 && db.available("A@1") == 3));
  CHECK(ok({"history", "A"}).ends_with("for the sale\n"));
  CHECK(contains(ok({"history", "A", "--json"}), R"("note":"for the sale")"));
}

TEST_CASE_FIXTURE(Operator, "a long delivery file restocks once, however often it is run") {
  std::string file = "Ref;Came\nnothing;0\n";
  std::vector<stockcas::Line> stock;
  for (int i = 0; i < 250; ++i) {
    stock.push_back({"S" + std::to_string(i), 1});
    file += stock.back().sku + ";2,00\n";
  }
  seed(stock);
  const Words restock{"restock", "--id", "d", "-", "--quantity-header", "Came"};
  CHECK(stockctl(restock, file + "typo;1\n").code == 1);
  CHECK(ok(restock, file).ends_with("restock d: done\n"));
  CHECK(contains(ok(restock, file), "a repeat"));
  CHECK(db.number("SELECT SUM(available) FROM stockcas_stock") == 750);
}

TEST_CASE_FIXTURE(Operator, "a count corrects the difference, and reports what it cannot take") {
  seed({{"A", 10}, {"B", 5}, {"C", 1}});
  ok({"hold", "--order", "1", "--ttl", "1h", "A=2", "B=4"});
  const std::string file = "sku,qty\nA,9\nB,3\nC,1\n";
  CHECK(ok({"count", "--id", "c", "-", "--dry-run"}, file) ==
        "read the columns 'sku' and 'qty'\n"
        "SKU  COUNTED  EXPECTED  CHANGE  NOTE\n"
        "A          9        10      -1\n"
        "B          3         5      -1  1 more missing, but held or sold\n"
        "3 SKUs counted, 2 to correct\n"
        "count c: a dry run, so nothing was changed\n");
  CHECK(db.available("A") == 8);

  const Output counted = stockctl({"count", "--id", "c", "-", "--json"}, file);
  CHECK(contains(counted.out, R"("sku":"B","counted":3,"expected":5,"change":-1,"shortfall":1)"));
  CHECK(contains(counted.err, "too few units are on hand for the orders of 1 SKU"));
  CHECK(contains(ok({"count", "--id", "old", "--as-of", "2020-01-01T00:00:00Z", "A=50"}),
                 "1 skipped"));
  CHECK((both_have("A", 7) && both_have("B", 0)));

  const Words recount{"count", "--id", "again", "--as-of", "now", "C=4"};
  ok(recount);
  CHECK(contains(ok(recount), "a repeat"));
}

TEST_CASE_FIXTURE(Operator, "a count says which SKUs other code has changed at an unknown time") {
  seed({{"A", 10}});
  ok({"sell", "--order", "1", "A=1"});
  db.run("UPDATE stockcas_movements SET created_at = 1");
  db.run("UPDATE stockcas_stock SET available = available - 4");
  Words count{"count", "--id", "c", "--as-of", "2020-01-01T00:00:00Z", "A=9", "--dry-run"};
  CHECK(contains(ok(count), "uncertain: other code"));
  count.back() = "--json";
  const Output counted = stockctl(count);
  CHECK(contains(counted.out, R"("uncertain":true)"));
  CHECK(contains(counted.err, "count again"));
  CHECK(db.available("A") == 5);
}

TEST_CASE_FIXTURE(Operator, "overwriting a SKU that has been selling points to count") {
  REQUIRE(open({{"A", 5}, {"B", 5}}).sell({"1", {{"A", 1}}}).applied());
  CHECK(stockctl({"seed", "B=9", "--overwrite"}).err.empty());
  check_error({"seed", "A=9", "--overwrite", "--dry-run"}, 0, "use count");
}

TEST_CASE_FIXTURE(Operator, "close stops sales at once, and its output undoes it") {
  stockcas::Inventory inventory = open({{"A", 5}, {"-it's", 5}, {"past", 5}});
  ok({"rules", "A", "--per-buyer", "2", "--opens", "2150-01-01T00:00:00.123Z", "--closes",
      "2151-01-01T00:00:00Z"});
  ok({"rules", "past", "--closes", "2020-01-01T00:00:00Z"});
  const stockcas::Rules before = inventory.rules("A");
  check_error({"close"}, 2, "either SKUs or --all");
  check_error({"close", "A", "typo"}, 1, "not_seeded for 'typo'");
  CHECK(inventory.rules("A") == before);

  const std::string undo = ok({"close", "--all", "--db", db.location(), "--cache", cache.servers[0],
                               "--key-prefix", cache.key_prefix});
  CHECK(contains(undo, "# closed 2 SKUs (1 already closed)"));
  CHECK(inventory.sell({"1", {{"A", 1}}, "x"}).reason() == stockcas::Reason::closed);
  CHECK(inventory.sell({"2", {{"-it's", 1}}}).reason() == stockcas::Reason::closed);
  CHECK(run({"sh", "-ec", undo}).code == 0);
  CHECK(inventory.rules("A") == before);
  CHECK(inventory.rules("-it's") == stockcas::Rules());
  CHECK(inventory.rules("past").closes.has_value());
  CHECK(ok({"close", "A", "--json"}).starts_with(R"({"type":"closed","sku":"A","undo":")"));
}

TEST_CASE_FIXTURE(Operator, "orders are filtered, and their CSV runs no formula") {
  seed({{"A", 5}, {"B", 5}});
  ok({"sell", "--order", "1", "--buyer", "=1+1", "A=1", "B=2"});
  ok({"hold", "--order", "2", "--buyer", "Lee, \"J\"", "--ttl", "1h", "A=1"});
  ok({"cancel", "3"});
  const std::string csv = ok({"orders", "--csv"});
  CHECK(csv.starts_with(
      "order,state,buyer,created_at,expires_at,sku,quantity,refunded\n1,sold,'=1+1,"));
  CHECK(contains(csv, R"(2,held,"Lee, ""J""",)"));
  CHECK(lines_in(csv) == 5);

  const std::string first = ok({"order", "1", "--json"});
  CHECK(ok({"orders", "--json", "--buyer", "=1+1"}) == first);
  CHECK(ok({"orders", "--json", "--sku", "B"}) == first);
  CHECK(ok({"orders", "--json", "--state", "sold", "--until", "2150-01-01T00:00:00Z"}) == first);
  CHECK(contains(ok({"orders"}), "A=1, B=2"));
  check_error({"orders", "--since", "2150-01-01T00:00:00Z"}, 0, "no order matches");
  check_error({"orders", "--state", "paid"}, 2, "--state takes");
  check_error({"orders", "--buyer", ""}, 2, "--buyer is empty");
}

TEST_CASE_FIXTURE(Operator, "orders and events go on past their first page") {
  CHECK(ok({"init", "--events"}) == "created the tables\nturned events on\n");
  stockcas::Inventory inventory = open({{"A", 2000}});
  std::atomic<int> sold = 0;
  for (int i = 0; i < 1100; ++i) {
    inventory.async_sell({std::to_string(i), {{"A", 1}}}, {.timeout = std::chrono::minutes(1)},
                         [&](const stockcas::OrderResult& result) { sold += result.applied(); });
  }
  REQUIRE(eventually([&] { return sold == 1100; }));
  CHECK(lines_in(ok({"orders", "--csv"})) == 1101);
  CHECK(lines_in(ok({"events", "--json"})) == 1100);
  CHECK(lines_in(ok({"events", "--json", "--ack"})) == 1100);
  CHECK(ok({"events"}).empty());
}

TEST_CASE_FIXTURE(Operator, "an event is acknowledged only once it has been written") {
  seed({{"A", 5}});
  check_error({"events"}, 2, "init --events");
  CHECK(contains(ok({"init", "--events", "--print-sql"}), "UPDATE"));
  CHECK(ok({"init", "--events", "--json"}) ==
        R"({"type":"summary","created":false,"events_enabled":true})"
        "\n");
  ok({"sell", "--order", "1", "--buyer", "x", "A=1"});
  shell_setup = "exec >/dev/full";
  check_error({"events", "--ack"}, 4, "could not write");

  shell_setup = ":";
  const Process follower(command_line({"events", "--json", "--ack", "--follow"}),
                         {.out = dir / "events"});
  ok({"refund", "1"});
  stockcas::Inventory reader = inventory();
  REQUIRE(eventually([&] { return reader.events().empty(); }));
  const std::string events = read_file(dir / "events");
  CHECK(events.starts_with(
      R"({"type":"event","order":"1","state":"sold","change":"sell","buyer":"x")"));
  CHECK(contains(events, R"("state":"refunded")"));
  CHECK(lines_in(events) == 2);
}

TEST_CASE_FIXTURE(Operator, "prune deletes old orders, and forgets their ids only on request") {
  REQUIRE(open({{"A", 5}}).sell({"1", {{"A", 2}}}).applied());
  db.run("UPDATE stockcas_orders SET created_at = 1");
  db.run("UPDATE stockcas_movements SET created_at = 1");
  check_error({"prune"}, 2, "needs --before");
  CHECK(ok({"prune", "--before", "now", "--dry-run"}) == "would prune 1 order and 1 movement\n");
  CHECK(ok({"prune", "--before", "now"}) == "pruned 1 order and 1 movement\n");
  check_error({"sell", "--order", "1", "A=2"}, 1, "the order was sold, and has been pruned");
  check_error({"prune", "--before", "now", "--forget-ids"}, 0, "a forgotten id is new again");
  check_error({"order", "1"}, 1, "no order");
  CHECK(contains(ok({"show", "--json"}), R"("sold":2)"));
  CHECK(contains(ok({"prune", "--before", "now", "--json"}), R"("orders":0)"));
}

TEST_CASE_FIXTURE(Operator, "show gives each SKU's rules and whether it is open") {
  seed({{"A", 5}, {"B\"", 5}, {"C", 5}});
  ok({"rules", "A", "--per-buyer", "2", "--opens", "2150-01-01T00:00:00Z"});
  ok({"rules", "B\"", "--closes", "2020-01-01T00:00:00Z"});
  CHECK(ok({"show"}) ==
        "SKU  SQL  CACHE  HELD  SOLD  SALE\n"
        "A      5      5     0     0  opens 2150-01-01T00:00:00.000Z, 2 per buyer\n"
        "B\"     5      5     0     0  closed since 2020-01-01T00:00:00.000Z\n"
        "C      5      5     0     0\n");
  const std::string metrics = ok({"show", "--prometheus"});
  CHECK(contains(metrics,
                 "# TYPE stockcas_stock_open gauge\n"
                 "stockcas_stock_open{sku=\"A\"} 0\n"
                 "stockcas_stock_open{sku=\"B\\\"\"} 0\n"
                 "stockcas_stock_open{sku=\"C\"} 1\n"));
  CHECK(contains(metrics, "stockcas_stock_per_buyer{sku=\"A\"} 2\n"));

  const std::string twice = ok({"show", "A", "A", "--prometheus"});
  CHECK(twice.find("stockcas_stock_held{") == twice.rfind("stockcas_stock_held{"));

  const Process watcher(command_line({"show", "C", "--watch"}), {.out = dir / "screen"});
  const auto shows = [&](const std::string& row) {
    return eventually([&] { return contains(read_file(dir / "screen"), row); });
  };
  CHECK(shows("C      5      5     0     0  open\n"));
  ok({"sell", "--order", "1", "C=2"});
  CHECK(shows("C      3      3     0     2  open\n"));
}

TEST_CASE_FIXTURE(Operator,
                  "units that had nowhere to go are reported, and audit lists their SKU") {
  seed({{"A", 5}});
  ok({"hold", "--order", "1", "--ttl", "1h", "A=2"});
  db.run("DELETE FROM stockcas_stock");
  const Output cancelled = stockctl({"cancel", "1", "--json"});
  CHECK(cancelled.out.starts_with(R"({"type":"stranded","sku":"A","quantity":2})"));
  CHECK(contains(cancelled.err, "'A'"));
  const Output audited = stockctl({"audit", "--settle", "20ms"});
  CHECK(audited.code == 1);
  CHECK(contains(audited.out, "orphaned"));
  CHECK(contains(audited.out, "2 returned with nowhere to go"));
}

TEST_CASE_FIXTURE(Operator, "after init names a table of your own, no command needs to") {
  db.run("CREATE TABLE goods (code TEXT PRIMARY KEY, stock BIGINT NOT NULL)");
  db.run("INSERT INTO goods VALUES ('LAST', 1)");
  ok({"init", "--table", "goods", "--sku-column", "code", "--quantity-column", "stock"});
  CHECK(contains(ok({"seed", "LAST=1"}), "1 kept"));
  ok({"sell", "--order", "1", "LAST=1"});
  check_error({"sell", "--order", "2", "LAST=1"}, 1, "0 units left");
  CHECK(db.number("SELECT stock FROM goods") == 0);
  CHECK(ok({"audit"}) == "checked 1 SKU: 1 ok\n");
}

TEST_CASE_FIXTURE(Operator,
                  "with no order tables, the cells are looked after and orders are unknown") {
  db.run("CREATE TABLE goods (sku TEXT PRIMARY KEY, available BIGINT NOT NULL)");
  db.run("INSERT INTO goods VALUES ('A', 1), ('B', 2)");
  check_error({"seed", "A=500"}, 2, "--table");
  environment = {"STOCKCTL_TABLE=goods"};
  check_error({"seed", "--only"}, 2, "--only needs");
  CHECK(ok({"seed", "--only", "A"}).ends_with("1 kept; 1 cache cell loaded\n"));
  check_error({"seed", "--only", "typo"}, 1, "unknown SKU 'typo'");
  CHECK(ok({"audit", "--cached-only"}) == "checked 2 SKUs: 2 ok\n");
  CHECK(stockctl({"audit"}).code == 1);
  REQUIRE(counter.take("A", 1).applied());
  check_error({"audit", "--cached-only", "--settle=20ms"}, 1, "audit --repair --cached-only");

  CHECK(ok({"show"}) ==
        "SKU  SQL  CACHE  HELD  SOLD\n"
        "A      1      0  -     -\n"
        "B      2      -  -     -\n");
  CHECK(contains(ok({"show", "A", "--json"}), R"("held":null,"sold":null,"open":null)"));
  const std::string metrics = ok({"show", "--prometheus"});
  for (const char* series : {"_held{", "_sold{", "_open{"}) CHECK(!contains(metrics, series));
}

TEST_CASE("now is the time by the database's clock, not by that of stockctl's machine") {
  Operator shop{{.db = Database("postgres")}};
  // From here on, the database's clock is a day behind.
  shop.db.run(
      "CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql"
      " AS $$ SELECT pg_catalog.clock_timestamp() - interval '1 day' $$");
  shop.db.run("ALTER DATABASE " + shop.db.name() + " SET search_path = public, pg_catalog");
  stockcas::Inventory inventory = shop.open({{"A", 5}, {"B", 5}, {"C", 5}});
  const stockcas::Time here = std::chrono::system_clock::now();
  using namespace std::chrono_literals;

  shop.ok({"hold", "--order", "1", "--ttl", "1h", "A=1"});
  CHECK(!contains(shop.ok({"order", "1"}) + shop.ok({"orders"}), "overdue"));
  REQUIRE(inventory.set_rules("C", {.opens = here - 2h, .closes = here - 1h}).applied());
  CHECK(contains(shop.ok({"show", "C"}), "opens "));

  CHECK(contains(shop.ok({"close", "A", "C"}), "# closed 2 SKUs;"));
  shop.ok({"rules", "B", "--closes", "now"});
  for (const char* sku : {"A", "B", "C"}) {
    CHECK(inventory.sell({"2", {{sku, 1}}}).reason() == stockcas::Reason::closed);
  }
  shop.ok({"rules", "B", "--clear", "--opens", "now"});
  CHECK(inventory.sell({"2", {{"B", 1}}}).applied());
  shop.db.run("UPDATE stockcas_orders SET created_at = created_at + 3600000");
  shop.check_error({"orders", "--until", "now"}, 0, "no order matches");
}

TEST_CASE_FIXTURE(Operator, "tables of schema 1 are upgraded only on request") {
  seed({{"A", 5}});
  // This is how an upgrade that stopped just before its last step leaves the tables.
  db.run("DELETE FROM stockcas_schema");
  db.run("INSERT INTO stockcas_schema (version) VALUES (1)");
  const Words write_off{"adjust", "--id", "w", "A=-1"};
  check_error({"init"}, 2, "init --upgrade");
  check_error({"show"}, 2, "init --upgrade");
  CHECK(ok({"init", "--upgrade", "--print-sql"}) == stockcas::upgrade_sql(sql));
  check_error(write_off, 2, "init --upgrade");
  check_error({"init", "--events"}, 2, "init --upgrade");
  CHECK(ok({"init", "--upgrade", "--events"}) ==
        "upgraded the tables to schema 2\nturned events on\n");
  ok(write_off);
}

TEST_SUITE_END();
