#include "stockctl/stock_file/values.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <string>

#include "stockctl/stock_file/names.hpp"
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
constexpr auto missing_values = std::to_array<std::string_view>({
    "NULL", "Null", "null", "\\N", "NaN", "nan", "undefined", "N/A", "n/a"});
// The rest are folded().
constexpr auto missing_in_brackets = std::to_array<std::string_view>({
    "null", "none", "blank", "empty", "na", "n/a"});
constexpr auto untracked_labels = std::to_array<std::string_view>({
    "notstocked", "nottracked", "untracked", "parent", "n/a"});
constexpr auto total_labels = std::to_array<std::string_view>({
    "total", "totals", "subtotal", "grandtotal", "overalltotal", "totalitems", "totalqty",
    "totalquantity", "totalstock", "totalunits", "summe", "gesamt", "gesamtsumme", "gesamtergebnis",
    "zwischensumme", "totaux", "soustotal", "totalgeneral", "totales", "sumatotal",
    "合计", "总计", "小计", "总数", "合計", "総計", "小計"});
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

bool marks_missing_value(std::string_view text) {
  const bool bracketed = text.size() > 2 && text.find_first_of("([<") == 0 &&
                         text.find_last_of(")]>") == text.size() - 1;
  return bracketed ? contains(missing_in_brackets, folded(text.substr(1, text.size() - 2)))
                   : contains(missing_values, text);
}

}  // namespace

std::string_view without_unit(std::string_view text) {
  const std::size_t end = text.find_last_of(digits) + 1;
  return end > 0 && end < text.size() && names_pieces(text.substr(end)) ? text.substr(0, end)
                                                                        : text;
}

ParsedQuantity parse_quantity_cell(std::string_view text, DecimalMark mark) {
  const bool minus = take_sign(text);
  const auto by_point = read_number(text, ".");
  const auto by_comma = read_number(text, ",");
  if (!by_point && !by_comma) return {.problem = "is not a plain number; write it like 1200"};

  const bool comma_groups = mark == DecimalMark::comma_groups && text.find(',') != npos;
  const Number* with_point = by_point && mark != DecimalMark::comma ? &*by_point : nullptr;
  const bool no_comma = mark == DecimalMark::point || (comma_groups && with_point);
  const Number* with_comma = by_comma && !no_comma ? &*by_comma : nullptr;
  if (!with_point && !with_comma) {
    return {.problem = "does not have the file's decimal mark; check it, or give --decimal-mark"};
  }
  if ((with_point && with_comma && with_point->whole != with_comma->whole) ||
      (comma_groups && may_be_badly_grouped(text))) {
    return {.problem =
                "is ambiguous: its mark may separate thousands or decimals; say which mark "
                "starts the decimals with --decimal-mark . or --decimal-mark ,"};
  }

  const Number& number = with_point ? *with_point : *with_comma;
  stockcas::Quantity units = 0;
  const auto parsed =
      std::from_chars(number.whole.data(), number.whole.data() + number.whole.size(), units);
  if (number.fraction.find_first_not_of('0') != npos) return {.problem = "is not a whole number"};
  if (parsed.ec != std::errc()) return {.problem = "is too large"};
  return {.units = minus ? -units : units};
}

bool is_number(std::string_view text) {
  take_sign(text);
  return read_number(text, ".") || read_number(text, ",");
}

bool starts_like_number(std::string_view text) {
  take_sign(text);
  return !take_digits(text).empty();
}

DecimalMark only_possible_mark(std::string_view text) {
  if (text.find_first_of(".,") == npos) return DecimalMark::unknown;
  take_sign(text);
  const bool point = read_number(text, ".").has_value();
  const bool comma = read_number(text, ",").has_value();
  if (point == comma) return DecimalMark::unknown;
  return point ? DecimalMark::point : DecimalMark::comma;
}

bool may_be_badly_grouped(std::string_view text) {
  take_sign(text);
  return take_digits(text).size() > 3 && take(text, ",") && text.size() == 3 && is_digits(text);
}

bool may_be_split_number(std::string_view left, std::string_view right) {
  take_sign(left);
  if (left.size() > 3 || !is_digits(left) || left.front() == '0') return false;
  right = without_unit(right);
  return take_digits(right).size() == 3 &&
         (right.empty() || (take(right, ".") && right.find_first_not_of('0') == npos));
}

bool tracks_no_stock(std::string_view quantity) {
  return quantity.empty() || contains(untracked_labels, folded(quantity));
}

bool is_total(std::string_view sku) {
  const std::string label = folded(sku.substr(0, sku.find('(')));  // "Total (3 items)"
  // A label this short counts only as a word of its own, because "S-UM" and "SUM(XL)" are codes.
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
  if (marks_missing_value(sku)) return "is what an export writes for a missing value";
  return stockcas::id_problem(sku);
}

}  // namespace stockctl
