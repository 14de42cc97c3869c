#pragma once

// The one rule that tells a wrong cell from sales under way. No I/O, and no clock.

#include <algorithm>
#include <limits>

#include <stockcas/ids.hpp>

namespace stockcas::detail {

/// The lowest and the highest of some quantities.
struct Range {
  Quantity low = std::numeric_limits<Quantity>::max();
  Quantity high = 0;

  void include(Quantity quantity) {
    low = std::min(low, quantity);
    high = std::max(high, quantity);
  }
};

/// The values that one SKU has had in SQL and in its cell, over a stretch of time.
struct Window {
  Range sql;
  Range cell;

  /// A row that is oversold has nothing to sell, so it counts as zero.
  void see(Quantity in_sql, Quantity in_cell) {
    sql.include(std::max<Quantity>(in_sql, 0));
    cell.include(in_cell);
  }
};

/// The units to add to the cell: positive if it hides stock, negative if it admits too many.
///
/// A sale leaves the cell first and SQL later, so the two differ whenever a SKU is busy. But in a
/// window that is longer than any sale, SQL reaches a value that the cell has had. If the two
/// ranges do not meet, the space between them is not sales under way, however much either moved.
/// The exception is a crowd that holds more units than it buys in a whole window.
///
/// More samples only bring the answer closer to zero, so a window may be dropped once it gives
/// zero. REQUIRES: the window has a sample.
[[nodiscard]] constexpr Quantity drift(const Window& window) {
  if (window.cell.high < window.sql.low) return window.sql.low - window.cell.high;
  if (window.cell.low > window.sql.high) return window.sql.high - window.cell.low;
  return 0;
}

}  // namespace stockcas::detail
