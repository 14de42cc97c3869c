#include "ledger/ledger.hpp"

#include <algorithm>

#include "core/require.hpp"
#include "sql/session.hpp"

namespace stockcas::detail {
namespace {

Layout layout_with_orders(const TableOptions& options) {
  const sql::Database database = database_for(options);
  Layout layout = sql::Session(database, sql::Access::read)
                      .run_with_retries(options.timeout, [&](sql::Connection& connection) {
                        return read_layout(connection, options);
                      });
  if (layout.version == 0) inspect_stock(database, options);  // a missing table is the better clue
  require_option(layout.version > 0, needs_init);
  return layout;
}

sql::Value row_limit(std::size_t limit) {
  return static_cast<std::int64_t>(std::min<std::size_t>(limit, INT64_MAX));
}

}  // namespace

Ledger::Ledger(const TableOptions& options) : Ledger(options, layout_with_orders(options)) {}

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
  script.add({"SELECT 1 FROM " + tables_.orders + " WHERE expires_at BETWEEN 1 AND " +
              std::string(dialect().clock) + " ORDER BY expires_at LIMIT 1 OFFSET " +
              std::to_string(max_commands - 1)},
             [this](const sql::Row&) { backlog_noticed_ = true; });
}

// Reads that no write depends on.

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
  sql::Script script;
  in_pages(ids, [&](std::span<const std::string> some) { add_orders(script, some, orders); });
  script.run(connection);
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

  // A confirm is written without the stock row, and leaves the balance as it was.
  std::optional<Quantity> balance;
  if (!movements.empty() && movements.front().kind == MovementKind::confirm) {
    const sql::Result before =
        connection.run({"SELECT balance FROM " + tables_.movements + tables_.by_sku +
                            " WHERE sku BETWEEN ? AND ? AND id < ? AND (kind <> 'confirm' OR "
                            "balance IS NOT NULL)" +
                            newest_first(dialect()) + " LIMIT 1",
                        {sku, sku, movements.front().id}});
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
    throw sql::Error(sql::Fault::misconfigured, "events are off; run `stockctl init --events`");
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

std::vector<OrderSku> Ledger::overdue(sql::Connection& connection,
                                      std::span<const std::string> except,
                                      std::span<const std::string> skus) const {
  std::vector<OrderSku> overdue;
  sql::Script script;
  add_overdue(script, Time(), except, skus, overdue);
  script.run(connection);
  return overdue;
}

std::vector<std::string> Ledger::overdue_skus(sql::Connection& connection, Time from,
                                              Time to) const {
  const sql::Statement query{"SELECT DISTINCT m.sku FROM " + tables_.orders + " o" +
                                 tables_.with_movements(dialect()) +
                                 " WHERE o.expires_at BETWEEN ? AND ?",
                             {stored(from), stored(to)}};
  return texts_in(connection.run(query));
}

}  // namespace stockcas::detail
