#include <stockcas/prune.hpp>

#include <algorithm>
#include <map>

#include "ledger/layout.hpp"
#include "ledger/totals.hpp"
#include "sql/lists.hpp"
#include "sql/session.hpp"

namespace stockcas {
namespace detail {
namespace {

/// Orders in one transaction. Sales of their SKUs wait for it.
constexpr std::size_t orders_per_prune = 250;

/// An order, with what decides whether it may be pruned.
struct OldOrder {
  struct Item {
    Quantity units = 0;              // that the order still has
    std::int64_t last_movement = 0;  // the id of the last that moved units
    bool limited = false;            // a per-buyer limit counts those units
  };

  bool held = false;
  bool has_events = false;
  std::int64_t changed_at = 0;
  std::size_t movements = 0;
  std::map<std::string, Item> items;  // by SKU
};
using OldOrders = std::map<std::string, OldOrder>;

/// The latest movement of each SKU on the orders.
std::map<std::string, std::int64_t> last_movements(const OldOrders& orders) {
  std::map<std::string, std::int64_t> last;
  for (const auto& [id, order] : orders) {
    for (const auto& [sku, item] : order.items) last[sku] = std::max(last[sku], item.last_movement);
  }
  return last;
}

template <class Map>
std::vector<std::string> keys_in(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

/// Walks the orders by id, a page at a time. Its methods throw sql::Error, and may be repeated.
class Pruner {
 public:
  Pruner(sql::Connection& connection, const Layout& layout, std::int64_t before,
         const PruneOptions& options)
      : dialect_(&connection.dialect()),
        tables_(*dialect_, layout.options.table_prefix),
        rows_(connection, layout.options),
        options_(options) {
    // A time in the future means all that has happened so far.
    const sql::Result clock = connection.run({"SELECT " + std::string(connection.dialect().clock)});
    before_ = std::min(before, clock.rows.front().number(0).value_or(0) + 1);
    if (options.dry_run) return;
    // This is written first, so that a stock count never trusts a history that has gaps.
    connection.run(
        {.text = "UPDATE " + tables_.settings +
                 " SET pruned_before = ? WHERE pruned_before IS NULL OR pruned_before < ?",
         .values = {before_, before_},
         .commits = true});
  }

  /// False once there are no more pages.
  bool prune_page(sql::Connection& connection) {
    const sql::Result page =
        connection.run({"SELECT id, created_at FROM " + tables_.orders +
                            " WHERE id > ? ORDER BY id LIMIT " + std::to_string(orders_per_prune),
                        {after_}});
    if (page.rows.empty()) return false;
    std::vector<std::string> ids;
    for (const sql::Row& row : page.rows) {
      if (row.number(1) < before_) ids.push_back(row.text(0));
    }

    PruneReport report = report_;
    OldOrders orders = select(connection, ids, report);
    if (!options_.dry_run && !orders.empty()) orders = erase(connection, orders, report);
    if (options_.forget_ids) report.forgotten_ids += orders.size();
    for (const auto& [id, order] : orders) {
      report.orders += order.movements > 0;
      report.movements += order.movements;
    }
    report_ = report;
    after_ = page.rows.back().text(0);
    return true;
  }

  /// Forgets those of the next ids of amends or refunds whose order has been forgotten. Returns the
  /// last id that it looked at, or nothing at the end.
  std::string forget_page(sql::Connection& connection, const char* kind,
                          const std::string& after) const {
    const sql::Result page = connection.run({"SELECT id, content FROM " + tables_.adjustments +
                                                 " WHERE kind = ? AND id > ? ORDER BY id LIMIT " +
                                                 std::to_string(orders_per_prune),
                                             {kind, after}});
    if (page.rows.empty()) return {};
    std::vector<sql::Statement> writes{connection.begin()};
    for (const sql::Row& row : page.rows) {
      const std::string order_id = row.text(1).substr(0, row.text(1).find('\n'));
      writes.push_back({"DELETE FROM " + tables_.adjustments + " WHERE kind = ? AND id = ?" +
                            " AND NOT EXISTS (SELECT 1 FROM " + tables_.orders +
                            " o WHERE o.id = ?)",
                        {kind, row.text(0), order_id}});
    }
    writes.push_back(sql::commit());
    connection.run(writes);
    return page.rows.back().text(0);
  }

  [[nodiscard]] const PruneReport& report() const { return report_; }

 private:
  [[nodiscard]] sql::Statement in(std::span<const std::string> items) const {
    return sql::in(*dialect_, items);
  }

  /// Adds a write to the rows of these orders. Given a list, MySQL may scan a small table, and so
  /// wait for the rows of other orders.
  void add_for(std::vector<sql::Statement>& writes, const std::string& head,
               std::span<const std::string> ids) const {
    if (dialect_ == &sql::mysql_dialect) {
      for (const std::string& id : ids) writes.push_back({head + " = ?", {id}});
    } else {
      writes.emplace_back().append(head).add(in(ids));
    }
  }

  OldOrders read(sql::Connection& connection, std::span<const std::string> ids) const {
    sql::Statement query{
        "SELECT o.id, o.state, o.created_at, m.created_at, m.id, m.sku, m.delta, "};
    query.append(order_change);
    // The limit of a sale that closed before `before_` is as much in the past as its orders are.
    query.append(", (SELECT 1 FROM " + tables_.rules +
                     " r WHERE r.sku = m.sku AND r.per_buyer IS NOT NULL"
                     " AND o.buyer IS NOT NULL AND COALESCE(r.opens, 0) <= o.created_at"
                     " AND (r.closes IS NULL OR r.closes >= ?))",
                 {before_});
    query.append(", (SELECT COUNT(*) FROM " + tables_.events + " e WHERE e.order_id = o.id)");
    query.append(" FROM " + tables_.orders + " o" + tables_.with_movements(*dialect_, {}, true));
    OldOrders orders;
    for (const sql::Row& row : connection.run(query.append(" WHERE o.id").add(in(ids))).rows) {
      OldOrder& order = orders[row.text(0)];
      order.held = row.text(1) == "held";
      order.has_events = row.number(9) > 0;
      order.changed_at =
          std::max({order.changed_at, row.number(2).value_or(0), row.number(3).value_or(0)});
      const auto movement = row.number(4);
      if (!movement) continue;  // it has been pruned, or was cancelled before it arrived

      ++order.movements;
      OldOrder::Item& item = order.items[row.text(5)];
      item.units += row.number(7).value_or(0);
      item.limited = row.number(8).has_value();
      // A confirm is written without the stock row's lock, so no checkpoint may be moved onto it.
      if (row.number(6) != 0) item.last_movement = std::max(item.last_movement, *movement);
    }
    return orders;
  }

  /// Those of `ids` that are to be pruned or forgotten. Old orders that must stay are counted in
  /// `report`.
  OldOrders select(sql::Connection& connection, std::span<const std::string> ids,
                   PruneReport& report) const {
    if (ids.empty()) return {};
    OldOrders orders = read(connection, ids);
    std::erase_if(orders, [&](const auto& entry) {
      const OldOrder& order = entry.second;
      const bool has_stub = order.items.contains("");  // of a confirm; see confirm.cpp
      if (order.held || has_stub || order.changed_at >= before_) return true;
      if (order.movements == 0 && !options_.forget_ids) return true;
      const bool limited = std::ranges::any_of(order.items, [](const auto& item) {
        return item.second.limited && item.second.units > 0;
      });
      report.kept_for_limits += limited;
      report.kept_for_events += !limited && order.has_events;
      return limited || order.has_events;
    });
    return orders;
  }

  /// Makes sure that the checkpoints cover the movements that are about to be deleted.
  void carry_totals(sql::Connection& connection, std::map<std::string, std::int64_t> last) const {
    sql::Statement query{"SELECT sku, through_id FROM " + tables_.totals + " WHERE sku"};
    for (const sql::Row& row : connection.run(query.add(in(keys_in(last)))).rows) {
      if (row.number(1) >= last[row.text(0)]) last.erase(row.text(0));
    }
    for (const auto& [sku, id] : last) {
      roll_totals(connection, tables_, {&sku, 1});        // far enough for the later pages too
      roll_totals_through(connection, tables_, sku, id);  // further only if the row is gone
    }
  }

  /// Prunes the orders that have had no movement since they were `seen`, and returns them.
  OldOrders erase(sql::Connection& connection, const OldOrders& seen, PruneReport& report) const {
    const auto last = last_movements(seen);
    carry_totals(connection, last);

    // A limit changes only under the stock row's lock, and an order under that or its own, so what
    // is read after these locks stays true. Sales wait meanwhile, so this waits for no order's
    // lock, which a shop's transaction may keep for long.
    sql::Statement lock_orders{"SELECT id FROM " + tables_.orders + tables_.by_id + " WHERE id"};
    lock_orders.add(in(keys_in(seen))).append(dialect_->for_update);
    if (!dialect_->for_update.empty()) lock_orders.append(" SKIP LOCKED");
    const std::vector<sql::Result> locked = connection.run(
        std::vector{connection.begin(), rows_.select(keys_in(last), Lock::yes), lock_orders});
    std::vector<std::string> ids;
    for (const sql::Row& row : locked.back().rows) ids.push_back(row.text(0));
    OldOrders orders = select(connection, ids, report);
    std::erase_if(orders, [&](const auto& entry) {
      return entry.second.movements != seen.at(entry.first).movements;
    });

    std::vector<sql::Statement> writes;
    ids = keys_in(orders);
    if (&connection.dialect() == &sql::sqlite_dialect) keep_highest_id(writes, ids);
    const std::string target = tables_.by_order.empty() ? "" : "m ";  // MySQL's form for a hint
    add_for(writes,
            "DELETE " + target + "FROM " + tables_.movements + " AS m" + tables_.by_order +
                " WHERE order_id",
            ids);
    // The row that stays is what refuses a repeat, in release 1.1 too. That release would confirm
    // an expired order late, with no lines and so no units, but never a cancelled one.
    const std::string change =
        options_.forget_ids
            ? "DELETE FROM " + tables_.orders
            : "UPDATE " + tables_.orders +
                  " SET buyer = NULL,"
                  " state = CASE state WHEN 'expired' THEN 'cancelled' ELSE state END";
    add_for(writes, change + " WHERE id", ids);
    writes.push_back(sql::commit());
    connection.run(writes);
    return orders;
  }

  /// SQLite gives a new row the highest id in the table plus one, so deleting the latest movement
  /// would have its id used again. That row is blanked instead, and goes once it is not the latest.
  void keep_highest_id(std::vector<sql::Statement>& writes,
                       std::span<const std::string> ids) const {
    const std::string highest = "(SELECT MAX(id) FROM " + tables_.movements + ")";
    writes.push_back({"DELETE FROM " + tables_.movements + " WHERE sku = '' AND id < " + highest});
    writes.push_back({"UPDATE " + tables_.movements +
                      " SET sku = '', kind = 'seed', order_id = NULL, adjustment_id = NULL,"
                      " delta = 0, balance = 0 WHERE id = " +
                      highest + " AND order_id"});
    writes.back().add(in(ids));
  }

  const sql::Dialect* dialect_;
  OrderTables tables_;
  StockRows rows_;
  PruneOptions options_;
  std::int64_t before_ = 0;
  std::string after_;  // the last id of the page before
  PruneReport report_;
};

}  // namespace
}  // namespace detail

PruneReport prune(const TableOptions& sql, std::chrono::system_clock::time_point before,
                  const PruneOptions& options) {
  const sql::Database database = detail::database_for(sql);
  sql::Session session(database, options.dry_run ? sql::Access::read : sql::Access::write);
  const auto limit = std::chrono::floor<std::chrono::milliseconds>(before.time_since_epoch());
  detail::Pruner pruner = session.run_with_retries(sql.timeout, [&](sql::Connection& connection) {
    const detail::Layout layout = detail::read_layout_with_orders(connection, sql);
    return detail::Pruner(connection, layout, limit.count(), options);
  });
  const auto next_page = [&](sql::Connection& connection) { return pruner.prune_page(connection); };
  while (session.run_with_retries(sql.timeout, next_page)) continue;
  if (!options.forget_ids || options.dry_run) return pruner.report();
  for (const char* kind : {"amend", "refund"}) {
    std::string after;
    const auto forget = [&](auto& connection) {
      return pruner.forget_page(connection, kind, after);
    };
    while (!(after = session.run_with_retries(sql.timeout, forget)).empty()) continue;
  }
  return pruner.report();
}

}  // namespace stockcas
