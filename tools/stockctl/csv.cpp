#include "stockctl/csv.hpp"

#include <csv.h>

#include <algorithm>
#include <array>

namespace stockctl {
namespace {

std::string csv_text(std::string text) {
  // Spreadsheets in East Asian languages also start a formula with the wide forms.
  constexpr std::array formula_starts{"=", "+", "-", "@", "＝", "＋", "－", "＠"};
  if (std::ranges::any_of(formula_starts, [&](auto start) { return text.starts_with(start); })) {
    text.insert(0, "'");
  }
  if (text.find_first_of("\",;") == text.npos) return text;
  std::string quoted(csv_write(nullptr, 0, text.data(), text.size()), '\0');
  csv_write(quoted.data(), quoted.size(), text.data(), text.size());
  return quoted;
}

}  // namespace

void print_csv(const std::vector<Value>& row) {
  std::string line;
  for (const Value& value : row) {
    if (const auto* number = std::get_if<std::int64_t>(&value.held))
      line += std::to_string(*number);
    if (const auto* text = std::get_if<std::string>(&value.held)) line += csv_text(*text);
    line += &value == &row.back() ? '\n' : ',';
  }
  print_text(line);
}

}  // namespace stockctl
