// Selling through stockcas, with one object in each process.

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <stdexcept>
#include <thread>

#include <fmt/format.h>

#include <stockcas/gate.hpp>

#include "schemes.hpp"
#include "sql.hpp"

namespace stockbench {
namespace {

using stockcas::Counter;
using stockcas::Inventory;

void fill_cells(Site& site) {
  Counter counter(options_for(site).cache);
  for (const auto& result : counter.load_many(site.stock, {patience})) require_applied(result);
}

std::vector<stockcas::Quantity> left_in_cells(const Site& site) {
  std::vector<std::string> skus;
  for (std::size_t i = 0; i < site.load.skus; ++i) skus.push_back(site.stock[i].sku);
  std::vector<stockcas::Quantity> left;
  for (const auto& result : Counter(options_for(site).cache).peek_many(skus, {patience})) {
    require_applied(result);
    left.push_back(result.available().value());
  }
  return left;
}

void erase_cells(const Site& site) {
  Counter counter(options_for(site).cache);
  for (const auto& line : site.stock) require_applied(counter.erase(line.sku, {patience}));
}

/// For a Counter or a StockTable.
template <class Stock>
Shop taking_shop(const Site& site, const std::shared_ptr<Stock>& stock) {
  const auto take = [&site, stock](const Call& call) {
    return answer_for(stock->take(site.stock[call.skus[0]].sku, 1));
  };
  return {[take](std::size_t) { return one_by_one(take); },
          [stock] { return Effort{stock->stats().conflicts}; }};
}

/// Sends all the calls and then waits for them all, as a pipeline does.
void take_together(const Site& site, Counter& counter, std::span<Call> calls) {
  std::atomic<std::size_t> unanswered = calls.size();
  std::mutex mutex;
  std::condition_variable wake;
  bool done = false;
  const auto finish = [&](Call& call, const stockcas::Outcome& outcome) {
    call.answer = answer_for(outcome);
    call.answered = Clock::now();
    if (--unanswered > 0) return;
    const std::lock_guard lock(mutex);  // Held while notifying, because the waiter destroys `wake`.
    done = true;
    wake.notify_one();
  };
  for (Call& call : calls) {
    // Two references are few enough for std::function to hold without allocating.
    counter.async_take(site.stock[call.skus[0]].sku, 1, {},
                       [&finish, &call](const stockcas::TakeResult& got) { finish(call, got); });
  }
  std::unique_lock lock(mutex);
  wake.wait(lock, [&] { return done; });
}

Shop counter_shop(const Site& site) {
  const auto counter = std::make_shared<Counter>(options_for(site).cache);
  Shop shop = taking_shop(site, counter);
  if (site.scheme.variant.pipelined) {
    shop.seller = [&site, counter](std::size_t) -> Seller {
      return [&site, counter](std::span<Call> calls) { take_together(site, *counter, calls); };
    };
  }
  return shop;
}

/// Only the gate's own cost: the shop's record is in memory, and a sale just lowers it.
Shop admitting_shop(const Site& site) {
  if (site.load.processes + site.load.neighbours > 1)
    throw std::runtime_error("it runs in one process only");
  const auto left = std::make_shared<std::map<std::string, std::atomic<stockcas::Quantity>>>();
  for (const auto& [sku, units] : site.stock) left->emplace(sku, units);
  const auto read = [left](std::span<const std::string> skus) {
    std::vector<std::optional<stockcas::Quantity>> stock;
    for (const std::string& sku : skus) stock.emplace_back(left->at(sku));
    return stock;
  };
  const auto gate =
      std::make_shared<stockcas::Gate>(stockcas::GateOptions{options_for(site).cache, {read}});
  const auto admit = [&site, gate, left](const Call& call) {
    const std::string& sku = site.stock[call.skus[0]].sku;
    stockcas::Admission admission = gate->admit({{sku, 1}});
    if (admission.applied()) --left->at(sku);
    admission.sold();
    return answer_for(admission);
  };
  return {[admit](std::size_t) { return one_by_one(admit); },
          [gate] { return Effort{gate->stats().cache.conflicts}; }};
}

Shop table_shop(const Site& site) {
  return taking_shop(site, std::make_shared<stockcas::StockTable>(options_for(site).sql,
                                                                  site.scheme.variant.guard));
}

Answer place_order(const Site& site, Inventory& inventory, const std::string& id,
                   const Call& call) {
  stockcas::Order order{.id = id, .first_attempt = site.load.first_attempt};
  for (const std::size_t sku : call.skus) order.lines.push_back({site.stock[sku].sku, 1});
  if (site.scheme.variant.limit) order.buyer = id;  // Every buyer is new, so none is refused.
  if (!site.scheme.variant.hold) return answer_for(inventory.sell(std::move(order)));
  const Answer held = answer_for(inventory.hold(std::move(order), std::chrono::minutes(10)));
  if (held != Answer::sold) return held;
  return inventory.confirm(id).applied() ? Answer::sold : Answer::in_doubt;
}

/// One more caller of the sellers' Inventory, whose own orders are not measured.
void make_trouble(const Site& site, Inventory& inventory, Clock::time_point stop) {
  const Trouble trouble = site.scheme.variant.trouble;
  const std::size_t last_spare = site.stock.size() - site.load.skus - 1;
  const std::string& locked = site.spare(last_spare);
  std::unique_ptr<Sql> user;
  if (trouble == Trouble::locked_row) {
    user = connect_sql(site);
    user->query(fmt::format("BEGIN; SELECT 1 FROM {}stock WHERE sku = '{}' FOR UPDATE", site.prefix,
                            locked));
  }
  for (std::size_t i = 0; Clock::now() < stop; ++i) {
    const std::string id = fmt::format("w-trouble-{}", i);
    if (trouble == Trouble::locked_row) {
      inventory.async_sell({id, {{site.spare(i % last_spare), 1}, {locked, 1}}}, {},
                           [](const stockcas::OrderResult&) {});
    } else if (trouble == Trouble::big_buyer) {
      require_applied(inventory.sell({id, {{site.spare(0), 1}}, "regular"}));
    } else if (inventory.sell({id, {{"typo", 1}}}).applied()) {
      throw std::runtime_error("the SKU 'typo' was sold");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Shop inventory_shop(const Site& site) {
  const auto inventory = std::make_shared<Inventory>(options_for(site));
  Shop shop{[&site, inventory](std::size_t id) {
    return one_by_one([inventory, ids = OrderIds{site, id}](const Call& call) mutable {
      return place_order(ids.site, *inventory, ids.next(call), call);
    });
  }};
  shop.effort = [inventory] {
    const stockcas::InventoryStats stats = inventory->stats();
    return Effort{stats.cache.conflicts + stats.commits.conflicts, stats.sql_statements};
  };
  const Trouble trouble = site.scheme.variant.trouble;
  if (trouble == Trouble::typo || trouble == Trouble::locked_row || trouble == Trouble::big_buyer) {
    shop.disturb = [&site, inventory](auto stop) { make_trouble(site, *inventory, stop); };
  }
  return shop;
}

}  // namespace

stockcas::InventoryOptions options_for(const Site& site) {
  stockcas::InventoryOptions options{{.key_prefix = site.prefix, .max_pending = SIZE_MAX},
                                     {.database = site.database, .table_prefix = site.prefix}};
  options.cache.take_ahead = site.scheme.variant.take_ahead;
  if (!site.cache.empty()) options.cache.servers = {site.cache};
  if (site.connections != 0) options.sql.connections = site.connections;
  if (site.scheme.variant.uuid) options.sql.table = site.prefix + "stock";
  return options;
}

Answer answer_for(const stockcas::Outcome& outcome) {
  if (outcome.applied()) return Answer::sold;
  if (outcome.effect() == stockcas::Effect::in_doubt) return Answer::in_doubt;
  if (outcome.reason() == stockcas::Reason::contended) return Answer::contended;
  return outcome.reason() == stockcas::Reason::insufficient ? Answer::insufficient : Answer::failed;
}

void require_applied(const stockcas::Outcome& outcome) {
  if (outcome.applied()) return;
  throw std::runtime_error(outcome.detail().empty() ? std::string(to_string(outcome.reason()))
                                                    : outcome.detail());
}

const Store counter_store{fill_cells, left_in_cells, erase_cells};
const Method by_counter{counter_store, counter_shop, true};
const Method by_gate{counter_store, admitting_shop, true};
const Method by_stock_table{table_store, table_shop};
const Method by_inventory{inventory_store, inventory_shop, true};

}  // namespace stockbench
