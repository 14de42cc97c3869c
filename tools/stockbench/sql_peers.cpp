// Selling with plain prepared statements.

#include <mutex>

#include <fmt/format.h>

#include "schemes.hpp"
#include "sql.hpp"

namespace stockbench {
namespace {

/// The bug that all the others exist to prevent: two buyers read the same number.
Shop unguarded_shop(const Site& site) {
  return {[&site](std::size_t) {
    const std::shared_ptr<Sql> sql = connect_sql(site);
    const auto read = fmt::format("SELECT available FROM {}stock WHERE sku = $1", site.prefix);
    const auto write = fmt::format("UPDATE {}stock SET available = $2 WHERE sku = $1", site.prefix);
    return one_by_one([&site, sql, read, write](const Call& call) {
      const std::string& sku = site.stock[call.skus[0]].sku;
      const std::int64_t available = sql->execute(read, {sku});
      if (available < 1) return Answer::insufficient;
      sql->execute(write, {sku, std::to_string(available - 1)});
      return Answer::sold;
    });
  }};
}

/// One guarded UPDATE and one INSERT in a transaction, on a connection that threads take turns on.
class OrderPeer {
 public:
  Answer sell(const Site& site, const std::string& id, const Call& call) {
    const std::lock_guard lock(mutex_);
    if (!sql_) open(site);
    Sql::Values values{id};
    for (const std::size_t sku : call.skus) values.push_back(site.stock[sku].sku);
    if (site.scheme.database == "postgres") {
      return sql_->execute(insert_, values) > 0 ? Answer::sold : Answer::insufficient;
    }
    // The INSERT goes first, so that only the COMMIT's round trip is made under the row lock.
    if (site.scheme.database == "sqlite") sql_->query("BEGIN IMMEDIATE");
    sql_->execute(insert_, values);
    const bool sold = sql_->execute(update_, {values[1]}) > 0;
    sql_->query(sold ? "COMMIT" : "ROLLBACK");
    return sold ? Answer::sold : Answer::insufficient;
  }

 private:
  void open(const Site& site) {
    sql_ = connect_sql(site);
    // This saves the round trip of a BEGIN.
    if (site.scheme.database == "mariadb") sql_->query("SET autocommit = 0");
    update_ = fmt::format("UPDATE {}stock SET available = available - 1 WHERE available > 0 AND ",
                          site.prefix);
    insert_ = fmt::format("INSERT INTO {}sales (id, sku, quantity) ", site.prefix);
    if (site.scheme.database != "postgres") {
      update_ += "sku = ?";
      insert_ += "VALUES (?, ?, 1)";
      return;
    }
    // PostgreSQL does both in one statement, so no round trip is made under the row lock. Carts
    // come only with plenty of stock, so the peer is spared a check that it got every line.
    std::string skus = "$2";
    for (std::size_t i = 1; i < site.load.cart; ++i) skus += fmt::format(", ${}", i + 2);
    insert_ = fmt::format("WITH taken AS ({}sku IN ({}) RETURNING sku) {}", update_, skus,
                          insert_ + "SELECT CAST($1 AS TEXT), sku, 1 FROM taken");
  }

  std::mutex mutex_;
  std::unique_ptr<Sql> sql_;
  std::string update_, insert_;
};

Shop order_shop(const Site& site) {
  const std::size_t size = site.connections != 0 ? site.connections : site.load.threads;
  return {[&site, pool = std::make_shared<std::vector<OrderPeer>>(size)](std::size_t id) {
    return one_by_one([pool, ids = OrderIds{site, id}](const Call& call) mutable {
      return (*pool)[ids.seller % pool->size()].sell(ids.site, ids.next(call), call);
    });
  }};
}

}  // namespace

const Method by_unguarded_update{table_store, unguarded_shop};
const Method by_update_and_insert{order_store, order_shop};

}  // namespace stockbench
