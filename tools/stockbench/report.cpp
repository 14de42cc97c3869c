#include <algorithm>
#include <cmath>
#include <fstream>
#include <set>
#include <stdexcept>

#include <fmt/format.h>

#include "results.hpp"
#include "schemes.hpp"

namespace stockbench {
namespace {

std::string grouped(double number) {
  std::string text = fmt::format("{:.0f}", number);
  for (std::size_t end = text.size(); end > 3;) text.insert(end -= 3, ",");
  return text;
}

/// About three significant digits.
std::string rounded(double number) {
  if (number >= 100) return grouped(number);
  return fmt::format("{:.{}f}", number, number >= 10 ? 1 : number >= 0.1 ? 2 : 3);
}

}  // namespace

std::vector<Row> read_rows(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read '" + path + "'");
  std::vector<Row> rows;
  for (std::string line; std::getline(file, line);) {
    const Row row = Row::parse(line, nullptr, false);
    if (!row.contains("type")) {
      throw std::runtime_error("'" + path + "' is not the output of stockbench --json");
    }
    if (row["type"] == "result") rows.push_back(row);
  }
  return rows;
}

void print_table(std::span<const Row> rows, std::string& section) {
  constexpr std::string_view line =
      "| {:28} | {:44} | {:>10} | {:>5} | {:>6} | {:>6} | {:>8} | {:>14} | {:>6} | {:>13} |\n";
  std::string load;
  for (const Row& row : rows) {
    if (row.at("section") != section) {
      section = row.at("section");
      fmt::print("\n### {}\n\n", section);
      fmt::print(line, "Load", "Scheme", "Answers/s", "Ratio", "p50 ms", "p99 ms", "Worst ms",
                 "Conflicts/sale", "Failed", "Oversold/lost");
      fmt::print("|---|---|--:|--:|--:|--:|--:|--:|--:|--:|\n");
    }
    const auto number = [&](const char* field) { return row.at(field).get<double>(); };
    std::string shape, title = row.at("title"), failed = grouped(number("failed"));
    if (row.at("load") != load) {
      load = row.at("load");
      shape = fmt::format("`{}`: {}", load, row.at("shape").get<std::string>());
    }
    if (row.at("ours") == true) title = "**" + title + "**";
    if (!row.at("connections").is_null()) title += ", pool of " + grouped(number("connections"));
    const bool crowd = !row.at("buyers").is_null();
    if (crowd && !row.at("sql_transactions").is_null()) {
      title += fmt::format(": {} s, losers' p99 {} ms, {} transactions", rounded(number("seconds")),
                           rounded(number("refusal_p99_us") / 1000),
                           grouped(number("sql_transactions") / number("rounds")));
    }
    if (crowd && !row.at("sql_statements").is_null()) {
      title += ", " + grouped(number("sql_statements") / number("rounds")) + " statements";
    }
    if (number("contended") > 0) failed += " (" + grouped(number("contended")) + " contended)";
    fmt::print(line, shape, title, grouped(number("answers_per_second")),
               row.at("ratio").is_null() ? "" : rounded(number("ratio")),
               rounded(number("p50_us") / 1000), rounded(number("p99_us") / 1000),
               rounded(number("worst_us") / 1000),
               fmt::format("{:.2f}", number("conflicts_per_sale")), failed,
               grouped(number("oversold")) + " / " + grouped(number("lost")));
  }
}

void print_chart(std::span<const Row> rows) {
  const std::set<std::string> loads{"1x64",        "many-skus-1ms",   "32x4-1ms",
                                    "orders-1x64", "orders-8x16-1ms", "orders-32x4-1ms"};
  const std::set<std::string> schemes{"lua", "counter", "counter-ahead", "order-pooled",
                                      "inventory-postgres"};
  std::string body, load;
  int y = 20;
  for (const Row& row : rows) {
    if (!loads.contains(row.at("load")) || !schemes.contains(row.at("scheme"))) continue;
    if (row.at("load") != load) {
      load = row.at("load");
      body += fmt::format("<text x='12' y='{}' font-weight='bold'>{}</text>\n", y += 30,
                          describe(load_named(load)));
    }
    const Scheme& scheme = scheme_named(row.at("scheme").get<std::string>());
    const double rate = row.at("sales_per_second");
    const double length = 90 * std::log10(std::max(rate / 100, 1.0));
    y += 20;
    body += fmt::format(
        "<text x='260' y='{0}' text-anchor='end'>{1}</text>"
        "<rect x='268' y='{2}' width='{3:.0f}' height='15' fill='{4}'/>"
        "<text x='{5:.0f}' y='{0}'>{6}</text>\n",
        y, scheme.title, y - 12, length, scheme.method.ours ? "#0969da" : "#9aa4af", 274 + length,
        grouped(rate));
  }
  if (body.empty()) throw std::runtime_error("the file has none of the results that are charted");
  fmt::print(
      "<svg xmlns='http://www.w3.org/2000/svg' width='820' height='{0}' viewBox='0 0 820 {0}' "
      "font-family='Helvetica, Arial, sans-serif' font-size='13' fill='#1f2328'>\n"
      "<rect width='820' height='{0}' fill='white'/>\n<text x='12' y='22'>Units per second (log "
      "scale from 100), by processes x threads and round trip</text>\n{1}</svg>\n",
      y + 16, body);
}

}  // namespace stockbench
