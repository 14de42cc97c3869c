#pragma once

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <stockcas/audit.hpp>

#include "ledger/layout.hpp"
#include "ledger/stock_rows.hpp"

namespace stockcas::detail {

/// SKUs in one SQL statement, and in one cache round trip.
inline constexpr std::size_t page_size = 1000;

template <class Item, class Visit>
void in_pages(std::span<Item> items, Visit visit) {
  for (std::size_t first = 0; first < items.size(); first += page_size) {
    visit(items.subspan(first, std::min(page_size, items.size() - first)));
  }
}

template <class Items>
std::vector<std::string> skus_of(const Items& items) {
  std::vector<std::string> skus;
  skus.reserve(items.size());
  for (const auto& item : items) skus.push_back(item.sku);
  return skus;
}

/// A SKU's row and its totals, as of one moment.
struct SkuSummary {
  std::optional<Quantity> quantity;
  LedgerTotals totals;
};

enum class CheckOrders : bool { no, yes };

/// The database with a long I/O timeout, for a query that adds up a whole history. The server says
/// nothing meanwhile.
sql::Database patient_database(const TableOptions& options);

/// What `show` and `audit` ask of the order tables. Its methods only read, and throw sql::Error.
class Summaries {
 public:
  /// REQUIRES: the layout has order tables.
  Summaries(sql::Connection& connection, const Layout& layout);

  /// Of those `skus` that have a history. A SKU with a checkpoint costs the movements since then
  /// and at most the live holds, unless its orders are to be checked.
  StringMap<SkuSummary> read(sql::Connection& connection, std::span<const std::string> skus,
                             CheckOrders check) const;

  /// The next SKUs that have movements, in order; none at the end. Each call reads at most a
  /// thousand index entries, however long their histories are.
  std::vector<std::string> moved_after(sql::Connection& connection, const std::string& sku) const;

  /// Fills in the rules of each level, and whether they allow a sale now. False if the user may not
  /// read them.
  bool read_rules(sql::Connection& connection, std::span<StockLevel> levels) const;

 private:
  using Skus = std::span<const std::string>;
  using Checkpoints = std::map<std::string, std::int64_t>;  // the id that each has reached

  void add_since_checkpoints(sql::Statement& query, Skus skus,
                             const Checkpoints& checkpoints) const;
  void add_from_start(sql::Statement& query, Skus skus) const;
  void add_live_holds(sql::Statement& query, Skus skus) const;
  void add_every_order(sql::Statement& query, Skus skus) const;

  const sql::Dialect* dialect_;
  OrderTables tables_;
  StockRows rows_;
  std::int64_t live_holds_ = 0;  // when this was constructed; it only chooses between two queries
};

}  // namespace stockcas::detail
