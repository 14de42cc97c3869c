#pragma once

#include <functional>
#include <span>
#include <vector>

#include <stockcas/audit.hpp>

#include "ledger/src/layout.hpp"
#include "sql/src/session.hpp"
#include "table/src/tables.hpp"

namespace stockcas::detail {

/// SKUs in one SQL statement, and in one cache round trip.
inline constexpr std::size_t page_size = 1000;

template <class Item, class Visit>
void in_pages(std::span<Item> items, Visit visit) {
  for (std::size_t first = 0; first < items.size(); first += page_size) {
    visit(items.subspan(first, std::min(page_size, items.size() - first)));
  }
}

/// Reads stock levels a page at a time. Throws a stockcas::Error.
class Survey {
 public:
  using Page = std::vector<StockLevel>;
  using Visit = std::function<void(Page)>;
  using Skip = std::function<void(const StockRow&)>;

  Survey(const TableOptions& options, Counter& counter);

  /// Visits `skus` or, if there are none, every row. A row whose key is not a valid SKU goes to
  /// `skip` instead.
  void scan(std::span<const std::string> skus, const Visit& visit, const Skip& skip);
  /// The same, with only the quantities in SQL filled in.
  void scan_sql(std::span<const std::string> skus, const Visit& visit, const Skip& skip);

  Page read_sql(std::span<const std::string> skus);
  void read_cache(Page& page);

 private:
  void read_ledger(Page& page);
  sql::Result query(sql::Session& session, const sql::Statement& statement);
  bool has_movements();

  const TableOptions& options_;
  Counter& counter_;
  const sql::Database database_;
  const StockRows rows_;
  const OrderTables tables_;
  sql::Session session_;
  const bool has_movements_;

  // Adding up a long history takes a while, and the server says nothing meanwhile.
  const sql::Database patient_database_{
      options_.database,
      std::max<std::chrono::milliseconds>(options_.io_timeout, std::chrono::minutes(10))};
  sql::Session patient_session_{patient_database_, sql::Access::read};
};

}  // namespace stockcas::detail
