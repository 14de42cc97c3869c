// stockbench as a user runs it. Counts are checked; speeds never are.

#include <algorithm>
#include <filesystem>
#include <map>
#include <sstream>

#include <nlohmann/json.hpp>

#include "sql/connection.hpp"
#include "support/checks.hpp"

namespace {

using Arguments = std::vector<std::string>;
using nlohmann::json;
using support::contains;

support::Output stockbench(Arguments arguments) {
  arguments.insert(arguments.begin(), STOCKBENCH);
  return support::run(arguments);
}

std::vector<json> parse_lines(const std::string& text) {
  std::vector<json> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(json::parse(line));
  return lines;
}

struct Bench {
  /// Runs against every server, and expects success.
  std::string run(Arguments arguments) {
    for (const std::string kind : {"memcached", "redis", "postgres", "mariadb"}) {
      arguments.insert(arguments.end(), {"--" + kind, support::shared_server(kind)});
    }
    arguments.insert(arguments.end(), {"--sqlite", sqlite});
    const support::Output output = stockbench(arguments);
    REQUIRE_MESSAGE(output.code == 0, output.err);
    return output.out;
  }

  std::vector<json> results(Arguments arguments) {
    arguments.emplace_back("--json");
    return parse_lines(run(arguments));
  }

  support::TempDir dir;
  std::string sqlite = dir / "bench.db";
};

const std::string exact_schemes =
    "state-postgres,version-postgres,lock-postgres,state-mariadb,state-sqlite,watch-loop,cas-loop,"
    "lua,lua-pipelined,counter-redis,counter,counter-async,order-postgres,inventory-postgres,"
    "inventory-no-cache,order-mariadb,inventory-mariadb,order-sqlite,inventory-sqlite,order-pooled,"
    "inventory-limit,inventory-hold,inventory-events,inventory-uuid,own-update,select-then-own,"
    "lua-then-own,hold-then-own,gate,gate-no-ids";

}  // namespace

TEST_SUITE("stockbench") {
  TEST_CASE_FIXTURE(Bench, "every guarded scheme sells exactly the stock, and refuses the rest") {
    const auto rows =
        results({"--schemes", exact_schemes, "--processes=2", "--threads=3", "--skus=2",
                 "--stock=20", "--buyers=301", "--in-flight=8", "--connections=2", "--rounds=1"});
    CHECK(rows.size() == 30);
    for (const json& row : rows) {
      INFO(row.dump());
      CHECK(row.at("sold") == 40);
      CHECK(row.at("insufficient") == 261);
      CHECK(row.at("failed") == 0);
      CHECK(row.at("oversold") == 0);
      CHECK(row.at("lost") == 0);
    }
  }

  TEST_CASE_FIXTURE(Bench, "a timed run counts exactly over several rounds") {
    const auto rows =
        results({"--schemes=decr,lua-pipelined,counter-async,counter-ahead,admit,inventory-sqlite",
                 "--threads=4", "--seconds=0.2", "--rounds=2"});
    CHECK(rows.size() == 6);
    for (const json& row : rows) {
      INFO(row.dump());
      CHECK(row.at("sold") > 0);
      CHECK(row.at("oversold") == 0);
      CHECK(row.at("lost") == 0);
      CHECK(row.at("p50_us") > 0);
      CHECK(row.at("p50_us") <= row.at("p99_us"));
      CHECK(row.at("p99_us") <= row.at("worst_us"));
    }
  }

  TEST_CASE_FIXTURE(Bench, "when stock runs out, the unguarded row oversells and decr loses one") {
    const auto rows = results(
        {"--schemes=unguarded,decr", "--threads=16", "--stock=100", "--buyers=640", "--rounds=1"});
    REQUIRE(rows.size() == 2);
    CHECK(rows[0].at("sold") > 100);
    CHECK(rows[0].at("oversold") >= rows[0].at("sold").get<int>() - 100);
    CHECK(rows[1].at("sold") == 99);
    CHECK(rows[1].at("lost") == 1);
  }

  TEST_CASE_FIXTURE(Bench, "a round trip is added in front of every kind of server") {
    const support::Server pooler(
        "pgbouncer", {support::host_and_port(support::shared_server("postgres")).second});
    const auto rows =
        results({"--schemes=decr,lua,order-pooled,inventory-pgbouncer,order-mariadb", "--pgbouncer",
                 pooler.address(), "--round-trip=10", "--threads=2", "--buyers=6", "--rounds=1"});
    CHECK(rows.size() == 5);
    for (const json& row : rows) {
      INFO(row.dump());
      CHECK(row.at("sold") == 6);
      CHECK(row.at("p50_us") >= 9800);  // The histogram is within 2%, and a stall only adds.
    }
  }

  TEST_CASE_FIXTURE(Bench, "carts, other processes and each trouble leave the counts exact") {
    auto rows =
        results({"--load=carts,1x1-1ms-shared", "--connections=2", "--seconds=0.05", "--rounds=1"});
    const std::string schemes =
        "--schemes=counter-far,trouble-typo,trouble-lock,trouble-overdue,trouble-buyer,trouble-"
        "analyze";
    for (const json& row :
         results({schemes, "--threads=2", "--buyers=20", "--seconds=0.05", "--rounds=1"})) {
      CHECK(row.at("sold").get<int>() + row.at("failed").get<int>() >= 20);
      rows.push_back(row);
    }
    CHECK(rows.size() == 11);
    for (const json& row : rows) {
      INFO(row.dump());
      CHECK(row.at("oversold") == 0);
      CHECK(row.at("lost") == 0);
    }
  }

  TEST_CASE_FIXTURE(Bench, "a sell-out ends once every thread has been refused") {
    const auto rows = results({"--load=sell-out", "--schemes=lua", "--rounds=1"});
    REQUIRE(rows.size() == 1);
    CHECK(rows[0].at("sold") == 1000);
    CHECK(rows[0].at("insufficient") == 128);
    CHECK(rows[0].at("answers_per_second") == rows[0].at("sales_per_second"));
  }

  TEST_CASE_FIXTURE(Bench, "a shop's own transactions and statements are counted") {
    const auto rows = results({"--schemes=select-then-own,lua-then-own", "--threads=1", "--stock=5",
                               "--buyers=30", "--rounds=1"});
    REQUIRE(rows.size() == 2);
    CHECK(rows[0].at("sql_transactions") == 5);
    CHECK(rows[0].at("sql_statements") == 30 + 5 * 4);
    CHECK(rows[1].at("sql_statements") == 5 * 4);
    CHECK(rows[1].at("refusal_p99_us") > 0);
  }

  TEST_CASE_FIXTURE(Bench, "a row has the ratio to its peer, and saved rows print again") {
    const std::string out = run({"--schemes=lua,counter", "--buyers=500", "--rounds=3", "--json"});
    auto rows = parse_lines(out);
    REQUIRE(rows.size() == 2);
    CHECK(rows[0].at("ratio").is_null());
    CHECK(rows[1].at("peer") == "lua");
    CHECK(rows[1].at("ratio").get<double>() ==
          doctest::Approx(rows[1].at("answers_per_second").get<double>() /
                          rows[0].at("answers_per_second").get<double>()));

    rows[1]["load"] = "32x4-1ms";
    rows[1]["answers_per_second"] = 1234567;
    support::write_file(dir / "results.jsonl", rows[1].dump());
    const std::string table = stockbench({"--table", dir / "results.jsonl"}).out;
    CHECK(contains(table, "| **Counter (memcached)** "));
    CHECK(contains(table, " 1,234,567 |"));
    const std::string chart = stockbench({"--chart", dir / "results.jsonl"}).out;
    CHECK(chart.starts_with("<svg"));
    CHECK(contains(chart, "32 x 4, 1 ms"));
  }

  TEST_CASE_FIXTURE(Bench, "it removes what it made, and nothing else") {
    const Arguments arguments{"--schemes=order-sqlite,inventory-sqlite", "--threads=2",
                              "--buyers=10", "--rounds=1"};
    CHECK(contains(run(arguments), "Conflicts/sale"));
    CHECK(std::filesystem::is_empty(dir / ""));

    const stockcas::sql::Database database(sqlite, std::chrono::seconds(10));
    const auto connection = connect(database, stockcas::sql::Access::create);
    connection->run({"CREATE TABLE goods (code TEXT)"});
    run(arguments);
    // SQLite makes sqlite_sequence by itself, and lets nobody drop it.
    const auto tables =
        connection->run({"SELECT name FROM sqlite_master WHERE name <> 'sqlite_sequence'"}).rows;
    REQUIRE(tables.size() == 1);
    CHECK(tables[0].text(0) == "goods");
  }

  TEST_CASE("bad options and a missing server get one clear line") {
    const support::TempDir dir;
    support::write_file(dir / "table.txt", "scheme  sales/s\n");
    const std::string nobody = "127.0.0.1:" + std::to_string(support::free_port());
    const std::map<Arguments, std::string> complaints{
        {{}, "needs --postgres"},
        {{"--schemes=lua"}, "needs --redis"},
        {{"--schemes=magic"}, "unknown scheme 'magic'"},
        {{"--load=heavy"}, "unknown load 'heavy'"},
        {{"--threads=0"}, "--threads must be from 1"},
        {{"--stock=-1"}, "--stock must be from 0"},
        {{"--rounds=many"}, "--rounds"},
        {{"--seconds=nan"}, "--seconds must be from"},
        {{"--load=1x1", "--threads=2"}, "leave --load out"},
        {{"--round-trip=-1"}, "--round-trip must be from 0"},
        {{"--load=carts", "--schemes=lua"}, "lua takes no carts"},
        {{"--schemes=inventory-uuid", "--postgres=postgres://u:secret%zz@" + nobody},
         "URL is not valid"},
        {{"--fast"}, "--fast"},
        {{"--schemes=lua", "--redis", nobody}, "--redis has the wrong kind of address"},
        {{"--schemes=counter", "--memcached", nobody}, "counter under 1x64: "},
        {{"--schemes=lua", "--redis", "redis://" + nobody}, "lua under 1x64: Redis: "},
        {{"--chart", dir / "absent"}, "cannot read"},
        {{"--chart", dir / "table.txt"}, "is not the output of stockbench --json"}};
    for (const auto& [arguments, complaint] : complaints) {
      const support::Output output = stockbench(arguments);
      INFO(output.err);
      CHECK(output.code == 2);
      CHECK(output.out.empty());
      CHECK(contains(output.err, complaint));
      CHECK(std::ranges::count(output.err, '\n') == 1);
    }
  }
}
