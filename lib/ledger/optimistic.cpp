// The optimistic transaction: lock, check, write and commit in one round trip, so that no row stays
// locked while a packet crosses the network.
//
// The changes were decided on a guess at the stock and the clock. The SQL here knows no rule of the
// sale. It checks that the guess was good enough, and then moves each balance and time by as much
// as the guess was off.
//
// Once sent, it cannot be called back, and its process may die. Another may then repeat the order,
// and be refused. So that this refusal stands, every transaction that could let a refused order
// succeed counts itself as a *revival*, and this one writes nothing if that count has moved.

#include <algorithm>
#include <array>
#include <cassert>

#include "ledger/ledger.hpp"
#include "ledger/stored.hpp"

namespace stockcas::detail {
namespace {

bool is_time(const sql::Field& field) { return field.unit == sql::Field::Unit::time; }
bool is_balance(const sql::Field& field) { return field.unit == sql::Field::Unit::stock; }

/// Ends a PostgreSQL script with an error, which explains itself in the server's log.
constexpr std::string_view postgres_stop =
    "CAST((SELECT TEXT 'stockcas: a guess was wrong, so this will be redone') AS BIGINT)";

/// Does the same on MySQL unless `condition` holds: a subquery that gives two rows is an error.
sql::Statement mysql_require(sql::Statement condition) {
  return sql::Statement{"(SELECT 1 UNION ALL SELECT 1 FROM DUAL WHERE ("}
      .add(std::move(condition))
      .append(") IS NOT TRUE)");
}

std::vector<std::string> skus_in(std::span<const Line> lines) {
  std::vector<std::string> skus;
  for (const Line& line : lines) skus.push_back(line.sku);
  return skus;
}

sql::Script::ReadRow clock_reader(Snapshot& found) {
  return [&found](const sql::Row& row) { found.now = time_at(row, 0).value_or(Time()); };
}

/// The new rows, with times counted from the assumed clock, and balances from the assumed stock.
std::vector<Insert> relative_inserts(const OrderTables& tables, const Assumptions& assumptions,
                                     const Changes& changes) {
  const auto clock = std::get<std::int64_t>(stored(assumptions.earliest));
  std::vector<Insert> all = inserts(tables, changes);
  for (Insert& insert : all) {
    for (std::size_t i = 0; i < insert.fields.size(); ++i) {
      if (!is_time(insert.fields[i]) && !is_balance(insert.fields[i])) continue;
      for (auto& row : insert.rows) {
        auto* number = std::get_if<std::int64_t>(&row[i]);
        if (number == nullptr) continue;
        *number -= is_time(insert.fields[i])
                       ? clock
                       : assumptions.stock.at(std::get<std::string>(row.front())).assumed;
      }
    }
  }
  return all;
}

/// The rows come from arrays. A field that is the same in every row, as most are, is sent only
/// once. `stock` has what the rows of `deltas` were left with.
sql::Statement postgres_insert(Insert insert, std::span<const Line> deltas) {
  sql::Statement statement{"INSERT INTO " + insert.into()};
  sql::Statement arrays;
  std::string names;
  const auto add_array = [&](std::string_view name, sql::Statement array) {
    arrays.append(names.empty() ? ", unnest(" : ", ").add(std::move(array));
    names.append(names.empty() ? ") n(" : ", ").append(name);
  };
  for (std::size_t i = 0; i < insert.fields.size(); ++i) {
    const sql::Field& field = insert.fields[i];
    statement.append(i == 0 ? " SELECT " : ", ");
    if (is_balance(field)) {
      std::vector<sql::Value> places;
      for (auto& row : insert.rows) {
        auto* balance = std::get_if<std::int64_t>(&row[i]);
        const auto delta =
            std::ranges::lower_bound(deltas, std::get<std::string>(row.front()), {}, &Line::sku);
        if (balance != nullptr) *balance -= delta->quantity;
        places.emplace_back(delta - deltas.begin() + 1);
      }
      if (deltas.size() > 1) add_array("place", sql::array(places, sql::Type::integer));
      statement.append(deltas.size() > 1 ? "stock[place] + " : "stock[1] + ");
    }
    if (is_time(field)) statement.append("now + ");

    // The order's id is always an array, so that there is one to give the number of rows.
    const sql::Value& first = insert.rows.front()[i];
    if (field.name != "id" && field.name != "order_id" && !is_balance(field) &&
        std::ranges::all_of(insert.rows, [&](const auto& row) { return row[i] == first; })) {
      statement.append(field.type == sql::Type::text ? "CAST(? AS TEXT)" : "CAST(? AS BIGINT)",
                       {first});
    } else {
      statement.append(field.name);
      add_array(field.name, sql::column_array(insert.rows, i, field.type));
    }
  }
  statement.append(" FROM ok").add(arrays).append(names + ")");
  return statement;
}

}  // namespace

bool Ledger::can_commit_optimistically() const { return &dialect() != &sql::sqlite_dialect; }

/// The condition that all the assumptions hold, apart from the stock and the clock.
sql::Statement Ledger::assumptions_check(const Assumptions& assumptions) const {
  constexpr auto integer = sql::Type::integer;
  sql::Statement all{schema_is_ours() + " AND " + select_revivals() +
                         " = ? AND (SELECT events FROM " + tables_.settings + " WHERE id = 1) = ?",
                     {assumptions.settings.revivals, std::int64_t{assumptions.settings.events}}};
  // The primary key would catch a known id too, but only after waiting for a shop that has its row.
  if (!assumptions.new_ids.empty()) {
    all.append(" AND NOT EXISTS (SELECT 1 FROM " + tables_.orders + tables_.by_id + " WHERE id");
    all.add(sql::in(dialect(), assumptions.new_ids)).append(")");
  }
  const auto for_each = [&](std::span<const sql::Field> fields, const sql::Rows& rows,
                            const sql::Statement& condition) {
    if (rows.empty()) return;
    all.append(" AND NOT EXISTS (SELECT 1 FROM ")
        .add(sql::inline_table(dialect(), "a", fields, rows));
    all.append(" WHERE (").add(condition).append(") IS NOT TRUE)");
  };

  std::vector<std::string> ordered;
  sql::Rows rules;
  for (const auto& [sku, rule] : assumptions.rules) {
    ordered.push_back(sku);
    if (rule == Rules{}) continue;
    rules.push_back({sku, sql::or_null(rule.per_buyer), stored(rule.opens), stored(rule.closes)});
  }
  if (!ordered.empty()) {
    all.append(" AND (SELECT COUNT(*) FROM " + tables_.rules + " WHERE sku");
    all.add(sql::in(dialect(), ordered)).append(") = ?", {std::ssize(rules)});
  }
  const auto same = [&](const std::string& name) {
    return "r." + name + (dialect().arrays ? " IS NOT DISTINCT FROM a." : " <=> a.") + name;
  };
  for_each(std::to_array<sql::Field>(
               {{"sku"}, {"per_buyer", integer}, {"opens", integer}, {"closes", integer}}),
           rules,
           {"SELECT " + same("per_buyer") + " AND " + same("opens") + " AND " + same("closes") +
            " FROM " + tables_.rules + " r WHERE r.sku = a.sku"});

  sql::Rows allowances;
  for (const auto& [purchase, allowance] : assumptions.allowances) {
    allowances.push_back({purchase.sku, purchase.buyer, stored(allowance.since), allowance.units});
  }
  for_each(std::to_array<sql::Field>({{"sku"}, {"buyer"}, {"since", integer}, {"units", integer}}),
           allowances,
           {"a.units >= (SELECT COALESCE(-SUM(m.delta), 0) FROM " + tables_.orders + " o" +
            tables_.by_buyer + tables_.with_movements(dialect()) +
            " WHERE o.buyer = a.buyer AND o.created_at >= a.since AND SUBSTR(m.sku, 1) = a.sku"
            " AND m.delta < 0)"});

  sql::Rows holds;
  for (const auto& [id, hold] : assumptions.holds) {
    holds.push_back({id, stored(hold.created_at), stored(hold.expires_at), hold.movements});
  }
  for_each(
      std::to_array<sql::Field>(
          {{"id"}, {"created_at", integer}, {"expires_at", integer}, {"movements", integer}}),
      holds,
      {"(SELECT o.state = 'held' AND o.created_at = a.created_at"
       " AND o.expires_at >= a.expires_at FROM " +
       tables_.orders +
       " o WHERE o.id = a.id)"
       " AND (SELECT COUNT(*) FROM " +
       tables_.movements + " m" + tables_.by_order + " WHERE m.order_id = a.id) = a.movements"});
  return all;
}

// The first statement locks and changes the stock rows at once. The second, which sees all that was
// committed before those locks, has a row in `ok` only if the assumptions hold. One SKU has
// shorter forms, because its whole crowd waits while they run.
void Ledger::add_postgres_writes(sql::Script& script, const Assumptions& assumptions,
                                 const Changes& changes, Snapshot& found) const {
  const std::vector<Line> deltas = changes.stock_deltas();
  const std::vector<std::string> skus = skus_in(deltas);
  std::vector<sql::Value> least;
  for (const auto& [sku, delta] : deltas)
    least.emplace_back(assumptions.stock.at(sku).least + delta);
  if (!deltas.empty()) {
    add_lock_wait(script, skus);
    sql::Statement update{"WITH changed AS ("};
    update.add(rows_.add_returning(deltas));
    update.append(
        deltas.size() == 1
            ? ") SELECT units, set_config('stockcas.stock', '{' || units || '}', true) FROM changed"
            : ") SELECT unnest(CAST(set_config('stockcas.stock', CAST(ARRAY(SELECT units FROM"
              " changed ORDER BY convert_to(sku, 'UTF8')) AS TEXT), true) AS BIGINT[]))");
    script.add(std::move(update), [deltas, &found](const sql::Row& row) {
      const auto& [sku, delta] = deltas.at(found.stock.size());
      found.stock.emplace(sku, row.number(0).value_or(0) - delta);
    });
  }

  sql::Statement all{"WITH ok AS (SELECT * FROM (SELECT "};
  all.append(dialect().clock).append(" AS now, CAST(");
  all.append("NULLIF(current_setting('stockcas.stock', true), '')");
  all.append(" AS BIGINT[]) AS stock OFFSET 0) found WHERE now BETWEEN ? AND ?",
             {stored(assumptions.earliest), stored(assumptions.latest)});
  // A row that is missing, or that a trigger has skipped, leaves `stock` short.
  if (least.size() == 1) {
    all.append(" AND stock[1] >= CAST(? AS BIGINT)", {least.front()});
  } else if (!least.empty()) {
    all.append(" AND NOT EXISTS (SELECT 1 FROM unnest(stock, ");
    all.add(sql::array(least, sql::Type::integer));
    all.append(") s(units, least) WHERE (s.units >= s.least) IS NOT TRUE)");
  }
  all.append(" AND ");
  all.add(assumptions_check(assumptions)).append(")");

  int steps = 0;
  const auto add_step = [&](sql::Statement step) {
    all.append(", step" + std::to_string(++steps) + " AS (").add(std::move(step)).append(")");
  };
  for (Insert& insert : relative_inserts(tables_, assumptions, changes)) {
    add_step(postgres_insert(std::move(insert), deltas));
  }
  for (sql::Statement& update : order_updates(changes)) add_step(std::move(update));
  all.append(" SELECT COALESCE((SELECT now FROM ok), ").append(postgres_stop).append(")");
  script.add(std::move(all), clock_reader(found));
}

// Several statements, which share the clock and the stock through variables.
void Ledger::add_mysql_writes(sql::Script& script, const Assumptions& assumptions,
                              const Changes& changes, Snapshot& found) const {
  const std::vector<Line> deltas = changes.stock_deltas();
  if (!deltas.empty()) add_stock(script, skus_in(deltas), Lock::yes, found.stock);
  sql::Statement read{"SELECT " + std::string(dialect().clock)};
  sql::Statement holds{"@now BETWEEN ? AND ?",
                       {stored(assumptions.earliest), stored(assumptions.latest)}};
  std::string into = " INTO @now";
  StringMap<std::string> variables;
  for (const auto& [sku, stock] : assumptions.stock) {
    const std::string variable = "@stock" + std::to_string(variables.size());
    variables.emplace(sku, variable);
    read.append(", ").add(rows_.units_of(sku));
    into += ", " + variable;
    holds.append(" AND " + variable + " >= ?", {stock.least});
  }
  script.add(read.append(into));
  holds.append(" AND ").add(assumptions_check(assumptions));
  script.add(sql::Statement{"SELECT @now, "}.add(mysql_require(std::move(holds))),
             clock_reader(found));

  for (const Insert& insert : relative_inserts(tables_, assumptions, changes)) {
    sql::Statement statement{"INSERT INTO " + insert.into()};
    for (const auto& row : insert.rows) {
      statement.append(&row == insert.rows.data() ? " VALUES (" : ", (");
      for (std::size_t i = 0; i < row.size(); ++i) {
        statement.append(i == 0 ? "?" : ", ?", {row[i]});
        if (is_time(insert.fields[i])) statement.append(" + @now");
        if (is_balance(insert.fields[i])) {
          statement.append(" + " + variables.at(std::get<std::string>(row.front())));
        }
      }
      statement.append(")");
    }
    script.add(std::move(statement));
  }
  std::vector<sql::Statement> updates = order_updates(changes);
  rows_.add(updates, deltas);
  for (sql::Statement& update : updates) script.add(std::move(update));
}

Snapshot Ledger::commit_if(sql::Connection& connection, const Assumptions& assumptions,
                           const Changes& changes) const {
  assert(changes.adjustments.empty() && changes.rules.empty() && changes.new_skus.empty() &&
         !changes.revivals);
  sql::Script script;
  script.add(connection.begin());
  add_notices(script);
  if (!assumptions.holds.empty()) {
    std::vector<std::string> ids;
    for (const auto& [id, hold] : assumptions.holds) ids.push_back(id);
    sql::Statement locked{"(SELECT COUNT(*) FROM ("};
    locked.add(lock_orders(ids)).append(") o) = ?", {std::ssize(ids)});
    sql::Statement check{"SELECT "};
    if (dialect().arrays) {
      check.append("CASE WHEN ")
          .add(locked)
          .append(" THEN 0 ELSE ")
          .append(postgres_stop)
          .append(" END");
    } else {
      check.add(mysql_require(locked));
    }
    script.add(std::move(check));
  }

  // Only the stock rows that change are locked, so confirms alone lock none.
  Snapshot found;
  if (dialect().arrays) {
    add_postgres_writes(script, assumptions, changes, found);
  } else {
    add_mysql_writes(script, assumptions, changes, found);
  }
  script.add(sql::commit());
  script.run(connection);
  saw_clock(found.now);
  return found;
}

}  // namespace stockcas::detail
