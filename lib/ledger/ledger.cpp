// The ledger's reads.
//
// These queries compare SUBSTR(m.sku, 1), never m.sku. That hides the column from its index, so the
// planner cannot start from the SKU and walk through all of its sales.

#include "ledger/ledger.hpp"

#include <algorithm>

namespace stockcas::detail {
namespace {

constexpr std::string_view select_order_movements =
    "SELECT o.id, o.state, o.buyer, o.created_at, o.expires_at, m.sku, m.kind, m.delta, m.balance"
    " FROM ";

sql::ReadRow order_reader(StringMap<StoredOrder>& orders) {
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

sql::Statement select_stock(const StockRows& rows, Skus skus, Lock lock,
                            StringMap<Quantity>& stock) {
  sql::Statement query = rows.select(skus, lock);
  query.read_row = [&stock](const sql::Row& stored_row) {
    const StockRow row = StockRows::parse(stored_row);
    if (row.quantity) stock.emplace(row.sku, *row.quantity);
  };
  return query;
}

sql::Statement select_rules(const OrderTables& tables, Skus skus, StringMap<Rules>& rules) {
  sql::Statement query{"SELECT sku, per_buyer, opens, closes FROM " + tables.rules + " WHERE sku"};
  query.read_row = [&rules](const sql::Row& row) {
    rules[row.text(0)] = {row.number(1), time_at(row, 2), time_at(row, 3)};
  };
  return query.add(sql::in(tables.dialect, skus));
}

sql::Statement select_orders(const OrderTables& tables, OrderIds ids,
                             StringMap<StoredOrder>& orders) {
  sql::Statement query{std::string(select_order_movements) + tables.orders + " o"};
  query.append(tables.with_movements({}, true) + " WHERE o.id").add(sql::in(tables.dialect, ids));
  query.read_row = order_reader(orders);
  return query;
}

// Only the buyers of limited SKUs are looked up, so a long history costs nothing elsewhere.
void add_earlier_orders(sql::Script& script, const OrderTables& tables,
                        std::span<const Purchase> purchases, StringMap<StoredOrder>& orders) {
  in_pages(purchases, [&](std::span<const Purchase> some) {
    sql::Rows wanted;
    for (const auto& [sku, buyer] : some) wanted.push_back({sku, buyer});
    sql::Statement query{std::string(select_order_movements)};
    query.add(sql::inline_table(tables.dialect, "p", {{"sku"}, {"buyer"}}, wanted));
    query.append(sql::join_by_index(tables.dialect, tables.rules, "r",
                                    "r.sku = p.sku AND r.per_buyer IS NOT NULL"));
    query.append(sql::join_by_index(tables.dialect, tables.orders, "o" + tables.by_buyer,
                                    "o.buyer = p.buyer AND o.created_at >= COALESCE(r.opens, 0)"
                                    " AND o.state IN ('held', 'sold')"));
    query.append(tables.with_movements("SUBSTR(m.sku, 1) = p.sku"));
    script.emplace_back(std::move(query)).read_row = order_reader(orders);
  });
}

sql::Statement select_overdue(const OrderTables& tables, Time since, OrderIds except, Skus skus,
                              std::vector<OrderSku>& overdue) {
  sql::Statement query{"SELECT o.id, m.sku FROM (SELECT h.id FROM " + tables.orders + " h"};
  query.append(" WHERE h.state = 'held' AND h.expires_at >= ?", {stored(since)});
  if (!except.empty())
    query.append(" AND NOT (h.id").add(sql::in(tables.dialect, except)).append(")");
  query.append(" AND h.expires_at <= ").append(tables.dialect.clock);
  if (!skus.empty()) {
    query.append(" AND (SELECT COUNT(*) FROM " + tables.movements + " m" + tables.by_order);
    query.append(" WHERE m.order_id = h.id AND SUBSTR(m.sku, 1)");
    query.add(sql::in(tables.dialect, skus)).append(") > 0");
  }
  query.append(" ORDER BY h.expires_at LIMIT " + std::to_string(max_commands) + ") o");
  query.append(tables.with_movements());
  query.read_row = [&](const sql::Row& row) { overdue.push_back({row.text(0), row.text(1)}); };
  return query;
}

std::int64_t row_limit(std::size_t limit) {
  return static_cast<std::int64_t>(std::min<std::size_t>(limit, INT64_MAX));
}

}  // namespace

Ledger::Ledger(const TableOptions& options)
    : Ledger(options, with_connection(options, sql::Access::read, [&](auto& db) {
               return read_layout_with_orders(db, options);
             })) {}

Ledger::Ledger(const TableOptions& options, const Layout& layout)
    : database_(database_for(options)),
      rows_(inspect_stock(database_, layout.options)),
      tables_(database_.dialect(), options.table_prefix),
      events_(layout.events) {}

// The database read its clock before we got the answer, so this offset can only be too small. It
// is kept for a minute, in which two clocks drift apart by a few milliseconds at most.
void Ledger::saw_clock(Time now) const {
  const Deadline here = Clock::now();
  clock_offset_ = now.time_since_epoch() - here.time_since_epoch();
  clock_good_until_ = here + std::chrono::minutes(1);
}

std::optional<Time> Ledger::clock_at(Deadline moment) const {
  if (Clock::now() > clock_good_until_.load()) return std::nullopt;
  return std::chrono::floor<std::chrono::milliseconds>(
      Time(moment.time_since_epoch() + clock_offset_.load()));
}

// Once a second, this rides along with whatever is being sent, and so needs no connection or round
// trip of its own.
void Ledger::add_notices(sql::Script& script) const {
  const Deadline now = Clock::now();
  if (now < next_notices_.load()) return;
  next_notices_ = now + std::chrono::seconds(1);
  script.push_back({.text = "SELECT 1 FROM " + tables_.orders + " WHERE expires_at BETWEEN 1 AND " +
                            std::string(dialect().clock) + " ORDER BY expires_at LIMIT 1 OFFSET " +
                            std::to_string(max_commands - 1),
                    .read_row = [this](const sql::Row&) { backlog_noticed_ = true; }});
}

// The reads that a decision rests on.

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
  script.push_back(
      queue.append("set_config('lock_timeout', ?, true)", {std::to_string(row_wait.count())}));
}

void Ledger::read_rest(sql::Connection& connection, sql::Script& script, const Scope& scope,
                       Snapshot& snapshot) const {
  sql::Statement settings{"SELECT "};
  settings.append(dialect().clock).append(", ").append(dialect().has_standby);
  settings.append(", events, " + tables_.select_revivals() + ", pruned_before FROM ");
  settings.append(tables_.settings + " WHERE id = 1 AND " + tables_.schema_is_ours());
  script.emplace_back(std::move(settings)).read_row = [&](const sql::Row& row) {
    snapshot.now = time_at(row, 0).value_or(Time());
    snapshot.has_standby = row.number(1) > 0;
    snapshot.settings = {row.number(2) > 0, row.number(3).value_or(0)};
    snapshot.pruned_before = time_at(row, 4);
  };
  script.push_back(select_rules(tables_, scope.skus, snapshot.rules));
  add_earlier_orders(script, tables_, scope.purchases, snapshot.earlier_orders);
  // The named orders are read last. Without a lock, a retry could otherwise miss its own order, and
  // yet see the stock or the allowance that this order has used up.
  if (!scope.order_ids.empty())
    script.push_back(select_orders(tables_, scope.order_ids, snapshot.orders));
  const std::string content = "SELECT content FROM " + tables_.adjustments;
  for (const AdjustmentKey& key : scope.adjustments) {
    script.push_back({content + " WHERE kind = ? AND id = ?", {key.kind, key.id}});
    script.back().read_row = [&](const sql::Row& row) {
      snapshot.adjustments[key] = {row.text(0)};
    };
  }
  connection.run(script);

  if (snapshot.now == Time()) {
    refuse_layout("the order tables were changed by a later release of stockcas, or by hand");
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
    script.push_back(
        select_overdue(tables_, *scope.overdue_since, scope.overdue_except, {}, snapshot.overdue));
  }
  script.push_back(select_stock(rows_, scope.skus, Lock::no, snapshot.stock));
  read_rest(connection, script, scope, snapshot);
  return snapshot;
}

Snapshot Ledger::lock_and_read(sql::Connection& connection, const Scope& scope) const {
  Snapshot snapshot;
  sql::Script script{connection.begin()};
  add_notices(script);
  add_lock_wait(script, scope.skus);
  script.push_back(select_stock(rows_, scope.skus, Lock::yes, snapshot.stock));
  // A confirm takes no stock row's lock, so an order's state is guarded by its own row.
  std::set<std::string>& busy = snapshot.busy_orders;
  busy.insert(scope.order_ids.begin(), scope.order_ids.end());
  const auto lock_orders = [&](OrderIds ids, std::string_view condition) {
    sql::Statement query = tables_.lock_orders(ids, Lock::if_free, condition);
    query.read_row = [&busy](const sql::Row& row) { busy.erase(row.text(0)); };
    return query;
  };
  if (!busy.empty()) script.push_back(lock_orders(scope.order_ids, {}));
  read_rest(connection, script, scope, snapshot);
  std::erase_if(busy, [&](const std::string& id) { return !snapshot.orders.contains(id); });

  // An overdue hold no longer counts towards its buyer's limit, unless it is being confirmed.
  sql::Script overdue;
  for (const auto& [id, order] : snapshot.earlier_orders) {
    if (order.expires_at.value_or(Time::max()) > snapshot.now || snapshot.orders.contains(id))
      continue;
    busy.insert(id);
    overdue.push_back(lock_orders({&id, 1}, " AND state = 'held'"));
  }
  connection.run(overdue);
  return snapshot;
}

std::set<std::string> Ledger::busy_orders(sql::Connection& connection, OrderIds ids) const {
  sql::Statement query{"SELECT id FROM " + tables_.orders + " WHERE id NOT IN (SELECT id FROM ("};
  query.add(tables_.lock_orders(ids, Lock::if_free))
      .append(") free) AND id")
      .add(sql::in(dialect(), ids));
  const std::vector<std::string> busy = texts_in(connection.run(query));
  return {busy.begin(), busy.end()};
}

// Reads that no write depends on.

StringMap<StoredOrder> Ledger::orders(sql::Connection& connection, OrderIds ids) const {
  StringMap<StoredOrder> orders;
  sql::Script script;
  in_pages(ids, [&](auto some) { script.push_back(select_orders(tables_, some, orders)); });
  connection.run(script);
  return orders;
}

StringMap<Rules> read_rules(sql::Connection& connection, const OrderTables& tables, Skus skus) {
  StringMap<Rules> rules;
  connection.run(select_rules(tables, skus, rules));
  return rules;
}

Time read_clock(sql::Connection& connection) {
  const sql::Result result = connection.run({"SELECT " + std::string(connection.dialect().clock)});
  return time_at(result.rows.front(), 0).value_or(Time());
}

std::vector<OrderRecord> Ledger::list_orders(sql::Connection& connection,
                                             const OrderFilter& filter) const {
  // One buyer's orders are found through their index, and then sorted. SUBSTR keeps the planner
  // from walking through all the ids instead.
  const std::string id = filter.buyer.empty() ? "o.id" : "SUBSTR(o.id, 1)";
  sql::Statement query{"SELECT o.id FROM " + tables_.orders + " o WHERE " + id + " > ?",
                       {filter.after}};
  if (!filter.buyer.empty()) query.append(" AND o.buyer = ?", {filter.buyer});
  if (filter.state) query.append(" AND o.state = ?", {std::string(to_string(*filter.state))});
  if (filter.since) query.append(" AND o.created_at >= ?", {stored(filter.since)});
  if (filter.until) query.append(" AND o.created_at < ?", {stored(filter.until)});
  if (!filter.sku.empty()) {
    query.append(" AND (SELECT SUM(m.delta) FROM " + tables_.movements + " m" + tables_.by_order);
    query.append(" WHERE m.order_id = o.id AND m.kind IN ('sell', 'hold', 'amend')");
    query.append(" AND SUBSTR(m.sku, 1) = ?) < 0", {filter.sku});
  }
  query.append(" ORDER BY " + id + " LIMIT ?", {row_limit(filter.limit)});

  const std::vector<std::string> ids = texts_in(connection.run(query));
  StringMap<StoredOrder> found = orders(connection, ids);
  std::vector<OrderRecord> page;
  for (const std::string& order_id : ids) {
    const auto order = found.find(order_id);
    if (order != found.end()) page.push_back(std::move(order->second));
  }
  return page;
}

std::vector<Movement> Ledger::history(sql::Connection& connection, const std::string& sku,
                                      std::int64_t after, std::size_t limit) const {
  complete_confirms_if_allowed(connection);
  const std::string note = "(SELECT a.note FROM " + tables_.adjustments +
                           " a WHERE a.kind = m.kind AND a.id = m.adjustment_id)";
  const sql::Statement query =
      tables_.walk("id, kind, order_id, adjustment_id, delta, balance, created_at, " + note, sku,
                   {"id > ?", {after}}, From::oldest, row_limit(limit));
  std::vector<Movement> movements;
  for (const sql::Row& row : connection.run(query).rows) {
    movements.push_back({row.number(0).value_or(0), sku, named<MovementKind>(row.text(1)),
                         row.text(2), row.text(3), row.number(4).value_or(0), row.number(5),
                         time_at(row, 6).value_or(Time()), row.text(7)});
  }

  // A confirm is written without the stock row, and leaves the balance as it was.
  std::optional<Quantity> balance;
  if (!movements.empty() && movements.front().kind == MovementKind::confirm) {
    const sql::Statement earlier{"id < ? AND (kind <> 'confirm' OR balance IS NOT NULL)",
                                 {movements.front().id}};
    const sql::Result before =
        connection.run(tables_.walk("balance", sku, earlier, From::newest, 1));
    if (!before.rows.empty()) balance = before.rows.front().number(0);
  }
  for (Movement& movement : movements) {
    if (movement.kind == MovementKind::confirm && !movement.balance) movement.balance = balance;
    if (movement.kind == MovementKind::confirm) movement.adjustment_id.clear();
    balance = movement.balance;
  }
  return movements;
}

std::vector<Event> Ledger::events(sql::Connection& connection, std::size_t limit) const {
  if (!settings().events && !read(connection, {}).settings.events) {
    refuse_layout("events are off; run `stockctl init --events`");
  }
  complete_confirms_if_allowed(connection);
  const sql::Statement query{"SELECT id, order_id, kind, state, buyer, created_at, " +
                                 std::string(dialect().has_standby) + " FROM " + tables_.events +
                                 " ORDER BY id LIMIT ?",
                             {row_limit(limit)}};
  std::vector<Event> events;
  bool has_standby = false;
  for (const sql::Row& row : connection.run(query).rows) {
    events.push_back({row.number(0).value_or(0), row.text(1), named<OrderChange>(row.text(2)),
                      named<OrderState>(row.text(3)), row.text(4),
                      time_at(row, 5).value_or(Time())});
    has_standby = row.number(6) > 0;
  }
  // An event must not be handed out while promoting the standby could still undo it.
  if (has_standby) {
    connection.run(connection.begin());
    commit(connection, {});
  }
  return events;
}

std::vector<OrderSku> Ledger::overdue(sql::Connection& connection, OrderIds except,
                                      Skus skus) const {
  std::vector<OrderSku> overdue;
  connection.run(select_overdue(tables_, Time(), except, skus, overdue));
  return overdue;
}

std::vector<std::string> Ledger::overdue_skus(sql::Connection& connection, Time from,
                                              Time to) const {
  const sql::Statement query{"SELECT DISTINCT m.sku FROM " + tables_.orders + " o" +
                                 tables_.with_movements() + " WHERE o.expires_at BETWEEN ? AND ?",
                             {stored(from), stored(to)}};
  return texts_in(connection.run(query));
}

}  // namespace stockcas::detail
