// Reads that no write depends on.

#include <algorithm>

#include "ledger/ledger.hpp"
#include "ledger/stored.hpp"
#include "sql/lists.hpp"

namespace stockcas::detail {
namespace {

sql::Value row_limit(std::size_t limit) {
  return static_cast<std::int64_t>(std::min<std::size_t>(limit, INT64_MAX));
}

}  // namespace

StringMap<Quantity> Ledger::stock(sql::Connection& connection, std::span<const std::string> skus,
                                  Lock lock) const {
  StringMap<Quantity> stock;
  sql::Script script;
  add_stock(script, skus, lock, stock);
  script.run(connection);
  return stock;
}

StringMap<StoredOrder> Ledger::orders(sql::Connection& connection,
                                      std::span<const std::string> ids) const {
  StringMap<StoredOrder> orders;
  for (constexpr std::size_t most = 1000; !ids.empty();
       ids = ids.subspan(std::min(most, ids.size()))) {
    sql::Script script;
    add_orders(script, ids.first(std::min(most, ids.size())), orders);
    script.run(connection);
  }
  return orders;
}

Rules Ledger::rules(sql::Connection& connection, const std::string& sku) const {
  StringMap<Rules> rules;
  sql::Script script;
  add_rules(script, {&sku, 1}, rules);
  script.run(connection);
  return rules[sku];
}

std::vector<OrderRecord> Ledger::list_orders(sql::Connection& connection,
                                             const OrderFilter& filter) const {
  // One buyer's orders are found through their index, and then sorted. SUBSTR keeps the planner
  // from walking through all the ids instead.
  const std::string id = filter.buyer.empty() ? "o.id" : "SUBSTR(o.id, 1)";
  sql::Statement query{"SELECT o.id FROM " + tables_.orders + " o WHERE " + id + " > ?",
                       {filter.after}};
  if (!filter.buyer.empty()) query.append(" AND o.buyer = ?", {filter.buyer});
  if (filter.state) query.append(" AND o.state = ?", {stored_name(*filter.state)});
  if (filter.since) query.append(" AND o.created_at >= ?", {stored(filter.since)});
  if (filter.until) query.append(" AND o.created_at < ?", {stored(filter.until)});
  if (!filter.sku.empty()) {
    query.append(" AND (SELECT SUM(m.delta) FROM " + tables_.movements + " m" + tables_.by_order);
    query.append(" WHERE m.order_id = o.id AND m.kind IN ('sell', 'hold', 'amend')");
    query.append(" AND SUBSTR(m.sku, 1) = ?) < 0", {filter.sku});
  }
  query.append(" ORDER BY " + id + " LIMIT ?", {row_limit(filter.limit)});

  std::vector<std::string> ids;
  for (const sql::Row& row : connection.run(query).rows) ids.push_back(row.text(0));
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
  const std::string note = "(SELECT a.note FROM " + tables_.adjustments +
                           " a WHERE a.kind = m.kind AND a.id = m.adjustment_id)";
  const sql::Statement query{
      "SELECT id, kind, order_id, adjustment_id, delta, balance, created_at, " + note + " FROM " +
          tables_.movements + " m" + tables_.by_sku +
          " WHERE sku = ? AND id > ? ORDER BY id LIMIT ?",
      {sku, after, row_limit(limit)}};
  std::vector<Movement> movements;
  for (const sql::Row& row : connection.run(query).rows) {
    movements.push_back({row.number(0).value_or(0), sku, named<MovementKind>(row.text(1)),
                         row.text(2), row.text(3), row.number(4).value_or(0), row.number(5),
                         time_at(row, 6).value_or(Time()), row.text(7)});
  }
  return movements;
}

std::vector<Event> Ledger::events(sql::Connection& connection, std::size_t limit) const {
  if (!settings().events && !read(connection, {}).settings.events) {
    throw sql::Error(sql::Fault::misconfigured, "events are off; run `stockctl init --events`");
  }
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

std::vector<OrderSku> Ledger::overdue(sql::Connection& connection,
                                      std::vector<std::string> except) const {
  std::vector<OrderSku> overdue;
  sql::Script script;
  add_overdue(script, {.overdue_except = std::move(except)}, overdue);
  script.run(connection);
  return overdue;
}

std::vector<std::string> Ledger::overdue_skus(sql::Connection& connection, Time time) const {
  const sql::Statement query{"SELECT DISTINCT m.sku FROM " + tables_.orders + " o" +
                                 tables_.with_movements(dialect()) + " WHERE o.expires_at <= ?",
                             {stored(time)}};
  std::vector<std::string> skus;
  for (const sql::Row& row : connection.run(query).rows) skus.push_back(row.text(0));
  return skus;
}

}  // namespace stockcas::detail
