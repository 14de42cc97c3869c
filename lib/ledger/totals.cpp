#include "ledger/totals.hpp"

namespace stockcas::detail {
namespace {

/// Few enough that one statement adds them up well within any I/O timeout.
constexpr int movements_per_roll = 20'000;

/// The first number that `query` returns, if any.
std::optional<std::int64_t> first_number(sql::Connection& connection, const sql::Statement& query) {
  const sql::Result result = connection.run(query);
  return result.rows.empty() ? std::nullopt : result.rows.front().number(0);
}

/// Creates a checkpoint that covers no movement yet, and holds the quantity before the first.
void open_totals(sql::Connection& connection, const OrderTables& tables, const std::string& sku) {
  const auto opening =
      first_number(connection, {"SELECT balance - delta FROM " + tables.movements + tables.by_sku +
                                    " WHERE sku = ? ORDER BY id LIMIT 1",
                                {sku}});
  try {
    connection.run({.text = "INSERT INTO " + tables.totals +
                            " (sku, through_id, balance, ordered) VALUES (?, 0, ?, 0)",
                    .values = {sku, opening.value_or(0)},
                    .commits = true});
  } catch (const sql::Error& error) {
    if (error.fault != sql::Fault::duplicate) throw;
    connection.rollback();  // another process has just created it
  }
}

}  // namespace

std::string select_held_units(const sql::Dialect& dialect, const OrderTables& tables) {
  // Only holds have an expiry, so its index lists them. The join must start from there.
  return "SELECT m.sku, -SUM(m.delta) AS units FROM " + tables.orders + " o" +
         tables.with_movements(dialect) +
         " WHERE o.expires_at > 0 AND o.state = 'held' GROUP BY m.sku";
}

void roll_totals_through(sql::Connection& connection, const OrderTables& tables,
                         const std::string& sku, std::int64_t id) {
  const std::string integer(connection.dialect().integer);
  sql::Statement sums{"SELECT COUNT(*), MAX(m.id), SUM("};
  sums.append(stock_change).append("), SUM(").append(order_change);
  sums.append(") FROM (SELECT id, kind, order_id, delta, balance FROM " + tables.movements +
              tables.by_sku + " WHERE sku = ? AND id > ? AND id <= ? ORDER BY id LIMIT " +
              std::to_string(movements_per_roll) + ") m");
  // The condition on through_id makes this do nothing if another process has moved the checkpoint
  // since it was read. Pruning deletes only behind the checkpoint, so it cannot have cut the sums
  // short.
  const std::string advance =
      "UPDATE " + tables.totals + " SET through_id = ?, balance = balance + " + integer +
      ", ordered = ordered + " + integer + " WHERE sku = ? AND through_id = ?";
  const sql::Statement position{"SELECT through_id FROM " + tables.totals + " WHERE sku = ?",
                                {sku}};

  for (auto from = first_number(connection, position); from < id;
       from = first_number(connection, position)) {
    if (!from) {
      open_totals(connection, tables, sku);
      continue;
    }
    const sql::Row added = connection.run({sums.text, {sku, *from, id}}).rows.front();
    const std::int64_t to =
        added.number(0) < movements_per_roll ? id : added.number(1).value_or(id);
    connection.run(
        {.text = advance,
         .values = {to, added.number(2).value_or(0), added.number(3).value_or(0), sku, *from},
         .commits = true});
  }
}

void roll_totals(sql::Connection& connection, const OrderTables& tables,
                 std::span<const std::string> skus) {
  const std::string latest = "SELECT id FROM " + tables.movements + tables.by_sku +
                             " WHERE sku = ? AND balance IS NOT NULL ORDER BY id DESC LIMIT 1";
  for (const std::string& sku : skus) {
    if (const auto id = first_number(connection, {latest, {sku}}))
      roll_totals_through(connection, tables, sku, *id);
  }
}

}  // namespace stockcas::detail
