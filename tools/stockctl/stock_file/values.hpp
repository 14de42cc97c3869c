#pragma once

#include <optional>
#include <string_view>

#include <stockcas/ids.hpp>

namespace stockctl {

/// How a file writes its quantities. It decides whether 7.000 is seven or seven thousand.
enum class DecimalMark {
  unknown,       // a value that can be read both ways is refused
  comma_groups,  // likewise, except that "1,200" is 1200, as is usual in a comma-separated file
  point,
  comma,
};

struct ParsedQuantity {
  stockcas::Quantity units = 0;               // may be negative
  std::optional<std::string_view> problem{};  // "is too large", ...; then `units` means nothing
};

/// `text` without a unit that means single pieces: "7 pcs" is "7".
std::string_view without_unit(std::string_view text);

/// Reads a whole number in its usual spellings.
ParsedQuantity parse_quantity_cell(std::string_view text, DecimalMark mark);

/// Whether `text` is a number in any spelling, whole or not.
bool is_number(std::string_view text);

/// Whether `text` starts with a digit, or with a sign and a digit.
bool starts_like_number(std::string_view text);

/// The decimal mark without which `text` is no number: a point for "0.000" and for "1,200,000".
DecimalMark only_possible_mark(std::string_view text);

/// Whether `text` is like "1200,000", which may be 1,200,000 with a comma missing.
bool may_be_badly_grouped(std::string_view text);

/// Whether two neighbouring cells may be the halves of an unquoted 1,200.
bool may_be_split_number(std::string_view left, std::string_view right);

/// Whether a quantity cell says that the row keeps no stock ("", "not stocked", ...).
bool tracks_no_stock(std::string_view quantity);

/// Whether a SKU cell holds the label of a footer ("Total", ...).
bool is_total(std::string_view sku);

/// stockcas::id_problem(), plus the ways in which a spreadsheet damages a code.
std::optional<std::string_view> sku_problem(std::string_view sku);

}  // namespace stockctl
