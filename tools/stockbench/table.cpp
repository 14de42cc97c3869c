#include <algorithm>

#include <fmt/core.h>

#include "report.hpp"

namespace stockbench {
namespace {

using Cells = std::vector<std::string>;

/// The first `names` columns go to the left, and the rest to the right.
void print_aligned(const std::vector<Cells>& lines, std::size_t names) {
  std::vector<std::size_t> widths(lines[0].size());
  for (const Cells& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  for (const Cells& line : lines) {
    for (std::size_t i = 0; i < line.size(); ++i) {
      fmt::print(fmt::runtime(i < names ? "{:<{}}" : "{:>{}}"), line[i], widths[i]);
      fmt::print("{}", i + 1 < line.size() ? "  " : "\n");
    }
  }
}

std::string milliseconds(double microseconds) {
  const int decimals = microseconds < 1000 ? 3 : microseconds < 100'000 ? 1 : 0;
  return fmt::format("{:.{}f}", microseconds / 1000, decimals);
}

std::string count(std::int64_t number) { return grouped(static_cast<double>(number)); }

}  // namespace

std::string grouped(double number) {
  std::string text = fmt::format("{:.0f}", number);
  for (std::size_t end = text.size(); end > 3;) text.insert(end -= 3, ",");
  return text;
}

void print_table(std::span<const Row> rows) {
  const Load& load = *rows[0].load;
  std::string shape = describe(load);
  if (std::ranges::any_of(rows, [](const Row& row) { return row.scheme->pipelined; })) {
    shape += fmt::format(", {} in flight where pipelined", load.in_flight);
  }
  fmt::print("{}: {}; rounds: {}\n", load.name, shape, rows[0].rounds);

  std::vector<Cells> lines{{"scheme", "sales/s", "answers/s", "p50 ms", "p99 ms", "worst ms",
                            "conflicts/sale", "failed", "oversold", "lost"}};
  if (load.buyers != 0) lines[0].insert(lines[0].end(), {"sold/round", "SQL/round"});
  for (const Row& row : rows) {
    lines.push_back({std::string(row.scheme->name), grouped(row.sales_per_second),
                     grouped(row.answers_per_second), milliseconds(row.p50_us),
                     milliseconds(row.p99_us), milliseconds(row.worst_us),
                     fmt::format("{:.3f}", row.conflicts_per_sale), count(row.failed),
                     count(row.oversold), count(row.lost)});
    if (load.buyers == 0) continue;
    const auto rounds = static_cast<std::int64_t>(row.rounds);
    lines.back().push_back(count(row.sold / rounds));
    lines.back().push_back(row.sql_statements == 0 ? "-" : count(row.sql_statements / rounds));
  }
  print_aligned(lines, 1);
  fmt::print("\n");
}

void print_table(std::span<const Verdict> verdicts) {
  if (verdicts.empty()) return;
  std::vector<Cells> lines{{"load", "of", "metric", "measured", "target", "verdict"}};
  for (const auto& [target, value, met] : verdicts) {
    lines.push_back(
        {std::string(target.load),
         fmt::format("{}{}{}", target.scheme, target.peer.empty() ? "" : " / ", target.peer),
         std::string(to_string(target.metric)), fmt::format("{:.4g}", value),
         fmt::format("{} {:g}", to_string(target.bound), target.goal), met ? "met" : "missed"});
  }
  print_aligned(lines, 3);
}

}  // namespace stockbench
