#include <stockcas/prometheus.hpp>

#include <stdexcept>

#include <stockcas/gate.hpp>
#include <stockcas/inventory.hpp>

#include "core/require.hpp"

namespace stockcas {
namespace {

/// One line of the page. As is usual, a counter's name ends in "_total".
struct Sample {
  std::string name, help;
  std::uint64_t value;
  std::string labels{};
  std::string suffix{};  // for the parts of a histogram; a "_sum" is given in microseconds
};

/// name="value", with a comma in front.
std::string label(std::string_view name, std::string_view value) {
  std::string text = "," + std::string(name) + "=\"";
  for (const char c : value) {
    if (c == '"' || c == '\\' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

std::string users_label(const std::string& name, std::string_view value) {
  constexpr auto characters = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  if (name[0] <= '9' || name.find_first_not_of(characters) != name.npos || name.starts_with("__") ||
      name == "stage" || name == "effect" || name == "reason" || name == "le") {
    throw std::invalid_argument(detail::in_quotes(name) + " cannot be the name of a label");
  }
  return label(name, value);
}

/// Exact, and the same in every locale.
std::string in_seconds(std::uint64_t micros) {
  return std::to_string(micros / 1'000'000) + "." +
         std::to_string(1'000'000 + micros % 1'000'000).substr(1);
}

std::vector<Sample> samples_of(const Stats& stats) {
  const char* answers = "Answers, by effect.";
  std::vector<Sample> samples{
      {"pending", "Calls not yet answered.", stats.pending},
      {"attempts_total", "Tries at the server, each for a batch.", stats.attempts},
      {"conflicts_total", "Attempts that lost a race.", stats.conflicts},
      {"batched_total", "The sum of all batch sizes.", stats.batched},
      {"largest_batch", "The most calls in one attempt.", stats.largest_batch},
      {"answers_total", answers, stats.applied, label("effect", "applied")},
      {"answers_total", answers, stats.not_applied, label("effect", "not_applied")},
      {"answers_total", answers, stats.in_doubt, label("effect", "in_doubt")}};
  // Zeros too, because Prometheus sees no rise in a series that starts with it.
  for (std::size_t i = 1; i < stats.reasons.size(); ++i) {
    const std::string_view reason = to_string(static_cast<Reason>(i));
    if (reason.empty()) continue;
    samples.push_back({"reasons_total", "Answers that were not applied, by reason.",
                       stats.reasons[i], label("reason", reason)});
  }

  const auto latency = [&](const char* suffix, std::uint64_t value, const std::string& labels) {
    samples.push_back(
        {"latency_seconds", "The time from a call to its answer.", value, labels, suffix});
  };
  std::uint64_t calls = 0;
  for (std::size_t i = 0; i < stats.latency.buckets.size(); ++i) {
    calls += stats.latency.buckets[i];
    if (Latency::bound(i) > std::chrono::minutes(1)) continue;
    latency("_bucket", calls, label("le", in_seconds(Latency::bound(i).count())));
  }
  latency("_bucket", calls, label("le", "+Inf"));
  latency("_sum", stats.latency.total / std::chrono::microseconds(1), "");
  latency("_count", calls, "");
  return samples;
}

std::string page(const std::string& prefix, const Labels& labels,
                 const std::map<std::string, Stats>& stages, std::vector<Sample> samples) {
  std::string common;
  for (const auto& [name, value] : labels) common += users_label(name, value);
  for (const auto& [stage, stats] : stages) {
    for (Sample& sample : samples_of(stats)) {
      sample.labels.insert(0, label("stage", stage));
      samples.push_back(std::move(sample));
    }
  }
  std::map<std::string, std::string> families;  // the format wants the samples of each together
  for (const auto& [short_name, help, value, own, suffix] : samples) {
    const std::string name = prefix + short_name, all = common + own;
    const char* type = !suffix.empty()            ? "histogram"
                       : name.ends_with("_total") ? "counter"
                                                  : "gauge";
    std::string& text = families[name];
    if (text.empty()) text = "# HELP " + name + " " + help + "\n# TYPE " + name + " " + type + "\n";
    text += name + suffix + (all.empty() ? " " : "{" + all.substr(1) + "} ");
    text += (suffix == "_sum" ? in_seconds(value) : std::to_string(value)) + "\n";
  }
  std::string text;
  for (const auto& [name, family] : families) text += family;
  return text;
}

}  // namespace

std::string to_prometheus(const Stats& stats, const Labels& labels) {
  return page("stockcas_counter_", labels, {{"calls", stats}}, {});
}

std::string to_prometheus(const GateStats& stats, const Labels& labels) {
  return page("stockcas_gate_", labels, {{"calls", stats.calls}, {"cache", stats.cache}},
              {{"replays_total", "Calls for an order that already existed.", stats.replays},
               {"uncached_total", "Carts admitted while the cache was failing.", stats.uncached},
               {"stock_reads_total", "Reads of stock from the source.", stats.stock_reads},
               {"order_reads_total", "Reads of order ids from the source.", stats.order_reads},
               {"failed_reads_total", "Reads of the source that failed.", stats.failed_reads},
               {"cells_loaded_total", "Cells that were missing or corrupt.", stats.cells_loaded},
               {"cells_corrected_total", "Cells that had drifted.", stats.cells_corrected}});
}

std::string to_prometheus(const InventoryStats& stats, const Labels& labels) {
  return page(
      "stockcas_inventory_", labels,
      {{"calls", stats.calls},
       {"cache", stats.cache},
       {"probes", stats.probes},
       {"commits", stats.commits}},
      {{"replays_total", "Calls that had been applied before.", stats.replays},
       {"sql_statements_total", "Statements sent to the database.", stats.sql_statements},
       {"cells_loaded_total", "Cells that were missing or corrupt.", stats.cells_loaded},
       {"holds_expired_total", "Holds that ran out.", stats.holds_expired},
       {"optimistic_commits_total", "Transactions of one round trip.", stats.optimistic_commits},
       {"lock_timeouts_total", "Transactions that gave up on a lock.", stats.lock_timeouts}});
}

}  // namespace stockcas
