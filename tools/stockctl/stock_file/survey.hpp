#pragma once

// What only the whole file can tell about a row.

#include <cstddef>
#include <map>
#include <string_view>

#include "stockctl/stock_file/header.hpp"
#include "stockctl/stock_file/values.hpp"

namespace stockctl {

/// What the rows, taken together, say about the points and commas in a quantity.
struct Notation {
  /// How to take a row such as A,1,200, whose quantity may be an unquoted 1,200.
  enum class Split {
    no,        // other rows have numbers in the next column too, so it is one unit
    possible,  // only that column's name, or --decimal-mark, says so
    likely,    // nothing shows that the next column is for numbers
  };

  DecimalMark mark = DecimalMark::unknown;
  Split split = Split::no;
};

/// Reads the file once before any row is judged, because one row can settle how to read another.
Notation survey_notation(std::string_view text, const Header& header,
                         const StockFileOptions& options);

/// How sure it is that a row is a total.
enum class Total { no, possible, likely, certain };

/// The totals that is_total() does not know by their label, by line. Such a row's quantity is the
/// sum of the rows above or below it, and its SKU is not shaped like theirs.
std::map<std::size_t, Total> find_totals(std::string_view text, const Header& header,
                                         DecimalMark mark);

}  // namespace stockctl
