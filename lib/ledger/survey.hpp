#pragma once

// Adding up the movements of SKUs, for `show`, `audit` and a count. The functions throw sql::Error.
//
// The totals table holds a checkpoint for each SKU with a long or a pruned history: what its
// movements add up to, through one movement id. A reader adds only the movements after that id.
//
// A checkpoint needs no lock. A SKU's movements are written under its stock row's lock, so once one
// of them is visible, all with lower ids are. The exception is a movement with no balance: a
// confirm, or one written while the row was gone. A checkpoint is not moved onto a recent one.

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/audit.hpp>

#include "ledger/layout.hpp"
#include "ledger/records.hpp"
#include "sql/connection.hpp"

namespace stockcas::detail {

enum class CheckOrders : bool { no, yes };

/// The database with a long I/O timeout, for a query that adds up a whole history. The server says
/// nothing meanwhile.
inline sql::Database patient_database(const TableOptions& options) {
  return {options.database, std::max(options.io_timeout, std::chrono::milliseconds(600'000))};
}

/// What the movement `m` adds to the quantity in the stock row.
inline constexpr std::string_view stock_change =
    "CASE WHEN m.balance IS NULL THEN 0 ELSE m.delta END";
/// What it adds to the units that orders hold or own. A write-off names the order that was
/// refunded, but is not part of it.
inline constexpr std::string_view order_change =
    "CASE WHEN m.order_id IS NULL OR m.kind = 'write_off' THEN 0 ELSE -m.delta END";
/// If it is a shop's confirm, the time by which that had committed (see confirm.cpp).
inline constexpr std::string_view committed_by =
    "CAST(CASE WHEN m.kind = 'confirm' THEN m.adjustment_id END AS DECIMAL(19))";

/// Until a rollback, all reads see the same moment, so that no sale falls between two numbers.
void begin_snapshot(sql::Connection& connection);

/// A FROM clause for the movements `m` of each SKU that follow its id in `reached`, if it has one.
/// " AND ..." may be added. REQUIRES: from 1 to `page_size` SKUs.
sql::Statement movements_of(const OrderTables& tables, Skus skus,
                            StringMap<std::int64_t> reached = {});

/// A query for the `sku` and `units` of all live holds. It reads no other order.
std::string select_held_units(const OrderTables& tables);

/// Gives `held` and `unbalanced_orders`. It costs the SKUs' movements or all the live holds,
/// whichever are fewer, unless the orders are to be checked.
StringMap<LedgerTotals> read_holds(sql::Connection& connection, const OrderTables& tables,
                                   Skus skus, CheckOrders check);

/// Brings the checkpoints of `skus` up to their latest movements with a balance. It uses short
/// transactions of its own, and is safe from many processes at once.
void roll_totals(sql::Connection& connection, const OrderTables& tables, Skus skus);

/// Reads the SQL half of stock levels, a page at a time. Throws a stockcas::Error.
class Survey {
 public:
  using Page = std::vector<StockLevel>;
  using Visit = std::function<void(Page)>;
  using Skip = std::function<void(const StockRow&)>;

  explicit Survey(const TableOptions& options);

  /// Visits each of `skus` once or, if there are none, every row. A row whose key is not a valid
  /// SKU goes to `skip` instead.
  void scan(Skus skus, const Visit& visit, const Skip& skip);
  /// Visits the SKUs that have movements but no quantity.
  void scan_rowless(const Visit& visit);
  Page read_sql(Skus skus);

  // Those give only the quantities in SQL. These fill in the rest, as far as the user may read it.

  void read_ledger(Page& page, CheckOrders check);
  void read_rules(Page& page);

  /// Fills in the totals and the quantity of each SKU that has a history. REQUIRES: a snapshot.
  void read_totals(sql::Connection& connection, Page& page, CheckOrders check) const;
  /// The next SKUs that have movements, in order; none at the end. It reads at most a page of index
  /// entries, however long their histories are.
  [[nodiscard]] sql::Statement select_moved_after(const std::string& sku) const;

 private:
  template <class Query>
  auto query(Query work) {
    return session_.run_with_retries(options_.timeout, work);
  }
  sql::Result run(const sql::Statement& statement) {
    return query([&](sql::Connection& connection) { return connection.run(statement); });
  }

  const TableOptions& options_;
  const sql::Database database_ = database_for(options_);
  sql::Session session_{database_, sql::Access::read};
  const sql::Database patient_database_ = patient_database(options_);
  sql::Session patient_session_{patient_database_, sql::Access::read};
  const Layout layout_;
  const StockRows rows_;
  const OrderTables tables_{database_.dialect(), options_.table_prefix};
};

}  // namespace stockcas::detail
