#pragma once

#include <span>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

namespace stockbench {

/// One scheme under one load, as --json prints it.
using Row = nlohmann::ordered_json;

/// Reads what --json printed. Throws if the file holds anything else.
std::vector<Row> read_rows(const std::string& path);

/// Prints Markdown. A row whose section is not `section` starts a new table, and replaces it.
void print_table(std::span<const Row> rows, std::string& section);

/// Prints the headline loads as SVG. Throws if `rows` has none of them.
void print_chart(std::span<const Row> rows);

}  // namespace stockbench
