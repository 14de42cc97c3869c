#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "site.hpp"

namespace stockbench {

struct Settings {
  /// Addresses by the name of their option. Every server that `loads` need is here.
  std::map<std::string, std::string, std::less<>> servers;
  std::vector<Load> loads;
  std::chrono::duration<double> length{0.75};
  std::size_t rounds = 3;
  std::size_t connections = 0;  ///< If 0, each scheme's own.
};

/// One scheme under one load, as --json prints it.
using Row = nlohmann::ordered_json;

/// Runs the load's schemes in turn, round after round, so that a noisy minute falls on them all.
/// Each run has stock of its own, which is removed again. Throws if a run cannot be made.
///
/// Rates, quantiles and conflicts are medians over the rounds, the worst wait is the maximum, and
/// counts are sums. `oversold` counts sales for which no unit left the store. `lost` counts units
/// that left it with no sale, and no call in doubt.
std::vector<Row> measure(const Load& load, const Settings& settings);

/// Reads what --json printed. Throws if the file holds anything else.
std::vector<Row> read_rows(const std::string& path);

/// Prints Markdown. A row whose section is not `section` starts a new table, and replaces it.
void print_table(std::span<const Row> rows, std::string& section);

/// Prints the headline loads as SVG. Throws if `rows` has none of them.
void print_chart(std::span<const Row> rows);

}  // namespace stockbench
