#include <stockcas/prometheus.hpp>

#include <stdexcept>
#include <vector>

#include <stockcas/gate.hpp>
#include <stockcas/inventory.hpp>

#include "core/require.hpp"

namespace stockcas {
namespace {

/// name="value", with a comma in front.
std::string label(std::string_view name, std::string_view value) {
  std::string text = "," + std::string(name) + "=\"";
  for (const char c : value) {
    if (c == '"' || c == '\\' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

bool is_free_label(std::string_view name) {
  constexpr std::string_view characters =
      "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return !name.empty() && name.find_first_not_of(characters) == name.npos && name[0] > '9' &&
         !name.starts_with("__") && name != "stage" && name != "effect" && name != "reason" &&
         name != "le";
}

/// Exact, and the same in every locale.
std::string in_seconds(std::chrono::microseconds time) {
  return std::to_string(time.count() / 1'000'000) + "." +
         std::to_string(1'000'000 + time.count() % 1'000'000).substr(1);
}

class MetricsPage {
 public:
  MetricsPage(std::string prefix, const Labels& labels) : prefix_(std::move(prefix)) {
    for (const auto& [name, value] : labels) {
      if (!is_free_label(name)) {
        throw std::invalid_argument(detail::in_quotes(name) + " cannot be the name of a label");
      }
      labels_ += label(name, value);
    }
  }

  /// Everything in a Stats, for each of an object's stages.
  void stages(const std::vector<std::pair<std::string_view, const Stats*>>& stages) {
    const auto each = [&](const auto& write) {
      for (const auto& [name, stats] : stages) write(label("stage", name), *stats);
    };
    const auto field = [&](auto name, auto type, auto help, std::uint64_t Stats::*value) {
      family(name, type, help);
      each([&](const std::string& stage, const Stats& stats) { sample(stage, stats.*value); });
    };
    field("pending", "gauge", "Calls not yet answered.", &Stats::pending);
    field("attempts_total", "counter", "Tries at the server, each for a batch.", &Stats::attempts);
    field("conflicts_total", "counter", "Attempts that lost a race.", &Stats::conflicts);
    field("batched_total", "counter", "The sum of all batch sizes.", &Stats::batched);
    field("largest_batch", "gauge", "The most calls in one attempt.", &Stats::largest_batch);
    family("answers_total", "counter", "Answers, by effect.");
    each([&](const std::string& stage, const Stats& stats) { effects(stage, stats); });
    family("reasons_total", "counter", "Answers that were not applied, by reason.");
    each([&](const std::string& stage, const Stats& stats) { reasons(stage, stats); });
    family("latency_seconds", "histogram", "The time from a call to its answer.");
    each([&](const std::string& stage, const Stats& stats) { histogram(stage, stats.latency); });
  }

  void total(std::string_view name, std::string_view help, std::uint64_t value) {
    family(std::string(name) + "_total", "counter", help);
    sample({}, value);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  void effects(const std::string& stage, const Stats& stats) {
    sample(stage + label("effect", "applied"), stats.applied);
    sample(stage + label("effect", "not_applied"), stats.not_applied);
    sample(stage + label("effect", "in_doubt"), stats.in_doubt);
  }

  /// Zeros too, because Prometheus sees no rise in a series that starts with it.
  void reasons(const std::string& stage, const Stats& stats) {
    for (std::size_t i = 1; i < stats.reasons.size(); ++i) {
      const std::string_view name = to_string(static_cast<Reason>(i));
      if (!name.empty()) sample(stage + label("reason", name), stats.reasons[i]);
    }
  }

  void histogram(const std::string& stage, const Latency& latency) {
    std::uint64_t calls = 0;
    for (std::size_t i = 0; i < latency.buckets.size(); ++i) {
      calls += latency.buckets[i];
      if (Latency::bound(i) > std::chrono::minutes(1)) continue;
      sample(stage + label("le", in_seconds(Latency::bound(i))), calls, "_bucket");
    }
    sample(stage + label("le", "+Inf"), calls, "_bucket");
    line("_sum", stage, in_seconds(std::chrono::floor<std::chrono::microseconds>(latency.total)));
    sample(stage, calls, "_count");
  }

  void family(std::string_view name, std::string_view type, std::string_view help) {
    name_ = prefix_ + std::string(name);
    text_ += "# HELP " + name_ + " " + std::string(help) + "\n";
    text_ += "# TYPE " + name_ + " " + std::string(type) + "\n";
  }

  void sample(const std::string& labels, std::uint64_t value, const char* suffix = "") {
    line(suffix, labels, std::to_string(value));
  }

  void line(const char* suffix, const std::string& labels, const std::string& value) {
    const std::string all = labels_ + labels;
    text_ += name_ + suffix + (all.empty() ? "" : "{" + all.substr(1) + "}") + " " + value + "\n";
  }

  std::string prefix_, labels_;
  std::string name_;  // of the family being written
  std::string text_;
};

}  // namespace

std::string to_prometheus(const Stats& stats, const Labels& labels) {
  MetricsPage page("stockcas_counter_", labels);
  page.stages({{"calls", &stats}});
  return page.text();
}

std::string to_prometheus(const GateStats& stats, const Labels& labels) {
  MetricsPage page("stockcas_gate_", labels);
  page.stages({{"calls", &stats.calls}, {"cache", &stats.cache}});
  page.total("replays", "Calls for an order that already existed.", stats.replays);
  page.total("uncached", "Carts admitted while the cache was failing.", stats.uncached);
  page.total("stock_reads", "Reads of stock from the source.", stats.stock_reads);
  page.total("order_reads", "Reads of order ids from the source.", stats.order_reads);
  page.total("failed_reads", "Reads of the source that failed.", stats.failed_reads);
  page.total("cells_loaded", "Cells that were missing or corrupt.", stats.cells_loaded);
  page.total("cells_corrected", "Cells that had drifted.", stats.cells_corrected);
  return page.text();
}

std::string to_prometheus(const InventoryStats& stats, const Labels& labels) {
  MetricsPage page("stockcas_inventory_", labels);
  page.stages({{"calls", &stats.calls},
               {"cache", &stats.cache},
               {"probes", &stats.probes},
               {"commits", &stats.commits}});
  page.total("replays", "Calls that had been applied before.", stats.replays);
  page.total("sql_statements", "Statements sent to the database.", stats.sql_statements);
  page.total("cells_loaded", "Cells that were missing or corrupt.", stats.cells_loaded);
  page.total("holds_expired", "Holds that ran out.", stats.holds_expired);
  page.total("optimistic_commits", "Transactions of one round trip.", stats.optimistic_commits);
  page.total("lock_timeouts", "Transactions that gave up on a lock.", stats.lock_timeouts);
  return page.text();
}

}  // namespace stockcas
