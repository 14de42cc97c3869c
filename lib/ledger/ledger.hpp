#pragma once

#include <atomic>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <stockcas/orders.hpp>

#include "core/clock.hpp"
#include "ledger/layout.hpp"
#include "ledger/records.hpp"
#include "ledger/stock_rows.hpp"
#include "sql/connection.hpp"

namespace stockcas::detail {

/// New rows for one table.
struct Insert {
  std::string table;
  sql::Fields fields;
  sql::Rows rows{};

  /// "table (field, ...)"
  [[nodiscard]] std::string into() const;
};

/// The orders, movements and events in `changes`. Tables that get no rows are left out.
std::vector<Insert> inserts(const OrderTables& tables, const Changes& changes);
/// The changes to the rows of existing orders.
sql::Script order_updates(const OrderTables& tables, const Changes& changes);
/// Adds one to the revivals (see optimistic.cpp). All SKUs share that row, so write it last.
sql::Statement count_revival(const OrderTables& tables);

StringMap<Rules> read_rules(sql::Connection& connection, const OrderTables& tables, Skus skus);
Time read_clock(sql::Connection& connection);

/// The most commands in one transaction or probe, and the most overdue holds read at once.
inline constexpr std::size_t max_commands = 256;

/// Inventory's SQL. Its methods throw sql::Error. Thread-safe.
class Ledger {
 public:
  /// Inspects the tables. Throws a stockcas::Error.
  explicit Ledger(const TableOptions& options);

  [[nodiscard]] const sql::Database& database() const { return database_; }
  [[nodiscard]] const StockRows& rows() const { return rows_; }
  [[nodiscard]] const OrderTables& tables() const { return tables_; }

  // What the latest reads have shown.

  [[nodiscard]] Settings settings() const { return {events_, revivals_}; }
  /// A time that the database's clock will have reached by `moment`. Nothing if it is too long
  /// since that clock was read.
  [[nodiscard]] std::optional<Time> clock_at(Deadline moment) const;
  /// True, once, after a read has noticed that `max_commands` holds or more are overdue.
  bool take_backlog_notice() const { return backlog_noticed_.exchange(false); }

  // Reads for a decision (ledger.cpp).

  /// Reads without locking, in one round trip.
  Snapshot read(sql::Connection& connection, const Scope& scope) const;
  /// Locks the stock rows, and those of the orders that are free, and then reads, in one round
  /// trip. This begins a transaction, which `commit` or a rollback must end.
  Snapshot lock_and_read(sql::Connection& connection, const Scope& scope) const;
  /// Those of the orders whose rows somebody else has locked. It waits for none.
  std::set<std::string> busy_orders(sql::Connection& connection, OrderIds ids) const;

  // Reads for a count (books.cpp).

  /// Takes no lock. REQUIRES: no transaction is open, and `moment` has passed.
  Books read_books(sql::Connection& connection, Skus skus, Time moment,
                   std::optional<Time> pruned_before) const;
  /// Adds what has been written since `read_books`. REQUIRES: the SKUs' rows are locked.
  void update_books(sql::Connection& connection, Skus skus, Books& books) const;

  // Writes (writes.cpp and optimistic.cpp).

  /// REQUIRES: `changes` were decided on what `lock_and_read` returned on this connection.
  /// With no changes, it still waits until a synchronous standby has all that was read.
  void commit(sql::Connection& connection, const Changes& changes) const;
  /// The same writes, with no COMMIT.
  [[nodiscard]] sql::Script statements_for(const Changes& changes) const;

  /// False for SQLite, which has no round trips to save.
  [[nodiscard]] bool can_commit_optimistically() const {
    return &dialect() != &sql::sqlite_dialect;
  }
  /// Locks, writes, checks and commits, all in one round trip. `changes` were decided on a guess,
  /// which they turned into `after`. That is then given the true clock, and keeps only the stock
  /// that has changed. False, with nothing written, if the guess was too far off: the clock is past
  /// `latest`, a row has had fewer than `least` units, or a rule or a hold stands in the way.
  bool commit_if(sql::Connection& connection, const Changes& changes, Snapshot& after, Time latest,
                 Quantity least) const;

  void acknowledge(sql::Connection& connection, std::span<const std::int64_t> event_ids) const;

  // Confirms in the shop's own transaction (confirm.cpp).

  [[nodiscard]] std::vector<std::string> confirm_sql() const;
  /// Writes what a page of them have left to us, in a transaction of its own. True if there may be
  /// more. Those that another process is completing are waited for or, `if_free`, left to it.
  bool complete_confirms(sql::Connection& connection, Lock lock = Lock::yes) const;

  // Look-ups (ledger.cpp).

  StringMap<StoredOrder> orders(sql::Connection& connection, OrderIds ids) const;
  std::vector<OrderRecord> list_orders(sql::Connection& connection,
                                       const OrderFilter& filter) const;
  std::vector<Movement> history(sql::Connection& connection, const std::string& sku,
                                std::int64_t after, std::size_t limit) const;
  std::vector<Event> events(sql::Connection& connection, std::size_t limit) const;
  /// The holds that have been overdue longest, but for the orders in `except`. They are on any of
  /// `skus`, unless that is empty.
  std::vector<OrderSku> overdue(sql::Connection& connection, OrderIds except, Skus skus = {}) const;
  /// Every SKU in a hold that ran out between these times.
  std::vector<std::string> overdue_skus(sql::Connection& connection, Time from, Time to) const;

 private:
  Ledger(const TableOptions& options, const Layout& layout);

  [[nodiscard]] const sql::Dialect& dialect() const { return database_.dialect(); }

  /// Goes before the statement that locks the rows of `skus`.
  void add_lock_wait(sql::Script& script, Skus skus) const;
  void add_notices(sql::Script& script) const;

  /// Runs `script`, and with it the reads of everything in `scope` but the stock.
  void read_rest(sql::Connection& connection, sql::Script& script, const Scope& scope,
                 Snapshot& snapshot) const;
  /// Completes them all, unless this user or server cannot write.
  void complete_confirms_if_allowed(sql::Connection& connection) const;
  void saw_clock(Time now) const;

  sql::Database database_;
  StockRows rows_;
  OrderTables tables_;

  mutable std::atomic<bool> events_;
  mutable std::atomic<std::int64_t> revivals_{0};
  mutable std::atomic<Time::duration> clock_offset_{};  // the database's clock, less ours
  mutable std::atomic<Deadline> clock_good_until_{};
  mutable std::atomic<Deadline> next_notices_{};
  mutable std::atomic<bool> backlog_noticed_{false};
};

}  // namespace stockcas::detail
