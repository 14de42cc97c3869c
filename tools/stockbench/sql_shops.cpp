// Selling with plain prepared statements, and through a shop's own PostgreSQL transaction with and
// without something in front of it.

#include <atomic>
#include <mutex>
#include <stdexcept>

#include <fmt/format.h>

#include <stockcas/gate.hpp>

#include "schemes.hpp"
#include "sql.hpp"

namespace stockbench {
namespace {

/// A process's connections, which its threads take turns on. Without Site::connections, each
/// thread has its own.
class Pool {
 public:
  /// `set_up` is run on every connection.
  explicit Pool(const Site& site, const std::string& set_up = {})
      : slots_(site.connections != 0 ? site.connections : site.load.threads) {
    for (Slot& slot : slots_) {
      slot.sql = connect_sql(site);
      if (!set_up.empty()) slot.sql->query(set_up);
    }
  }

  /// Runs `work` on the connection that `seller` shares.
  auto use(std::size_t seller, const auto& work) {
    Slot& slot = slots_[seller % slots_.size()];
    const std::lock_guard lock(slot.mutex);
    return work(*slot.sql);
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::unique_ptr<Sql> sql;
  };
  std::vector<Slot> slots_;
};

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
  // Without autocommit, MariaDB is spared the trip of a BEGIN.
  const auto pool = std::make_shared<Pool>(site, database == "mariadb" ? "SET autocommit = 0" : "");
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

/// A shop's checkout, as one process has it. Each statement costs a round trip, as it does in an
/// ORM. The one that decides the sale comes last, so that only the COMMIT is sent under its lock.
class Checkout {
 public:
  explicit Checkout(const Site& site) : site_(site), pool_(site) {}

  bool in_stock(std::size_t seller, const std::string& sku) {
    ++statements_;
    return pool_.use(seller, [&](Sql& sql) { return sql.execute(select_, {sku}) > 0; });
  }

  /// Writes the shop's rows, and commits them if `decide` changes a row.
  Answer commit(std::size_t seller, const std::string& id, const std::string& sku,
                const std::string& decide, const std::string& parameter) {
    ++transactions_;
    statements_ += site_.load.payments ? 5 : 4;
    return pool_.use(seller, [&](Sql& sql) {
      sql.query("BEGIN");
      sql.execute(add_sale_, {id, sku});
      if (site_.load.payments) sql.execute(add_payment_, {id});
      const bool sold = sql.execute(decide, {parameter}) > 0;
      sql.query(sold ? "COMMIT" : "ROLLBACK");
      return sold ? Answer::sold : Answer::insufficient;
    });
  }

  /// Commits with a guarded UPDATE of the stock.
  Answer sell(std::size_t seller, const std::string& id, const std::string& sku) {
    return commit(seller, id, sku, take_, sku);
  }

  /// The statements include BEGIN and COMMIT.
  [[nodiscard]] Effort effort() const { return {0, statements_, transactions_}; }

 private:
  const Site& site_;
  Pool pool_;
  std::atomic<std::uint64_t> statements_ = 0, transactions_ = 0;
  const std::string select_ = "SELECT available FROM " + site_.prefix + "stock WHERE sku = $1",
                    add_sale_ = "INSERT INTO " + site_.prefix + "sales VALUES ($1, $2, 1)",
                    add_payment_ = "INSERT INTO " + site_.prefix + "payments VALUES ($1, 999)",
                    take_ = "UPDATE " + site_.prefix +
                            "stock SET available = available - 1 WHERE sku = $1 AND available > 0";
};

/// A shop whose threads answer each buyer with `sell(checkout, seller, order_id, sku)`.
template <class Sell>
Shop checkout_shop(const Site& site, Sell sell) {
  const auto checkout = std::make_shared<Checkout>(site);
  const auto seller = [&site, checkout, sell](std::size_t id) {
    return one_by_one([checkout, sell, ids = OrderIds{site, id}](const Call& call) mutable {
      return sell(*checkout, ids.seller, ids.next(call), ids.site.stock[call.skus[0]].sku);
    });
  };
  return {seller, [checkout] { return checkout->effort(); }};
}

Shop guarded_shop(const Site& site) { return checkout_shop(site, std::mem_fn(&Checkout::sell)); }

/// It is spared looking for the order, so it may tell a repeated one "sold out".
Shop selecting_shop(const Site& site) {
  return checkout_shop(site, [](Checkout& checkout, auto seller, const auto& id, const auto& sku) {
    return checkout.in_stock(seller, sku) ? checkout.sell(seller, id, sku) : Answer::insufficient;
  });
}

/// Redis and SQL start with the same stock and nothing fails, so no unit has to be put back.
Shop scripted_shop(const Site& site) {
  const auto checkout = std::make_shared<Checkout>(site);
  const auto seller = [&site, checkout, script = by_lua.open(site)](std::size_t id) {
    return one_by_one(
        [checkout, take = script.seller(id), ids = OrderIds{site, id}](Call& call) mutable {
          take({&call, 1});
          if (call.answer != Answer::sold) return call.answer;
          return checkout->sell(ids.seller, ids.next(call), ids.site.stock[call.skus[0]].sku);
        });
  };
  return {seller, [checkout] { return checkout->effort(); }};
}

Shop gated_shop(const Site& site) {
  stockcas::InventoryOptions options = options_for(site);
  options.sql.table = site.prefix + "stock";
  const auto gate = std::make_shared<stockcas::Gate>(stockcas::GateOptions{
      options.cache, stockcas::sql_source(options.sql, {site.prefix + "sales"})});
  Shop shop =
      checkout_shop(site, [gate, with_id = site.scheme.variant.order_ids](
                              Checkout& checkout, auto seller, const auto& id, const auto& sku) {
        stockcas::Admission admission = gate->admit({{sku, 1}}, with_id ? id : "", {patience});
        if (!admission.applied()) return answer_for(admission);
        const Answer answer = checkout.sell(seller, id, sku);
        answer == Answer::sold ? admission.sold() : admission.sold_out(sku);
        return answer;
      });
  shop.effort = [gate, own = shop.effort] {
    const stockcas::GateStats stats = gate->stats();
    Effort effort = own();
    effort.conflicts = stats.cache.conflicts;
    effort.sql_statements += stats.stock_reads + stats.order_reads;
    return effort;
  };
  return shop;
}

Shop holding_shop(const Site& site) {
  const auto inventory = std::make_shared<stockcas::Inventory>(options_for(site));
  return checkout_shop(site, [inventory, confirm = inventory->confirm_sql().at(0)](
                                 Checkout& checkout, auto seller, const auto& id, const auto& sku) {
    const Answer held = answer_for(inventory->hold({id, {{sku, 1}}}, std::chrono::minutes(10)));
    if (held != Answer::sold) return held;
    if (checkout.commit(seller, id, sku, confirm, id) == Answer::sold) return Answer::sold;
    throw std::runtime_error("confirm_sql() changed no row for a live hold");
  });
}

/// The shop's tables, and the same stock in the cache that `front` uses.
template <const Method& front>
constexpr Store tables_behind{[](Site& site) {
                                order_store.fill(site);
                                front.store.fill(site);
                              },
                              [](const Site& site) { return order_store.left(site); },
                              [](const Site& site) {
                                order_store.clear(site);
                                front.store.clear(site);
                              },
                              [](const Site& site) { return order_store.orders(site); }};

}  // namespace

const Method by_unguarded_update{table_store, unguarded_shop};
const Method by_update_and_insert{order_store, order_shop};
const Method by_own_update{order_store, guarded_shop};
const Method by_select_then_own{order_store, selecting_shop};
const Method by_lua_then_own{tables_behind<by_lua>, scripted_shop};
const Method by_gate_then_own{tables_behind<by_counter>, gated_shop, true};
const Method by_hold_then_own{tables_behind<by_counter>, holding_shop, true};

}  // namespace stockbench
