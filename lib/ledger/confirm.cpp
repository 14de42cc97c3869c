// A confirm inside the shop's own transaction. It locks the order's row and nothing else.
//
// Its movements need the order's lines, and the shop's transaction cannot always read those safely.
// MySQL, above READ COMMITTED, would lock the gaps around them, and so hold up the neighbouring
// orders. PostgreSQL would miss an amend that the statement has waited for. In both cases it writes
// a *stub*: one confirm movement with no SKU. We replace that with the real movements and the event
// within a second or so, and before anything that reads or follows them.

#include "ledger/ledger.hpp"
#include "ledger/stored.hpp"
#include "sql/lists.hpp"

namespace stockcas::detail {

std::vector<std::string> Ledger::confirm_sql() const {
  const std::string clock(dialect().clock);
  const std::string sell = "UPDATE " + tables_.orders + " SET state = 'sold', expires_at = NULL";
  const std::string add_movements =
      "INSERT INTO " + tables_.movements + " (sku, kind, order_id, delta, created_at) SELECT ";
  const auto movements_of = [&](const std::string& orders, const std::string& condition) {
    return "m.sku, 'confirm', o.id, 0, " + clock + " FROM " + orders + " o CROSS JOIN " +
           tables_.movements + " m WHERE m.order_id = o.id AND " + condition +
           " GROUP BY o.id, m.sku HAVING SUM(m.delta) < 0";
  };
  const auto add_event = [&](const std::string& orders, const std::string& condition) {
    return "INSERT INTO " + tables_.events + " (order_id, kind, state, buyer, created_at)" +
           " SELECT o.id, 'confirm', 'sold', o.buyer, " + clock + " FROM " + orders + " o WHERE " +
           condition + " AND (SELECT events FROM " + tables_.settings + " WHERE id = 1) = 1";
  };
  const auto stub_of = [&](const std::string& orders, const std::string& condition) {
    return "'', 'confirm', o.id, 0, " + clock + " FROM " + orders + " o WHERE " + condition;
  };

  // The clock is read once the row is locked. Whoever had the lock before may have seen the hold
  // run out, and let its buyer order again.
  if (&dialect() == &sql::postgres_dialect) {
    // The subquery sees the row as it was before any wait for its lock.
    return {"WITH locked AS (SELECT id, buyer, expires_at, ctid = (SELECT ctid FROM " +
            tables_.orders + " WHERE id = o.id) AS unchanged FROM " + tables_.orders +
            " o WHERE id = $1 AND state = 'held' FOR NO KEY UPDATE), live AS (SELECT * FROM locked"
            " WHERE expires_at > " +
            clock + "), movements AS (" + add_movements + movements_of("live", "o.unchanged") +
            " UNION ALL SELECT " + stub_of("live", "NOT o.unchanged") + "), event AS (" +
            add_event("live", "o.unchanged") + ") " + sell + " WHERE id = (SELECT id FROM live)"};
  }
  const std::string sell_if_live = sell + " WHERE id = ? AND state = 'held' AND expires_at > ";
  const std::string sold = "o.id = ? AND o.state = 'sold'";
  if (&dialect() == &sql::mysql_dialect) {
    return {sell_if_live + clock + " + TIMESTAMPDIFF(MICROSECOND, NOW(3), SYSDATE(3)) DIV 1000",
            add_movements + stub_of(tables_.orders, sold)};
  }
  // The movements come last, because they are what tells a repeat from the first time.
  const std::string unconfirmed = sold + " AND (SELECT MAX(kind = 'hold') AND NOT MAX(kind IN" +
                                  " ('confirm', 'confirm_late')) FROM " + tables_.movements +
                                  " WHERE order_id = o.id)";
  return {sell_if_live + clock, add_event(tables_.orders, unconfirmed),
          add_movements + movements_of(tables_.orders, unconfirmed)};
}

std::string Ledger::select_stubs() const {
  return "SELECT id, order_id, created_at FROM " + tables_.movements + tables_.by_sku +
         " WHERE sku BETWEEN '' AND '' AND kind = 'confirm'";
}

bool Ledger::complete_confirms(sql::Connection& connection) const {
  constexpr std::size_t page = 1000;
  if (&dialect() == &sql::sqlite_dialect) return false;
  const std::vector<sql::Row> stubs =
      connection.run({select_stubs() + " ORDER BY sku, id LIMIT " + std::to_string(page)}).rows;
  if (stubs.empty()) return false;

  Scope scope;
  std::vector<sql::Statement> claims{connection.begin()};
  for (const sql::Row& stub : stubs) {
    scope.order_ids.push_back(stub.text(1));
    claims.push_back(
        {"DELETE FROM " + tables_.movements + " WHERE id = ?", {sql::or_null(stub.number(0))}});
  }
  Snapshot stored = read(connection, scope);
  const std::vector<sql::Result> claimed = connection.run(claims);

  Changes changes;
  for (std::size_t i = 0; i < stubs.size(); ++i) {
    if (claimed[i + 1].changed == 0) continue;  // another process has completed it
    StoredOrder& order = stored.orders[stubs[i].text(1)];
    // A shop that goes on after its first statement changed no row leaves a stub too many.
    if (order.placed_by != MovementKind::hold || std::exchange(order.confirmed, true)) continue;
    const Time time = time_at(stubs[i], 2).value_or(Time());
    for (const OrderLine& line : order.lines) {
      changes.movements.push_back({.sku = line.sku,
                                   .kind = MovementKind::confirm,
                                   .order_id = order.id,
                                   .created_at = time});
    }
    if (!stored.settings.events) continue;
    changes.events.push_back(
        {0, order.id, OrderChange::confirm, OrderState::sold, order.buyer, time});
  }
  commit(connection, changes);
  return stubs.size() == page;
}

void Ledger::complete_confirms_if_allowed(sql::Connection& connection) const {
  try {
    while (!connection.read_only() && complete_confirms(connection)) continue;
  } catch (const sql::Error& error) {
    if (error.fault != sql::Fault::denied) throw;
    connection.rollback();
  }
}

}  // namespace stockcas::detail
