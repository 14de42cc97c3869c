#include "stockctl/stock_file/values.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <string>

#include "stockctl/stock_file/text.hpp"

namespace stockctl {
namespace {

constexpr std::string_view digits = "0123456789";
constexpr auto npos = std::string_view::npos;

// clang-format off
constexpr auto group_marks = std::to_array<std::string_view>({
    ",", ".", " ", "'", "\u00A0", "\u2009", "\u2019", "\u202F"});
constexpr auto spreadsheet_errors = std::to_array<std::string_view>({
    "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"});
constexpr auto database_nulls = std::to_array<std::string_view>({"NULL", "null", "\\N"});
// These two are folded().
constexpr auto untracked_labels = std::to_array<std::string_view>({
    "notstocked", "nottracked", "untracked", "parent", "n/a"});
constexpr auto total_labels = std::to_array<std::string_view>({
    "total", "totals", "subtotal", "grandtotal", "overalltotal", "totalitems", "totalqty",
    "totalquantity", "totalstock", "totalunits", "合计", "总计", "小计", "总数"});
// clang-format on

bool contains(std::span<const std::string_view> list, std::string_view text) {
  return std::ranges::find(list, text) != list.end();
}

bool is_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of(digits) == npos;
}

/// Removes `prefix` from `text`, if it is there.
bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Removes the sign from `text`, and tells whether it was a minus.
bool take_sign(std::string_view& text) {
  return !take(text, "+") && (take(text, "-") || take(text, "\u2212"));
}

std::string_view take_digits(std::string_view& text) {
  const auto run = text.substr(0, text.find_first_not_of(digits));
  text.remove_prefix(run.size());
  return run;
}

struct Number {
  std::string whole;
  std::string_view fraction;
};

/// Reads `text` as a number whose decimal mark is `point`; any other mark may group its digits.
std::optional<Number> read_number(std::string_view text, std::string_view point) {
  Number number{std::string(take_digits(text)), {}};
  if (number.whole.empty()) return std::nullopt;
  const auto mark = std::ranges::find_if(
      group_marks, [&](std::string_view m) { return m != point && text.starts_with(m); });
  if (mark != group_marks.end()) {
    if (number.whole.size() > 3 || number.whole.front() == '0') return std::nullopt;
    while (take(text, *mark)) {
      const auto group = take_digits(text);
      const bool lakh = group.size() == 2 && *mark == "," && text.starts_with(',');  // 1,20,000
      if (group.size() != 3 && !lakh) return std::nullopt;
      number.whole += group;
    }
  }
  if (take(text, point)) number.fraction = take_digits(text);
  return text.empty() ? std::optional(number) : std::nullopt;
}

// "12E3" and "2E-10" are plausible codes; a spreadsheet writes a decimal mark or a plus sign.
bool is_scientific(std::string_view text) {
  if (take_digits(text).size() != 1) return false;
  const bool fraction = (take(text, ".") || take(text, ",")) && !take_digits(text).empty();
  if (!take(text, "E") && !take(text, "e")) return false;
  const bool plus = take(text, "+");
  if (!plus) take(text, "-");
  return (fraction || plus) && is_digits(text);
}

}  // namespace

ParsedQuantity parse_quantity_cell(std::string_view text, char delimiter, bool decimal_commas) {
  const bool minus = take_sign(text);

  const auto with_point = read_number(text, ".");
  const auto with_comma = read_number(text, ",");
  if (!with_point && !with_comma) return {.problem = "is not a plain number; write it like 1200"};
  const Number& number = with_point ? *with_point : *with_comma;

  // Where commas group digits, "1200,000" may be a badly grouped 1,200,000.
  const bool comma_groups = delimiter == ',' && text.find(',') != npos;
  const bool ambiguous =
      with_point && with_comma
          ? with_point->whole != with_comma->whole && (!comma_groups || decimal_commas)
          : comma_groups && number.fraction.size() == 3 && text.find('.') == npos;
  if (ambiguous) {
    return {
        .problem =
            "is ambiguous: its mark may separate thousands or decimals; write it without the mark"};
  }

  stockcas::Quantity units = 0;
  const auto parsed =
      std::from_chars(number.whole.data(), number.whole.data() + number.whole.size(), units);
  if (minus && text.find_first_of("123456789") != npos) return {.problem = "is negative"};
  if (number.fraction.find_first_not_of('0') != npos) return {.problem = "is not a whole number"};
  if (parsed.ec != std::errc()) return {.problem = "is too large"};
  return {.units = units};
}

bool is_number(std::string_view text) {
  take_sign(text);
  return read_number(text, ".") || read_number(text, ",");
}

bool has_decimal_comma(std::string_view text) {
  take_sign(text);
  return text.find(',') != npos && !read_number(text, ".") && read_number(text, ",");
}

bool may_be_split_number(std::string_view left, std::string_view right) {
  return left.size() <= 3 && right.size() == 3 && is_digits(left) && is_digits(right);
}

bool tracks_no_stock(std::string_view quantity) {
  return quantity.empty() || contains(untracked_labels, folded(quantity));
}

bool is_total(std::string_view sku) {
  const std::string label = folded(sku.substr(0, sku.find('(')));  // "Total (3 items)"
  // So short a label must stand as a word: "S-UM" and "SUM(XL)" are codes.
  if (label == "sum") return sku.substr(0, sku.find_first_of(" :")).size() == label.size();
  return contains(total_labels, label);
}

std::optional<std::string_view> sku_problem(std::string_view sku) {
  if (is_scientific(sku)) {
    return "is a code that a spreadsheet turned into scientific notation; export the column as "
           "text";
  }
  if (sku.find(',') != npos && read_number(sku, ".")) {
    return "is a code that a spreadsheet formatted as a number; export the column as text";
  }
  if (sku.starts_with("##") && sku.find_first_not_of('#') == npos) {
    return "is what a spreadsheet shows in too narrow a column; widen it and export again";
  }
  if (contains(spreadsheet_errors, sku)) return "is a spreadsheet's error value";
  if (contains(database_nulls, sku)) return "is a database's mark for a missing value";
  if (sku.starts_with('\'') && is_digits(sku.substr(1))) {
    return "starts with the apostrophe that marks text in a spreadsheet; remove it";
  }
  return stockcas::id_problem(sku);
}

}  // namespace stockctl
