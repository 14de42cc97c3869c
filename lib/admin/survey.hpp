#pragma once

#include <functional>
#include <span>
#include <vector>

#include <stockcas/audit.hpp>

#include "ledger/summary.hpp"
#include "sql/session.hpp"

namespace stockcas::detail {

/// Whether orders still have units of a SKU, or have given some back, that has no stock in SQL.
inline bool is_orphaned(const StockLevel& level) {
  return !level.sql && level.ledger && (level.ledger->held > 0 || level.ledger->stranded > 0);
}

/// Reads stock levels a page at a time. Throws a stockcas::Error.
class Survey {
 public:
  using Page = std::vector<StockLevel>;
  using Visit = std::function<void(Page)>;
  using Skip = std::function<void(const StockRow&)>;

  Survey(const TableOptions& options, Counter& counter);

  /// `show` also reads the rules. `audit` checks every order instead, and keeps the quantity that
  /// was read before the cache, where the others take the one that adds up with the totals.
  enum class Purpose { show, audit, orphans };

  /// Visits each of `skus` once or, if there are none, every row. A row whose key is not a valid
  /// SKU goes to `skip` instead.
  void scan(Purpose purpose, std::span<const std::string> skus, const Visit& visit,
            const Skip& skip);
  /// The same, with only the quantities in SQL filled in.
  void scan_sql(std::span<const std::string> skus, const Visit& visit, const Skip& skip);
  /// Visits the SKUs that are orphaned and have no row, so that no scan of the rows finds them.
  void scan_orphans(const Visit& visit);

  Page read_sql(std::span<const std::string> skus);
  void read_cache(Page& page);

 private:
  template <class Query>
  auto query(Query work) {
    return session_.run_with_retries(options_.timeout, work);
  }
  /// Nothing if there are no order tables for this stock table, or the user may not read them.
  std::optional<Summaries> open_ledger();
  StringMap<std::optional<Quantity>> read_rows(std::span<const std::string> skus);
  /// Fills in what the order tables say.
  void add_ledger(const Summaries& ledger, Page& page, Purpose purpose);

  const TableOptions& options_;
  Counter& counter_;
  const sql::Database database_;
  const StockRows rows_;
  sql::Session session_{database_, sql::Access::read};
  const sql::Database patient_database_ = patient_database(options_);
  sql::Session patient_session_{patient_database_, sql::Access::read};
};

}  // namespace stockcas::detail
