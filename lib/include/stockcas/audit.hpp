#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/counter.hpp>
#include <stockcas/orders.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

/// What Inventory's movements say of a SKU.
struct LedgerTotals {
  Quantity held = 0;
  Quantity sold = 0;  ///< Less refunds.
  /// Units added to the stock table (or, if negative, taken) with no movement, since the first one.
  Quantity external = 0;
  /// Orders whose state contradicts their movements. Only a hand edit makes one. `audit` looks
  /// for them, and `show` may not.
  std::size_t unbalanced_orders = 0;
  /// While the SKU has no row: units that were cancelled, expired or refunded with nowhere to go.
  Quantity stranded = 0;
};

/// One SKU, in SQL and in the cache.
struct StockLevel {
  std::string sku{};
  std::optional<Quantity> sql{};
  StockResult cache{};                   ///< As `Counter::peek` gives it.
  std::optional<LedgerTotals> ledger{};  ///< If the SKU has movements.
  // Only `show` fills these three in.
  Rules rules{};
  bool open = true;  ///< The rules allow a sale now, by the database's clock.
  /// That clock, when the rules were read. Nothing if they could not be, so that they are unknown.
  std::optional<Time> rules_read_at{};

  /// False if this stock table has no order tables, or the user may not read them. The units held
  /// and sold are then unknown, rather than zero.
  bool ledger_known = false;
};

/// Reports each of `skus` once or, if there are none, every row of the table, in bounded memory.
/// Only reads. Its cost does not grow with the number of past orders. Throws an Error if SQL fails.
void show(const TableOptions& sql, Counter& counter, const std::vector<std::string>& skus,
          const std::function<void(const StockLevel&)>& on_item);

/// This set may grow.
enum class AuditStatus {
  ok,
  moving,       ///< They differ, but sales are under way, so it may be only those.
  missing,      ///< There is no cell or, for a SKU asked for by name, no row.
  low,          ///< The cache hides stock.
  high,         ///< The cache admits more than SQL can sell.
  corrupt,      ///< The cell cannot be read, or the ledger has unbalanced orders.
  negative,     ///< SQL is oversold.
  unavailable,  ///< The SKU's cache server is down.
  /// The SKU has lost its row, but has holds or `stranded` units. In an audit of every row, these
  /// come last.
  orphaned,
};
[[nodiscard]] std::string_view to_string(AuditStatus status);

/// Where SQL and the cell differ, the level is the sample with the smallest gap. It is always from
/// before a repair.
struct AuditItem : StockLevel {
  AuditStatus status = AuditStatus::ok;
  bool repairable = false;  ///< A repair with these options would mend the cell.
  bool repaired = false;    ///< It did. Trouble in SQL stays.
  /// The part of the gap that sales under way cannot explain: the units that a repair adds to the
  /// cell or, if negative, takes from it.
  Quantity drift = 0;
};

struct AuditOptions {
  std::vector<std::string> skus{};  ///< Default: every row of the table.
  /// Make the cache agree with SQL. SQL is never changed.
  bool repair = false;
  /// Never raise or load a cell. For backends whose SQL write waits in a queue, where that would
  /// sell the queued units twice.
  bool lower_only = false;
  /// How long a difference is watched. It is drift if the ranges of values that SQL and the cell
  /// have had by then do not meet. A cell is not `low` by less than ten times what SQL or the cell
  /// moved in that time. Keep it above your slowest commit.
  std::chrono::milliseconds settle{1000};
  /// Called for each SKU, in order.
  std::function<void(const AuditItem&)> on_item{};
  /// A SKU with no cell is `ok`, and stays so. For a Gate, which loads a cell when it is needed.
  bool cached_only = false;
};

struct AuditReport {
  std::size_t checked = 0;
  std::map<AuditStatus, std::size_t> found{};
  std::map<AuditStatus, std::size_t> unrepaired{};  ///< Of `found`, what is still not `ok`.
  std::size_t repairable = 0;
  std::size_t repaired = 0;
  std::size_t skipped = 0;  ///< Rows whose key is not a valid SKU.
};

/// Compares SQL with the cache, in bounded memory. Safe during a sale, and needs only read rights.
/// Throws an Error if SQL fails; a cache server that is down makes only its own SKUs `unavailable`.
[[nodiscard]] AuditReport audit(const TableOptions& sql, Counter& counter,
                                const AuditOptions& options = {});

}  // namespace stockcas
