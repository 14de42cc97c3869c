#include "inventory/src/ledger.hpp"

#include <algorithm>
#include <array>

#include "core/src/require.hpp"
#include "sql/src/session.hpp"

namespace stockcas::detail {
namespace {

using Rows = std::vector<std::vector<sql::Value>>;
using std::chrono::milliseconds;

sql::Value stored(std::optional<Time> time) {
  if (!time) return {};
  return std::chrono::floor<milliseconds>(time->time_since_epoch()).count();
}

template <class Enum>
sql::Value stored_name(Enum value) {
  return std::string(to_string(value));
}

std::optional<Time> time_at(const sql::Row& row, std::size_t column) {
  const auto count = row.number(column);
  if (!count) return std::nullopt;
  constexpr auto most = std::chrono::floor<milliseconds>(Time::duration::max());
  return Time(std::clamp(milliseconds(*count), -most, most));
}

template <class Enum>
Enum named(std::string_view name) {
  for (int i = 0; !to_string(static_cast<Enum>(i)).empty(); ++i) {
    if (to_string(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  throw sql::Error(sql::Fault::rejected, "the ledger has the unknown word " + in_quotes(name));
}

StringMap<Quantity> parse_stock(const sql::Result& result) {
  StringMap<Quantity> stock;
  for (const sql::Row& row : result.rows) {
    const StockRow parsed = StockRows::parse(row);
    if (parsed.quantity) stock.emplace(parsed.sku, *parsed.quantity);
  }
  return stock;
}

Rules parse_rules(const sql::Row& row) { return {row.number(1), time_at(row, 2), time_at(row, 3)}; }

/// An order's lines are stored only as its movements.
StringMap<StoredOrder> parse_orders(const sql::Result& result) {
  StringMap<StoredOrder> orders;
  for (const sql::Row& row : result.rows) {
    StoredOrder& order = orders[row.text(0)];
    order.id = row.text(0);
    order.state = named<OrderState>(row.text(1));
    order.buyer = row.text(2);
    order.created_at = time_at(row, 3).value_or(Time());
    order.expires_at = time_at(row, 4);
    const std::string& sku = row.text(5);
    if (sku.empty()) continue;

    auto line = std::ranges::lower_bound(order.lines, sku, {}, &OrderLine::sku);
    if (line == order.lines.end() || line->sku != sku) line = order.lines.insert(line, {sku});
    const auto kind = named<MovementKind>(row.text(6));
    const Quantity delta = row.number(7).value_or(0);
    if (kind == MovementKind::refund) line->refunded += delta;
    if (kind == MovementKind::sell || kind == MovementKind::hold) {
      line->quantity = -delta;
      order.placed_by = kind == MovementKind::sell ? Action::sell : Action::hold;
    }
  }
  return orders;
}

std::vector<OrderSku> parse_order_skus(const sql::Result& result) {
  std::vector<OrderSku> lines;
  for (const sql::Row& row : result.rows) lines.push_back({row.text(0), row.text(1)});
  return lines;
}

std::vector<std::string> given(std::span<const Command* const> commands,
                               const std::string Command::*field) {
  std::vector<std::string> values;
  for (const Command* command : commands) {
    if (!(command->*field).empty()) values.push_back(command->*field);
  }
  return values;
}

}  // namespace

std::vector<std::string> skus_of(std::span<const Command* const> commands,
                                 std::vector<std::string> more) {
  for (const Command* command : commands) {
    for (const Line& line : command->lines) more.push_back(line.sku);
  }
  std::ranges::sort(more);
  more.erase(std::unique(more.begin(), more.end()), more.end());
  return more;
}

Ledger::Ledger(const TableOptions& options)
    : database_(database_for(options)),
      rows_(inspect_stock(database_, options)),
      tables_(database_.dialect(), options.table_prefix) {
  require_option(
      sql::Session(database_, sql::Access::read)
          .insist(options.timeout,
                  [&](auto& connection) { return read_layout(connection, options).version > 0; }),
      "the database has no tables for orders; run `stockctl init`");
}

sql::Statement Ledger::select_orders() const {
  return {
      "SELECT o.id, o.state, o.buyer, o.created_at, o.expires_at, m.sku, m.kind, m.delta FROM " +
      tables_.orders + " o LEFT JOIN " + tables_.movements + " m ON m.order_id = o.id WHERE "};
}

sql::Statement Ledger::select_rules(std::span<const std::string> skus) const {
  sql::Statement query{"SELECT sku, per_buyer, opens, closes FROM " + tables_.rules};
  return query.append(" WHERE sku IN ").append_list(skus);
}

StringMap<Quantity> Ledger::lock(sql::Connection& connection,
                                 std::span<const std::string> skus) const {
  return parse_stock(
      connection.run(std::array{connection.begin(), rows_.select(skus, Lock::yes)})[1]);
}

Books Ledger::read(sql::Connection& connection, std::span<const Command* const> commands,
                   std::span<const std::string> skus, StringMap<Quantity> stock) const {
  enum Read { clock, rules, orders, adjustments, count };
  std::vector<sql::Statement> reads{
      {"SELECT " + std::string(connection.dialect().clock)}, select_rules(skus), select_orders()};
  reads[orders].append("o.id IN ").append_list(given(commands, &Command::order_id));
  if (const auto ids = given(commands, &Command::adjustment_id); !ids.empty()) {
    reads.push_back({"SELECT kind, id, content FROM " + tables_.adjustments});
    reads.back().append(" WHERE kind IN ('refund', 'restock') AND id IN ").append_list(ids);
  }
  std::vector<sql::Result> results = connection.run(reads);
  results.resize(count);

  Books books{.now = time_at(results[clock].rows.front(), 0).value_or(Time()),
              .stock = std::move(stock),
              .orders = parse_orders(results[orders])};
  for (const sql::Row& row : results[rules].rows) books.rules[row.text(0)] = parse_rules(row);
  for (const sql::Row& row : results[adjustments].rows) {
    books.adjustments[{named<MovementKind>(row.text(0)), row.text(1)}] = row.text(2);
  }
  read_buyers(connection, commands, books);
  return books;
}

void Ledger::read_buyers(sql::Connection& connection, std::span<const Command* const> commands,
                         Books& books) const {
  Time since = Time::max();
  const auto consider = [&](const Rules& rules) {
    if (rules.per_buyer) since = std::min(since, rules.opens.value_or(Time()));
  };
  for (const auto& [sku, rules] : books.rules) consider(rules);
  for (const Command* command : commands) consider(command->rules);
  if (since > books.now) return;

  sql::Statement query = select_orders();
  query.append("o.buyer IN ").append_list(given(commands, &Command::buyer));
  query.append(" AND o.created_at >= ? AND o.state IN ('held', 'sold')", {stored(since)});
  for (auto& [id, order] : parse_orders(connection.run(query))) books.orders[id] = std::move(order);
}

void Ledger::commit(sql::Connection& connection, const Plan& plan) const {
  std::vector<sql::Statement> writes;
  write_orders(writes, plan);
  write_movements(writes, plan);

  Rows adjustments;
  for (const AdjustmentKey& key : plan.new_adjustments) {
    adjustments.push_back({stored_name(key.first), key.second, plan.books.adjustments.at(key)});
  }
  sql::insert(writes, tables_.adjustments + " (kind, id, content)", adjustments);

  Rows all_rules;
  for (const std::string& sku : plan.changed_rules) {
    writes.push_back({"DELETE FROM " + tables_.rules + " WHERE sku = ?", {sku}});
    const Rules& rules = plan.books.rules.at(sku);
    if (rules == Rules{}) continue;
    all_rules.push_back(
        {sku, sql::or_null(rules.per_buyer), stored(rules.opens), stored(rules.closes)});
  }
  sql::insert(writes, tables_.rules + " (sku, per_buyer, opens, closes)", all_rules);

  writes.push_back(sql::commit());
  connection.run(writes);
}

void Ledger::write_orders(std::vector<sql::Statement>& writes, const Plan& plan) const {
  // A plain INSERT, sorted by id. Two orders that share an id but no SKU share no lock either, so
  // only the primary key stops the second, which then decides again.
  Rows rows;
  for (const std::string& id : plan.new_orders) {
    const StoredOrder& order = plan.books.orders.at(id);
    rows.push_back({id, stored_name(order.state), sql::or_null(order.buyer),
                    stored(order.created_at), stored(order.expires_at)});
  }
  sql::insert(writes, tables_.orders + " (id, state, buyer, created_at, expires_at)", rows);

  std::map<std::vector<sql::Value>, std::vector<std::string>> ids_by_change;
  for (const std::string& id : plan.changed_orders) {
    const StoredOrder& order = plan.books.orders.at(id);
    ids_by_change[{stored_name(order.state), stored(order.expires_at)}].push_back(id);
  }
  for (const auto& [change, ids] : ids_by_change) {
    writes.push_back({"UPDATE " + tables_.orders + " SET state = ?, expires_at = ?", change});
    writes.back().append(" WHERE id IN ").append_list(ids);
  }
}

void Ledger::write_movements(std::vector<sql::Statement>& writes, const Plan& plan) const {
  Rows rows;
  std::map<std::string_view, Quantity> net;
  for (const Decision& decision : plan.decisions) {
    for (const Movement& movement : decision.movements) {
      rows.push_back({movement.sku, stored_name(movement.kind), sql::or_null(movement.order_id),
                      sql::or_null(movement.adjustment_id), movement.delta,
                      sql::or_null(movement.balance), stored(movement.created_at)});
      if (movement.balance && movement.delta != 0) net[movement.sku] += movement.delta;
    }
  }
  sql::insert(writes, tables_.movements + std::string(OrderTables::movement_columns), rows);

  std::vector<Line> deltas;
  for (const auto& [sku, delta] : net) deltas.push_back({std::string(sku), delta});
  rows_.add(writes, deltas);
}

std::vector<OrderSku> Ledger::lines_of(sql::Connection& connection,
                                       std::span<const std::string> order_ids) const {
  if (order_ids.empty()) return {};
  sql::Statement query{"SELECT order_id, sku FROM " + tables_.movements + " WHERE order_id IN "};
  return parse_order_skus(connection.run(query.append_list(order_ids)));
}

std::vector<OrderSku> Ledger::overdue(sql::Connection& connection,
                                      std::span<const std::string> skus) const {
  // The subquery, and the SUBSTR that hides the SKU from its index, leave the planner no way to
  // start from the SKU and walk all of its sales.
  sql::Statement query{"SELECT o.id FROM " + tables_.orders + " o WHERE o.state = 'held'"};
  query.append(" AND o.expires_at <= ").append(connection.dialect().clock);
  query.append(" AND (SELECT COUNT(*) FROM " + tables_.movements + " m WHERE m.order_id = o.id");
  if (!skus.empty()) query.append(" AND SUBSTR(m.sku, 1) IN ").append_list(skus);
  query.append(") > 0 ORDER BY o.expires_at LIMIT " + std::to_string(max_commands));
  std::vector<std::string> ids;
  for (const sql::Row& row : connection.run(query).rows) ids.push_back(row.text(0));
  return lines_of(connection, ids);
}

std::vector<OrderSku> Ledger::overdue_on_each(sql::Connection& connection,
                                              std::vector<std::string> skus) const {
  std::vector<OrderSku> lines;
  while (!skus.empty()) {
    const std::vector<OrderSku> page = overdue(connection, skus);
    lines.insert(lines.end(), page.begin(), page.end());
    if (page.size() < max_commands) break;
    // A full page may hide the holds of the SKUs that are not on it.
    for (const OrderSku& line : page) std::erase(skus, line.sku);
  }
  return lines;
}

StringMap<Quantity> Ledger::stock(sql::Connection& connection,
                                  std::span<const std::string> skus) const {
  return parse_stock(connection.run(rows_.select(skus, Lock::no)));
}

std::optional<OrderRecord> Ledger::order(sql::Connection& connection, const std::string& id) const {
  const auto orders = parse_orders(connection.run(select_orders().append("o.id = ?", {id})));
  if (orders.empty()) return std::nullopt;
  return orders.begin()->second;
}

Rules Ledger::rules(sql::Connection& connection, const std::string& sku) const {
  const sql::Result result = connection.run(select_rules({&sku, 1}));
  return result.rows.empty() ? Rules{} : parse_rules(result.rows.front());
}

std::vector<Movement> Ledger::history(sql::Connection& connection, const std::string& sku,
                                      const HistoryOptions& options) const {
  const auto limit = static_cast<std::int64_t>(std::min<std::size_t>(options.limit, INT64_MAX));
  const sql::Statement query{
      "SELECT id, kind, order_id, adjustment_id, delta, balance, created_at FROM " +
          tables_.movements + " WHERE sku = ? AND id > ? ORDER BY id LIMIT ?",
      {sku, options.after, limit}};
  std::vector<Movement> movements;
  for (const sql::Row& row : connection.run(query).rows) {
    movements.push_back({row.number(0).value_or(0), sku, named<MovementKind>(row.text(1)),
                         row.text(2), row.text(3), row.number(4).value_or(0), row.number(5),
                         time_at(row, 6).value_or(Time())});
  }
  return movements;
}

}  // namespace stockcas::detail
