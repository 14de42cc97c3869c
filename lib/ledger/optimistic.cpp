// The optimistic transaction: lock, write, check and commit in one round trip, so that no row stays
// locked while a packet crosses the network.
//
// The changes were decided on a guess at the stock and the clock. The SQL here moves each balance
// and time by as much as the guess was off. It then checks that the guess was good enough, and ends
// with an error if it was not.
//
// Once sent, it cannot be called back, and its process may die. Another may then repeat the order,
// and be refused. So that this refusal stands, every transaction that could let a refused order
// succeed counts itself as a *revival*, and this one writes nothing if that count has moved.

#include <algorithm>
#include <cassert>

#include "ledger/ledger.hpp"

namespace stockcas::detail {
namespace {

using Unit = sql::Field::Unit;

/// An expression that ends the script with an error unless `condition` holds. On PostgreSQL, the
/// error explains itself in the server's log. On MySQL, it is a subquery that gives two rows.
sql::Statement insist_on(const sql::Dialect& dialect, sql::Statement condition) {
  const bool postgres = &dialect == &sql::postgres_dialect;
  return sql::Statement{postgres ? "CASE WHEN " : "(SELECT 1 UNION ALL SELECT 1 FROM DUAL WHERE ("}
      .add(std::move(condition))
      .append(postgres ? " THEN 0 ELSE CAST((SELECT TEXT 'stockcas: a guess was wrong, so this will"
                         " be redone') AS BIGINT) END"
                       : ") IS NOT TRUE)");
}

/// The new rows, with times counted from the guessed clock, and balances from the guessed stock.
std::vector<Insert> relative_inserts(const OrderTables& tables, const Changes& changes,
                                     const Snapshot& after) {
  const auto clock = std::get<std::int64_t>(stored(after.now));
  std::vector<Insert> all = inserts(tables, changes);
  for (Insert& insert : all) {
    for (auto& row : insert.rows) {
      for (std::size_t i = 0; i < row.size(); ++i) {
        auto* number = std::get_if<std::int64_t>(&row[i]);
        if (number != nullptr && insert.fields[i].unit == Unit::time) *number -= clock;
        if (number != nullptr && insert.fields[i].unit == Unit::stock) {
          *number -= after.stock.at(std::get<std::string>(row.front()));
        }
      }
    }
  }
  return all;
}

/// The rows come from arrays. A field that is the same in all of them, as most are, is sent once.
sql::Statement postgres_insert(const Insert& insert) {
  sql::Statement select{"INSERT INTO " + insert.into()};
  sql::Statement arrays{" FROM found"};
  std::string names;
  for (std::size_t i = 0; i < insert.fields.size(); ++i) {
    const auto& [name, type, unit] = insert.fields[i];
    const sql::Value& first = insert.rows.front()[i];
    select.append(i == 0 ? " SELECT " : ", ");
    // The order's id gives the number of rows, and the SKU is needed to find each one's stock.
    if (name != "id" && name != "order_id" && name != "sku" &&
        std::ranges::all_of(insert.rows, [&](const auto& row) { return row[i] == first; })) {
      select.append(type == sql::Type::text ? "CAST(? AS TEXT)" : "CAST(? AS BIGINT)", {first});
    } else {
      select.append(name);
      arrays.append(names.empty() ? ", unnest(" : ", ").add(column_array(insert.rows, i, type));
      names.append(names.empty() ? ") n(" : ", ").append(name);
    }
    if (unit == Unit::time) select.append(" + now");
    if (unit == Unit::stock) select.append(" + CAST(stock -> sku AS BIGINT)");
  }
  return select.add(std::move(arrays)).append(names + ")");
}

/// The statements of one `commit_if`. Running them fills in `found`.
struct OneTrip {
  /// The condition that the new ids are unused, and that the holds are live, which locks them. The
  /// primary key would catch a known id too, but only after waiting for a shop that has its row.
  [[nodiscard]] sql::Statement orders_are_free() const {
    std::vector<std::string> ids;
    for (const OrderRecord& order : changes.new_orders) ids.push_back(order.id);
    sql::Statement free{"NOT EXISTS (SELECT 1 FROM " + tables.orders + tables.by_id + " WHERE id"};
    free.add(sql::in(dialect, ids)).append(")");
    if (changes.changed_orders.empty()) return free;
    free.append(" AND (SELECT COUNT(*) FROM (");
    free.add(tables.lock_orders(keys_of(changes.changed_orders), Lock::if_free,
                                " AND state = 'held' AND expires_at + 0 > ?"));
    return free.append(") o) = ?", {stored(latest), std::ssize(changes.changed_orders)});
  }

  /// The condition, once the changes have been written, that they were allowed.
  [[nodiscard]] sql::Statement guess_holds() const {
    const std::string clock(dialect.clock);
    sql::Statement all{tables.schema_is_ours() + " AND " + clock + " BETWEEN ? AND ? AND " +
                           tables.select_revivals() + " = ? AND (SELECT events FROM " +
                           tables.settings + " WHERE id = 1) = ?",
                       {stored(after.now), stored(latest), after.settings.revivals,
                        std::int64_t{after.settings.events}}};

    // Both sums can only rise, so if they are as we think, no hold has been amended or replaced.
    if (!changes.changed_orders.empty()) {
      const std::vector<std::string> holds = keys_of(changes.changed_orders);
      std::int64_t sum = 0;
      for (const std::string& id : holds) {
        const StoredOrder& hold = after.orders.at(id);
        sum += hold.movements + std::get<std::int64_t>(stored(hold.created_at));
      }
      all.append(" AND (SELECT COUNT(*) FROM " + tables.movements + tables.by_order);
      all.append(" WHERE order_id").add(sql::in(dialect, holds));
      all.append(") + (SELECT SUM(created_at) FROM " + tables.orders + tables.by_id + " WHERE id");
      all.add(sql::in(dialect, holds)).append(") = ?", {sum});
    }

    // The only SKUs that are shut or limited are those that we know to have a limit.
    std::vector<std::string> ordered;
    std::set<std::string_view> limited;
    sql::Rows purchases;
    for (const Movement& movement : changes.movements) {
      if (movement.delta >= 0) continue;
      if (ordered.empty() || ordered.back() != movement.sku) ordered.push_back(movement.sku);
      const auto rules = after.rules.find(movement.sku);
      if (rules == after.rules.end() || !rules->second.per_buyer) continue;
      limited.insert(movement.sku);
      purchases.push_back({movement.sku, after.orders.at(movement.order_id).buyer});
    }
    if (ordered.empty()) return all;
    const sql::Statement shut{"(r.opens > ? OR r.closes <= " + clock + ")", {stored(after.now)}};
    all.append(" AND (SELECT COUNT(*) FROM " + tables.rules + " r WHERE r.sku");
    all.add(sql::in(dialect, ordered)).append(" AND (r.per_buyer IS NOT NULL OR ").add(shut);
    all.append(")) = ?", {std::ssize(limited)});
    if (purchases.empty()) return all;

    // Those are open, and no buyer has taken more than the limit, whatever came back later.
    all.append(" AND NOT EXISTS (SELECT 1 FROM ")
        .add(sql::inline_table(dialect, "p", {{"sku"}, {"buyer"}}, purchases));
    all.append(" WHERE (SELECT r.per_buyer >= (SELECT -SUM(m.delta) FROM " + tables.orders + " o" +
               tables.by_buyer + tables.with_movements() +
               " WHERE o.buyer = p.buyer AND o.created_at >= COALESCE(r.opens, 0)"
               " AND SUBSTR(m.sku, 1) = r.sku AND m.delta < 0) FROM " +
               tables.rules + " r WHERE r.sku = p.sku AND ");
    return all.add(shut).append(" IS NOT TRUE) IS NOT TRUE)");
  }

  // One statement. Its inserts draw on `found`, which reads the clock once the stock has changed.
  void add_postgres_writes(sql::Script& script) {
    sql::Statement ready = orders_are_free();
    // A row that is missing, or that a trigger has skipped, leaves the count short.
    ready.append(" AND COUNT(*) FILTER (WHERE units >= ?) = ?", {least, std::ssize(deltas)});
    sql::Statement all{"WITH changed AS ("};
    all.add(deltas.empty() ? sql::Statement{"SELECT TEXT '' AS sku, 0 AS units WHERE false"}
                           : rows.add_returning(deltas));
    all.append("), found AS (SELECT jsonb_object_agg(sku, units) AS stock, ");
    all.append(dialect.clock).append(" AS now, ").add(insist_on(dialect, std::move(ready)));
    all.append(" FROM changed)");

    auto add_step = [&all, steps = 0](sql::Statement write) mutable {
      all.append(", step" + std::to_string(++steps) + " AS (").add(std::move(write)).append(")");
    };
    for (const Insert& insert : relative_inserts(tables, changes, after)) {
      add_step(postgres_insert(insert));
    }
    for (sql::Statement& update : order_updates(tables, changes)) add_step(std::move(update));
    all.append(" SELECT now, sku, units FROM found LEFT JOIN changed ON true");
    script.emplace_back(std::move(all)).read_row = [this](const sql::Row& row) {
      found.now = time_at(row, 0).value_or(Time());
      if (const auto units = row.number(2)) found.stock.emplace(row.text(1), *units);
    };
  }

  // Several statements, which share the clock and the new stock through variables.
  void add_mysql_writes(sql::Script& script) {
    const std::vector<std::string> skus = keys_of(after.stock);
    // The updates could take their locks in another order than everybody else does.
    if (skus.size() > 1) script.push_back(rows.select(skus, Lock::yes));
    rows.add(script, deltas);

    sql::Statement set{"SET @now = " + std::string(dialect.clock)};
    sql::Statement select{"SELECT @now"};
    sql::Statement ready = orders_are_free();
    StringMap<std::string> variables;
    for (const std::string& sku : skus) {
      const std::string variable = "@stock" + std::to_string(variables.size());
      variables.emplace(sku, variable);
      set.append(", " + variable + " = ").add(rows.units_of(sku));
      select.append(", " + variable);
      ready.append(" AND " + variable + " >= ?", {least});
    }
    script.push_back(std::move(set));
    select.append(", ").add(insist_on(dialect, std::move(ready)));
    script.emplace_back(std::move(select)).read_row = [skus, this](const sql::Row& row) {
      found.now = time_at(row, 0).value_or(Time());
      for (std::size_t i = 0; i < skus.size(); ++i)
        found.stock[skus[i]] = row.number(i + 1).value_or(0);
    };

    for (const Insert& insert : relative_inserts(tables, changes, after)) {
      sql::Statement statement{"INSERT INTO " + insert.into()};
      for (const auto& row : insert.rows) {
        statement.append(&row == insert.rows.data() ? " VALUES (" : ", (");
        for (std::size_t i = 0; i < row.size(); ++i) {
          statement.append(i == 0 ? "?" : ", ?", {row[i]});
          if (insert.fields[i].unit == Unit::time) statement.append(" + @now");
          if (insert.fields[i].unit == Unit::stock && row[i] != sql::Value()) {
            statement.append(" + " + variables.at(std::get<std::string>(row.front())));
          }
        }
        statement.append(")");
      }
      script.push_back(std::move(statement));
    }
    std::ranges::move(order_updates(tables, changes), std::back_inserter(script));
  }

  const StockRows& rows;
  const OrderTables& tables;
  const Changes& changes;
  const Snapshot& after;
  const Time latest;
  const Quantity least;
  const sql::Dialect& dialect = tables.dialect;
  const std::vector<Line> deltas = changes.stock_deltas();
  Snapshot found{};
};

}  // namespace

bool Ledger::commit_if(sql::Connection& connection, const Changes& changes, Snapshot& after,
                       Time latest, Quantity least) const {
  assert(changes.adjustments.empty() && changes.rules.empty() && changes.new_skus.empty() &&
         !changes.revivals);
  // Only the stock rows that change are locked, so confirms alone lock none. A row is checked once
  // it has changed, and was lower before by no more than has come back.
  StringMap<Quantity> changed;
  for (const Movement& movement : changes.movements) {
    if (movement.balance) changed[movement.sku] = *movement.balance;
    least += std::max<Quantity>(movement.delta, 0);
  }
  after.stock = std::move(changed);

  sql::Script script{connection.begin()};
  add_notices(script);
  OneTrip trip{rows_, tables_, changes, after, latest, least};
  if (&dialect() == &sql::postgres_dialect) {
    if (!trip.deltas.empty()) add_lock_wait(script, keys_of(after.stock));
    trip.add_postgres_writes(script);
  } else {
    trip.add_mysql_writes(script);
  }
  // This is a statement of its own, so that it sees all that was committed before the locks.
  script.push_back(sql::Statement{"SELECT "}.add(insist_on(dialect(), trip.guess_holds())));
  script.push_back(sql::commit());
  try {
    connection.run(script);
  } catch (const sql::Error& error) {
    // Any other error may only mean a wrong guess. If not, the locked transaction meets it again.
    using enum sql::Fault;
    for (const sql::Fault fault : {unknown, lost, unavailable, read_only, busy}) {
      if (error.fault == fault) throw;
    }
    connection.rollback();
    return false;
  }

  Snapshot& found = trip.found;
  saw_clock(found.now);
  for (auto& [id, order] : after.orders) {
    if (!order.expires_at) continue;  // only the holds that this transaction placed are still held
    order.created_at += found.now - after.now;
    *order.expires_at += found.now - after.now;
  }
  after.now = found.now;
  after.stock = std::move(found.stock);
  return true;
}

}  // namespace stockcas::detail
