// stockctl and the examples, as programs.

#include <filesystem>

#include "support/shop.hpp"

using namespace support;
using Words = std::vector<std::string>;

namespace {

struct Operator : Shop {
  Output stockctl(const Words& words, const std::string& input = {}) {
    Words command{"env", "-i", "STOCKCTL_CACHE=" + cache.servers[0], "STOCKCTL_DB=" + db.location(),
                  "STOCKCTL_KEY_PREFIX=" + cache.key_prefix};
    command.insert(command.end(), environment.begin(), environment.end());
    command.emplace_back(STOCKCTL);
    command.insert(command.end(), words.begin(), words.end());
    return run(command, input);
  }

  void check_error(const Words& words, int code, const std::string& cause) {
    const Output output = stockctl(words);
    CAPTURE(output.err);
    CHECK(output.code == code);
    CHECK(contains(output.err, cause));
    CHECK(std::ranges::count(output.err, '\n') == 1);
    CHECK(!contains(output.out + output.err, "secret"));
    CHECK(!contains(output.err, "\x1b"));
  }

  Words environment;
  TempDir dir;
};

}  // namespace

TEST_SUITE_BEGIN("stockctl");

TEST_CASE_FIXTURE(Operator,
                  "stock comes from a file, standard input or pairs, and is shown aligned") {
  write_file(dir / "stock.csv", "Sale;\r\nCode;Stock\r\n茶壶;1200\r\n;\r\ngift;not stocked\r\n");
  const Output file = stockctl({"seed", dir / "stock.csv"});
  CHECK(file.code == 0);
  CHECK(contains(file.err, "line 5: skipped"));
  CHECK(stockctl({"seed", "-"}, "sku,qty\nA,5\n").code == 0);
  CHECK(stockctl({"seed", "x=y=7", "A=9"}).out ==
        "SKU  OLD  NEW  ACTION\n"
        "A      5    5  kept\n"
        "x=y    -    7  created\n"
        "1 created, 0 overwritten, 1 kept; 1 cache cell loaded\n");
  CHECK(stockctl({"show"}).out ==
        "SKU    SQL  CACHE  HELD  SOLD\n"
        "A        5      5     0     0\n"
        "x=y      7      7     0     0\n"
        "茶壶  1200   1200     0     0\n");
  CHECK(stockctl({"--json", "show", "A", "B"}).out ==
        R"({"type":"item","sku":"A","sql":5,"cache":5,"held":0,"sold":0})"
        "\n"
        R"({"type":"item","sku":"B","sql":null,"cache":null,"held":0,"sold":0})"
        "\n");
}

TEST_CASE_FIXTURE(Operator, "bad input gets one line that names the cause, and changes nothing") {
  write_file(dir / "notes.txt", "These are my notes, and not a database at all.\n");
  const std::string nobody = "127.0.0.1:" + std::to_string(free_port());
  check_error({"sede"}, 2, "did you mean 'seed'?");
  check_error({"audit", "--repiar"}, 2, "did you mean '--repair'?");
  check_error({"seed", "--repair"}, 2, "seed has no option --repair");
  check_error({"seed", "A=1", "B=-1"}, 2, "'B'");
  check_error({"seed", "A=1.5"}, 2, "whole number");
  check_error({"seed", "\x1b[2J=1"}, 2, "control character");
  check_error({"seed", dir / "absent.csv"}, 2, "No such file");
  check_error({"seed", "A=1", "--timeout", "soon"}, 2, "--timeout");
  check_error({"seed", "A=1", "--cache", "a:99999"}, 2, "port");
  check_error({"seed", "A=1", "--cache", nobody}, 3, nobody);
  check_error({"seed", "A=1", "--db", dir / "notes.txt"}, 2, "not a database");
  check_error({"audit"}, 2, "there is no database");
  check_error({"audit", "--lower-only"}, 2, "needs --repair");
  check_error({"audit", "--fail-on", "lwo"}, 2, "lwo");
  check_error({"sell", "A=1"}, 2, "needs --order");
  const Output rows = stockctl({"seed", "-"}, "sku,qty\nA,-5\nB,1\nC,0.5\n");
  CHECK(rows.code == 2);
  CHECK((contains(rows.err, "line 2") && contains(rows.err, "line 4")));
  CHECK(stockctl({"seed", "A=1", "--dry-run"}).code == 0);
  CHECK(!std::filesystem::exists(db.location()));
  CHECK(read_file(dir / "notes.txt") == "These are my notes, and not a database at all.\n");
}

TEST_CASE_FIXTURE(Operator, "a password is never printed") {
  const std::string nobody = "127.0.0.1:" + std::to_string(free_port());
  check_error({"show", "--db", "postgresql://me:secret@" + nobody + "/shop"}, 3, "PostgreSQL");
  check_error({"show", "--db", "mysql://me:secret@" + nobody + "/shop"}, 3, "MySQL");
  check_error({"show", "--db", "postgresql://me:secret/@" + nobody}, 2, "percent-encode");
  check_error({"show", "--db", "mysql://me:a@secret@" + nobody}, 2, "percent-encode");
  check_error({"show", "--db", "host=db password=secret"}, 2, "postgresql://");
  check_error({"show", "--dbb=mysql://me:secret@db"}, 2, "--db");
  check_error({"postgresql://me:secret@db", "show"}, 2, "unknown command");
}

TEST_CASE_FIXTURE(Operator, "an audit that finds drift prints the command that repairs it") {
  seed({{"A", 5}, {"it's", 5}});
  CHECK(stockctl({"audit"}).out == "checked 2 SKUs: 2 ok\n");
  REQUIRE(counter.take("it's", 2).applied());
  const Output drift =
      stockctl({"audit", "it's", "--settle", "20ms", "--json", "--db", db.location(), "--cache",
                cache.servers[0], "--key-prefix", cache.key_prefix});
  CHECK(drift.code == 1);
  CHECK(drift.out.starts_with(R"({"type":"item","sku":"it's","sql":5,"cache":3,"status":"low")"));
  CHECK(contains(drift.out, R"({"type":"summary","checked":1,)"));
  CHECK(stockctl({"audit", "--settle=20ms", "--fail-on", "high,missing"}).code == 0);
  CHECK(contains(stockctl({"audit", "--settle=20ms", "--prometheus"}).out,
                 "stockcas_audit_skus{status=\"low\"} 1\n"));
  CHECK(contains(stockctl({"audit", "--settle=20ms", "--repair", "--dry-run"}).out,
                 "would set the cache to 5"));
  CHECK(counter.peek("it's").available() == 3);

  CHECK(run({"sh", "-c", drift.err.substr(drift.err.find("run: ") + 5)}).code == 0);
  CHECK(counter.peek("it's").available() == 5);
  check_error({"audit", "--cache", "127.0.0.1:" + std::to_string(free_port())}, 3, "refused");
}

TEST_CASE_FIXTURE(Operator,
                  "the command line outranks the environment, which outranks the config file") {
  write_file(dir / "conf", "# shop\ntable-prefix = \"file_\"\n");
  const auto prefix_is = [&](const std::string& prefix, Words words) {
    words.insert(words.end(), {"init", "--print-sql", "--config", dir / "conf"});
    return contains(stockctl(words).out, "EXISTS \"" + prefix + "orders");
  };
  CHECK(prefix_is("file_", {}));
  environment = {"STOCKCTL_TABLE_PREFIX=env_"};
  CHECK(prefix_is("env_", {}));
  CHECK(prefix_is("typed_", {"--table-prefix", "typed_"}));
}

TEST_CASE_FIXTURE(Operator, "every order command is safe to repeat") {
  seed({{"A", 10}});
  for (const Words& words :
       std::vector<Words>{{"rules", "A", "--per-buyer", "5"},
                          {"rules", "A", "--opens", "2020-01-01T08:00:00+08:00"},
                          {"sell", "--order", "1", "--buyer", "x", "A=3"},
                          {"hold", "--order", "2", "--buyer", "x", "--ttl", "60", "A=2"},
                          {"extend", "2", "--ttl", "600"},
                          {"confirm", "2"},
                          {"refund", "1", "--id", "r", "A=1"},
                          {"refund", "2"},
                          {"restock", "--id", "d", "A=5"},
                          {"cancel", "never seen"},
                          {"expire"},
                          {"init"}}) {
    CAPTURE(words[0]);
    CHECK(stockctl(words).code == 0);
    CHECK(stockctl(words).code == 0);
  }
  CHECK(both_have("A", 13));
  CHECK(
      stockctl({"rules", "A", "--json"}).out ==
      R"({"type":"rules","sku":"A","per_buyer":5,"opens":"2020-01-01T00:00:00.000Z","closes":null})"
      "\n");
  CHECK(
      contains(stockctl({"order", "1", "--json"}).out, R"("sku":"A","quantity":3,"refunded":1})"));
  CHECK(std::ranges::count(stockctl({"history", "A", "--json"}).out, '\n') == 6);

  const Output replay =
      stockctl({"hold", "--order", "2", "--buyer", "x", "--ttl", "60", "A=2", "--json"});
  CHECK(replay.code == 1);
  CHECK(replay.out.starts_with(
      R"({"type":"result","effect":"not_applied","reason":"refunded","state":"refunded","replay":true)"));
  check_error({"sell", "--order", "never seen", "A=1"}, 1, "cancelled");
  check_error({"sell", "--order", "3", "--buyer", "x", "A=4"}, 1, "over_limit for 'A'");
  check_error({"rules", "typo", "--clear"}, 1, "not_seeded");
  check_error({"order", "3"}, 1, "no order");
  check_error({"rules", "A", "--closes", "2030-01-01T00:00:00"}, 2, "offset");
}

TEST_CASE_FIXTURE(Operator,
                  "each command has help with an example, and is in the man page and completion") {
  CHECK(stockctl({"--version"}).out.starts_with("stockctl 1."));
  const std::string man = stockctl({"man"}).out;
  for (const std::string name :
       {"init", "seed", "audit", "show", "sell", "hold", "confirm", "extend", "cancel", "expire",
        "refund", "restock", "order", "history", "rules"}) {
    CHECK(contains(stockctl({name, "--help"}).out, "Example:\n  stockctl " + name));
    CHECK(contains(man, ".SS " + name));
  }
  const auto complete = [&](const std::string& words) {
    return run({"bash", "-c",
                stockctl({"completion"}).out + "COMP_WORDS=(" + words +
                    "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _stockctl; echo ${COMPREPLY[*]}"})
        .out;
  };
  CHECK(complete("stockctl --db seed re") == "refund restock\n");
  CHECK(complete("stockctl audit --l") == "--lower-only\n");
}

TEST_CASE_FIXTURE(Operator, "the examples sell") {
  // They use the default key prefix, so they need a server of their own.
  const Server memcached("memcached");
  cache = cache_options(memcached.address());
  cache.key_prefix = stockcas::CounterOptions().key_prefix;
  counter = stockcas::Counter(cache);
  seed({{"A", 100}});
  const std::string bin = std::filesystem::path(STOCKCTL).parent_path();
  const Words checkout{bin + "/checkout", memcached.address(), db.location(), "order-1", "A"};
  CHECK(run(checkout).out == "charged for order-1\nsold order-1\n");
  CHECK(run(checkout).out == "sold order-1\n");
  REQUIRE(inventory().hold({"late", {{"A", 1}}, "buyer-7"}, std::chrono::hours(1)).applied());
  db.run("UPDATE stockcas_orders SET expires_at = 1 WHERE id = 'late'");
  CHECK(
      run({checkout[0], checkout[1], checkout[2], "late", "A"}).out.starts_with("paid back late"));
  REQUIRE(both_have("A", 99));
  CHECK(run({bin + "/flash_sale", memcached.address(), db.location()}).code == 0);
  CHECK(both_have("A", 0));
  CHECK(run({bin + "/own_sql", memcached.address()}).out == "3 sold to 10 buyers\n");
  REQUIRE(counter.load("B", 300).applied());
  CHECK(run({bin + "/asio", memcached.address(), "B"}).out.starts_with("300 of 1000 admitted"));
}

TEST_SUITE_END();
