#include <stockcas/prometheus.hpp>

#include <set>
#include <sstream>

#include <doctest/doctest.h>

#include <stockcas/gate.hpp>
#include <stockcas/inventory.hpp>

using namespace stockcas;

namespace {

bool has_line(const std::string& text, const std::string& line) {
  return text.find('\n' + line + '\n') != std::string::npos;
}

}  // namespace

TEST_CASE("statistics are written as Prometheus samples, with labels escaped") {
  Stats stats{.applied = 3, .pending = 2};
  stats.reasons[static_cast<std::size_t>(Reason::insufficient)] = 5;
  stats.latency.buckets[3] = 4;
  stats.latency.buckets[10] = 3;
  stats.latency.buckets.back() = 1;
  stats.latency.total = std::chrono::microseconds(2'000'050);
  const std::string text = to_prometheus(stats, {{"shop", "a\"b\\c\n"}});
  const auto has = [&](const std::string& name, const std::string& rest) {
    return has_line(text, "stockcas_counter_" + name + R"({shop="a\"b\\c\n",stage="calls")" + rest);
  };
  CHECK(has("pending", "} 2"));
  CHECK(has("answers_total", R"(,effect="applied"} 3)"));
  CHECK(has("reasons_total", R"(,reason="insufficient"} 5)"));
  CHECK(has("reasons_total", R"(,reason="contended"} 0)"));
  CHECK(has("latency_seconds_bucket", R"(,le="0.000008"} 4)"));
  CHECK(has("latency_seconds_bucket", R"(,le="0.001024"} 7)"));
  CHECK(has("latency_seconds_bucket", R"(,le="+Inf"} 8)"));
  CHECK(has("latency_seconds_sum", "} 2.000050"));
  CHECK(has("latency_seconds_count", "} 8"));
  CHECK(has_line(to_prometheus(GateStats{.calls = {}, .cache = {}, .replays = 6}),
                 "stockcas_gate_replays_total 6"));

  for (const char* name : {"", "1st", "a-b", "__name__", "le", "stage"}) {
    CHECK_THROWS_AS((void)to_prometheus(stats, {{name, "x"}}), std::invalid_argument);
  }
}

TEST_CASE("one page can hold the statistics of a counter, a gate and an inventory") {
  std::istringstream page(to_prometheus(Stats()) + to_prometheus(GateStats()) +
                          to_prometheus(InventoryStats()));
  std::set<std::string> families, series;
  std::string family;
  for (std::string line; std::getline(page, line);) {
    CAPTURE(line);
    if (line.starts_with("# TYPE ")) {
      family = line.substr(7, line.rfind(' ') - 7);
      CHECK(families.insert(family).second);
    } else if (!line.starts_with("# HELP ")) {
      CHECK(line.starts_with(family));
      CHECK(series.insert(line.substr(0, line.rfind(' '))).second);
    }
  }
  CHECK(families.contains("stockcas_inventory_holds_expired_total"));
}
