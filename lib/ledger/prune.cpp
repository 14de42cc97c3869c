#include <stockcas/prune.hpp>

#include <algorithm>

#include "ledger/ledger.hpp"
#include "ledger/survey.hpp"

namespace stockcas {
namespace detail {
namespace {

/// The orders in one transaction.
constexpr std::string_view one_page = " ORDER BY id LIMIT 250";

/// Its methods throw sql::Error, and may be repeated.
class Pruner {
 public:
  Pruner(OrderTables tables, PruneOptions options)
      : tables_(std::move(tables)), options_(options) {}

  void begin(sql::Connection& connection, Time before) {
    // A time in the future means all that has happened so far.
    before_ = stored(std::min(before, read_clock(connection) + std::chrono::milliseconds(1)));
    if (options_.dry_run) return;
    // This is written first, so that a stock count never trusts a history that has gaps.
    sql::Statement note{.text = "UPDATE " + tables_.settings, .commits = true};
    note.append(" SET pruned_before = ? WHERE COALESCE(pruned_before, 0) < ?", {before_, before_});
    connection.run(note);
  }

  /// Prunes a page of the orders that follow the id `after`. Returns the last id that it looked at,
  /// or nothing at the end.
  std::string prune_page(sql::Connection& connection, const std::string& after) {
    sql::Statement next{"SELECT id FROM " + tables_.orders + " WHERE id > ?", {after}};
    const std::vector<std::string> page = texts_in(connection.run(next.append(one_page)));
    if (page.empty()) return {};

    PruneReport sums = report;
    std::vector<std::string> ids;
    const sql::Statement query = verdicts(options_.dry_run ? page : lock(connection, page));
    for (const sql::Row& row : connection.run(query).rows) {
      const auto movements = static_cast<std::size_t>(row.number(1).value_or(0));
      if (row.number(2) > 0) {
        ++sums.kept_for_limits;
      } else if (row.number(3) > 0) {
        ++sums.kept_for_events;
      } else {
        ids.push_back(row.text(0));
        sums.orders += movements > 0;
        sums.movements += movements;
        sums.forgotten_ids += options_.forget_ids;
      }
    }
    if (!options_.dry_run) erase(connection, ids);
    report = sums;
    return page.back();
  }

  /// Likewise forgets the ids of amends or refunds whose order has been forgotten.
  std::string forget_page(sql::Connection& connection, const char* kind,
                          const std::string& after) const {
    const std::string from = " FROM " + tables_.adjustments + " WHERE kind = ? AND id";
    sql::Statement next{"SELECT id, content" + from + " > ?", {kind, after}};
    const sql::Result page = connection.run(next.append(one_page));
    if (page.rows.empty()) return {};
    const std::string forget =
        "DELETE" + from + " = ? AND NOT EXISTS (SELECT 1 FROM " + tables_.orders + " WHERE id = ?)";
    sql::Script writes{connection.begin()};
    for (const sql::Row& row : page.rows) {
      const std::string order_id = row.text(1).substr(0, row.text(1).find('\n'));
      writes.push_back({forget, {kind, row.text(0), order_id}});
    }
    writes.push_back(sql::commit());
    connection.run(writes);
    return page.rows.back().text(0);
  }

  PruneReport report;

 private:
  /// A FROM clause for the old orders `o` among `ids` that have something to delete, with their
  /// movements `m`. A stub stays until it has been completed (see confirm.cpp).
  [[nodiscard]] sql::Statement old_orders(OrderIds ids) const {
    sql::Statement from{" FROM " + tables_.orders + " o" + tables_.by_id};
    from.append(tables_.with_movements({}, options_.forget_ids));
    from.append(" WHERE o.state <> 'held' AND COALESCE(o.expires_at, 0) >= 0");
    return from.append(" AND o.created_at < ? AND o.id", {before_})
        .add(sql::in(tables_.dialect, ids));
  }

  /// Moves the checkpoints past the old orders among `ids`, begins a transaction, and returns those
  /// that it could lock. An order changes only under that lock, which a shop may keep for long.
  std::vector<std::string> lock(sql::Connection& connection, OrderIds ids) const {
    const auto distinct = [&](const std::string& column) {
      sql::Statement query = sql::Statement{"SELECT DISTINCT " + column}.add(old_orders(ids));
      return texts_in(connection.run(query.append(" AND " + column + " IS NOT NULL")));
    };
    roll_totals(connection, tables_, distinct("m.sku"));
    const sql::Statement query = tables_.lock_orders(distinct("o.id"), Lock::if_free);
    return texts_in(connection.run(sql::Script{connection.begin(), query}).back());
  }

  /// For each of the orders that has not changed lately: its id, its number of movements, its units
  /// that a per-buyer limit counts, and its number of events.
  [[nodiscard]] sql::Statement verdicts(OrderIds ids) const {
    // The limit of a sale that closed before `before_` is as much in the past as its orders are.
    sql::Statement query{"SELECT o.id, COUNT(m.id), SUM("};
    query.append(order_change).append(" * (SELECT 1 FROM " + tables_.rules);
    query.append(" r WHERE r.sku = m.sku AND r.per_buyer IS NOT NULL AND o.buyer IS NOT NULL");
    query.append(" AND COALESCE(r.opens, 0) <= o.created_at");
    query.append(" AND (r.closes IS NULL OR r.closes >= ?))),", {before_});
    query.append(" (SELECT COUNT(*) FROM " + tables_.events + " e WHERE e.order_id = o.id)");
    query.add(old_orders(ids)).append(" GROUP BY o.id HAVING COUNT(CASE WHEN COALESCE(");
    query.append(committed_by).append(", m.created_at) >= ?", {before_});
    // Units that went back to a missing row are stranded until the SKU has a balance again.
    query.append(" OR m.balance IS NULL AND m.delta > 0 AND NOT EXISTS (SELECT 1 FROM ");
    query.append(tables_.movements + " n" + tables_.by_sku);
    query.append(" WHERE n.sku = m.sku AND n.id > m.id AND n.balance IS NOT NULL)");
    if (!options_.dry_run) {  // a movement may have committed since the checkpoints were moved
      query.append(" OR m.delta <> 0 AND m.id > COALESCE((SELECT t.through_id FROM ");
      query.append(tables_.totals + " t WHERE t.sku = m.sku), 0)");
    }
    return query.append(" THEN 1 END) = 0");
  }

  /// Prunes these orders, and commits.
  void erase(sql::Connection& connection, OrderIds ids) const {
    sql::Script writes;
    // Given a list, MySQL may scan a small table, and so wait for the rows of other orders.
    const auto for_ids = [&](const std::string& head) {
      for (const std::string& id : ids) writes.push_back({head + " = ?", {id}});
    };
    // SQLite gives a new row the highest id in the table plus one, so deleting the latest movement
    // would have its id used again. That row is blanked instead, and goes once another follows it.
    if (&tables_.dialect == &sql::sqlite_dialect) {
      const std::string latest = "(SELECT MAX(id) FROM " + tables_.movements + ")";
      writes.push_back({"DELETE FROM " + tables_.movements + " WHERE sku = '' AND id < " + latest});
      for_ids("UPDATE " + tables_.movements + " SET sku = '', kind = 'seed', order_id = NULL," +
              " adjustment_id = NULL, delta = 0, balance = 0 WHERE id = " + latest +
              " AND order_id");
    }
    const std::string target = tables_.by_order.empty() ? "" : "m ";  // MySQL's form for a hint
    for_ids("DELETE " + target + "FROM " + tables_.movements + " AS m" + tables_.by_order +
            " WHERE order_id");
    // The row that stays is what refuses a repeat, in release 1.1 too. That release would confirm
    // an expired order late, with no lines and so no units, but never a cancelled one.
    const std::string state = "CASE state WHEN 'expired' THEN 'cancelled' ELSE state END";
    const std::string keep_id = "UPDATE " + tables_.orders + " SET buyer = NULL, state = " + state;
    for_ids((options_.forget_ids ? "DELETE FROM " + tables_.orders : keep_id) + " WHERE id");
    writes.push_back(sql::commit());
    connection.run(writes);
  }

  OrderTables tables_;
  PruneOptions options_;
  sql::Value before_;
};

}  // namespace
}  // namespace detail

PruneReport prune(const TableOptions& sql, std::chrono::system_clock::time_point before,
                  const PruneOptions& options) {
  const sql::Database database = detail::database_for(sql);
  sql::Session session(database, options.dry_run ? sql::Access::read : sql::Access::write);
  detail::Pruner pruner({database.dialect(), sql.table_prefix}, options);
  session.run_with_retries(sql.timeout, [&](sql::Connection& connection) {
    detail::read_layout_with_orders(connection, sql);
    pruner.begin(connection, before);
    return true;
  });
  std::string after;
  const auto walk = [&](auto do_page) {
    while (!(after = session.run_with_retries(sql.timeout, do_page)).empty()) continue;
  };
  walk([&](sql::Connection& connection) { return pruner.prune_page(connection, after); });
  if (!options.forget_ids || options.dry_run) return pruner.report;
  for (const char* kind : {"amend", "refund"}) {
    walk([&](sql::Connection& connection) { return pruner.forget_page(connection, kind, after); });
  }
  return pruner.report;
}

}  // namespace stockcas
