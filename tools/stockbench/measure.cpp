#include "measure.hpp"

#include <unistd.h>

#include <algorithm>
#include <random>
#include <stdexcept>

#include <fmt/core.h>

#include "workers.hpp"

namespace stockbench {
namespace {

Site site_for(const Scheme& scheme, const Load& load, const Settings& settings) {
  const auto server = [&](std::string_view option) {
    return option.empty() ? std::string() : settings.servers.find(option)->second;
  };
  std::random_device random;
  Site site{.cache = server(scheme.cache),
            .database = server(scheme.database),
            .prefix = fmt::format("bench_{:08x}{:08x}_", random(), random()),
            .connections = scheme.connections,
            .first_attempt = load.first_attempt};
  if (site.connections != 0 && settings.connections != 0) site.connections = settings.connections;
  for (std::size_t i = 0; i < load.skus; ++i) {
    site.stock.push_back({"s" + std::to_string(i), load.stock});
  }
  site.stock.push_back({"warm-up", Load().stock});
  return site;
}

/// Fills in what the buyers saw.
void add_tally(Row& row, const Tally& tally) {
  using Microseconds = std::chrono::duration<double, std::micro>;
  const double seconds = std::chrono::duration<double>(tally.elapsed).count();
  row.sales_per_second = static_cast<double>(tally.sold_in_time) / seconds;
  row.answers_per_second = static_cast<double>(tally.answered_in_time) / seconds;
  row.p50_us = Microseconds(tally.waits.quantile(0.50)).count();
  row.p99_us = Microseconds(tally.waits.quantile(0.99)).count();
  row.worst_us = Microseconds(tally.waits.worst()).count();
  if (tally.sold > 0) {
    row.conflicts_per_sale =
        static_cast<double>(tally.effort.conflicts) / static_cast<double>(tally.sold);
  }
  row.sold = tally.sold;
  row.insufficient = tally.insufficient;
  row.failed = tally.failed;
  row.sql_statements = static_cast<std::int64_t>(tally.effort.sql_statements);
}

/// Compares that with what the store says.
void add_count(Row& row, const Tally& tally, Store& store) {
  const auto left = store.left();
  std::int64_t gone = 0;
  for (std::size_t i = 0; i < row.load->skus; ++i) {
    gone += row.load->stock - std::max<std::int64_t>(left[i], 0);  // units below zero never existed
  }
  const std::int64_t orders = store.orders().value_or(gone);
  row.oversold = std::max<std::int64_t>({tally.sold - std::min(gone, orders), orders - gone, 0});
  row.lost = std::max<std::int64_t>(gone - std::min(tally.sold + tally.in_doubt, orders), 0);
}

Row run_once(const Scheme& scheme, const Load& load, const Settings& settings) {
  const Site site = site_for(scheme, load, settings);
  const auto length = std::chrono::duration_cast<Clock::duration>(settings.length);
  Row row{&load, &scheme};
  std::unique_ptr<Store> store;
  try {
    store = scheme.store(site);
    store->fill();
    const Tally tally = run_workers(scheme, site, load, length);
    add_tally(row, tally);
    add_count(row, tally, *store);
    store->clear();
  } catch (const std::exception& error) {
    try {
      if (store) store->clear();
    } catch (const std::exception&) {  // the first error says more
    }
    throw std::runtime_error(fmt::format("{} under {}: {}", scheme.name, load.name, error.what()));
  }
  return row;
}

Row summary(std::vector<Row> runs) {
  Row row{runs[0].load, runs[0].scheme, runs.size()};
  for (const auto field : {&Row::sales_per_second, &Row::answers_per_second, &Row::p50_us,
                           &Row::p99_us, &Row::conflicts_per_sale}) {
    std::ranges::sort(runs, {}, field);
    row.*field = (runs[(runs.size() - 1) / 2].*field + runs[runs.size() / 2].*field) / 2;
  }
  for (const Row& run : runs) {
    row.worst_us = std::max(row.worst_us, run.worst_us);
    for (const auto field : {&Row::sold, &Row::insufficient, &Row::failed, &Row::oversold,
                             &Row::lost, &Row::sql_statements}) {
      row.*field += run.*field;
    }
  }
  return row;
}

/// Replaces the line of progress, on a terminal only.
void show_progress(const std::string& text) {
  if (isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\033[K{}\r", text);
}

}  // namespace

bool Row::wrong() const {
  if (scheme->exact == Exact::never) return false;
  if (scheme->exact == Exact::while_stock_lasts && insufficient > 0) return false;
  return oversold != 0 || lost != 0;
}

std::vector<Row> measure(const Load& load, const Settings& settings) {
  std::vector<std::vector<Row>> runs(load.schemes.size());
  for (std::size_t round = 1; round <= settings.rounds; ++round) {
    for (std::size_t i = 0; i < runs.size(); ++i) {
      show_progress(fmt::format("{}, round {}: {}", load.name, round, load.schemes[i]));
      runs[i].push_back(run_once(scheme_named(load.schemes[i]), load, settings));
    }
  }
  show_progress("");
  std::vector<Row> rows(runs.size());
  std::ranges::transform(runs, rows.begin(), summary);
  return rows;
}

}  // namespace stockbench
