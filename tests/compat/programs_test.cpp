// Programs and scripts that were written against release 1.0 still work.

#include <filesystem>
#include <iterator>
#include <sstream>

#include <nlohmann/json.hpp>

#include "compat/release_1_0.hpp"
#include "support/checks.hpp"

using namespace support;
using nlohmann::json;

namespace {

/// One command of the recorded session, and what 1.0 answered.
struct Exchange {
  std::string command;
  std::vector<json> objects{};
  std::vector<std::string> metrics{};
  int code = -1;
};

std::vector<Exchange> recorded_session() {
  std::vector<Exchange> session;
  std::istringstream file(release_1_0::recorded("stockctl.txt"));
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
    } else if (recorded["type"] == "movement" && name == "id") {
      CHECK(printed[name] >= field.value());  // see `known_objects`
    } else if (recorded["type"] == "schema" && name == "sql") {
      CHECK(contains(printed[name].get<std::string>(), "CREATE TABLE"));
    } else {
      CHECK(printed[name] == field.value());
    }
  }
}

/// The JSON lines that a script written for 1.0 would read: it skips types that it does not know.
/// The session overwrites a SKU that has no history yet. 1.0 left no movement for that, and later
/// releases leave one on purpose.
std::vector<json> known_objects(const std::string& output) {
  const std::vector<json> types{"summary", "schema", "item",     "result", "released",
                                "order",   "line",   "movement", "rules"};
  std::vector<json> objects;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    const json object = json::parse(line);
    if (object.value("kind", "") == "seed" && object.at("id") == 1) continue;
    if (std::ranges::count(types, object.at("type")) != 0) objects.push_back(object);
  }
  return objects;
}

}  // namespace

TEST_SUITE_BEGIN("compat");

TEST_CASE("stockctl takes 1.0's flags, and gives its JSON fields, metrics and exit codes") {
  const TempDir dir;
  std::filesystem::copy(COMPAT_DIR "/files", dir / "session");
  const stockcas::CounterOptions cache = cache_options();
  const std::vector<Exchange> session = recorded_session();
  REQUIRE(session.size() > 80);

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
    const std::vector<json> printed = known_objects(output.out);
    REQUIRE(printed.size() == recorded.objects.size());
    for (std::size_t i = 0; i < printed.size(); ++i) check_fields(recorded.objects[i], printed[i]);
  }
}

TEST_SUITE_END();
