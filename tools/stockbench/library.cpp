// Selling through stockcas: one object per process. Only the queue and pool sizes are not the
// defaults.

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <stdexcept>

#include <stockcas/counter.hpp>
#include <stockcas/inventory.hpp>
#include <stockcas/stock_table.hpp>

#include "schemes.hpp"

namespace stockbench {
namespace {

using namespace stockcas;

CounterOptions cache_options(const Site& site) {
  if (site.cache.empty()) return {};
  return {.servers = {site.cache}, .key_prefix = site.prefix, .max_pending = SIZE_MAX};
}

TableOptions table_options(const Site& site) {
  TableOptions options{.database = site.database, .table_prefix = site.prefix};
  if (site.connections != 0) options.connections = site.connections;
  return options;
}

Answer answer_for(const Outcome& outcome) {
  if (outcome.applied()) return Answer::sold;
  if (outcome.effect() == Effect::in_doubt) return Answer::in_doubt;
  return outcome.reason() == Reason::insufficient ? Answer::insufficient : Answer::failed;
}

class CounterStore final : public Store {
 public:
  explicit CounterStore(const Site& site) : site_(site) {}

  void fill() override {
    for (const auto& result : open().load_many(site_.stock, {patience})) check(result);
  }

  std::vector<Quantity> left() override {
    std::vector<std::string> skus;
    for (const Line& line : site_.stock) skus.push_back(line.sku);
    std::vector<Quantity> left;
    for (const auto& result : open().peek_many(skus, {patience})) {
      check(result);
      left.push_back(result.available().value());
    }
    return left;
  }

  void clear() override {
    Counter counter = open();
    for (const Line& line : site_.stock) check(counter.erase(line.sku));
  }

 private:
  [[nodiscard]] Counter open() const { return Counter(cache_options(site_)); }

  static void check(const Outcome& outcome) {
    if (outcome.applied()) return;
    throw std::runtime_error(outcome.detail().empty() ? std::string(to_string(outcome.reason()))
                                                      : outcome.detail());
  }

  const Site& site_;
};

/// For a Counter or a StockTable.
template <class Stock>
class Taker final : public BlockingSeller {
 public:
  Taker(const Site& site, Stock& stock) : site_(site), stock_(stock) {}

 private:
  Answer sell(std::size_t sku) override { return answer_for(stock_.take(site_.stock[sku].sku, 1)); }

  const Site& site_;
  Stock& stock_;
};

/// Sends all its calls and then waits for them all, as a pipeline does.
class AsyncTaker final : public Seller {
 public:
  AsyncTaker(const Site& site, Counter& counter) : site_(site), counter_(counter) {}

  void serve(std::span<Call> calls) override {
    unanswered_ = calls.size();
    for (Call& call : calls) {
      counter_.async_take(site_.stock[call.sku].sku, 1, {},
                          [this, &call](const TakeResult& result) { finish(call, result); });
    }
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return done_; });
    done_ = false;
  }

 private:
  void finish(Call& call, const Outcome& outcome) {
    call.answer = answer_for(outcome);
    call.answered = Clock::now();
    if (--unanswered_ > 0) return;
    const std::lock_guard lock(mutex_);  // held while notifying: the waiter may destroy this
    done_ = true;
    wake_.notify_one();
  }

  const Site& site_;
  Counter& counter_;
  std::atomic<std::size_t> unanswered_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool done_ = false;
};

template <class Stock, class StockSeller>
class TakerShop final : public Shop {
 public:
  TakerShop(const Site& site, Stock stock) : site_(site), stock_(std::move(stock)) {}

  std::unique_ptr<Seller> seller(std::size_t) override {
    return std::make_unique<StockSeller>(site_, stock_);
  }
  [[nodiscard]] Effort effort() const override { return {.conflicts = stock_.stats().conflicts}; }

 private:
  const Site& site_;
  Stock stock_;
};

class OrderSeller final : public BlockingSeller {
 public:
  OrderSeller(const Site& site, Inventory& inventory, std::size_t id)
      : site_(site), inventory_(inventory), ids_(site, id) {}

 private:
  Answer sell(std::size_t sku) override {
    return answer_for(inventory_.sell({.id = ids_.next(sku),
                                       .lines = {{site_.stock[sku].sku, 1}},
                                       .first_attempt = site_.first_attempt}));
  }

  const Site& site_;
  Inventory& inventory_;
  OrderIds ids_;
};

class InventoryShop final : public Shop {
 public:
  explicit InventoryShop(const Site& site)
      : site_(site), inventory_({cache_options(site), table_options(site)}) {}

  std::unique_ptr<Seller> seller(std::size_t id) override {
    return std::make_unique<OrderSeller>(site_, inventory_, id);
  }
  [[nodiscard]] Effort effort() const override {
    const InventoryStats stats = inventory_.stats();
    return {stats.cache.conflicts + stats.commits.conflicts, stats.sql_statements};
  }

 private:
  const Site& site_;
  Inventory inventory_;
};

}  // namespace

std::unique_ptr<Store> counter_store(const Site& site) {
  return std::make_unique<CounterStore>(site);
}
std::unique_ptr<Shop> counter_shop(const Site& site) {
  return std::make_unique<TakerShop<Counter, Taker<Counter>>>(site, Counter(cache_options(site)));
}
std::unique_ptr<Shop> async_counter_shop(const Site& site) {
  return std::make_unique<TakerShop<Counter, AsyncTaker>>(site, Counter(cache_options(site)));
}
std::unique_ptr<Shop> table_shop(const Site& site, Guard guard) {
  return std::make_unique<TakerShop<StockTable, Taker<StockTable>>>(
      site, StockTable(table_options(site), guard));
}
std::unique_ptr<Shop> inventory_shop(const Site& site) {
  return std::make_unique<InventoryShop>(site);
}

}  // namespace stockbench
