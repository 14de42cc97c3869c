// Writing what was decided under the row locks.

#include <algorithm>

#include "core/backoff.hpp"
#include "ledger/ledger.hpp"

namespace stockcas::detail {

std::string Insert::into() const {
  std::string text = table;
  for (const sql::Field& field : fields) {
    text.append(&field == fields.data() ? " (" : ", ").append(field.name);
  }
  return text + ")";
}

std::vector<Insert> inserts(const OrderTables& tables, const Changes& changes) {
  using Unit = sql::Field::Unit;
  constexpr auto integer = sql::Type::integer;
  constexpr sql::Field created_at{"created_at", integer, Unit::time};
  constexpr sql::Field expires_at{"expires_at", integer, Unit::time};
  constexpr sql::Field balance{"balance", integer, Unit::stock};
  constexpr sql::Field delta{"delta", integer};

  // These are plain inserts. Two orders that share an id but no SKU share no lock either, so only
  // the primary key stops the second, which is then decided again.
  std::vector<Insert> all{
      {tables.orders, {{"id"}, {"state"}, {"buyer"}, created_at, expires_at}},
      {tables.movements,
       {{"sku"}, {"kind"}, {"order_id"}, {"adjustment_id"}, delta, balance, created_at}},
      {tables.events, {{"order_id"}, {"kind"}, {"state"}, {"buyer"}, created_at}}};
  for (const OrderRecord& order : changes.new_orders) {
    all[0].rows.push_back({order.id, std::string(to_string(order.state)), sql::or_null(order.buyer),
                           stored(order.created_at), stored(order.expires_at)});
  }
  for (const Movement& movement : changes.movements) {
    all[1].rows.push_back({movement.sku, std::string(to_string(movement.kind)),
                           sql::or_null(movement.order_id), sql::or_null(movement.adjustment_id),
                           movement.delta, sql::or_null(movement.balance),
                           stored(movement.created_at)});
  }
  for (const Event& event : changes.events) {
    all[2].rows.push_back({event.order_id, std::string(to_string(event.change)),
                           std::string(to_string(event.state)), sql::or_null(event.buyer),
                           stored(event.created_at)});
  }
  std::erase_if(all, [](const Insert& insert) { return insert.rows.empty(); });
  return all;
}

sql::Statement count_revival(const OrderTables& tables) {
  const std::string first = " (sku, as_of) VALUES ('', 1) ON ";
  return {"INSERT INTO " + tables.counts +
          (&tables.dialect == &sql::mysql_dialect
               ? first + "DUPLICATE KEY UPDATE as_of = as_of + 1"
               : " AS c" + first + "CONFLICT (sku) DO UPDATE SET as_of = c.as_of + 1")};
}

sql::Script order_updates(const OrderTables& tables, const Changes& changes) {
  sql::Script statements;
  std::map<OrderUpdate, std::vector<std::string>> ids_by_update;
  for (const auto& [id, update] : changes.changed_orders) ids_by_update[update].push_back(id);
  for (const auto& [update, ids] : ids_by_update) {
    sql::Statement& statement = statements.emplace_back().append(
        "UPDATE " + tables.orders + " SET state = ?, expires_at = ?",
        {std::string(to_string(update.state)), stored(update.expires_at)});
    if (update.created_at) statement.append(", created_at = ?", {stored(update.created_at)});
    statement.append(" WHERE id").add(sql::in(tables.dialect, ids));
  }
  return statements;
}

sql::Script Ledger::statements_for(const Changes& changes) const {
  sql::Script writes;
  for (const std::string& sku : changes.new_skus) {
    if (!rows_.can_hold(sku)) {
      throw sql::Error(sql::Fault::rejected,
                       "an integer key cannot hold the SKU " + in_quotes(sku));
    }
    rows_.insert(writes, std::vector<Line>{{sku, 0}});
  }

  for (const Insert& insert : inserts(tables_, changes)) {
    if (dialect().arrays) {
      writes.emplace_back()
          .append("INSERT INTO " + insert.into() + " SELECT * FROM ")
          .add(sql::inline_table(dialect(), "n", insert.fields, insert.rows));
    } else {
      sql::insert(writes, insert.into(), insert.rows);
    }
  }

  for (const auto& [key, adjustment] : changes.adjustments) {
    sql::insert(writes, tables_.adjustments + " (kind, id, content, note)",
                {{key.kind, key.id, adjustment.content, sql::or_null(adjustment.note)}});
  }

  for (const auto& [sku, rules] : changes.rules) {
    writes.push_back({"DELETE FROM " + tables_.rules + " WHERE sku = ?", {sku}});
    if (rules == Rules{}) continue;
    sql::insert(writes, tables_.rules + " (sku, per_buyer, opens, closes)",
                {{sku, sql::or_null(rules.per_buyer), stored(rules.opens), stored(rules.closes)}});
  }

  sql::Rows counts;
  for (const auto& [sku, as_of] : changes.counts) {
    writes.push_back({"DELETE FROM " + tables_.counts + " WHERE sku = ?", {sku}});
    counts.push_back({sku, stored(as_of)});
  }
  sql::insert(writes, tables_.counts + " (sku, as_of)", counts);

  std::ranges::move(order_updates(tables_, changes), std::back_inserter(writes));
  rows_.add(writes, changes.stock_deltas());
  return writes;
}

void Ledger::commit(sql::Connection& connection, const Changes& changes) const {
  sql::Script writes = statements_for(changes);
  if (changes.revivals) writes.push_back(count_revival(tables_));
  if (writes.empty()) {
    // A row that comes and goes changes nothing, but the commit must then wait for the standby. No
    // SKU has a control character, and a key of its own waits for no other commit.
    const std::string key = "\x01" + std::to_string(random_bits());
    writes.push_back({"INSERT INTO " + tables_.counts + " (sku, as_of) VALUES (?, 0)", {key}});
    writes.push_back({"DELETE FROM " + tables_.counts + " WHERE sku = ?", {key}});
  }
  writes.push_back(sql::commit());
  connection.run(writes);
  if (changes.revivals) revivals_ = *changes.revivals;
}

void Ledger::acknowledge(sql::Connection& connection,
                         std::span<const std::int64_t> event_ids) const {
  sql::Script writes{connection.begin()};
  in_pages(event_ids, [&](std::span<const std::int64_t> some) {
    writes.emplace_back()
        .append("DELETE FROM " + tables_.events + " WHERE id")
        .add(sql::in(dialect(), {some.begin(), some.end()}, sql::Type::integer));
  });
  writes.push_back(sql::commit());
  connection.run(writes);
}

}  // namespace stockcas::detail
