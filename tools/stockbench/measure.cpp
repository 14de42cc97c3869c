#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <stdexcept>

#include <fmt/format.h>

#include "results.hpp"
#include "schemes.hpp"
#include "workers.hpp"

namespace stockbench {
namespace {

/// Replaces the line of progress, on a terminal only.
void show_progress(const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\033[K{}\r", text);
}

Site site_for(const Scheme& scheme, const Load& load, const Settings& settings) {
  const auto server = [&](std::string_view option) {
    return option.empty() ? std::string() : settings.servers.find(option)->second;
  };
  Site site{scheme, load, server(scheme.cache), server(scheme.database),
            scheme.variant.connections};
  if (site.connections != 0 && settings.connections != 0) site.connections = settings.connections;
  const std::size_t spares = scheme.variant.trouble == Trouble::locked_row ? 200 : 1;
  for (std::size_t i = 0; i < load.skus + spares; ++i) {
    // The names sort as their numbers do, which lets SQL tell the spare ones from the rest.
    site.stock.push_back({scheme.variant.uuid ? fmt::format("00000000-0000-4000-8000-{:012}", i)
                                              : fmt::format("s{:07}", i),
                          i < load.skus ? load.stock : plenty});
  }
  return site;
}

/// What the buyers saw, and how that compares with what the store says.
Row figures(const Site& site, const Tally& tally) {
  const Store& store = site.scheme.method.store;
  std::int64_t gone = 0;
  for (const std::int64_t left : store.left(site)) {
    gone += site.load.stock - std::max<std::int64_t>(left, 0);  // Units below zero never existed.
  }
  const auto cart = static_cast<std::int64_t>(site.load.cart);
  const std::int64_t sold = tally.sold * cart, maybe_sold = sold + tally.in_doubt * cart;
  const std::int64_t ordered = store.orders != nullptr ? store.orders(site) * cart : gone;

  const double seconds = std::chrono::duration<double>(tally.elapsed).count();
  const auto micros = [](auto wait) { return std::chrono::duration<double>(wait).count() * 1e6; };
  const auto per = [](double count, double whole) { return whole > 0 ? count / whole : 0; };
  return {{"sales_per_second", per(tally.timed_sales, seconds)},
          {"answers_per_second", per(tally.timed_answers, seconds)},
          {"p50_us", micros(tally.waits.quantile(0.50))},
          {"p99_us", micros(tally.waits.quantile(0.99))},
          {"worst_us", micros(tally.waits.worst())},
          {"refusal_p99_us", micros(tally.refusal_waits.quantile(0.99))},
          {"seconds", seconds},
          {"conflicts_per_sale", per(tally.effort.conflicts, tally.sold)},
          {"sold", tally.sold},
          {"insufficient", tally.insufficient},
          {"failed", tally.failed},
          {"contended", tally.contended},
          {"oversold", std::max<std::int64_t>({sold - std::min(gone, ordered), ordered - gone, 0})},
          {"lost", std::max<std::int64_t>(gone - std::min(maybe_sold, ordered), 0)},
          {"sql_statements", tally.effort.sql_statements},
          {"sql_transactions", tally.effort.sql_transactions}};
}

Row run_once(Site site, Clock::duration length) {
  std::random_device random;
  site.prefix = fmt::format("bench_{:08x}{:08x}_", random(), random());
  const Store& store = site.scheme.method.store;
  try {
    store.fill(site);
    Row run = figures(site, run_workers(site, length));
    store.clear(site);
    return run;
  } catch (const std::exception& error) {
    try {
      store.clear(site);
    } catch (const std::exception&) {  // The first error says more.
    }
    throw std::runtime_error(
        fmt::format("{} under {}: {}", site.scheme.name, site.load.name, error.what()));
  }
}

/// Doubles the pool in short trial runs, until every thread has a connection or the rate has
/// clearly passed its peak.
std::size_t find_best_pool(Site site, Clock::duration length) {
  std::size_t best = 1;
  if (site.load.threads == 1) return best;
  double best_rate = 0;
  for (std::size_t size = 1; size < 2 * site.load.threads; size *= 2) {
    site.connections = std::min(size, site.load.threads);
    const double rate = run_once(site, length / 2)["answers_per_second"];
    if (rate < 0.8 * best_rate) break;
    if (rate > best_rate) best = site.connections;
    best_rate = std::max(best_rate, rate);
  }
  return best;
}

Row summary(const Site& site, const std::vector<Row>& runs) {
  const Load& load = site.load;
  const auto unless_zero = [](std::uint64_t number) { return number == 0 ? Row() : Row(number); };
  Row row{{"type", "result"},
          {"section", load.section},
          {"load", load.name},
          {"shape", describe(load)},
          {"scheme", site.scheme.name},
          {"title", site.scheme.title},
          {"ours", site.scheme.method.ours},
          {"processes", load.processes},
          {"threads", load.threads},
          {"round_trip_ms", load.round_trip_ms},
          {"connections", unless_zero(site.connections)},
          {"in_flight", site.scheme.variant.pipelined ? load.in_flight : 1},
          {"skus", load.skus},
          {"cart", load.cart},
          {"stock", load.stock},
          {"buyers", unless_zero(load.buyers)},
          {"rounds", runs.size()}};
  for (const auto& field : runs[0].items()) {
    std::vector<double> values;
    for (const Row& run : runs) values.push_back(run[field.key()]);
    std::ranges::sort(values);
    if (field.value().is_number_integer()) {
      row[field.key()] = std::llround(std::accumulate(values.begin(), values.end(), 0.0));
    } else if (field.key() == "worst_us") {
      row[field.key()] = values.back();
    } else {
      row[field.key()] = (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
    }
  }
  for (const char* count : {"sql_statements", "sql_transactions"})
    row[count] = unless_zero(row[count]);
  row["peer"] = row["ratio"] = nullptr;
  return row;
}

}  // namespace

std::vector<Row> measure(const Load& load, const Settings& settings) {
  const auto length = std::chrono::duration_cast<Clock::duration>(settings.length);
  std::vector<Site> sites;
  for (const std::string& name : load.schemes) {
    Site& site = sites.emplace_back(site_for(scheme_named(name), load, settings));
    if (site.connections != best_pool) continue;
    show_progress(fmt::format("{}: the best pool for {}", load.name, name));
    site.connections = find_best_pool(site, length);
  }
  std::vector<std::vector<Row>> runs(sites.size());
  for (std::size_t round = 1; round <= settings.rounds; ++round) {
    for (std::size_t i = 0; i < sites.size(); ++i) {
      show_progress(fmt::format("{}, round {}: {}", load.name, round, load.schemes[i]));
      runs[i].push_back(run_once(sites[i], length));
    }
  }
  show_progress("");

  std::vector<Row> rows;
  for (std::size_t i = 0; i < sites.size(); ++i) rows.push_back(summary(sites[i], runs[i]));
  for (std::size_t i = 0; i < sites.size(); ++i) {
    const auto peer = std::ranges::find(load.schemes, sites[i].scheme.peer);
    if (peer == load.schemes.end()) continue;
    const double peer_rate = rows[peer - load.schemes.begin()]["answers_per_second"];
    rows[i]["peer"] = *peer;
    if (peer_rate > 0) rows[i]["ratio"] = rows[i]["answers_per_second"].get<double>() / peer_rate;
  }
  return rows;
}

}  // namespace stockbench
