// Programs and scripts that were written against release 1.1 still work.

#include <filesystem>
#include <iterator>
#include <sstream>

#include <nlohmann/json.hpp>

#include "compat/recorded.hpp"
#include "support/shop.hpp"

using namespace support;
using nlohmann::json;

namespace {

/// One command of the recorded session, and what 1.1 answered.
struct Exchange {
  std::string command;
  std::vector<json> objects{};
  std::vector<std::string> metrics{};
  int code = -1;
};

std::vector<Exchange> recorded_session() {
  std::vector<Exchange> session;
  std::istringstream file(recorded::file(recorded::Release::v1_1, "stockctl.txt"));
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("$ ")) session.push_back({line.substr(2)});
    if (line.starts_with('{')) session.back().objects.push_back(json::parse(line));
    if (line.starts_with("stockcas_")) session.back().metrics.push_back(line);
    if (line.starts_with("exit ")) session.back().code = std::stoi(line.substr(5));
  }
  return session;
}

/// Times differ from run to run, so only their form is compared.
json without_digits(const json& time) {
  if (!time.is_string()) return time;
  std::string text = time;
  std::ranges::replace_if(
      text, [](char c) { return c >= '0' && c <= '9'; }, '0');
  return text;
}

/// A later release may add fields, and may print a later schema.
void check_fields(const json& recorded, const json& printed) {
  for (const auto& field : recorded.items()) {
    const std::string& name = field.key();
    CAPTURE(name);
    REQUIRE(printed.contains(name));
    if (name.ends_with("_at")) {
      CHECK(without_digits(printed[name]) == without_digits(field.value()));
    } else if (recorded["type"] == "schema" && name == "sql") {
      CHECK(contains(printed[name].get<std::string>(), "CREATE TABLE"));
    } else {
      CHECK(printed[name] == field.value());
    }
  }
}

std::vector<json> json_lines(const std::string& output) {
  std::vector<json> objects;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) objects.push_back(json::parse(line));
  return objects;
}

/// A shop with a memcached of its own, because the programs use the default key prefix.
struct OldPrograms : Shop {
  explicit OldPrograms(const std::string& kind = "sqlite") : Shop{.db = Database(kind)} {
    cache = cache_options(memcached.address());
    cache.key_prefix = stockcas::CounterOptions().key_prefix;
    counter = stockcas::Counter(cache);
  }

  /// Runs a program from stockctl's folder, which must succeed, and gives its output.
  std::string output_of(const std::string& program, const std::vector<std::string>& arguments) {
    std::vector<std::string> command{"env", "STOCKCTL_CACHE=" + memcached.address(),
                                     "STOCKCTL_DB=" + db.location(),
                                     std::filesystem::path(STOCKCTL).parent_path() / program};
    command.insert(command.end(), arguments.begin(), arguments.end());
    const Output output = run(command);
    INFO(program, ": ", output.out, output.err);
    CHECK(output.code == 0);
    return output.out;
  }

  Server memcached{"memcached"};
};

}  // namespace

TEST_SUITE_BEGIN("compat");

TEST_CASE_FIXTURE(OldPrograms, "1.1's examples sell") {
  const std::string server = memcached.address();
  seed({{"A", 100}});
  const std::vector<std::string> order{server, db.location(), "order-1", "A"};
  CHECK(output_of("checkout_1_1", order) == "charged for order-1\nsold order-1\n");
  CHECK(output_of("checkout_1_1", order) == "sold order-1\n");
  output_of("flash_sale_1_1", {server, db.location()});
  CHECK(both_have("A", 0));
  CHECK(output_of("own_sql_1_1", {server}) == "3 sold to 10 buyers\n");
  REQUIRE(counter.load("B", 300).applied());
  CHECK(output_of("asio_1_1", {server, "B"}).starts_with("300 of 1000 admitted"));
}

TEST_CASE_FIXTURE(OldPrograms, "1.1's whole sale ends with a clean audit") {
  CHECK(output_of("whole_sale_1_1", {memcached.address(), db.location()})
            .ends_with("The sale closes, and Ann returns one: 7486 in the shop, 0 on offer\n"
                       "The shop's table agrees on 501 orders\n"
                       "Audit of PHONE: ok, 10 sold, 0 held\n"
                       "Audit of PHONE@1111: ok, 499 sold, 0 held\n"));
}

TEST_CASE("the sale in 1.1's guide goes as that guide says") {
  OldPrograms guide("postgres");
  const auto words = [](const std::string& text) {
    std::istringstream stream(text);
    return std::vector(std::istream_iterator<std::string>(stream), {});
  };
  const auto stockctl = [&](const char* text) { return guide.output_of("stockctl", words(text)); };
  const auto shop = [&](const char* text) { return guide.output_of("shop_1_1", words(text)); };
  Database& db = guide.db;
  db.run("CREATE TABLE goods (code text PRIMARY KEY, title text NOT NULL, stock integer NOT NULL)");
  db.run(
      "CREATE TABLE orders (id text PRIMARY KEY, customer text NOT NULL, status text NOT NULL,"
      " last_event bigint NOT NULL DEFAULT 0)");
  db.run("INSERT INTO goods VALUES ('PHONE', 'Phone', 8000), ('CABLE', 'Cable', 120)");
  stockctl("init --table goods --sku-column code --quantity-column stock --events");
  stockctl("seed");

  db.run("INSERT INTO goods VALUES ('PHONE@1111', 'Phone, 11.11 offer', 0)");
  stockctl("rules PHONE@1111 --per-buyer 2 --opens 2130-11-11T00:00:00+08:00");
  stockctl("adjust --id fill-1111 PHONE=-500 PHONE@1111=+500");
  CHECK(shop("hold 1001 ann PHONE@1111 2") == "1001: not_open\n");
  stockctl("rules PHONE@1111 --opens now");
  CHECK(shop("hold 1001 ann PHONE@1111 2") == "1001: held\n");
  CHECK(shop("paid 1001") == "1001: sold\n");
  CHECK(shop("paid 1001") == "1001: sold\n");
  CHECK(shop("hold 1002 ann PHONE@1111 1") == "1002: over_limit\n");
  stockctl("hold --order 1003 --buyer bob --ttl 1ms PHONE@1111=1");
  CHECK(shop("crowd PHONE@1111") == "498 of 2000 bought one\n");
  CHECK(shop("paid 1003") == "1003: insufficient, so pay the money back\n");

  stockctl("close PHONE@1111");
  stockctl("refund 1001 --id return-1 PHONE@1111=1");
  stockctl("adjust --id empty-1111 PHONE@1111=-1 PHONE=+1");
  CHECK(stockctl("audit") == "checked 3 SKUs: 3 ok\n");
  shop("sync");
  CHECK(db.number("SELECT COUNT(*) FROM orders WHERE status = 'sold'") == 499);
  CHECK(db.number("SELECT COUNT(*) FROM orders WHERE status = 'expired'") == 1);
  CHECK(db.number("SELECT stock FROM goods WHERE code = 'PHONE'") == 7501);
}

TEST_CASE("a program that ignores a report which may be a refusal still builds, with a warning") {
  const std::string headers = COMPAT_DIR "/../../lib/include";
  const Output output = run({COMPILER, "-std=c++20", "-fsyntax-only", "-I", headers, "-xc++", "-"},
                            "#include <stockcas/audit.hpp>\n"
                            "#include <stockcas/seed.hpp>\n"
                            "void load(stockcas::Counter& counter) { seed({}, counter, {}); }\n"
                            "void check(stockcas::Counter& counter) { audit({}, counter); }\n");
  CHECK(output.code == 0);
  CHECK(contains(output.err, "<stdin>:3:"));
  CHECK(contains(output.err, "<stdin>:4:"));
}

TEST_CASE("stockctl takes 1.1's flags, and gives its JSON fields, metrics and exit codes") {
  const TempDir dir;
  std::filesystem::copy(COMPAT_DIR "/files", dir / "session");
  const stockcas::CounterOptions cache = cache_options();
  const std::vector<Exchange> session = recorded_session();
  REQUIRE(session.size() > 100);

  for (const Exchange& recorded : session) {
    std::vector<std::string> command{"env",
                                     "--ignore-environment",
                                     "--chdir=" + dir / "session",
                                     "STOCKCTL_CACHE=" + cache.servers[0],
                                     "STOCKCTL_KEY_PREFIX=" + cache.key_prefix,
                                     "STOCKCTL_TIMEOUT=60",
                                     STOCKCTL};
    std::istringstream words(recorded.command);
    command.insert(command.end(), std::istream_iterator<std::string>(words), {});
    const Output output = run(command, read_file(dir / "session/stock.csv"));
    INFO("stockctl ", recorded.command, "\n", output.out, output.err);

    CHECK(output.code == recorded.code);
    for (const std::string& metric : recorded.metrics) {
      const bool is_time = contains(metric, "timestamp");
      CHECK(contains(output.out, is_time ? metric.substr(0, metric.find(' ') + 1) : metric + "\n"));
    }
    if (recorded.objects.empty()) continue;
    const std::vector<json> printed = json_lines(output.out);
    REQUIRE(printed.size() == recorded.objects.size());
    for (std::size_t i = 0; i < printed.size(); ++i) check_fields(recorded.objects[i], printed[i]);
  }
}

TEST_SUITE_END();
