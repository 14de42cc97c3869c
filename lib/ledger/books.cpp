// The books as they stood at a past moment, for a stock count.
//
// That is a question about the past, so it is answered from one snapshot of the database, with no
// lock, however many movements have come since. Under the lock, only the newest few are read.

#include "ledger/ledger.hpp"
#include "ledger/stored.hpp"
#include "ledger/totals.hpp"
#include "sql/lists.hpp"

namespace stockcas::detail {
namespace {

/// The kinds that move units between the stock and a hold. The units stay on hand.
constexpr std::string_view hold_kinds = "'hold', 'amend', 'cancel', 'expire'";

void begin_snapshot(sql::Script& script, const sql::Dialect& dialect) {
  const std::string level = " ISOLATION LEVEL REPEATABLE READ";
  if (&dialect == &sql::mysql_dialect) script.add({"SET TRANSACTION" + level});
  script.add({&dialect == &sql::postgres_dialect ? "BEGIN" + level : "BEGIN"});
}

// Where one SKU has most of the movements, PostgreSQL would find "sku = ?" by reading them all. It
// takes a range of SKUs to be narrow, so each of these two conditions is written as one.

sql::Statement sku_among(const sql::Dialect& dialect, std::span<const std::string> skus) {
  return sql::Statement{" WHERE m.sku BETWEEN ? AND ? AND m.sku", {skus.front(), skus.back()}}.add(
      sql::in(dialect, skus));
}

sql::Statement later_than(const sql::Dialect& dialect, const std::string& sku, std::int64_t id) {
  if (&dialect != &sql::postgres_dialect) return {" WHERE m.sku = ? AND m.id > ?", {sku, id}};
  return {" WHERE (m.sku, m.id) > (?, ?) AND m.sku <= ?", {sku, id, sku}};
}

/// What the snapshot shows of one SKU. Only movements that have a balance are named here.
struct Trail {
  std::optional<Quantity> quantity;
  std::optional<std::int64_t> first_after;
  std::optional<Quantity> last_balance;
};

}  // namespace

/// Reads the units that live holds have of `skus`, and those that a stub has sold since `moment`.
void Ledger::add_held(sql::Script& script, std::span<const std::string> skus, bool long_history,
                      Books& books) const {
  const auto add_units = [&books](const sql::Row& row) {
    books.skus[row.text(0)].off_stock += row.number(1).value_or(0);
  };
  // No index lists one SKU's holds. So this reads the SKUs' movements if they are few, and
  // otherwise every live hold. The second alone would be repeated for each part of a long count.
  if (long_history) {
    sql::Statement held{"SELECT sku, units FROM (" + select_held_units(dialect(), tables_) + ") h"};
    script.add(held.append(" WHERE SUBSTR(h.sku, 1)").add(sql::in(dialect(), skus)), add_units);
  } else {
    sql::Statement held{"SELECT m.sku, -SUM(m.delta) FROM " + tables_.movements + " m" +
                        tables_.by_sku};
    held.add(sku_among(dialect(), skus))
        .append(" AND m.kind IN ('hold', 'amend') AND (SELECT o.state FROM " + tables_.orders +
                " o WHERE o.id = m.order_id) = 'held' GROUP BY m.sku");
    script.add(std::move(held), add_units);
  }

  sql::Statement stubs{"SELECT m.sku, -SUM(m.delta) FROM (SELECT order_id AS id FROM (" +
                           select_stubs() + " AND created_at > ?) s",
                       {stored(books.moment)}};
  stubs.append(" WHERE (SELECT COUNT(*) FROM " + tables_.movements + " c" + tables_.by_order +
               " WHERE c.order_id = s.order_id AND c.kind IN ('confirm', 'confirm_late')"
               " AND (c.sku <> '' OR c.id < s.id)) = 0) o");  // or else the stub is a repeat
  stubs.append(tables_.with_movements(dialect(), "m.kind IN ('hold', 'amend')"));
  script.add(stubs.append(" GROUP BY m.sku"), add_units);
}

Books Ledger::read_books(sql::Connection& connection, std::span<const std::string> skus,
                         Time moment, std::optional<Time> pruned_before) const {
  const std::string from = " FROM " + tables_.movements;
  Books books{moment};
  StringMap<Trail> trails;
  sql::Script script;
  begin_snapshot(script, dialect());
  script.add(rows_.select(skus, Lock::no), [&](const sql::Row& row) {
    trails[row.text(0)].quantity = StockRows::parse(row).quantity;
  });

  // This walks back from each SKU's newest movement to the moment, and reads none of the older.
  const std::string last_before =
      "SELECT id, balance, created_at" + from + tables_.by_sku +
      " WHERE sku BETWEEN ? AND ? AND created_at <= ? AND balance IS NOT NULL" +
      newest_first(dialect()) + " LIMIT 1";
  for (const std::string& sku : skus) {
    script.add({last_before, {sku, sku, stored(moment)}}, [&](const sql::Row& row) {
      books.skus[sku].through_id = row.number(0).value_or(0);
      if (time_at(row, 2) < pruned_before) return;  // the movements that followed it may be gone
      trails[sku].last_balance = books.skus[sku].earlier_stock = row.number(1);
    });
  }
  bool long_history = false;
  sql::Statement many{"SELECT 1" + from + " m" + tables_.by_sku};
  script.add(many.add(sku_among(dialect(), skus)).append(" LIMIT 1 OFFSET 20000"),
             [&](const sql::Row&) { long_history = true; });
  script.run(connection);

  // Undoing what holds have done since gives the units that were held at the moment. A confirm has
  // no delta of its own, and may have been written long after its time.
  add_held(script, skus, long_history, books);
  const std::string confirmed = "(SELECT -SUM(h.delta)" + from + " h" + tables_.by_order +
                                " WHERE h.order_id = m.order_id AND SUBSTR(h.sku, 1) = m.sku" +
                                " AND h.kind IN ('hold', 'amend'))";
  const std::string balanced = "(CASE WHEN m.balance IS NOT NULL THEN m.id END)";
  const std::string since =
      "SELECT m.kind, SUM(CASE WHEN m.kind IN ('count', " + std::string(hold_kinds) +
      ") THEN m.delta WHEN m.kind = 'confirm' AND m.created_at > ? THEN " + confirmed +
      " END), MIN" + balanced + ", MAX" + balanced + from + " m" + tables_.by_sku;
  for (const std::string& sku : skus) {
    Books::Sku& book = books.skus[sku];
    sql::Statement query{since, {stored(moment)}};
    query.add(later_than(dialect(), sku, book.through_id)).append(" GROUP BY m.kind");
    script.add(std::move(query), [&](const sql::Row& row) {
      book.off_stock += row.number(1).value_or(0);
      book.overwritten |= row.text(0) == to_string(MovementKind::seed);
      if (!row.number(2)) return;
      auto& first = trails[sku].first_after;
      first = first ? std::min(first, row.number(2)) : row.number(2);
      book.through_id = std::max(book.through_id, row.number(3).value_or(0));
    });
  }
  script.run(connection);

  // The first of those movements shows the stock that it found, and the last what it left.
  std::vector<sql::Value> ends;
  for (const auto& [sku, trail] : trails) {
    books.skus[sku].stock = trail.quantity;
    if (trail.first_after)
      ends.insert(ends.end(), {*trail.first_after, books.skus[sku].through_id});
  }
  script.add(sql::Statement{"SELECT sku, id, balance, delta" + from + " WHERE id"}.add(
                 sql::in(dialect(), std::move(ends), sql::Type::integer)),
             [&](const sql::Row& row) {
               Trail& trail = trails[row.text(0)];
               Books::Sku& book = books.skus[row.text(0)];
               const Quantity balance = row.number(2).value_or(0);
               if (row.number(1) == book.through_id) trail.last_balance = balance;
               if (row.number(1) != trail.first_after || !book.stock) return;
               book.stock = balance - row.number(3).value_or(0);
             });
  script.add({"ROLLBACK"});
  script.run(connection);

  for (const auto& [sku, trail] : trails) {
    books.skus[sku].on_record = trail.last_balance == trail.quantity;
  }
  return books;
}

void Ledger::update_books(sql::Connection& connection, std::span<const std::string> skus,
                          Books& books) const {
  sql::Script script;
  script.add(sql::Statement{"SELECT sku, as_of FROM " + tables_.counts + " WHERE sku"}.add(
                 sql::in(dialect(), skus)),
             [&](const sql::Row& row) { books.skus[row.text(0)].latest_count = time_at(row, 1); });

  // What still matters is another count, a seed, or a change that was committing at the moment.
  const std::string newest =
      "SELECT kind, SUM(CASE WHEN kind = 'count' OR created_at <= ? THEN delta END) FROM " +
      tables_.movements + " m" + tables_.by_sku;
  for (const std::string& sku : skus) {
    Books::Sku& book = books.skus[sku];
    sql::Statement query{newest, {stored(books.moment)}};
    query.add(later_than(dialect(), sku, book.through_id));
    query.append(" AND kind NOT IN (").append(hold_kinds).append(") GROUP BY kind");
    script.add(std::move(query), [&book](const sql::Row& row) {
      book.off_stock += row.number(1).value_or(0);
      book.overwritten |= row.text(0) == to_string(MovementKind::seed);
    });
  }
  script.run(connection);
}

}  // namespace stockcas::detail
