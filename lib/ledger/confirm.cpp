// A confirm inside the shop's own transaction. It changes the order's row and nothing else.
//
// Its movements need the order's lines, and the shop's transaction cannot always read those safely.
// MySQL, above READ COMMITTED, would lock the gaps around them, and so hold up the neighbouring
// orders. PostgreSQL would miss an amend that the statement has waited for. So the shop leaves a
// *stub*: a sold order whose `expires_at` is minus the time of the confirm, which the index on that
// column lists. We add the movements and the event within a second or so, and before anything that
// reads or follows them.
//
// SQL keeps no time of commit, and a count needs one. So those movements have, in place of an
// adjustment's id, the time by which we had seen the commit.

#include "ledger/ledger.hpp"

namespace stockcas::detail {

// The clock is read once the row is locked. Whoever had the lock before may have seen the hold run
// out, and let its buyer order again.
std::vector<std::string> Ledger::confirm_sql() const {
  std::string clock(dialect().clock);
  if (&dialect() == &sql::mysql_dialect) {
    clock = "(" + clock + " + TIMESTAMPDIFF(MICROSECOND, NOW(3), SYSDATE(3)) DIV 1000)";
  }
  const std::string sell =
      "UPDATE " + tables_.orders + " SET state = 'sold', expires_at = -" + clock + " WHERE id = ";
  if (&dialect() != &sql::postgres_dialect) {
    return {sell + "? AND state = 'held' AND expires_at > " + clock};
  }
  return {"WITH locked AS (SELECT id, expires_at FROM " + tables_.orders +
          " WHERE id = $1 AND state = 'held' FOR NO KEY UPDATE) " + sell +
          "(SELECT id FROM locked WHERE expires_at > " + clock + ")"};
}

bool Ledger::complete_confirms(sql::Connection& connection, Lock lock) const {
  constexpr std::size_t page = 1000;
  const sql::Result stubs = connection.run(
      {"SELECT id FROM " + tables_.orders +
       " WHERE expires_at < 0 ORDER BY expires_at DESC LIMIT " + std::to_string(page)});
  if (stubs.rows.empty()) return false;
  const sql::Script claim{connection.begin(), tables_.lock_orders(texts_in(stubs), lock)};
  const Snapshot found = read(connection, {.order_ids = texts_in(connection.run(claim).back())});

  const std::string seen_at = std::to_string(std::get<std::int64_t>(stored(found.now)));
  Changes changes;
  for (const auto& [id, order] : found.orders) {
    if (!order.stub) continue;
    changes.changed_orders[id] = {order.state};
    for (const OrderLine& line : order.lines) {
      changes.movements.push_back({.sku = line.sku,
                                   .kind = MovementKind::confirm,
                                   .order_id = id,
                                   .adjustment_id = seen_at,
                                   .created_at = *order.stub});
    }
    if (!found.settings.events) continue;
    changes.events.push_back({0, id, OrderChange::confirm, order.state, order.buyer, *order.stub});
  }
  changes.changed_orders.empty() ? connection.rollback() : commit(connection, changes);
  return stubs.rows.size() == page;
}

void Ledger::complete_confirms_if_allowed(sql::Connection& connection) const {
  const auto next_page = [&] { return complete_confirms(connection); };
  while (!connection.read_only() && if_allowed(connection, next_page) == true) continue;
}

}  // namespace stockcas::detail
