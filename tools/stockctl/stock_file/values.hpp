#pragma once

#include <optional>
#include <string_view>

#include <stockcas/ids.hpp>

namespace stockctl {

struct ParsedQuantity {
  stockcas::Quantity units = 0;
  std::optional<std::string_view> problem{};  // "is negative", ...; then `units` means nothing
};

/// Reads a whole number in its usual spellings. Only in a comma-separated file is "1,200" taken
/// for 1200, since the other delimiters are common where the comma is a decimal mark, and only if
/// the file has no `decimal_commas`.
ParsedQuantity parse_quantity_cell(std::string_view text, char delimiter,
                                   bool decimal_commas = false);

/// Whether `text` is a number in any spelling, whole or not.
bool is_number(std::string_view text);

/// Whether `text` is a number whose comma can only be a decimal mark ("2,5", "0,750").
bool has_decimal_comma(std::string_view text);

/// Whether two neighbouring cells may be the halves of an unquoted 1,200.
bool may_be_split_number(std::string_view left, std::string_view right);

/// Whether a quantity cell says that the row keeps no stock ("", "not stocked", ...).
bool tracks_no_stock(std::string_view quantity);

/// Whether a SKU cell holds the label of a footer ("Total", ...).
bool is_total(std::string_view sku);

/// stockcas::id_problem(), plus the ways in which a spreadsheet damages a code.
std::optional<std::string_view> sku_problem(std::string_view sku);

}  // namespace stockctl
