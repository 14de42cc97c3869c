#include <stockcas/prune.hpp>

#include <algorithm>
#include <map>

#include "ledger/survey.hpp"

namespace stockcas {
namespace detail {
namespace {

/// Orders in one transaction. Sales of their SKUs wait for it.
constexpr std::size_t orders_per_prune = 250;

/// An order, with what decides whether it may be pruned.
struct OldOrder {
  bool in_use = false;  // it has changed lately, or has units that `audit` must go on reporting
  bool has_events = false;
  Quantity limited_units = 0;  // that a per-buyer limit counts
  std::size_t movements = 0;
  Positions last_movements;  // that moved units
};
using OldOrders = std::map<std::string, OldOrder>;

template <class Map>
std::vector<std::string> keys_in(const Map& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& entry : map) keys.push_back(entry.first);
  return keys;
}

/// Its methods work on one page each, throw sql::Error, and may be repeated.
class Pruner {
 public:
  Pruner(sql::Connection& connection, const Layout& layout, Time before,
         const PruneOptions& options)
      : dialect_(&connection.dialect()),
        tables_(*dialect_, layout.options.table_prefix),
        rows_(connection, layout.options),
        options_(options) {
    // A time in the future means all that has happened so far.
    const sql::Result clock = connection.run({"SELECT " + std::string(dialect_->clock) + " + 1"});
    before_ = std::min(stored(before), stored(time_at(clock.rows.front(), 0)));
    if (options.dry_run) return;
    // This is written first, so that a stock count never trusts a history that has gaps.
    connection.run(
        {.text = "UPDATE " + tables_.settings +
                 " SET pruned_before = ? WHERE pruned_before IS NULL OR pruned_before < ?",
         .values = {before_, before_},
         .commits = true});
  }

  /// Prunes among the orders that follow the id `after`. Returns the last id that it looked at, or
  /// nothing at the end.
  std::string prune_page(sql::Connection& connection, const std::string& after) {
    const sql::Result page = connection.run(
        {"SELECT id FROM " + tables_.orders + " WHERE id > ?" + one_page(), {after}});
    if (page.rows.empty()) return {};
    PruneReport report = report_;
    OldOrders orders = select(connection, page, report);
    if (!options_.dry_run && !orders.empty()) orders = erase(connection, orders, report);
    if (options_.forget_ids) report.forgotten_ids += orders.size();
    for (const auto& [id, order] : orders) {
      report.orders += order.movements > 0;
      report.movements += order.movements;
    }
    report_ = report;
    return page.rows.back().text(0);
  }

  /// Likewise forgets the ids of amends or refunds whose order has been forgotten.
  std::string forget_page(sql::Connection& connection, const char* kind,
                          const std::string& after) const {
    const sql::Result page = connection.run({"SELECT id, content FROM " + tables_.adjustments +
                                                 " WHERE kind = ? AND id > ?" + one_page(),
                                             {kind, after}});
    if (page.rows.empty()) return {};
    const std::string forget = "DELETE FROM " + tables_.adjustments + " WHERE kind = ? AND id = ?" +
                               " AND NOT EXISTS (SELECT 1 FROM " + tables_.orders +
                               " o WHERE o.id = ?)";
    std::vector<sql::Statement> writes{connection.begin()};
    for (const sql::Row& row : page.rows) {
      const std::string order_id = row.text(1).substr(0, row.text(1).find('\n'));
      writes.push_back({forget, {kind, row.text(0), order_id}});
    }
    writes.push_back(sql::commit());
    connection.run(writes);
    return page.rows.back().text(0);
  }

  [[nodiscard]] const PruneReport& report() const { return report_; }

 private:
  static std::string one_page() { return " ORDER BY id LIMIT " + std::to_string(orders_per_prune); }

  /// Those of the orders in `ids` that are to be pruned or forgotten. Old orders that must stay are
  /// counted in `report`.
  OldOrders select(sql::Connection& connection, const sql::Result& ids, PruneReport& report) const {
    sql::Statement query{"SELECT o.id, m.id, m.sku, m.delta, CASE WHEN COALESCE("};
    query.append(committed_by).append(", m.created_at) >= ?", {before_});
    // Units that went back to a missing row are stranded until the SKU has a balance again.
    query.append(" OR m.balance IS NULL AND m.delta > 0 AND NOT EXISTS (SELECT 1 FROM ");
    query.append(tables_.movements + " n" + tables_.by_sku);
    query.append(" WHERE n.sku = m.sku AND n.id > m.id AND n.balance IS NOT NULL) THEN 1 END");
    query.append(", (SELECT COUNT(*) FROM " + tables_.events + " e WHERE e.order_id = o.id)");
    // The limit of a sale that closed before `before_` is as much in the past as its orders are.
    query.append(", (SELECT " + std::string(order_change) + " FROM " + tables_.rules +
                     " r WHERE r.sku = m.sku AND r.per_buyer IS NOT NULL"
                     " AND o.buyer IS NOT NULL AND COALESCE(r.opens, 0) <= o.created_at"
                     " AND (r.closes IS NULL OR r.closes >= ?))",
                 {before_});
    query.append(" FROM " + tables_.orders + " o" + tables_.by_id);
    query.append(tables_.with_movements(*dialect_, {}, true));
    // A stub stays until it has been completed (see confirm.cpp).
    query.append(" WHERE o.state <> 'held' AND COALESCE(o.expires_at, 0) >= 0");
    query.append(" AND o.created_at < ? AND o.id", {before_})
        .add(sql::in(*dialect_, texts_in(ids)));

    OldOrders orders;
    for (const sql::Row& row : connection.run(query).rows) {
      OldOrder& order = orders[row.text(0)];
      order.in_use |= row.number(4) > 0;
      order.has_events = row.number(5) > 0;
      order.limited_units += row.number(6).value_or(0);
      order.movements += row.number(1).has_value();  // none if pruned, or cancelled in advance
      // A confirm is written without the stock row's lock, so no checkpoint may be moved onto it.
      if (row.number(3).value_or(0) == 0) continue;
      std::int64_t& last = order.last_movements[row.text(2)];
      last = std::max(last, row.number(1).value_or(0));
    }
    std::erase_if(orders, [&](const auto& entry) {
      const OldOrder& order = entry.second;
      if (order.in_use || (order.movements == 0 && !options_.forget_ids)) return true;
      const bool limited = order.limited_units > 0;
      report.kept_for_limits += limited;
      report.kept_for_events += !limited && order.has_events;
      return limited || order.has_events;
    });
    return orders;
  }

  /// Prunes the orders that have had no movement since they were `seen`, and returns them.
  OldOrders erase(sql::Connection& connection, const OldOrders& seen, PruneReport& report) const {
    // The checkpoints must cover the movements that are about to be deleted.
    Positions last;
    for (const auto& entry : seen) {
      for (const auto& [sku, id] : entry.second.last_movements) last[sku] = std::max(last[sku], id);
    }
    for (const auto& [sku, id] : last) roll_totals_through(connection, tables_, sku, id);

    // A limit changes only under the stock row's lock, and an order under that or its own, so what
    // is read after these locks stays true. Sales wait meanwhile, so this waits for no order's
    // lock, which a shop's transaction may keep for long.
    sql::Statement lock_orders{"SELECT id FROM " + tables_.orders + tables_.by_id + " WHERE id"};
    lock_orders.add(sql::in(*dialect_, keys_in(seen))).append(dialect_->for_update);
    if (!dialect_->for_update.empty()) lock_orders.append(" SKIP LOCKED");
    const std::vector<sql::Result> locked = connection.run(
        std::vector{connection.begin(), rows_.select(keys_in(last), Lock::yes), lock_orders});
    OldOrders orders = select(connection, locked.back(), report);
    std::erase_if(orders, [&](const auto& entry) {
      return entry.second.movements != seen.at(entry.first).movements;
    });
    connection.run(deletes_for(keys_in(orders)));
    return orders;
  }

  /// The statements that prune these orders, and commit.
  [[nodiscard]] std::vector<sql::Statement> deletes_for(std::span<const std::string> ids) const {
    std::vector<sql::Statement> writes;
    const bool mysql = dialect_ == &sql::mysql_dialect;
    const auto for_ids = [&](const std::string& head) {
      // Given a list, MySQL may scan a small table, and so wait for the rows of other orders.
      if (!mysql) return writes.push_back(sql::Statement{head}.add(sql::in(*dialect_, ids)));
      for (const std::string& id : ids) writes.push_back({head + " = ?", {id}});
    };
    // SQLite gives a new row the highest id in the table plus one, so deleting the latest movement
    // would have its id used again. That row is blanked instead, and goes once it is not the
    // latest.
    if (dialect_ == &sql::sqlite_dialect) {
      const std::string latest = "(SELECT MAX(id) FROM " + tables_.movements + ")";
      writes.push_back({"DELETE FROM " + tables_.movements + " WHERE sku = '' AND id < " + latest});
      for_ids("UPDATE " + tables_.movements +
              " SET sku = '', kind = 'seed', order_id = NULL, adjustment_id = NULL,"
              " delta = 0, balance = 0 WHERE id = " +
              latest + " AND order_id");
    }
    const std::string erase = mysql ? "DELETE m FROM " : "DELETE FROM ";  // its form for a hint
    for_ids(erase + tables_.movements + " AS m" + tables_.by_order + " WHERE order_id");
    // The row that stays is what refuses a repeat, in release 1.1 too. That release would confirm
    // an expired order late, with no lines and so no units, but never a cancelled one.
    const std::string keep_id =
        "UPDATE " + tables_.orders + " SET buyer = NULL," +
        " state = CASE state WHEN 'expired' THEN 'cancelled' ELSE state END";
    for_ids((options_.forget_ids ? "DELETE FROM " + tables_.orders : keep_id) + " WHERE id");
    writes.push_back(sql::commit());
    return writes;
  }

  const sql::Dialect* dialect_;
  OrderTables tables_;
  StockRows rows_;
  PruneOptions options_;
  sql::Value before_;
  PruneReport report_;
};

}  // namespace
}  // namespace detail

PruneReport prune(const TableOptions& sql, std::chrono::system_clock::time_point before,
                  const PruneOptions& options) {
  const sql::Database database = detail::database_for(sql);
  sql::Session session(database, options.dry_run ? sql::Access::read : sql::Access::write);
  detail::Pruner pruner = session.run_with_retries(sql.timeout, [&](sql::Connection& connection) {
    const detail::Layout layout = detail::read_layout_with_orders(connection, sql);
    return detail::Pruner(connection, layout, before, options);
  });
  std::string after;
  const auto walk = [&](auto do_page) {
    while (!(after = session.run_with_retries(sql.timeout, do_page)).empty()) continue;
  };
  walk([&](sql::Connection& connection) { return pruner.prune_page(connection, after); });
  if (!options.forget_ids || options.dry_run) return pruner.report();
  for (const char* kind : {"amend", "refund"}) {
    walk([&](sql::Connection& connection) { return pruner.forget_page(connection, kind, after); });
  }
  return pruner.report();
}

}  // namespace stockcas
