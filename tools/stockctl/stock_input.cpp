#include "stockctl/stock_input.hpp"

#include <filesystem>
#include <fstream>
#include <iostream>
#include <new>

#include "stockctl/output.hpp"
#include "stockctl/stock_file/stock_file.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

bool names_a_file(const Arguments& arguments) {
  if (arguments.operands.size() != 1) return false;
  const std::string& operand = arguments.operands.front();
  std::error_code unreadable;
  return operand.find('=') == operand.npos || std::filesystem::exists(operand, unreadable);
}

StockFileOptions file_options_from(const Arguments& arguments) {
  const std::string mark = arguments.get_or_empty("decimal-mark");
  if (arguments.has("decimal-mark") && mark != "." && mark != ",") {
    refuse("--decimal-mark takes '.' or ',', not '{}'", mark);
  }
  return {.encoding = arguments.has("encoding") ? arguments.get("encoding") : "UTF-8",
          .sku_header = arguments.get_or_empty("sku-header"),
          .quantity_header = arguments.get_or_empty("quantity-header"),
          .sum_duplicates = arguments.has("sum-duplicates"),
          .skip_invalid = arguments.has("skip-invalid"),
          .decimal_mark = mark.empty() ? '\0' : mark.front(),
          .negative_as_zero = arguments.has("negative-as-zero")};
}

StockFile load_file(const std::string& path, const StockFileOptions& options) {
  try {
    if (path == "-") return read_stock_file(std::cin, options);
    std::ifstream opened = open_file(path);
    return read_stock_file(opened, options);
  } catch (const std::bad_alloc&) {
    refuse(
        "ran out of memory while reading the file, and nothing was changed; split it into "
        "smaller files that each start with the header, or allow stockctl more memory");
  }
}

void print_notes(const std::vector<RowNote>& notes, std::string_view prefix) {
  for (const RowNote& note : notes)
    warn(fmt::format("line {}: {}{}", note.line, prefix, note.text));
}

}  // namespace

StockInput read_stock_input(const Arguments& arguments) {
  if (!names_a_file(arguments)) {
    for (const Option& option : stock_file_options()) {
      if (arguments.has(option.name)) refuse("--{} needs a stock file", option.name);
    }
    return {parse_lines(arguments.operands)};
  }
  StockFile file = load_file(arguments.operands.front(), file_options_from(arguments));
  print_notes(file.refused, "");
  if (!file.refused.empty()) {
    refuse("{} refused, and nothing was changed; --skip-invalid leaves such rows out",
           count_of(file.refused.size(), "row"));
  }
  print_notes(file.skipped, "skipped: ");
  print_notes(file.warnings, "warning: ");
  if (!arguments.has("json")) {
    print_line(
        fmt::format("read the columns '{}' and '{}'", file.sku_header, file.quantity_header));
  }
  return {std::move(file.stock), true};
}

}  // namespace stockctl
