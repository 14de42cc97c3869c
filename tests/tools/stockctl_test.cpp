// What all of stockctl's commands share: settings, errors, exit codes, help and stock files.

#include <filesystem>

#include "stockctl_fixture.hpp"

using namespace support;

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
        R"({"type":"item","sku":"A","sql":5,"cache":5,"held":0,"sold":0,)"
        R"("open":true,"per_buyer":null,"opens":null,"closes":null})"
        "\n"
        R"({"type":"item","sku":"B","sql":null,"cache":null,"held":0,"sold":0,)"
        R"("open":null,"per_buyer":null,"opens":null,"closes":null})"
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
                 "would move the cache by +2"));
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
      contains(stockctl({"order", "1", "--json"}).out, R"("sku":"A","quantity":3,"refunded":1,)"));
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
       {"init",   "seed",   "audit",  "show",    "sell",   "hold",    "confirm", "extend",
        "cancel", "expire", "refund", "restock", "order",  "history", "rules",   "amend",
        "adjust", "count",  "close",  "orders",  "events", "prune"}) {
    CHECK(contains(stockctl({name, "--help"}).out, "Example:\n  stockctl " + name));
    CHECK(contains(man, ".SS " + name));
  }
  const auto complete = [&](const std::string& words) {
    return run({"bash", "-c",
                stockctl({"completion"}).out + "COMP_WORDS=(" + words +
                    "); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _stockctl; echo ${COMPREPLY[*]}"})
        .out;
  };
  CHECK(complete("stockctl --db seed re") == "restock refund\n");
  CHECK(complete("stockctl count --neg") == "--negative-as-zero\n");
  CHECK(complete("stockctl audit --l") == "--lower-only\n");
}

TEST_CASE_FIXTURE(Operator, "a refusal says why in words, with the number that matters") {
  seed({{"A", 3}});
  check_error({"sell", "--order", "1", "A=4"}, 1, "insufficient for 'A': only 3 units left");
  ok({"rules", "A", "--per-buyer", "2", "--opens", "2150-01-02T03:04:05Z"});
  const Words order{"sell", "--order", "1", "--buyer", "x", "A=3"};
  check_error(order, 1, "not_open for 'A': the sale opens at 2150-01-02T03:04:05.000Z");
  ok({"rules", "A", "--opens", "none"});
  check_error(order, 1, "over_limit for 'A': one buyer may have at most 2 units");
  check_error({"sell", "--order", "1", "A=1"}, 1, "buyer_required for 'A': it has a limit of 2");
  ok({"rules", "A", "--per-buyer", "none"});
  ok(order);
  check_error({"refund", "1", "--id", "r", "A=4"}, 1, "the order has 3 units left to refund");
  ok({"rules", "A", "--closes", "2001-01-01T00:00:00Z"});
  check_error({"sell", "--order", "2", "A=1"}, 1, "the sale closed at 2001-01-01T00:00:00.000Z");
}

TEST_CASE_FIXTURE(Operator, "a mistyped order or SKU is pointed out") {
  REQUIRE(open({{"A", 3}}).hold({"1", {{"A", 1}}}, std::chrono::hours(1)).applied());
  check_error({"cancel", "l"}, 0, "no such order");
  check_error({"show", "A", "a"}, 0, "unknown SKU 'a'");
  CHECK(stockctl({"cancel", "1"}).err.empty());
}

TEST_CASE_FIXTURE(Operator, "a bare seed prints only its summary") {
  seed({{"A", 3}, {"B", 4}});
  CHECK(ok({"seed"}) == "0 created, 0 overwritten, 2 kept; 0 cache cells loaded\n");
  CHECK(std::ranges::count(ok({"seed", "--json"}), '\n') == 3);
}

TEST_CASE_FIXTURE(Operator, "durations take units, and times take now") {
  using namespace std::chrono_literals;
  stockcas::Inventory inventory = open({{"A", 9}});
  for (const auto& [ttl, length] : {std::pair<std::string, std::chrono::seconds>{"90", 90s},
                                    {"15m", 15min},
                                    {"1.5h", 90min},
                                    {"2d", 48h}}) {
    ok({"hold", "--order", ttl, "--ttl", ttl, "A=1"});
    const stockcas::OrderRecord order = inventory.order(ttl).value_or(stockcas::OrderRecord());
    CHECK(order.expires_at == order.created_at + length);
  }
  check_error({"extend", "90", "--ttl", "2w"}, 2, "15m");
  const auto before = std::chrono::system_clock::now() - 1ms;
  ok({"rules", "A", "--closes", "now"});
  CHECK(inventory.rules("A").closes > before);
  CHECK(inventory.rules("A").closes <= std::chrono::system_clock::now());
}

TEST_CASE_FIXTURE(Operator, "a change whose output is lost still exits with what it did") {
  seed({{"A", 10}});
  const std::string pipe = dir / "pipe";
  int left = 10;
  // The last one leaves stdout on a pipe that nobody reads any more.
  for (const std::string& redirect :
       Words{"exec >/dev/full", "exec >&-",
             "mkfifo " + pipe + "; exec 3<>" + pipe + " >" + pipe + " 3<&-"}) {
    CAPTURE(redirect);
    shell_setup = redirect;
    check_error({"sell", "--order", std::to_string(left), "A=1"}, 0, "succeeded, but could not");
    CHECK(db.available("A") == --left);
  }
  shell_setup = "exec >/dev/full";
  check_error({"seed", "B=1"}, 0, "succeeded");
  check_error({"rules", "B", "--per-buyer", "1"}, 0, "succeeded");
  check_error({"audit", "--repair"}, 0, "succeeded");
  for (const Words& reads : {Words{"show"}, {"rules", "B"}, {"seed", "C=1", "--dry-run"}}) {
    check_error(reads, 2, "could not write");
  }
}

TEST_CASE_FIXTURE(Operator, "running out of memory on a file says so, and what to do") {
  write_file(dir / "huge.csv", "sku,qty\n");
  std::filesystem::resize_file(dir / "huge.csv", 250 << 20);
  shell_setup = "ulimit -v 200000";
  check_error({"seed", dir / "huge.csv"}, 2, "out of memory while reading the file");
}

TEST_CASE_FIXTURE(Operator, "the options for a stock file reach its reader") {
  const Output seeded =
      stockctl({"seed", "-", "--sku-header", "1", "--decimal-mark", ",", "--negative-as-zero"},
               ";Bestand\nA;2.000\nB;-4\n");
  CHECK(contains(seeded.err, "line 3: warning: 'B' is oversold by 4"));
  CHECK((both_have("A", 2000) && both_have("B", 0)));
  check_error({"seed", "-", "--decimal-mark", "dot"}, 2, "--decimal-mark takes");
  check_error({"seed", "A=1", "--negative-as-zero"}, 2, "needs a stock file");
  CHECK(contains(stockctl({"seed", "-"}, "sku,qty\nC,x\n").err, "--skip-invalid"));
}

TEST_CASE_FIXTURE(Operator, "a direction override never reaches the terminal") {
  const std::string mark = "\xE2\x80\xAE";  // U+202E
  const std::string sku = "A" + mark;
  ok({"init", "--events"});
  REQUIRE(open({{sku, 5}}).sell({"1" + mark, {{sku, 1}}, "x" + mark}).applied());
  // script runs the command on a terminal of its own, and copies that to its output.
  for (const std::string words :
       {"show", "show --json", "show --prometheus", "orders", "orders --csv", "events",
        "close --all", "history $SKU", "sell --order 2 $SKU=9"}) {
    CAPTURE(words);
    environment = {"SKU=" + sku};
    shell_setup = R"(exec /usr/bin/script -qc "$0 )" + words + R"(" /dev/null)";
    const std::string screen = stockctl({}).out;
    CHECK(contains(screen, "\\"));
    CHECK(!contains(screen, mark));
  }
}

TEST_SUITE_END();
