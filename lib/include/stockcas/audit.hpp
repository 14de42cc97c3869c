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
#include <stockcas/ledger_totals.hpp>
#include <stockcas/orders.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

/// One SKU, in SQL and in the cache.
struct StockLevel {
  std::string sku{};
  std::optional<Quantity> sql{};
  StockResult cache{};                   ///< As `Counter::peek` gives it.
  std::optional<LedgerTotals> ledger{};  ///< If the SKU has movements.
  // Only `show` fills these in.
  Rules rules{};
  bool open = true;  ///< The rules allow a sale now, by the database's clock.
};

/// Reports `skus` or, if there are none, every row of the table, in bounded memory. Only reads.
/// On schema 2, its cost does not grow with the number of past orders. Throws an Error if SQL
/// fails.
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

/// For `moving`, the level is the sample with the smallest gap. It is always from before a repair.
struct AuditItem : StockLevel {
  AuditStatus status = AuditStatus::ok;
  bool repairable = false;  ///< A repair with these options would mend the cell.
  bool repaired = false;    ///< It did. Trouble in SQL stays.
};

struct AuditOptions {
  std::vector<std::string> skus{};  ///< Default: every row of the table.
  /// Make the cache agree with SQL. SQL is never changed.
  bool repair = false;
  /// Never raise or load a cell. For backends whose SQL write waits in a queue, where that would
  /// sell the queued units twice.
  bool lower_only = false;
  /// How long a difference must stand still to count as drift. Keep it above your slowest commit.
  std::chrono::milliseconds settle{1000};
  /// Called for each SKU, in order.
  std::function<void(const AuditItem&)> on_item{};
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
AuditReport audit(const TableOptions& sql, Counter& counter, const AuditOptions& options = {});

}  // namespace stockcas
