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

std::vector<std::string> assumed_skus(const Assumptions& assumptions) {
  std::vector<std::string> skus;
  for (const auto& [sku, stock] : assumptions.stock) skus.push_back(sku);
  return skus;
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
/// once.
sql::Statement postgres_insert(const Insert& insert, std::span<const std::string> skus) {
  sql::Statement statement{"INSERT INTO " + insert.into()};
  sql::Statement arrays;
  std::string names;
  for (std::size_t i = 0; i < insert.fields.size(); ++i) {
    const sql::Field& field = insert.fields[i];
    const sql::Value& first = insert.rows.front()[i];
    statement.append(i == 0 ? " SELECT " : ", ");
    // The order's id is always an array, so that there is one to give the number of rows. So is the
    // SKU if there are several, to find each row's stock by.
    const bool is_key = field.name == "id" || field.name == "order_id";
    if (!is_key && (field.name != "sku" || skus.size() == 1) &&
        std::ranges::all_of(insert.rows, [&](const auto& row) { return row[i] == first; })) {
      statement.append(field.type == sql::Type::text ? "CAST(? AS TEXT)" : "CAST(? AS BIGINT)",
                       {first});
    } else {
      statement.append(field.name);
      arrays.append(names.empty() ? ", unnest(" : ", ")
          .add(sql::column_array(insert.rows, i, field.type));
      names.append(names.empty() ? ") n(" : ", ").append(field.name);
    }
    if (is_time(field)) statement.append(" + now");
    if (!is_balance(field)) continue;
    statement.append(" + stock[")
        .add(skus.size() == 1 ? sql::Statement{"1"} : sql::position(skus, "sku"))
        .append("]");
  }
  statement.append(" FROM ok").add(arrays).append(names + ")");
  return statement;
}

/// A statement that fails, and so ends its script, unless `locking` gives `count` rows.
sql::Statement require_locks(const sql::Dialect& dialect, sql::Statement locking,
                             std::int64_t count) {
  sql::Statement check{
      dialect.arrays
          ? "SELECT 1 / CAST(COUNT(*) = ? AS INT) FROM ("
          : "SELECT (SELECT 1 UNION ALL SELECT 1 FROM DUAL WHERE ? <> (SELECT COUNT(*) FROM (",
      {count}};
  return check.add(std::move(locking)).append(dialect.arrays ? ") o" : ") o))");
}

}  // namespace

bool Ledger::can_commit_optimistically() const { return &dialect() != &sql::sqlite_dialect; }

/// The condition that all the assumptions hold, apart from the stock and the clock.
sql::Statement Ledger::assumptions_check(const Assumptions& assumptions) const {
  constexpr auto integer = sql::Type::integer;
  sql::Statement all{schema_is_ours() + " AND " + select_revivals() +
                         " = ? AND (SELECT events FROM " + tables_.settings + " WHERE id = 1) = ?",
                     {assumptions.settings.revivals, std::int64_t{assumptions.settings.events}}};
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

// One statement. `ok` has a row only if the assumptions hold, and every write depends on that row.
void Ledger::add_postgres_writes(sql::Script& script, const Assumptions& assumptions,
                                 const Changes& changes,
                                 const sql::Script::ReadRow& read_clock) const {
  const std::vector<std::string> skus = assumed_skus(assumptions);
  std::vector<sql::Value> least;
  for (const auto& [sku, stock] : assumptions.stock) least.emplace_back(stock.least);

  sql::Statement all{"WITH ok AS (SELECT * FROM (SELECT "};
  all.append(dialect().clock).append(" AS now, ").add(rows_.units_array(skus));
  all.append(" AS stock OFFSET 0) found WHERE now BETWEEN ? AND ?",
             {stored(assumptions.earliest), stored(assumptions.latest)});
  if (least.size() == 1) {
    all.append(" AND stock[1] >= CAST(? AS BIGINT) AND ", {least.front()});
  } else {
    all.append(" AND NOT EXISTS (SELECT 1 FROM unnest(stock, ")
        .add(sql::array(least, sql::Type::integer));
    all.append(") s(units, least) WHERE (s.units >= s.least) IS NOT TRUE) AND ");
  }
  all.add(assumptions_check(assumptions)).append(")");

  int steps = 0;
  for (const Insert& insert : relative_inserts(tables_, assumptions, changes)) {
    all.append(", step" + std::to_string(++steps) + " AS (")
        .add(postgres_insert(insert, skus))
        .append(")");
  }
  sql::Statement result{" SELECT now"};
  for (const sql::Statement& update : updates(changes)) {
    const std::string step = "step" + std::to_string(++steps);
    all.append(", " + step + " AS (").add(update).append(" AND EXISTS (SELECT 1 FROM ok)");
    all.append(update.must_change ? " RETURNING 1)" : ")");
    if (!update.must_change) continue;
    // If a trigger has skipped a row, dividing by zero stops the commit that is on its way.
    result.append(", (SELECT 1 / CAST(COUNT(*) = ? AS INT) FROM " + step + ")",
                  {static_cast<std::int64_t>(*update.must_change)});
  }
  all.add(result).append(" FROM ok");
  script.add(std::move(all), read_clock);
}

// Several statements, which share the clock and the stock through variables.
void Ledger::add_mysql_writes(sql::Script& script, const Assumptions& assumptions,
                              const Changes& changes,
                              const sql::Script::ReadRow& read_clock) const {
  sql::Statement found{"SELECT " + std::string(dialect().clock)};
  sql::Statement holds{"@now BETWEEN ? AND ?",
                       {stored(assumptions.earliest), stored(assumptions.latest)}};
  std::string into = " INTO @now";
  StringMap<std::string> variables;
  for (const auto& [sku, stock] : assumptions.stock) {
    const std::string variable = "@stock" + std::to_string(variables.size());
    variables.emplace(sku, variable);
    found.append(", ").add(rows_.units_of(sku));
    into += ", " + variable;
    holds.append(" AND " + variable + " >= ?", {stock.least});
  }
  script.add(found.append(into));

  // A subquery that gives two rows is an error, and an error ends the script.
  sql::Statement check{"SELECT @now, (SELECT 1 UNION ALL SELECT 1 FROM DUAL WHERE ("};
  check.add(holds).append(" AND ").add(assumptions_check(assumptions)).append(") IS NOT TRUE)");
  script.add(std::move(check), read_clock);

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
  for (sql::Statement& update : updates(changes)) script.add(std::move(update));
}

std::optional<Snapshot> Ledger::commit_if(sql::Connection& connection,
                                          const Assumptions& assumptions,
                                          const Changes& changes) const {
  assert(changes.adjustments.empty() && changes.rules.empty() && changes.new_skus.empty() &&
         !changes.revivals);
  Snapshot found;
  const auto read_clock = [&](const sql::Row& row) {
    found.now = time_at(row, 0).value_or(Time());
  };

  // The checks are in a statement after the lock, so they see all that was committed before it.
  sql::Script script;
  script.add(connection.begin());
  add_notices(script);
  if (!assumptions.holds.empty()) {
    std::vector<std::string> ids;
    for (const auto& [id, hold] : assumptions.holds) ids.push_back(id);
    script.add(require_locks(dialect(), lock_orders(ids), std::ssize(ids)));
  }
  // A confirm changes no stock, so it needs no lock on it.
  std::vector<std::string> changed;
  for (const auto& [sku, delta] : changes.stock_deltas()) changed.push_back(sku);
  add_lock(script, changed, found.stock);
  if (dialect().arrays) {
    add_postgres_writes(script, assumptions, changes, read_clock);
  } else {
    add_mysql_writes(script, assumptions, changes, read_clock);
  }
  script.add(sql::commit());
  script.run(connection);

  if (found.now == Time()) return std::nullopt;
  saw_clock(found.now);
  return found;
}

}  // namespace stockcas::detail
