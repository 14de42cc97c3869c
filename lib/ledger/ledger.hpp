#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <stockcas/orders.hpp>

#include "core/clock.hpp"
#include "ledger/layout.hpp"
#include "ledger/records.hpp"
#include "ledger/stock_rows.hpp"
#include "sql/script.hpp"

namespace stockcas::detail {

/// The most commands in one transaction or probe, and the most overdue holds read at once.
inline constexpr std::size_t max_commands = 256;

/// Inventory's SQL. Its methods throw sql::Error. Thread-safe.
class Ledger {
 public:
  /// Inspects the tables. Throws a stockcas::Error.
  explicit Ledger(const TableOptions& options);

  [[nodiscard]] const sql::Database& database() const { return database_; }
  [[nodiscard]] const OrderTables& tables() const { return tables_; }

  // What the latest reads have shown.

  [[nodiscard]] Settings settings() const { return settings_; }
  /// A time that the database's clock will have reached by `moment`. Nothing if it is too long
  /// since that clock was read.
  [[nodiscard]] std::optional<Time> clock_at(Deadline moment) const;
  /// True, once, after a read has noticed that `max_commands` holds or more are overdue.
  bool take_backlog_notice() const;

  // Reads for a decision (reads.cpp).

  /// Reads without locking, in one round trip.
  Snapshot read(sql::Connection& connection, const Scope& scope) const;
  /// Locks the stock rows and then reads, in one round trip. This begins a transaction, which
  /// `commit` or a rollback must end.
  Snapshot lock_and_read(sql::Connection& connection, const Scope& scope) const;
  /// REQUIRES: the SKUs' rows are locked.
  StringMap<SinceCount> read_since(sql::Connection& connection, std::span<const std::string> skus,
                                   Time moment) const;

  // Writes (writes.cpp and optimistic.cpp).

  /// REQUIRES: `changes` were decided on what `lock_and_read` returned on this connection.
  /// With no changes, it still waits until a synchronous standby has all that was read.
  void commit(sql::Connection& connection, const Changes& changes) const;

  /// False for SQLite, which has no round trips to save.
  [[nodiscard]] bool can_commit_optimistically() const;
  /// Locks, checks `assumptions`, writes and commits, all in one round trip. Returns the clock and
  /// the stock that it found under the locks. If an assumption was wrong, it writes nothing, and
  /// either returns nothing or throws.
  std::optional<Snapshot> commit_if(sql::Connection& connection, const Assumptions& assumptions,
                                    const Changes& changes) const;

  void acknowledge(sql::Connection& connection, std::span<const std::int64_t> event_ids) const;

  // Confirms in the shop's own transaction (confirm.cpp).

  [[nodiscard]] std::vector<std::string> confirm_sql() const;
  /// Writes what a page of them have left to us, in a transaction of its own. True if there may be
  /// more.
  bool complete_confirms(sql::Connection& connection) const;

  // Look-ups (lookups.cpp).

  StringMap<Quantity> stock(sql::Connection& connection, std::span<const std::string> skus,
                            Lock lock = Lock::no) const;
  StringMap<StoredOrder> orders(sql::Connection& connection,
                                std::span<const std::string> ids) const;
  std::vector<OrderRecord> list_orders(sql::Connection& connection,
                                       const OrderFilter& filter) const;
  Rules rules(sql::Connection& connection, const std::string& sku) const;
  std::vector<Movement> history(sql::Connection& connection, const std::string& sku,
                                std::int64_t after, std::size_t limit) const;
  std::vector<Event> events(sql::Connection& connection, std::size_t limit) const;
  /// The holds that have been overdue longest, but for the orders in `except`.
  std::vector<OrderSku> overdue(sql::Connection& connection, std::vector<std::string> except) const;
  /// Every SKU in a hold that had run out by `time`.
  std::vector<std::string> overdue_skus(sql::Connection& connection, Time time) const;

 private:
  Ledger(const TableOptions& options, const Layout& layout);

  [[nodiscard]] const sql::Dialect& dialect() const { return database_.dialect(); }

  /// Begins a transaction, and reads `stock` under its row locks.
  void add_lock(sql::Script& script, sql::Connection& connection, std::span<const std::string> skus,
                StringMap<Quantity>& stock) const;

  // Each of these adds one read to a script.
  void add_stock(sql::Script& script, std::span<const std::string> skus, Lock lock,
                 StringMap<Quantity>& stock) const;
  void add_rules(sql::Script& script, std::span<const std::string> skus,
                 StringMap<Rules>& rules) const;
  void add_orders(sql::Script& script, std::span<const std::string> ids,
                  StringMap<StoredOrder>& orders) const;
  void add_earlier_orders(sql::Script& script, const Scope& scope, const StringMap<Rules>& rules,
                          StringMap<StoredOrder>& orders) const;
  void add_overdue(sql::Script& script, const Scope& scope, std::vector<OrderSku>& overdue) const;
  void add_settings(sql::Script& script, Snapshot& snapshot) const;
  void add_backlog_check(sql::Script& script) const;

  /// Runs `script`, and with it the reads of everything in `scope` but the stock.
  void read_rest(sql::Connection& connection, sql::Script& script, const Scope& scope,
                 Snapshot& snapshot) const;
  /// A query for the `id`, `order_id` and `created_at` of the confirms that are not complete.
  [[nodiscard]] std::string select_stubs() const;
  [[nodiscard]] std::string schema_is_ours() const;
  void saw_clock(Time now) const;

  [[nodiscard]] sql::Statement assumptions_check(const Assumptions& assumptions) const;
  void add_postgres_writes(sql::Script& script, const Assumptions& assumptions,
                           const Changes& changes, const sql::Script::ReadRow& read_clock) const;
  void add_mysql_writes(sql::Script& script, const Assumptions& assumptions, const Changes& changes,
                        const sql::Script::ReadRow& read_clock) const;
  [[nodiscard]] std::vector<sql::Statement> updates(const Changes& changes) const;

  sql::Database database_;
  StockRows rows_;
  OrderTables tables_;

  mutable std::atomic<Settings> settings_;
  mutable std::atomic<Time::duration> clock_offset_{};  // the database's clock, less ours
  mutable std::atomic<Deadline> clock_good_until_{};
  mutable std::atomic<Deadline> next_backlog_check_{};
  mutable std::atomic<bool> backlog_noticed_{false};
};

}  // namespace stockcas::detail
