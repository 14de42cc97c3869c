#pragma once

// Reads a CSV export of stock. The steps, in order: text decodes the file, rows splits it, header
// finds the two columns by their names, survey learns how the file writes numbers and which
// rows add others up, and stock_file judges each row by its values and adds it to the tally.

#include <cstddef>
#include <istream>
#include <stdexcept>
#include <string>
#include <vector>

#include <stockcas/ids.hpp>

namespace stockctl {

inline constexpr std::size_t max_file_bytes = std::size_t{256} << 20;
inline constexpr std::size_t max_field_bytes = std::size_t{1} << 20;
inline constexpr std::size_t max_columns = 16'384;  // as in a spreadsheet
// A note is far larger than the shortest row, so the file's size does not bound their memory.
inline constexpr std::size_t max_refusals = 2'000'000;

struct StockFileOptions {
  std::string encoding = "UTF-8";  // any name that iconv knows
  std::string sku_header{};        // a name, or a position from 1; empty: a usual name
  std::string quantity_header{};
  bool sum_duplicates = false;
  bool skip_invalid = false;
  char decimal_mark = 0;          // '.' or ','; 0: whichever the quantities show
  bool negative_as_zero = false;  // applies after the rows of a SKU are added up
};

/// Something about one row. The text is safe to print.
struct RowNote {
  std::size_t line = 0;  // where the row starts, from 1
  std::string text;
};

struct StockFile {
  std::vector<stockcas::Line> stock;  // valid, distinct SKUs, in the file's order
  std::vector<RowNote> skipped;       // the first few of each kind, the last with their number
  std::vector<RowNote> refused;       // if there are any, `stock` must not be used
  std::vector<RowNote> warnings;      // the first row of each kind that was read, but may be wrong
  std::string sku_header;             // of the columns that were read; safe to print
  std::string quantity_header;
};

/// Reads a CSV export of stock. Throws std::invalid_argument, with one line that says what to do,
/// if the file as a whole cannot be used.
StockFile read_stock_file(std::istream& input, const StockFileOptions& options);

}  // namespace stockctl
