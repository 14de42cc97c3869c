// Selling with plain prepared statements.

#include <array>
#include <deque>
#include <mutex>
#include <utility>

#include "schemes.hpp"
#include "sql/src/connection.hpp"

namespace stockbench {
namespace {

namespace sql = stockcas::sql;

class SqlSeller : public BlockingSeller {
 protected:
  explicit SqlSeller(const Site& site) : site_(site), database_(site.database, patience) {}

  const Site& site_;
  const sql::Database database_;
  const std::unique_ptr<sql::Connection> connection_ = sql::connect(database_, sql::Access::write);

  Answer sell(std::size_t sku) override {
    for (;; ++conflicts) {
      try {
        return attempt(sku);
      } catch (const sql::Error& error) {
        if (error.fault != sql::Fault::busy && error.fault != sql::Fault::race) throw;
        connection_->rollback();
      }
    }
  }

 private:
  virtual Answer attempt(std::size_t sku) = 0;
};

/// The bug that all the others exist to prevent: two buyers read the same number.
class Unguarded final : public SqlSeller {
 public:
  explicit Unguarded(const Site& site) : SqlSeller(site) {}

 private:
  Answer attempt(std::size_t sku) override {
    read_.values = {site_.stock[sku].sku};
    const std::int64_t available = connection_->run(read_).rows.at(0).number(0).value();
    if (available < 1) return Answer::insufficient;
    write_.values = {available - 1, site_.stock[sku].sku};
    connection_->run(write_);
    return Answer::sold;
  }

  sql::Statement read_{"SELECT available FROM " + site_.prefix + "stock WHERE sku = ?"};
  sql::Statement write_{"UPDATE " + site_.prefix + "stock SET available = ? WHERE sku = ?"};
};

/// One guarded UPDATE and one order INSERT, in one transaction.
class OrderPeer final : public SqlSeller {
 public:
  OrderPeer(const Site& site, std::size_t id) : SqlSeller(site), ids_(site, id) {}

 private:
  Answer attempt(std::size_t sku) override {
    const std::string id = ids_.next(sku);
    const std::string& name = site_.stock[sku].sku;
    if (&database_.dialect() == &sql::postgres_dialect) return in_one_statement(id, name);
    return in_steps(id, name);
  }

  /// No round trip is made while the row is locked.
  Answer in_one_statement(const std::string& id, const std::string& sku) {
    both_.values = {sku, id};
    return connection_->run(both_).changed > 0 ? Answer::sold : Answer::insufficient;
  }

  /// The INSERT goes first, so that only the COMMIT's round trip is made under the row lock.
  Answer in_steps(const std::string& id, const std::string& sku) {
    steps_[1].values = {id, sku};
    steps_[2].values = {sku};
    if (connection_->run(steps_).back().changed == 0) {
      connection_->rollback();
      return Answer::insufficient;
    }
    connection_->run(sql::commit());
    return Answer::sold;
  }

  OrderIds ids_;
  const std::string update_ = "UPDATE " + site_.prefix +
                              "stock SET available = available - 1 WHERE sku = ? AND available > 0";
  const std::string insert_ = "INSERT INTO " + site_.prefix + "sales (id, sku, quantity) ";
  sql::Statement both_{"WITH taken AS (" + update_ + " RETURNING sku) " + insert_ +
                       "SELECT CAST(? AS TEXT), sku, 1 FROM taken"};
  std::array<sql::Statement, 3> steps_{
      connection_->begin(), sql::Statement{insert_ + "VALUES (?, ?, 1)"}, sql::Statement{update_}};
};

/// A connection, for one thread at a time.
struct Till {
  Till(const Site& site, std::size_t id) : peer(site, id) {}

  std::mutex mutex;
  OrderPeer peer;
};

class TillUser final : public Seller {
 public:
  explicit TillUser(Till& till) : till_(till) {}

  void serve(std::span<Call> calls) override {
    const std::lock_guard lock(till_.mutex);
    till_.peer.serve(calls);
    conflicts += std::exchange(till_.peer.conflicts, 0);
  }

 private:
  Till& till_;
};

/// A connection for each thread or, if the site limits them, a few that the threads share.
class OrderPeerShop final : public Shop {
 public:
  explicit OrderPeerShop(const Site& site) : site_(site) {}

  std::unique_ptr<Seller> seller(std::size_t id) override {
    if (site_.connections == 0) return std::make_unique<OrderPeer>(site_, id);
    const std::lock_guard lock(mutex_);
    if (tills_.size() < site_.connections) tills_.emplace_back(site_, id);
    return std::make_unique<TillUser>(tills_[users_++ % site_.connections]);
  }

 private:
  const Site& site_;
  std::mutex mutex_;
  std::deque<Till> tills_;
  std::size_t users_ = 0;
};

}  // namespace

std::unique_ptr<Shop> unguarded_shop(const Site& site) {
  return std::make_unique<UnsharedShop<Unguarded>>(site);
}
std::unique_ptr<Shop> order_peer_shop(const Site& site) {
  return std::make_unique<OrderPeerShop>(site);
}

}  // namespace stockbench
