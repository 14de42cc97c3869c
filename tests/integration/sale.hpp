#pragma once

// What the tests of Inventory's crowds, round trips and corrections share.

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <ostream>
#include <string>

#include <stockcas/schema.hpp>

#include "support/proxy.hpp"
#include "support/shop.hpp"

namespace support {

/// How many calls were answered with each reason. `Reason::none` counts the applied ones.
struct Reasons : std::map<stockcas::Reason, int> {
  using map::map;

  friend std::ostream& operator<<(std::ostream& out, const Reasons& reasons) {
    for (const auto& [reason, count] : reasons) out << to_string(reason) << '=' << count << ' ';
    return out;
  }
};

/// Counts the answers to asynchronous calls. Its destructor waits for the last of them.
class Answers {
 public:
  ~Answers() { wait(); }

  /// The callback for one more call.
  std::function<void(stockcas::OrderResult)> next() {
    const std::lock_guard lock(mutex_);
    ++pending_;
    return [this](const stockcas::OrderResult& result) {
      const std::lock_guard answering(mutex_);
      ++reasons_[result.reason()];
      --pending_;
      answered_.notify_all();
    };
  }

  /// Waits until no more than `pending` calls are unanswered. Every call has a deadline.
  Reasons wait(int pending = 0) {
    std::unique_lock lock(mutex_);
    answered_.wait(lock, [&] { return pending_ <= pending; });
    return reasons_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable answered_;
  int pending_ = 0;
  Reasons reasons_;
};

/// Delays every request through a proxy until `end` is called, or it is destroyed.
class Delay {
 public:
  explicit Delay(Proxy& proxy) {
    proxy.script([ended = ended_.opened(), begun = begun_](std::string_view) {
      *begun = true;
      ended.wait();
      return Fate::pass;
    });
  }

  /// Waits until a request is being delayed. False if none came.
  [[nodiscard]] bool begun() const {
    return eventually([this] { return begun_->load(); });
  }
  void end() { ended_.open(); }

 private:
  Latch ended_;
  std::shared_ptr<std::atomic<bool>> begun_ = std::make_shared<std::atomic<bool>>();
};

/// A Shop that is patient enough for a busy machine, and can keep its stock in a user's table.
struct Sale : Shop {
  Sale() {
    sql.timeout = std::chrono::seconds(60);
    sql.io_timeout = std::chrono::seconds(30);
  }

  void use_own_table(const std::string& key_type = "VARCHAR(40)") {
    db.run("CREATE TABLE goods (code " + key_type + " PRIMARY KEY, units INT)");
    sql.table = "goods";
    sql.sku_column = "code";
    sql.quantity_column = "units";
    stockcas::init(sql);
  }

  /// Makes doctest run the rest of the test case twice.
  void on_either_table() {
    SUBCASE("on our table") {}
    SUBCASE("on a user's table") { use_own_table(); }
  }

  stockcas::Inventory open(const std::vector<stockcas::Line>& stock) {
    seed(stock, {.create = true});
    return inventory();
  }

  /// An inventory that reaches SQL through `proxy`.
  [[nodiscard]] stockcas::Inventory inventory_through(const Proxy& proxy) const {
    stockcas::TableOptions proxied = sql;
    proxied.database = proxy.address();
    return stockcas::Inventory({cache, proxied});
  }

  [[nodiscard]] std::string stock_table() const {
    return sql.table.empty() ? "stockcas_stock" : sql.table;
  }

  std::optional<stockcas::Quantity> in_sql(const std::string& sku) {
    return db.number("SELECT " + sql.quantity_column + " FROM " + stock_table() + " WHERE " +
                     sql.sku_column + " = '" + sku + "'");
  }

  /// SQL has `quantity` now, and the cache has it once corrections have landed.
  bool both_have(const std::string& sku, stockcas::Quantity quantity) {
    if (in_sql(sku) == quantity &&
        eventually([&] { return counter.peek(sku).available() == quantity; })) {
      return true;
    }
    MESSAGE(sku, ": SQL has ", in_sql(sku), " and the cache ", counter.peek(sku).available());
    return false;
  }

  /// Makes a hold overdue without releasing it.
  void make_overdue(const std::string& order_id) {
    db.run("UPDATE stockcas_orders SET expires_at = 1 WHERE state = 'held' AND id = '" + order_id +
           "'");
  }

  /// The order's lines, or none if there is no such order.
  static std::vector<stockcas::OrderLine> lines_of(stockcas::Inventory& shop,
                                                   const std::string& order_id) {
    return shop.order(order_id).value_or(stockcas::OrderRecord()).lines;
  }

  /// A time strictly between the calls before it and those after it, to the millisecond.
  static stockcas::Time moment() {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    const stockcas::Time time = std::chrono::system_clock::now();
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    return time;
  }
};

}  // namespace support
