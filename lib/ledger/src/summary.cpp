#include "ledger/src/summary.hpp"

#include <algorithm>
#include <cassert>

#include "ledger/src/ddl.hpp"
#include "ledger/src/totals.hpp"

namespace stockcas::detail {
namespace {

// A summary is read by one statement, so that no sale can fall between two of its numbers. That
// statement is a UNION. Each row has the columns of a stock row, then the name of the part that it
// comes from, then that part's three numbers.
constexpr std::size_t part_column = StockRows::columns;

sql::Statement& add_part(sql::Statement& query, std::string_view sku, std::string_view part) {
  return query.append(" UNION ALL SELECT ")
      .append(sku)
      .append(", 0, 0, '")
      .append(part)
      .append("', ");
}

constexpr std::string_view stranded_change = "CASE WHEN m.balance IS NULL THEN m.delta ELSE 0 END";

std::string sum_of(std::string_view expression) {
  return "COALESCE(SUM(" + std::string(expression) + "), 0)";
}

/// All that the parts say of one SKU.
struct SummaryParts {
  std::optional<Quantity> quantity;
  std::optional<Quantity> expected;  // what the quantity would be with no external change
  std::optional<Quantity> ordered;   // units held or sold, if there is a checkpoint
  Quantity live_holds = 0;
  LedgerTotals totals;

  void add(const sql::Row& row) {
    const std::string& part = row.text(part_column);
    const auto number = [&](std::size_t i) { return row.number(part_column + i).value_or(0); };
    if (part == "row") {
      quantity = StockRows::parse(row).quantity;
    } else if (part == "holds") {
      live_holds = number(1);
    } else if (part == "orders") {
      totals.held = number(1);
      totals.sold = number(2);
      totals.unbalanced_orders = static_cast<std::size_t>(number(3));
    } else {
      expected = number(1);
      totals.stranded = number(2);
      if (part == "checkpoint") ordered = number(3);
    }
  }

  [[nodiscard]] SkuSummary summary() const {
    LedgerTotals result = totals;
    if (ordered) {
      result.held = live_holds;
      result.sold = *ordered - live_holds;
    }
    if (quantity) {
      result.external = *quantity - expected.value_or(0);
      result.stranded = 0;
    }
    return {quantity, result};
  }
};

std::optional<Time> rule_time(std::optional<std::int64_t> stored) {
  using std::chrono::milliseconds;
  if (!stored) return std::nullopt;
  constexpr auto most = std::chrono::floor<milliseconds>(Time::duration::max());
  return Time(std::clamp(milliseconds(*stored), -most, most));
}

}  // namespace

sql::Database patient_database(const TableOptions& options) {
  return {options.database,
          std::max<std::chrono::milliseconds>(options.io_timeout, std::chrono::minutes(10))};
}

Summaries::Summaries(sql::Connection& connection, const Layout& layout)
    : dialect_(&connection.dialect()),
      tables_(*dialect_, layout.options.table_prefix),
      rows_(connection, layout.options),
      sku_index_(dialect_->quoted(ddl::bare_prefix(layout.options.table_prefix) + "movements_sku")),
      has_checkpoints_(layout.version >= 2) {
  assert(layout.version > 0);
}

StringMap<SkuSummary> Summaries::read(sql::Connection& connection, Skus skus,
                                      CheckOrders check) const {
  if (skus.empty()) return {};
  // Most pages of a large catalogue have no history at all, and these find that out cheaply.
  const auto [first, last] = std::ranges::minmax_element(skus);
  std::vector<sql::Statement> probes{
      {"SELECT 1 FROM " + tables_.movements + " WHERE sku BETWEEN ? AND ? LIMIT 1",
       {*first, *last}}};
  if (has_checkpoints_) {
    probes.emplace_back()
        .append("SELECT sku FROM " + tables_.totals + " WHERE sku IN ")
        .append_list(skus);
  }
  std::vector<sql::Result> probed = connection.run(probes);
  probed.resize(2);
  if (probed[0].rows.empty() && probed[1].rows.empty()) return {};

  std::vector<std::string> with_checkpoint;
  for (const sql::Row& row : probed[1].rows) with_checkpoint.push_back(row.text(0));
  std::ranges::sort(with_checkpoint);
  const auto had_checkpoint = [&](const std::string& sku) {
    return std::ranges::binary_search(with_checkpoint, sku);
  };
  std::vector<std::string> without;
  std::ranges::remove_copy_if(skus, std::back_inserter(without), had_checkpoint);

  sql::Statement query = rows_.select(skus, Lock::no, ", 'row', 0, 0, 0");
  if (has_checkpoints_) add_from_checkpoint(query, skus);
  add_live_holds(query, with_checkpoint);
  add_from_start(query, without);
  add_every_order(query, check == CheckOrders::yes ? skus : Skus(without));
  StringMap<SummaryParts> parts;
  for (const sql::Row& row : connection.run(query).rows) parts[row.text(0)].add(row);

  StringMap<SkuSummary> summaries;
  for (const auto& [sku, part] : parts) {
    // It got its first checkpoint after the probe, so its history may have been pruned since.
    if (part.ordered && !had_checkpoint(sku)) return read(connection, skus, check);
    if (part.expected) summaries.emplace(sku, part.summary());
  }
  return summaries;
}

void Summaries::add_from_checkpoint(sql::Statement& query, Skus skus) const {
  // Each of these means "the same SKU, and a later id", in the words that make its planner read
  // just that range of the index on both. Said plainly, MySQL filters the SKU's whole history by
  // id, and the others may filter all later movements by SKU.
  std::string after_checkpoint =
      " INDEXED BY " + sku_index_ + " ON m.sku = t.sku AND m.id > t.through_id";
  if (dialect_ == &sql::mysql_dialect) {
    after_checkpoint = " ON m.sku >= t.sku AND m.sku <= t.sku AND m.id > t.through_id";
  } else if (dialect_ == &sql::postgres_dialect) {
    after_checkpoint = " ON (m.sku, m.id) > (t.sku, t.through_id) AND m.sku <= t.sku";
  }
  add_part(query, "t.sku", "checkpoint")
      .append("MAX(t.balance) + " + sum_of(stock_change) + ", " + sum_of(stranded_change))
      .append(", MAX(t.ordered) + " + sum_of(order_change))
      .append(" FROM " + tables_.totals + " t LEFT JOIN " + tables_.movements + " m")
      .append(after_checkpoint)
      .append(" WHERE t.sku IN ")
      .append_list(skus)
      .append(" GROUP BY t.sku");
}

void Summaries::add_from_start(sql::Statement& query, Skus skus) const {
  if (skus.empty()) return;
  add_part(query, "s.sku", "start")
      .append("COALESCE(f.balance - f.delta, 0) + s.net, s.stranded, 0")
      .append(" FROM (SELECT m.sku, MIN(m.id) AS first_id, " + sum_of(stock_change) + " AS net, ")
      .append(sum_of(stranded_change) + " AS stranded FROM " + tables_.movements +
              " m WHERE m.sku IN ")
      .append_list(skus)
      .append(" GROUP BY m.sku) s JOIN " + tables_.movements + " f ON f.id = s.first_id");
}

void Summaries::add_live_holds(sql::Statement& query, Skus skus) const {
  if (skus.empty()) return;
  add_part(query, "h.sku", "holds")
      .append("h.units, 0, 0 FROM (" + select_held_units(*dialect_, tables_) + ") h");
  // SUBSTR hides the SKU from its index, or the planner could start there and walk all its sales.
  query.append(" WHERE SUBSTR(h.sku, 1) IN ").append_list(skus);
}

void Summaries::add_every_order(sql::Statement& query, Skus skus) const {
  if (skus.empty()) return;
  // A sold order has units out of stock, and one that has ended has given them all back. Any of
  // them may have none of a SKU that was amended away.
  add_part(query, "t.sku", "orders")
      .append(
          "SUM(CASE WHEN o.state = 'held' THEN t.units ELSE 0 END),"
          " SUM(CASE WHEN o.state = 'sold' THEN t.units ELSE 0 END),"
          " SUM(CASE WHEN o.state = 'held' AND (t.units > 0 OR t.units = 0 AND t.amends > 0)"
          " OR o.state = 'sold' AND t.units >= 0"
          " OR o.state IN ('cancelled', 'expired', 'refunded') AND t.units = 0 THEN 0 ELSE 1 END)")
      .append(" FROM (SELECT m.sku, m.order_id, " + sum_of(order_change) + " AS units,")
      .append(" SUM(CASE WHEN m.kind = 'amend' THEN 1 ELSE 0 END) AS amends")
      .append(" FROM " + tables_.movements + " m WHERE m.sku IN ")
      .append_list(skus)
      .append(" AND m.order_id IS NOT NULL GROUP BY m.sku, m.order_id) t")
      .append(" LEFT JOIN " + tables_.orders + " o ON o.id = t.order_id GROUP BY t.sku");
}

std::vector<std::string> Summaries::moved_after(sql::Connection& connection,
                                                const std::string& sku) const {
  const sql::Statement query{"SELECT DISTINCT sku FROM (SELECT sku FROM " + tables_.movements +
                                 " WHERE sku > ? ORDER BY sku LIMIT 1000) m ORDER BY sku",
                             {sku}};
  std::vector<std::string> skus;
  for (const sql::Row& row : connection.run(query).rows) skus.push_back(row.text(0));
  return skus;
}

StringMap<RulesNow> Summaries::rules(sql::Connection& connection, Skus skus) const {
  sql::Statement query{"SELECT sku, per_buyer, opens, closes, "};
  query.append(dialect_->clock)
      .append(" FROM " + tables_.rules + " WHERE sku IN ")
      .append_list(skus);
  StringMap<RulesNow> found;
  for (const sql::Row& row : connection.run(query).rows) {
    const auto opens = row.number(2);
    const auto closes = row.number(3);
    const auto now = row.number(4);
    found[row.text(0)] = {{row.number(1), rule_time(opens), rule_time(closes)},
                          (!opens || opens <= now) && (!closes || now < closes)};
  }
  return found;
}

}  // namespace stockcas::detail
