#include "stockctl/csv.hpp"

#include <csv.h>

#include <algorithm>
#include <array>

namespace stockctl {
namespace {

bool starts_formula(std::string_view text) {
  // A reader may drop spaces and quotes. Those for East Asian languages accept the wide forms.
  text.remove_prefix(std::min(text.find_first_not_of(" \""), text.size()));
  constexpr std::array starts{"=", "+", "-", "@", "＝", "＋", "－", "＠"};
  return std::ranges::any_of(starts, [&](auto start) { return text.starts_with(start); });
}

std::string csv_text(std::string text) {
  // A reader that splits at something other than commas does not see our quotes, which are then in
  // the middle of its fields. So a cell can also begin after any of these.
  constexpr std::string_view separators = ";|\t\r\n";
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool begins_cell = i == 0 || separators.find(text[i - 1]) != separators.npos;
    if (begins_cell && starts_formula(std::string_view(text).substr(i))) text.insert(i, "'");
  }
  if (text.find_first_of("\",;\t\r\n") == text.npos) return text;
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
