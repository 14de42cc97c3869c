// The tables of the SQL schemes. The library creates them, and plain SQL fills and counts them.

#include <optional>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stockcas/schema.hpp>

#include "schemes.hpp"
#include "sql.hpp"

namespace stockbench {
namespace {

void fill_table(Site& site) {
  if (site.scheme.variant.uuid) {
    connect_sql(site)->query(fmt::format(
        "CREATE TABLE {}stock (sku uuid PRIMARY KEY, available BIGINT NOT NULL)", site.prefix));
  }
  stockcas::init(options_for(site).sql);
  std::vector<std::string> rows;
  for (const auto& [sku, units] : site.stock) rows.push_back(fmt::format("('{}', {})", sku, units));
  connect_sql(site)->query(fmt::format("INSERT INTO {}stock (sku, available) VALUES {}",
                                       site.prefix, fmt::join(rows, ", ")));
}

std::vector<stockcas::Quantity> left_in_table(const Site& site) {
  return connect_sql(site)->query(
      fmt::format("SELECT available FROM {}stock WHERE sku < '{}'", site.prefix, site.spare(0)));
}

void drop_tables(const Site& site) {
  const auto sql = connect_sql(site);
  for (const char* table : {"stock", "sales", "orders", "movements", "adjustments", "rules",
                            "schema", "settings", "events", "counts", "totals", "payments"}) {
    sql->query("DROP TABLE IF EXISTS " + site.prefix + table);
  }
}

std::int64_t count_orders(const Site& site, const char* table) {
  return connect_sql(site)
      ->query(fmt::format("SELECT COUNT(DISTINCT id) FROM {}{} WHERE id < 'w'", site.prefix, table))
      .at(0);
}

/// The peer gets the lightest order table there is: one row for each line, and no second index.
void fill_for_peer(Site& site) {
  fill_table(site);
  const std::string_view database = site.scheme.database;
  const char* text = database == "postgres"  ? "TEXT COLLATE \"C\""
                     : database == "mariadb" ? "VARBINARY(128)"
                                             : "TEXT";
  connect_sql(site)->query(fmt::format(
      "CREATE TABLE {0}sales (id {1}, sku {1}, quantity BIGINT, PRIMARY KEY ({2})){3}", site.prefix,
      text, site.load.cart > 1 ? "id, sku" : "id", database == "sqlite" ? " WITHOUT ROWID" : ""));
  if (!site.load.payments) return;
  connect_sql(site)->query(
      fmt::format("CREATE TABLE {}payments (id {} PRIMARY KEY, cents BIGINT)", site.prefix, text));
}

/// Writes orders of the buyer "regular" for the first spare SKU: sales, or holds that all run out
/// after `ttl`. Through the library this would take several times as long.
void add_orders(const Site& site, int count, std::optional<std::chrono::milliseconds> ttl = {}) {
  connect_sql(site)->query(fmt::format(
      "WITH placed AS (INSERT INTO {0}orders (id, state, buyer, created_at, expires_at) "
      "SELECT 'w-{4}-' || n, '{3}', 'regular', at, at + {5} FROM generate_series(1, {2}) AS n, "
      "CAST(EXTRACT(EPOCH FROM now()) * 1000 AS BIGINT) AS at RETURNING id, created_at) "
      "INSERT INTO {0}movements (sku, kind, order_id, delta, created_at) "
      "SELECT '{1}', '{4}', id, -1, created_at FROM placed",
      site.prefix, site.spare(0), count, ttl ? "held" : "sold", ttl ? "hold" : "sell",
      ttl ? std::to_string(ttl->count()) : "NULL"));
}

void fill_for_inventory(Site& site) {
  const Variant& variant = site.scheme.variant;
  fill_table(site);
  if (!site.cache.empty()) counter_store.fill(site);
  if (variant.events) stockcas::enable_events(options_for(site).sql);
  if (variant.limit) {
    stockcas::Inventory inventory(options_for(site));
    for (std::size_t i = 0; i < site.load.skus; ++i) {
      require_applied(inventory.set_rules(site.stock[i].sku, {.per_buyer = 2}));
    }
  }
  const Trouble trouble = variant.trouble;
  const Clock::time_point began = Clock::now();
  if (trouble == Trouble::overdue_holds || trouble == Trouble::big_buyer) add_orders(site, 60'000);
  if (trouble == Trouble::big_buyer || trouble == Trouble::analyze) {
    connect_sql(site)->query(fmt::format("ANALYZE {0}stock, {0}orders, {0}movements", site.prefix));
  }
  if (trouble == Trouble::overdue_holds) {
    // Long enough to write the holds and to start selling, however fast this machine is.
    using namespace std::chrono_literals;
    const auto ttl = std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - began) + 1s;
    site.not_before = Clock::now() + ttl;
    add_orders(site, 40'000, ttl);
  }
}

void clear_inventory(const Site& site) {
  drop_tables(site);
  if (!site.cache.empty()) counter_store.clear(site);
}

}  // namespace

const Store table_store{fill_table, left_in_table, drop_tables};
const Store order_store{fill_for_peer, left_in_table, drop_tables,
                        [](const Site& site) { return count_orders(site, "sales"); }};
const Store inventory_store{fill_for_inventory, left_in_table, clear_inventory,
                            [](const Site& site) { return count_orders(site, "orders"); }};

}  // namespace stockbench
