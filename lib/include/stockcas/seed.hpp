#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/counter.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

/// What became of a SKU's row. This set may grow.
enum class SeedAction {
  created,
  overwritten,
  kept,
  skipped,  ///< No cell is loaded: the row's quantity is NULL, or its key is not a valid SKU.
};
[[nodiscard]] std::string_view to_string(SeedAction action);

struct SeedItem {
  std::string sku{};
  SeedAction action = SeedAction::kept;
  std::optional<Quantity> before{};  ///< In SQL.
  std::optional<Quantity> after{};
};

struct SeedOptions {
  /// Give existing SKUs the new quantity. This does bring sold stock back. Each leaves a movement,
  /// if the database has order tables. A SKU that is new to the database needs this to replace its
  /// cell.
  bool overwrite = false;
  /// Allow adding rows to a table of your own.
  bool create = false;
  /// Report what would happen, and change nothing.
  bool dry_run = false;
  /// Called for each SKU in order, once its row and cell are done.
  std::function<void(const SeedItem&)> on_item{};
};

struct SeedReport {
  std::size_t created = 0;
  std::size_t overwritten = 0;
  std::size_t kept = 0;
  std::size_t skipped = 0;
  std::size_t cells_loaded = 0;  ///< Cells created, replaced or moved (or that would be).
  /// Cells of kept rows that differ from SQL, and were left: a sale may be using them.
  std::size_t cells_differing = 0;
  /// SKUs that could not be overwritten or created, because releasing their holds would add to the
  /// new quantity. If there are any, nothing was changed.
  std::vector<std::string> blocked_by_holds{};
  /// Overwritten SKUs that have sold units. Whatever sold after the new quantity was counted is on
  /// sale again; `Inventory::count` avoids that.
  std::vector<std::string> had_orders{};
};

/// Writes `stock` to SQL in one transaction, then loads the cache. Creates our tables in a database
/// that has no table at all. In any other, call `init` first, or name your own table.
///
/// Existing SKUs keep their quantity, so a second run brings no sold stock back, and finishes a run
/// that was interrupted. Throws std::invalid_argument for bad or repeated SKUs and negative
/// quantities, before any change, and otherwise an Error. A refusal because of holds is in the
/// report.
[[nodiscard]] SeedReport seed(const TableOptions& sql, Counter& counter, std::vector<Line> stock,
                              const SeedOptions& options = {});

/// Loads every missing or corrupt cell from SQL, which it only reads, or those of the SKUs in
/// `only`. One of these that has no row is `skipped`. Throws an Error.
SeedReport seed_cache(const TableOptions& sql, Counter& counter, const SeedOptions& options = {},
                      const std::vector<std::string>& only = {});

}  // namespace stockcas
