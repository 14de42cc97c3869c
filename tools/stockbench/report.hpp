#pragma once

// Everything here writes to standard output.

#include <span>
#include <string>

#include "measure.hpp"
#include "targets.hpp"

namespace stockbench {

/// The rows of one load.
void print_table(std::span<const Row> rows);
void print_table(std::span<const Verdict> verdicts);

void print_json(std::span<const Row> rows);
void print_json(std::span<const Verdict> verdicts);

/// Draws the loads 1x64 and orders-1x64 from a file that `print_json` wrote. Throws if it has
/// neither.
void print_chart(const std::string& path);

/// Rounded, with commas between the thousands.
std::string grouped(double number);

}  // namespace stockbench
