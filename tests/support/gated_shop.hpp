#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include <stockcas/gate.hpp>

#include "support/checks.hpp"
#include "support/log_book.hpp"

namespace support {

/// A fixture: a shop that keeps its records in memory, as its gates do their cells.
struct GatedShop {
  using Keys = std::span<const std::string>;
  using Cart = std::vector<stockcas::Line>;

  /// By default it is too patient to correct anything, however slow the machine.
  stockcas::Gate open(std::chrono::milliseconds patience = std::chrono::hours(1)) {
    cache.log = log.sink();
    return stockcas::Gate({.cache = cache,
                           .source = {.stock = [this](Keys skus) { return read_stock(skus); },
                                      .orders = [this](Keys ids) { return read_orders(ids); }},
                           .patience = patience});
  }

  void set(const std::string& sku, stockcas::Quantity quantity) {
    const std::lock_guard lock(mutex);
    stock[sku] = quantity;
  }

  /// The shop's own transaction. True if it has made a sale.
  bool transact(stockcas::Admission admission, const Cart& cart, const std::string& id = {}) {
    if (!admission.applied() || admission.replay()) return false;
    ++transactions;
    std::unique_lock lock(mutex);
    for (const auto& [sku, quantity] : cart) {
      if (stock[sku] >= quantity) continue;
      lock.unlock();
      admission.sold_out(sku);
      return false;
    }
    for (const auto& [sku, quantity] : cart) stock[sku] -= quantity;
    orders.insert(id);
    admission.sold();
    return true;
  }

  bool buy(stockcas::Gate& gate, const Cart& cart, const std::string& id = {}) {
    return transact(gate.admit(cart, id), cart, id);
  }

  /// How many of so many buyers, one after another, get a unit.
  int sell(stockcas::Gate& gate, const std::string& sku, int buyers) {
    int sold = 0;
    for (int i = 0; i < buyers; ++i) sold += buy(gate, {{sku, 1}});
    return sold;
  }

  /// The cell, once it has seen all that this gate has sent it.
  [[nodiscard]] std::optional<stockcas::Quantity> cell(stockcas::Gate& gate,
                                                       const std::string& sku) const {
    REQUIRE(eventually([&] { return gate.stats().cache.pending == 0; }));
    return gate.peek_many({sku}).front().available();
  }

  std::vector<std::optional<stockcas::Quantity>> read_stock(Keys skus) {
    if (before_stock) before_stock();
    std::vector<std::optional<stockcas::Quantity>> figures;
    const std::lock_guard lock(mutex);
    for (const std::string& sku : skus) {
      const auto row = stock.find(sku);
      figures.push_back(row == stock.end() ? std::nullopt : std::optional(row->second));
    }
    if (miscounts) figures.pop_back();
    return figures;
  }

  std::vector<bool> read_orders(Keys ids) {
    if (before_orders) before_orders();
    std::vector<bool> exist;
    const std::lock_guard lock(mutex);
    for (const std::string& id : ids) exist.push_back(orders.contains(id));
    return exist;
  }

  stockcas::CounterOptions cache = cache_options("memory:");
  LogBook log;
  std::function<void()> before_stock, before_orders;  // set these before opening a gate
  std::atomic<bool> miscounts{false};
  std::atomic<int> transactions{0};

  std::mutex mutex;
  std::map<std::string, stockcas::Quantity> stock;
  std::set<std::string> orders;
};

/// Sends `count` carts, a few thousand at a time, and waits for their answers.
template <class Send>
void rush(stockcas::Gate& gate, int count, Send send) {
  for (int i = 0; i < count; ++i) {
    send(std::to_string(i));
    if (i % 1000 == 0) eventually([&] { return gate.stats().calls.pending < 4000; });
  }
  REQUIRE(eventually([&] { return gate.stats().calls.pending == 0; }));
}

/// How many times a gate may have read the source since `start`: "a few reads a second".
inline std::uint64_t few_reads_since(std::chrono::steady_clock::time_point start) {
  return 10 + (std::chrono::steady_clock::now() - start) / std::chrono::milliseconds(50);
}

}  // namespace support
