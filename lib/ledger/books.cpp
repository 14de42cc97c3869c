// The books as they stood at a past moment, for a stock count.
//
// That is a question about the past, so it is answered from one snapshot of the database, with no
// lock, however many movements have come since. Under the lock, only the newest few are read.

#include "ledger/ledger.hpp"
#include "ledger/survey.hpp"

namespace stockcas::detail {
namespace {

/// The kinds that move units between the stock and a hold. The units stay on hand.
constexpr std::string_view hold_kinds = "'hold', 'amend', 'cancel', 'expire'";
constexpr std::string_view count_seeds = "COUNT(CASE WHEN m.kind = 'seed' THEN 1 END)";

/// Takes in the movements since the moment. Undoing what holds have done gives the units that were
/// held then. The first movement with a balance shows the stock that it found. `before` has an id
/// for each SKU that comes before them all.
void read_since(sql::Connection& connection, const OrderTables& tables, Skus skus,
                const StringMap<std::int64_t>& before, Books& books) {
  const sql::Value moment = stored(books.moment);
  // A confirm has no delta of its own, and may have been written long after its time.
  const std::string confirmed = "(SELECT -SUM(h.delta) FROM " + tables.movements + " h" +
                                tables.by_order + " WHERE h.order_id = m.order_id" +
                                " AND SUBSTR(h.sku, 1) = m.sku AND h.kind IN ('hold', 'amend'))";
  const std::string balanced = "(CASE WHEN m.balance IS NOT NULL THEN m.id END)";
  const std::string by_id = " FROM " + tables.movements + " WHERE id = ";
  sql::Statement query{"SELECT s.*, (SELECT balance - delta" + by_id +
                       "first_id), (SELECT balance" + by_id + "last_id) FROM (SELECT m.sku, "};
  query.append("SUM(CASE WHEN m.kind IN ('count', ").append(hold_kinds).append(") THEN m.delta");
  query.append(" WHEN m.kind = 'confirm' AND m.created_at > ? THEN " + confirmed, {moment});
  query.append(" END) AS off_stock, SUM(CASE WHEN m.created_at <= ? AND ", {moment});
  query.append(committed_by).append(" > ? THEN " + confirmed, {moment});
  query.append(" END) AS doubtful, ").append(count_seeds).append(" AS seeds,");
  query.append(" MIN" + balanced + " AS first_id, MAX" + balanced + " AS last_id");
  query.add(movements_of(tables, skus, before));
  query.append(" AND (m.kind = 'confirm' OR m.created_at > ?)", {moment});

  for (const sql::Row& row : connection.run(query.append(" GROUP BY m.sku) s")).rows) {
    Books::Sku& book = books.skus[row.text(0)];
    book.off_stock += row.number(1).value_or(0);
    book.doubtful += row.number(2).value_or(0);
    book.overwritten = row.number(3) > 0;
    if (!row.number(5) || !book.stock) continue;
    books.reached[row.text(0)] = row.number(5).value_or(0);
    book.on_record = row.number(7) == book.stock;
    book.stock = row.number(6);
  }
}

}  // namespace

Books Ledger::read_books(sql::Connection& connection, Skus skus, Time moment,
                         std::optional<Time> pruned_before) const {
  Books books{moment};
  begin_snapshot(connection);
  sql::Script script;
  script.emplace_back(rows_.select(skus, Lock::no)).read_row = [&](const sql::Row& row) {
    books.skus[row.text(0)].stock = StockRows::parse(row).quantity;
  };

  // This walks back from each SKU's newest movement to the moment, and reads none of the older.
  const auto last_before = [&](const std::string& sku, std::int64_t id, sql::Value time) {
    const sql::Statement earlier{"id < ? AND created_at <= ? AND balance IS NOT NULL",
                                 {id, std::move(time)}};
    return tables_.walk("id, balance, created_at", sku, earlier, From::newest, 1);
  };
  // A confirm takes no stock row's lock, so it can overtake a transaction that was open at the
  // moment, and get a lower id. Confirms are therefore read from the transaction before that one.
  sql::Script one_further;
  StringMap<std::int64_t> before;
  for (const std::string& sku : skus) {
    Books::Sku& book = books.skus[sku];
    script.push_back(last_before(sku, INT64_MAX, stored(moment)));
    script.back().read_row = [&](const sql::Row& row) {
      books.reached[sku] = row.number(0).value_or(0);
      one_further.push_back(last_before(sku, books.reached[sku], row.number(2).value_or(0) - 1));
      one_further.back().read_row = [&](const sql::Row& older) {
        before[sku] = older.number(0).value_or(0);
      };
      if (time_at(row, 2) < pruned_before) return;  // the movements that followed it may be gone
      book.earlier_stock = row.number(1);
      book.on_record = book.earlier_stock == book.stock;
    };
  }

  // The confirms that have no movements yet (see confirm.cpp).
  sql::Statement stubs{"SELECT m.sku, -o.expires_at, -m.delta FROM " + tables_.orders + " o" +
                       tables_.with_movements() + " WHERE o.expires_at < 0"};
  stubs.append(" AND SUBSTR(m.sku, 1)").add(sql::in(dialect(), skus));
  script.emplace_back(std::move(stubs)).read_row = [&](const sql::Row& row) {
    Books::Sku& book = books.skus[row.text(0)];
    (time_at(row, 1) > moment ? book.off_stock : book.doubtful) += row.number(2).value_or(0);
  };
  connection.run(script);
  connection.run(one_further);

  for (const auto& [sku, holds] : read_holds(connection, tables_, skus, CheckOrders::no)) {
    books.skus[sku].off_stock += holds.held;
  }
  read_since(connection, tables_, skus, before, books);
  connection.rollback();
  return books;
}

void Ledger::update_books(sql::Connection& connection, Skus skus, Books& books) const {
  sql::Statement counts{"SELECT sku, as_of FROM " + tables_.counts + " WHERE sku"};
  counts.add(sql::in(dialect(), skus));
  counts.read_row = [&](const sql::Row& row) {
    books.skus[row.text(0)].latest_count = time_at(row, 1);
  };

  // What still matters is another count, a seed, or a change that was committing at the moment.
  sql::Statement newest{
      "SELECT m.sku, SUM(CASE WHEN m.kind = 'count' OR m.created_at <= ? THEN m.delta END), ",
      {stored(books.moment)}};
  newest.append(count_seeds).add(movements_of(tables_, skus, books.reached));
  newest.append(" AND m.kind NOT IN (").append(hold_kinds).append(") GROUP BY m.sku");
  newest.read_row = [&](const sql::Row& row) {
    books.skus[row.text(0)].off_stock += row.number(1).value_or(0);
    books.skus[row.text(0)].overwritten |= row.number(2) > 0;
  };
  connection.run(sql::Script{counts, newest});
}

}  // namespace stockcas::detail
