#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "stockctl/stock_file/rows.hpp"
#include "stockctl/stock_file/stock_file.hpp"

namespace stockctl {

/// The row that names the columns, and what it says about the other rows.
struct Header {
  Row row;  // on line 0, and empty, if the file has no header
  char delimiter = ',';
  std::size_t sku_column = 0;
  std::size_t quantity_column = 0;
  std::size_t width = 0;  // how many columns a row may fill

  /// The quantity in a row, without its unit.
  [[nodiscard]] std::string_view quantity(const Row& stock) const;
  /// Whether the quantity and the cell after it may be one number, with an unquoted comma.
  [[nodiscard]] bool may_split(const Row& stock) const;
  /// The column's name, safe to print, or its position if it has none.
  [[nodiscard]] std::string label(std::size_t column) const;
};

/// The first row that names both a SKU column and a quantity column, under any delimiter, or else
/// the first rows that do so together. Throws std::invalid_argument if there is none, or if it
/// offers a choice of columns.
Header find_header(std::string_view text, const StockFileOptions& options);

/// Whether `row` is a header too, as when exports are joined. Throws std::invalid_argument if it
/// puts the columns somewhere else.
bool repeats_header(const Row& row, const Header& header, const StockFileOptions& options);

}  // namespace stockctl
