#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <stockcas/audit.hpp>

#include "ledger/layout.hpp"
#include "sql/session.hpp"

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

enum class CheckOrders : bool { no, yes };

/// The database with a long I/O timeout, for a query that adds up a whole history. The server says
/// nothing meanwhile.
sql::Database patient_database(const TableOptions& options);

/// Adds up the movements of SKUs. Its methods only read, and throw sql::Error.
class Summaries {
 public:
  /// REQUIRES: the layout has order tables.
  Summaries(sql::Connection& connection, const Layout& layout);

  /// Fills in the totals of each SKU that has a history, and its quantity as of the same moment.
  /// One with a checkpoint costs the movements since then and at most the live holds, unless its
  /// orders are to be checked.
  void read(sql::Connection& connection, std::span<StockLevel> levels, CheckOrders check) const;

  /// The next SKUs that have movements, in order; none at the end. Each call reads at most a
  /// thousand index entries, however long their histories are.
  std::vector<std::string> moved_after(sql::Connection& connection, const std::string& sku) const;

 private:
  using Skus = std::span<const std::string>;
  using Checkpoints = std::map<std::string, std::int64_t>;  // the id that each has reached

  void add_since_checkpoints(sql::Statement& query, Skus skus,
                             const Checkpoints& checkpoints) const;
  void add_from_start(sql::Statement& query, Skus skus) const;
  void add_every_order(sql::Statement& query, Skus skus) const;

  const sql::Dialect* dialect_;
  OrderTables tables_;
  StockRows rows_;
  std::int64_t live_holds_ = 0;  // when this was constructed; it only chooses between two queries
};

/// Reads the SQL half of stock levels, a page at a time. Throws a stockcas::Error.
class Survey {
 public:
  using Page = std::vector<StockLevel>;
  using Visit = std::function<void(Page)>;
  using Skip = std::function<void(const StockRow&)>;

  explicit Survey(const TableOptions& options);

  /// Visits each of `skus` once or, if there are none, every row. A row whose key is not a valid
  /// SKU goes to `skip` instead.
  void scan(std::span<const std::string> skus, const Visit& visit, const Skip& skip);
  /// Visits the SKUs that have movements but no quantity.
  void scan_rowless(const Visit& visit);
  Page read_sql(std::span<const std::string> skus);

  // Those give only the quantities in SQL. These fill in the rest, as far as the user may read it.

  void read_ledger(Page& page, CheckOrders check);
  void read_rules(Page& page);

 private:
  template <class Query>
  auto query(Query work) {
    return session_.run_with_retries(options_.timeout, work);
  }

  const TableOptions& options_;
  const sql::Database database_ = database_for(options_);
  sql::Session session_{database_, sql::Access::read};
  const sql::Database patient_database_ = patient_database(options_);
  sql::Session patient_session_{patient_database_, sql::Access::read};
  const Layout layout_;
  const StockRows rows_;
  std::optional<Summaries> ledger_;  // if there are order tables that the user may read
};

}  // namespace stockcas::detail
