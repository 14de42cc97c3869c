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
/// for 1200: the other delimiters are common where the comma is a decimal mark.
ParsedQuantity parse_quantity(std::string_view text, char delimiter);

/// Whether a quantity cell says that the row keeps no stock ("", "not stocked", ...).
bool tracks_no_stock(std::string_view quantity);

/// Whether a SKU cell holds the label of a footer ("Total", ...).
bool is_total(std::string_view sku);

/// stockcas::id_problem(), plus the ways in which a spreadsheet damages a code.
std::optional<std::string_view> sku_problem(std::string_view sku);

}  // namespace stockctl
