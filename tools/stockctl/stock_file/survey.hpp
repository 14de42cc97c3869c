#pragma once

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

}  // namespace stockctl
