// Writing what was decided under the row locks.

#include <algorithm>

#include "core/backoff.hpp"
#include "ledger/inserts.hpp"
#include "ledger/ledger.hpp"
#include "ledger/stored.hpp"

namespace stockcas::detail {

std::vector<sql::Statement> Ledger::updates(const Changes& changes) const {
  std::vector<sql::Statement> statements;
  std::map<OrderUpdate, std::vector<std::string>> ids_by_update;
  for (const auto& [id, update] : changes.changed_orders) ids_by_update[update].push_back(id);
  for (const auto& [update, ids] : ids_by_update) {
    sql::Statement& statement = statements.emplace_back().append(
        "UPDATE " + tables_.orders + " SET state = ?, expires_at = ?",
        {stored_name(update.state), stored(update.expires_at)});
    if (update.created_at) statement.append(", created_at = ?", {stored(update.created_at)});
    statement.append(" WHERE id").add(sql::in(dialect(), ids));
  }

  std::vector<Line> deltas;
  for (const auto& [sku, delta] : changes.stock_deltas()) deltas.push_back({sku, delta});
  rows_.add(statements, deltas);
  return statements;
}

void Ledger::commit(sql::Connection& connection, const Changes& changes) const {
  std::vector<sql::Statement> writes;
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
                sql::Rows{{key.kind, key.id, adjustment.content, sql::or_null(adjustment.note)}});
  }

  for (const auto& [sku, rules] : changes.rules) {
    writes.push_back({"DELETE FROM " + tables_.rules + " WHERE sku = ?", {sku}});
    if (rules == Rules{}) continue;
    sql::insert(
        writes, tables_.rules + " (sku, per_buyer, opens, closes)",
        sql::Rows{{sku, sql::or_null(rules.per_buyer), stored(rules.opens), stored(rules.closes)}});
  }

  sql::Rows counts;
  for (const auto& [sku, as_of] : changes.counts) {
    writes.push_back({"DELETE FROM " + tables_.counts + " WHERE sku = ?", {sku}});
    counts.push_back({sku, stored(as_of)});
  }
  sql::insert(writes, tables_.counts + " (sku, as_of)", counts);

  std::ranges::move(updates(changes), std::back_inserter(writes));
  if (writes.empty()) {
    // A row that comes and goes changes nothing, but the commit must then wait for the standby. No
    // SKU has a control character, and a key of its own waits for no other commit.
    const std::string key = "\x01" + std::to_string(random_bits());
    writes.push_back({"INSERT INTO " + tables_.counts + " (sku, as_of) VALUES (?, 0)", {key}});
    writes.push_back({"DELETE FROM " + tables_.counts + " WHERE sku = ?", {key}});
  }
  writes.push_back(sql::commit());
  connection.run(writes);
}

void Ledger::acknowledge(sql::Connection& connection,
                         std::span<const std::int64_t> event_ids) const {
  std::vector<sql::Statement> writes{connection.begin()};
  while (!event_ids.empty()) {
    const auto some = event_ids.first(std::min<std::size_t>(event_ids.size(), 1000));
    event_ids = event_ids.subspan(some.size());
    writes.emplace_back()
        .append("DELETE FROM " + tables_.events + " WHERE id")
        .add(sql::in(dialect(), {some.begin(), some.end()}, sql::Type::integer));
  }
  writes.push_back(sql::commit());
  connection.run(writes);
}

}  // namespace stockcas::detail
