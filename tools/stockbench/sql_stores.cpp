// The stock of every SQL scheme is in the library's own table, and is counted with plain SQL.

#include <map>

#include <stockcas/schema.hpp>

#include "schemes.hpp"
#include "sql/src/session.hpp"

namespace stockbench {
namespace {

namespace sql = stockcas::sql;
using stockcas::Quantity;

class TableStore : public Store {
 public:
  explicit TableStore(const Site& site) : site_(site), database_(site.database, patience) {}

  void fill() override {
    stockcas::init({.database = site_.database, .table_prefix = site_.prefix});
    std::vector<std::vector<sql::Value>> rows;
    for (const auto& line : site_.stock) rows.push_back({line.sku, line.quantity});
    std::vector<sql::Statement> inserts;
    sql::insert(inserts, site_.prefix + "stock (sku, available)", rows);
    connect()->run(inserts);
  }

  std::vector<Quantity> left() override {
    const auto result = connect()->run({"SELECT sku, available FROM " + site_.prefix + "stock"});
    std::map<std::string, Quantity> by_sku;
    for (const sql::Row& row : result.rows) by_sku[row.text(0)] = row.number(1).value();
    std::vector<Quantity> left;
    for (const auto& line : site_.stock) left.push_back(by_sku.at(line.sku));
    return left;
  }

  void clear() override {
    sql::Session session(database_, sql::Access::write);
    for (const char* table :
         {"stock", "orders", "movements", "adjustments", "rules", "schema", "sales"}) {
      const sql::Statement drop{"DROP TABLE IF EXISTS " + site_.prefix + table};
      // PostgreSQL's autovacuum can hold a table for longer than the lock timeout.
      session.insist(patience, [&](sql::Connection& connection) { return connection.run(drop); });
    }
  }

 protected:
  std::unique_ptr<sql::Connection> connect() { return sql::connect(database_, sql::Access::write); }

  std::optional<std::int64_t> count_orders(const std::string& table) {
    const sql::Statement count{"SELECT COUNT(*) FROM " + site_.prefix + table + " WHERE id < ?",
                               {std::string(1, warm_up_mark)}};
    return connect()->run(count).rows.at(0).number(0);
  }

  const Site& site_;
  const sql::Database database_;
};

/// The peer gets the lightest order table there is: one row for a sale, and no second index.
class OrderPeerStore final : public TableStore {
 public:
  using TableStore::TableStore;

  void fill() override {
    TableStore::fill();
    const sql::Dialect& dialect = database_.dialect();
    sql::Statement create{"CREATE TABLE " + site_.prefix + "sales (id "};
    create.append(dialect.id_type).append(" NOT NULL PRIMARY KEY, sku ").append(dialect.id_type);
    connect()->run(create.append(", quantity BIGINT)").append(dialect.keyed_table_suffix));
  }

  std::optional<std::int64_t> orders() override { return count_orders("sales"); }
};

class InventoryStore final : public TableStore {
 public:
  explicit InventoryStore(const Site& site)
      : TableStore(site), cells_(site.cache.empty() ? nullptr : counter_store(site)) {}

  void fill() override {
    TableStore::fill();
    if (cells_) cells_->fill();
  }

  std::optional<std::int64_t> orders() override { return count_orders("orders"); }

  void clear() override {
    TableStore::clear();
    if (cells_) cells_->clear();
  }

 private:
  std::unique_ptr<Store> cells_;
};

}  // namespace

std::unique_ptr<Store> table_store(const Site& site) { return std::make_unique<TableStore>(site); }
std::unique_ptr<Store> order_peer_store(const Site& site) {
  return std::make_unique<OrderPeerStore>(site);
}
std::unique_ptr<Store> inventory_store(const Site& site) {
  return std::make_unique<InventoryStore>(site);
}

}  // namespace stockbench
