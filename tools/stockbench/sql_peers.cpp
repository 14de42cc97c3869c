// Selling with plain prepared statements.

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

/// One guarded UPDATE and one INSERT in a transaction.
Shop order_shop(const Site& site) {
  const std::string_view database = site.scheme.database;
  const auto pool = std::make_shared<Pool>(site);
  if (database == "mariadb") pool->set_up("SET autocommit = 0");  // Saves the trip of a BEGIN.
  std::string update = fmt::format(
      "UPDATE {}stock SET available = available - 1 WHERE available > 0 AND ", site.prefix);
  std::string insert = fmt::format("INSERT INTO {}sales (id, sku, quantity) ", site.prefix);
  if (database == "postgres") {
    // PostgreSQL does both in one statement, so no round trip is made under the row lock. Carts
    // come only with plenty of stock, so the peer is spared a check that it got every line.
    std::string skus = "$2";
    for (std::size_t i = 1; i < site.load.cart; ++i) skus += fmt::format(", ${}", i + 2);
    insert = fmt::format("WITH taken AS ({}sku IN ({}) RETURNING sku) {}", update, skus,
                         insert + "SELECT CAST($1 AS TEXT), sku, 1 FROM taken");
  } else {
    update += "sku = ?";
    insert += "VALUES (?, ?, 1)";
  }
  const auto sell = [database, update, insert](Sql& sql, const Sql::Values& values) {
    if (database == "postgres") return sql.execute(insert, values) > 0;
    // The INSERT goes first, so that only the COMMIT's round trip is made under the row lock.
    if (database == "sqlite") sql.query("BEGIN IMMEDIATE");
    sql.execute(insert, values);
    const bool sold = sql.execute(update, {values[1]}) > 0;
    sql.query(sold ? "COMMIT" : "ROLLBACK");
    return sold;
  };
  return {[&site, pool, sell](std::size_t id) {
    return one_by_one([pool, sell, ids = OrderIds{site, id}](const Call& call) mutable {
      Sql::Values values{ids.next(call)};
      for (const std::size_t sku : call.skus) values.push_back(ids.site.stock[sku].sku);
      const bool sold = pool->use(ids.seller, [&](Sql& sql) { return sell(sql, values); });
      return sold ? Answer::sold : Answer::insufficient;
    });
  }};
}

}  // namespace

const Method by_unguarded_update{table_store, unguarded_shop};
const Method by_update_and_insert{order_store, order_shop};

}  // namespace stockbench
