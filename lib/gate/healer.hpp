#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <limits>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/text.hpp"
#include "counter/cache.hpp"

namespace stockcas::detail {

/// The lowest and the highest of some quantities.
struct Range {
  Quantity low = std::numeric_limits<Quantity>::max();
  Quantity high = 0;

  void include(Quantity quantity) {
    low = std::min(low, quantity);
    high = std::max(high, quantity);
  }
  [[nodiscard]] Quantity width() const { return high - low; }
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

/// The one rule that tells a wrong cell from sales under way. It gives the units to add to the
/// cell: positive if it hides stock, negative if it admits too many.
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

/// Compares cells with SQL. It loads those that are missing, and corrects those that have drifted.
///
/// It has no thread and runs no SQL. Its owner drives it, once in each `interval`:
///
///     const Healer::Round round = healer.next_round();
///     if (!round.skus.empty()) healer.compare(round, read_stock(round.skus));
///
/// Nothing here blocks or reports failure, and a round that could not be read is simply left out.
/// Thread-safe. REQUIRES: the cache is stopped before the healer is destroyed.
class Healer {
 public:
  static constexpr std::chrono::milliseconds interval{200};

  struct Round {
    std::vector<std::string> skus;
    Deadline began;
  };

  /// A difference counts as drift once it has lasted for `patience`. While a cell is empty and SQL
  /// is still falling, its units may be in a queue of transactions, and it has `queue_patience`.
  Healer(Cache& cache, Clock::duration patience, Log log, Clock::duration queue_patience = {})
      : cache_(cache), patience_(patience), queue_patience_(queue_patience), log_(std::move(log)) {}

  /// There is reason to doubt this cell. It is in every round until it agrees with SQL.
  void watch(const std::string& sku);
  /// Watches a cell that nobody doubts, at most once in each `period`. Cheap enough for every call.
  void check(const std::string& sku, Clock::duration period, Deadline now);

  [[nodiscard]] Round next_round();
  /// `stock` has a figure for each of the round's SKUs, or nothing for one with no row.
  void compare(const Round& round, std::span<const std::optional<Quantity>> stock);
  /// A round could not be read. One of the SKUs that have never been read may be to blame.
  void forget_unread();

  /// Creates the cell if it is missing or corrupt, ahead of the caller's next call for the SKU.
  void load(const std::string& sku, Quantity in_sql);

  [[nodiscard]] std::uint64_t cells_loaded() const { return cells_loaded_; }
  [[nodiscard]] std::uint64_t cells_corrected() const { return cells_corrected_; }

 private:
  struct Watch {
    Deadline asked;
    Window window;
    Deadline opened;               // when the window got its first sample
    std::uint64_t generation = 0;  // the cell's, in all of the window's samples
    Deadline sql_fell{};
  };

  /// Adds the row as read after `began`, and then the cell, to the SKU's window, and acts on that.
  void sampled(const std::string& sku, Deadline began, std::optional<Quantity> row,
               const TakeResult& read);

  Cache& cache_;
  const Clock::duration patience_;
  const Clock::duration queue_patience_;
  const Log log_;
  std::atomic<std::size_t> peeks_out_{0};
  std::atomic<std::uint64_t> cells_loaded_{0};
  std::atomic<std::uint64_t> cells_corrected_{0};

  std::mutex mutex_;
  StringMap<Watch> watches_;
  StringMap<Deadline> checked_;  // when each SKU's last check began
  std::deque<std::string> due_;  // checks that wait for room in a round
};

}  // namespace stockcas::detail
