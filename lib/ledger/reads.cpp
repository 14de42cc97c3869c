// The reads that a decision rests on.
//
// These queries compare SUBSTR(m.sku, 1), never m.sku. That hides the column from its index, so the
// planner cannot start from the SKU and walk through all of its sales.

#include <algorithm>
#include <array>

#include "ledger/ledger.hpp"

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
    if (order.expires_at && order.expires_at < Time()) {
      order.stub = Time(-order.expires_at->time_since_epoch());
      order.expires_at.reset();
    }
    if (row.text(5).empty()) return;
    order.apply(named<MovementKind>(row.text(6)), row.text(5), row.number(7).value_or(0),
                row.number(8).has_value());
  };
}

}  // namespace

void Ledger::add_stock(sql::Script& script, Skus skus, Lock lock,
                       StringMap<Quantity>& stock) const {
  script.add(rows_.select(skus, lock), [&stock](const sql::Row& stored_row) {
    const StockRow row = StockRows::parse(stored_row);
    if (row.quantity) stock.emplace(row.sku, *row.quantity);
  });
}

void Ledger::add_lock_wait(sql::Script& script, Skus skus) const {
  if (&dialect() != &sql::postgres_dialect) return;
  // When a row changes, PostgreSQL wakes every transaction that waits for it, and all but one go
  // back to sleep in no particular order. For a hot SKU, they first queue for an advisory lock,
  // which is handed to one at a time, in order. The row lock is still what guards the stock.
  sql::Statement queue{"SELECT "};
  if (skus.size() == 1) {
    queue.append("pg_advisory_xact_lock(hashtext(?), hashtext(?)), ",
                 {tables_.orders, skus.front()});
  }
  // Past that queue, a long wait means that somebody else is sitting on a row. Giving up soon lets
  // the orders for other SKUs go on.
  const auto row_wait = std::min(database_.lock_timeout(), std::chrono::milliseconds(200));
  script.add(
      queue.append("set_config('lock_timeout', ?, true)", {std::to_string(row_wait.count())}));
}

sql::Statement Ledger::lock_orders(std::span<const std::string> ids,
                                   std::string_view condition) const {
  sql::Statement query{"SELECT id FROM " + tables_.orders + tables_.by_id};
  query.append(" WHERE id").add(sql::in(dialect(), ids)).append(condition);
  if (!dialect().for_update.empty()) query.append(dialect().for_update).append(" SKIP LOCKED");
  return query;
}

void Ledger::add_rules(sql::Script& script, Skus skus, StringMap<Rules>& rules) const {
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
void Ledger::add_earlier_orders(sql::Script& script, std::span<const Purchase> purchases,
                                StringMap<StoredOrder>& orders) const {
  constexpr std::array<sql::Field, 2> fields{{{"sku"}, {"buyer"}}};
  in_pages(purchases, [&](std::span<const Purchase> some) {
    sql::Rows wanted;
    for (const auto& [sku, buyer] : some) wanted.push_back({sku, buyer});
    sql::Statement query{std::string(select_order_movements)};
    query.add(sql::inline_table(dialect(), "p", fields, wanted));
    query.append(sql::join_by_index(dialect(), tables_.rules, "r",
                                    "r.sku = p.sku AND r.per_buyer IS NOT NULL"));
    query.append(sql::join_by_index(dialect(), tables_.orders, "o" + tables_.by_buyer,
                                    "o.buyer = p.buyer AND o.created_at >= COALESCE(r.opens, 0)"
                                    " AND o.state IN ('held', 'sold')"));
    query.append(tables_.with_movements(dialect(), "SUBSTR(m.sku, 1) = p.sku"));
    script.add(std::move(query), order_reader(orders));
  });
}

void Ledger::add_overdue(sql::Script& script, Time since, std::span<const std::string> except,
                         Skus skus, std::vector<OrderSku>& overdue) const {
  sql::Statement query{"SELECT o.id, m.sku FROM (SELECT h.id FROM " + tables_.orders + " h"};
  query.append(" WHERE h.state = 'held' AND h.expires_at >= ?", {stored(since)});
  if (!except.empty()) query.append(" AND NOT (h.id").add(sql::in(dialect(), except)).append(")");
  query.append(" AND h.expires_at <= ").append(dialect().clock);
  if (!skus.empty()) {
    query.append(" AND (SELECT COUNT(*) FROM " + tables_.movements + " m" + tables_.by_order);
    query.append(" WHERE m.order_id = h.id AND SUBSTR(m.sku, 1)");
    query.add(sql::in(dialect(), skus)).append(") > 0");
  }
  query.append(" ORDER BY h.expires_at LIMIT " + std::to_string(max_commands) + ") o");
  query.append(tables_.with_movements(dialect()));
  script.add(std::move(query), [&overdue](const sql::Row& row) {
    overdue.push_back({row.text(0), row.text(1)});
  });
}

std::string Ledger::schema_is_ours() const {
  return "(SELECT MAX(version) FROM " + tables_.schema + ") = " + std::to_string(latest_schema);
}

// The count is kept in a row of the counts table that has no SKU.
std::string Ledger::select_revivals() const {
  return "COALESCE((SELECT as_of FROM " + tables_.counts + " WHERE sku = ''), 0)";
}

void Ledger::read_rest(sql::Connection& connection, sql::Script& script, const Scope& scope,
                       Snapshot& snapshot) const {
  sql::Statement settings{"SELECT "};
  settings.append(dialect().clock).append(", ").append(dialect().has_standby);
  settings.append(", events, " + select_revivals() + ", pruned_before FROM " + tables_.settings);
  script.add(settings.append(" WHERE id = 1 AND " + schema_is_ours()), [&](const sql::Row& row) {
    snapshot.now = time_at(row, 0).value_or(Time());
    snapshot.has_standby = row.number(1) > 0;
    snapshot.settings = {row.number(2) > 0, row.number(3).value_or(0)};
    snapshot.pruned_before = time_at(row, 4);
  });
  add_rules(script, scope.skus, snapshot.rules);
  add_earlier_orders(script, scope.purchases, snapshot.earlier_orders);
  // The named orders are read last. Without a lock, a retry could otherwise miss its own order, and
  // yet see the stock or the allowance that this order has used up.
  add_orders(script, scope.order_ids, snapshot.orders);
  const std::string content = "SELECT content FROM " + tables_.adjustments;
  for (const AdjustmentKey& key : scope.adjustments) {
    script.add({content + " WHERE kind = ? AND id = ?", {key.kind, key.id}},
               [&](const sql::Row& row) { snapshot.adjustments[key] = {row.text(0)}; });
  }
  script.run(connection);

  if (snapshot.now == Time()) {
    throw sql::Error(sql::Fault::misconfigured,
                     "the order tables were changed by a later release of stockcas, or by hand");
  }
  events_ = snapshot.settings.events;
  revivals_ = snapshot.settings.revivals;
  saw_clock(snapshot.now);
}

Snapshot Ledger::read(sql::Connection& connection, const Scope& scope) const {
  Snapshot snapshot;
  sql::Script script;
  add_notices(script);
  // Overdue holds are read before the stock. Otherwise a hold that is released between the two
  // reads is in neither, and we wrongly answer "sold out".
  if (scope.overdue_since) {
    add_overdue(script, *scope.overdue_since, scope.overdue_except, {}, snapshot.overdue);
  }
  add_stock(script, scope.skus, Lock::no, snapshot.stock);
  read_rest(connection, script, scope, snapshot);
  return snapshot;
}

Snapshot Ledger::lock_and_read(sql::Connection& connection, const Scope& scope) const {
  Snapshot snapshot;
  sql::Script script;
  script.add(connection.begin());
  add_notices(script);
  add_lock_wait(script, scope.skus);
  add_stock(script, scope.skus, Lock::yes, snapshot.stock);
  // A confirm takes no stock row's lock, so an order's state is guarded by its own row.
  std::set<std::string>& busy = snapshot.busy_orders;
  busy.insert(scope.order_ids.begin(), scope.order_ids.end());
  const auto note_lock = [&](const sql::Row& row) { busy.erase(row.text(0)); };
  if (!busy.empty()) script.add(lock_orders(scope.order_ids), note_lock);
  read_rest(connection, script, scope, snapshot);
  std::erase_if(busy, [&](const std::string& id) { return !snapshot.orders.contains(id); });

  // An overdue hold no longer counts towards its buyer's limit, unless it is being confirmed.
  for (const auto& [id, order] : snapshot.earlier_orders) {
    if (order.expires_at.value_or(Time::max()) > snapshot.now || snapshot.orders.contains(id))
      continue;
    busy.insert(id);
    script.add(lock_orders({&id, 1}, " AND state = 'held'"), note_lock);
  }
  script.run(connection);
  return snapshot;
}

std::set<std::string> Ledger::busy_orders(sql::Connection& connection,
                                          std::span<const std::string> ids) const {
  sql::Statement query{"SELECT id FROM " + tables_.orders + " WHERE id NOT IN (SELECT id FROM ("};
  query.add(lock_orders(ids)).append(") free) AND id").add(sql::in(dialect(), ids));
  const std::vector<std::string> busy = texts_in(connection.run(query));
  return {busy.begin(), busy.end()};
}

}  // namespace stockcas::detail
