#include "targets.hpp"

#include <optional>

namespace stockbench {
namespace {

using enum Metric;
using enum Bound;

constexpr Target targets[] = {
    {"1x64", sales, "counter", "cas-loop", at_least, 25},
    {"1x64", sales, "counter", "lua", at_least, 5},
    {"1x64", p99, "counter", "lua", at_most, 1},
    {"4x16", sales, "counter", "cas-loop", at_least, 10},
    {"4x16", sales, "counter", "lua", at_least, 2},
    {"async", sales, "counter-async", "lua-pipelined", at_least, 15},
    {"1x1", sales, "counter", "cas-loop", at_least, 0.6},
    {"64x1", sales, "counter", "cas-loop", at_least, 0.9},
    {"many-skus", sales, "counter", "cas-loop", at_least, 0.7},
    {"sold-out", answers, "counter", "lua", at_least, 5},
    {"orders-1x64", sales, "inventory-postgres", "order-postgres", at_least, 20},
    {"orders-1x64", p99, "inventory-postgres", "order-postgres", under, 0.1},
    {"orders-4x16", sales, "inventory-postgres", "order-postgres", at_least, 10},
    {"crowd", sold, "inventory-postgres", "", exactly, 1000},
    {"crowd", statements, "inventory-postgres", "", under, 0.01},
};

double value_of(Metric metric, const Row& row) {
  switch (metric) {
    case sales: return row.sales_per_second;
    case answers: return row.answers_per_second;
    case p99: return row.p99_us;
    case sold: return static_cast<double>(row.sold) / static_cast<double>(row.rounds);
    case statements: break;
  }
  return static_cast<double>(row.sql_statements) /
         static_cast<double>(row.load->buyers * row.rounds);
}

bool meets(double value, const Target& target) {
  switch (target.bound) {
    case at_least: return value >= target.goal;
    case at_most: return value <= target.goal;
    case under: return value < target.goal;
    case exactly: break;
  }
  return value == target.goal;
}

}  // namespace

std::string_view to_string(Metric metric) {
  switch (metric) {
    case sales: return "sales/s";
    case answers: return "answers/s";
    case p99: return "p99";
    case sold: return "units sold";
    case statements: break;
  }
  return "SQL statements/buyer";
}

std::string_view to_string(Bound bound) {
  switch (bound) {
    case at_least: return ">=";
    case at_most: return "<=";
    case under: return "<";
    case exactly: break;
  }
  return "=";
}

std::vector<Verdict> judge(std::span<const Row> rows) {
  std::vector<Verdict> verdicts;
  for (const Target& target : targets) {
    const auto measured = [&](std::string_view scheme) -> std::optional<double> {
      for (const Row& row : rows) {
        if (row.load->name == target.load && row.scheme->name == scheme) {
          return value_of(target.metric, row);
        }
      }
      return std::nullopt;
    };
    const auto ours = measured(target.scheme);
    const auto peer = target.peer.empty() ? 1 : measured(target.peer);
    // A peer that got nothing done proves nothing.
    if (!ours || !peer || *peer == 0) continue;
    verdicts.push_back({target, *ours / *peer, meets(*ours / *peer, target)});
  }
  return verdicts;
}

}  // namespace stockbench
