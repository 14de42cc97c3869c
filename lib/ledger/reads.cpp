// The reads that a decision rests on.
//
// These queries compare SUBSTR(m.sku, 1), never m.sku. That hides the column from its index, so the
// planner cannot start from the SKU and walk through all of its sales.

#include <algorithm>
#include <array>

#include "ledger/ledger.hpp"
#include "ledger/stored.hpp"
#include "ledger/totals.hpp"
#include "sql/lists.hpp"

namespace stockcas::detail {
namespace {

constexpr std::string_view select_order_movements =
    "SELECT o.id, o.state, o.buyer, o.created_at, o.expires_at, m.sku, m.kind, m.delta, m.balance"
    " FROM ";

sql::Script::ReadRow order_reader(StringMap<StoredOrder>& orders) {
  return [&orders](const sql::Row& row) {
    StoredOrder& order = orders[row.text(0)];
    order.id = row.text(0);
    order.state = named<OrderState>(row.text(1));
    order.buyer = row.text(2);
    order.created_at = time_at(row, 3).value_or(Time());
    order.expires_at = time_at(row, 4);
    if (row.text(5).empty()) return;
    order.apply(named<MovementKind>(row.text(6)), row.text(5), row.number(7).value_or(0),
                row.number(8).has_value());
  };
}

/// From when a buyer's orders count towards the SKU's limit. Nothing if it has no limit.
std::optional<Time> limited_since(const StringMap<Rules>& rules, const std::string& sku) {
  const auto found = rules.find(sku);
  if (found == rules.end() || !found->second.per_buyer) return std::nullopt;
  return found->second.opens.value_or(Time());
}

}  // namespace

void Ledger::add_stock(sql::Script& script, std::span<const std::string> skus, Lock lock,
                       StringMap<Quantity>& stock) const {
  script.add(rows_.select(skus, lock), [&stock](const sql::Row& stored_row) {
    const StockRow row = StockRows::parse(stored_row);
    if (row.quantity) stock.emplace(row.sku, *row.quantity);
  });
}

void Ledger::add_lock(sql::Script& script, sql::Connection& connection,
                      std::span<const std::string> skus, StringMap<Quantity>& stock) const {
  script.add(connection.begin());
  add_backlog_check(script);
  if (&dialect() == &sql::postgres_dialect) {
    // When a row changes, PostgreSQL wakes every transaction that waits for it, and all but one go
    // back to sleep in no particular order. For a hot SKU, they first queue for an advisory lock,
    // which is handed to one at a time, in order. The row lock is still what guards the stock.
    sql::Statement queue{"SELECT "};
    if (skus.size() == 1) {
      queue.append("pg_advisory_xact_lock(hashtext(?), hashtext(?)), ",
                   {tables_.orders, skus.front()});
    }
    // Past that queue, a long wait means that somebody else is sitting on a row. Giving up soon
    // lets the orders for other SKUs go on.
    const auto row_wait = std::min(database_.lock_timeout(), std::chrono::milliseconds(200));
    script.add(
        queue.append("set_config('lock_timeout', ?, true)", {std::to_string(row_wait.count())}));
  }
  add_stock(script, skus, Lock::yes, stock);
}

void Ledger::add_rules(sql::Script& script, std::span<const std::string> skus,
                       StringMap<Rules>& rules) const {
  sql::Statement query{"SELECT sku, per_buyer, opens, closes FROM " + tables_.rules + " WHERE sku"};
  script.add(query.add(sql::in(dialect(), skus)), [&rules](const sql::Row& row) {
    rules[row.text(0)] = {row.number(1), time_at(row, 2), time_at(row, 3)};
  });
}

void Ledger::add_orders(sql::Script& script, std::span<const std::string> ids,
                        StringMap<StoredOrder>& orders) const {
  if (ids.empty()) return;
  sql::Statement query{std::string(select_order_movements) + tables_.orders + " o"};
  query.append(tables_.with_movements(dialect(), {}, true))
      .append(" WHERE o.id")
      .add(sql::in(dialect(), ids));
  script.add(std::move(query), order_reader(orders));
}

// Only the buyers of limited SKUs are looked up, so a long history costs nothing elsewhere.
void Ledger::add_earlier_orders(sql::Script& script, const Scope& scope,
                                const StringMap<Rules>& rules,
                                StringMap<StoredOrder>& orders) const {
  sql::Rows wanted;
  for (const auto& [sku, buyer] : scope.purchases) {
    if (const auto since = limited_since(rules, sku)) wanted.push_back({sku, buyer, stored(since)});
  }
  constexpr std::array<sql::Field, 3> fields{{{"sku"}, {"buyer"}, {"since", sql::Type::integer}}};
  for (std::span rest(wanted); !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), sql::max_inline_rows));
    rest = rest.subspan(some.size());
    sql::Statement query{std::string(select_order_movements)};
    query.add(sql::inline_table(dialect(), "p", fields, some));
    query.append(sql::join_by_index(
        dialect(), tables_.orders, "o" + tables_.by_buyer,
        "o.buyer = p.buyer AND o.created_at >= p.since AND o.state IN ('held', 'sold')"));
    query.append(tables_.with_movements(dialect(), "SUBSTR(m.sku, 1) = p.sku"));
    script.add(std::move(query), order_reader(orders));
  }
}

void Ledger::add_overdue(sql::Script& script, const Scope& scope,
                         std::vector<OrderSku>& overdue) const {
  sql::Statement query{"SELECT o.id, m.sku FROM (SELECT h.id FROM " + tables_.orders + " h"};
  query.append(" WHERE h.state = 'held' AND h.expires_at >= ?", {stored(scope.overdue_after)});
  if (!scope.overdue_except.empty()) {
    query.append(" AND NOT (h.id").add(sql::in(dialect(), scope.overdue_except)).append(")");
  }
  query.append(" AND h.expires_at <= ").append(dialect().clock);
  query.append(" AND (SELECT COUNT(*) FROM " + tables_.movements + " m" + tables_.by_order +
               " WHERE m.order_id = h.id");
  if (!scope.overdue_on.empty()) {
    query.append(" AND SUBSTR(m.sku, 1)").add(sql::in(dialect(), scope.overdue_on));
  }
  query.append(") > 0 ORDER BY h.expires_at LIMIT " + std::to_string(max_commands) + ") o");
  query.append(tables_.with_movements(dialect()));
  script.add(std::move(query), [&overdue](const sql::Row& row) {
    overdue.push_back({row.text(0), row.text(1)});
  });
}

void Ledger::add_settings(sql::Script& script, Snapshot& snapshot) const {
  sql::Statement query{"SELECT "};
  query.append(dialect().clock).append(", ").append(dialect().has_standby);
  query.append(", events, pruned_before FROM " + tables_.settings + " WHERE id = 1 AND ");
  query.append(schema_is_ours());
  script.add(std::move(query), [&snapshot](const sql::Row& row) {
    snapshot.now = time_at(row, 0).value_or(Time());
    snapshot.has_standby = row.number(1) > 0;
    snapshot.settings = {row.number(2) > 0};
    snapshot.pruned_before = time_at(row, 3);
  });
}

std::string Ledger::schema_is_ours() const {
  return "(SELECT MAX(version) FROM " + tables_.schema + ") = " + std::to_string(latest_schema);
}

void Ledger::read_rest(sql::Connection& connection, sql::Script& script, const Scope& scope,
                       Snapshot& snapshot) const {
  std::vector<std::string> kinds;
  std::vector<std::string> ids;
  for (const auto& [kind, id] : scope.adjustments) {
    if (std::ranges::count(kinds, kind) == 0) kinds.push_back(kind);
    ids.push_back(id);
  }

  // Which buyers matter is known for sure only once the rules have been read. So this reads by what
  // is likely, and reads again in the rare case that that was wrong.
  for (StringMap<Rules> likely = scope.likely_rules;; likely = snapshot.rules) {
    snapshot.rules.clear();
    snapshot.orders.clear();
    snapshot.earlier_orders.clear();

    add_settings(script, snapshot);
    add_rules(script, scope.skus, snapshot.rules);
    add_earlier_orders(script, scope, likely, snapshot.earlier_orders);
    // The named orders are read last. Without a lock, a retry could otherwise miss its own order,
    // and yet see the stock or the allowance that this order has used up.
    add_orders(script, scope.order_ids, snapshot.orders);
    if (!ids.empty()) {
      sql::Statement query{"SELECT kind, id, content FROM " + tables_.adjustments + " WHERE kind"};
      query.add(sql::in(dialect(), kinds)).append(" AND id").add(sql::in(dialect(), ids));
      script.add(std::move(query), [&](const sql::Row& row) {
        snapshot.adjustments[{row.text(0), row.text(1)}] = {row.text(2)};
      });
    }
    script.run(connection);

    if (snapshot.now == Time()) {
      throw sql::Error(sql::Fault::misconfigured,
                       "the order tables were changed by a later release of stockcas, or by hand");
    }
    settings_ = snapshot.settings;
    saw_clock(snapshot.now);
    const auto was_covered = [&](const Purchase& purchase) {
      const auto since = limited_since(snapshot.rules, purchase.sku);
      return !since || since == limited_since(likely, purchase.sku);
    };
    if (std::ranges::all_of(scope.purchases, was_covered)) return;
  }
}

Snapshot Ledger::read(sql::Connection& connection, const Scope& scope) const {
  Snapshot snapshot;
  sql::Script script;
  add_backlog_check(script);
  // Overdue holds are read before the stock. Otherwise a hold that is released between the two
  // reads is in neither, and we wrongly answer "sold out".
  if (!scope.overdue_on.empty()) add_overdue(script, scope, snapshot.overdue);
  add_stock(script, scope.skus, Lock::no, snapshot.stock);
  read_rest(connection, script, scope, snapshot);
  return snapshot;
}

Snapshot Ledger::lock_and_read(sql::Connection& connection, const Scope& scope) const {
  Snapshot snapshot;
  sql::Script script;
  add_lock(script, connection, scope.skus, snapshot.stock);
  read_rest(connection, script, scope, snapshot);

  // An order is guarded by the locks on its stock rows. If one of them has been deleted, the
  // order's own row is locked instead, so that two cancels cannot both give its units back.
  std::vector<std::string> unguarded;
  for (const auto& [id, order] : snapshot.orders) {
    const auto has_row = [&](const OrderLine& line) {
      return snapshot.stock.contains(line.sku) || !std::ranges::binary_search(scope.skus, line.sku);
    };
    if (!std::ranges::all_of(order.lines, has_row)) unguarded.push_back(id);
  }
  if (unguarded.empty()) return snapshot;
  script.add(sql::Statement{"SELECT id FROM " + tables_.orders + " WHERE id"}
                 .add(sql::in(dialect(), unguarded))
                 .append(" ORDER BY id")
                 .append(dialect().for_update));
  read_rest(connection, script, scope, snapshot);
  return snapshot;
}

StringMap<SinceCount> Ledger::read_since(sql::Connection& connection,
                                         std::span<const std::string> skus, Time moment) const {
  StringMap<SinceCount> since;
  sql::Script script;
  script.add(sql::Statement{"SELECT sku, as_of FROM " + tables_.counts + " WHERE sku"}.add(
                 sql::in(dialect(), skus)),
             [&](const sql::Row& row) { since[row.text(0)].latest_count = time_at(row, 1); });

  sql::Statement held{"SELECT sku, units FROM (" + select_held_units(dialect(), tables_) + ") h"};
  script.add(held.append(" WHERE SUBSTR(h.sku, 1)").add(sql::in(dialect(), skus)),
             [&](const sql::Row& row) { since[row.text(0)].held_now = row.number(1).value_or(0); });

  // Held units are still on hand, so holds change nothing until they are confirmed. `last_before`
  // walks back from the SKU's newest movement to the moment, and so reads none of the older ones.
  const std::string from = " FROM " + tables_.movements;
  const std::string confirmed = "(SELECT SUM(h.delta)" + from + " h" + tables_.by_order +
                                " WHERE h.order_id = m.order_id" +
                                " AND SUBSTR(h.sku, 1) = m.sku AND h.kind IN ('hold', 'amend'))";
  const std::string last_before =
      "(SELECT b.id" + from + " b" + tables_.by_sku +
      " WHERE b.sku BETWEEN ? AND ? AND b.created_at <= ? ORDER BY b.sku DESC, b.id DESC LIMIT 1)";
  const std::string changes =
      "SELECT m.kind, SUM(CASE m.kind WHEN 'confirm' THEN " + confirmed + " ELSE m.delta END)" +
      from + " m" + tables_.by_sku + " WHERE m.sku = ? AND m.id > COALESCE(" + last_before +
      ", 0)" + " AND m.kind NOT IN ('hold', 'amend', 'cancel', 'expire', 'count') GROUP BY m.kind";
  for (const std::string& sku : skus) {
    script.add({changes, {sku, sku, sku, stored(moment)}},
               [&entry = since[sku]](const sql::Row& row) {
                 entry.on_hand_change += row.number(1).value_or(0);
                 entry.overwritten |= row.text(0) == to_string(MovementKind::seed);
               });
  }
  script.run(connection);
  return since;
}

}  // namespace stockcas::detail
