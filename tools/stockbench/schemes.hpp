#pragma once

#include <span>
#include <string_view>

#include <stockcas/stock_table.hpp>

#include "scheme.hpp"

namespace stockbench {

enum class Exact { always, while_stock_lasts, never };

struct Scheme {
  std::string_view name;
  std::string_view title;
  /// The options that name its servers; empty for none.
  std::string_view cache{}, database{};
  std::unique_ptr<Store> (*store)(const Site&);
  std::unique_ptr<Shop> (*shop)(const Site&);
  bool ours = false;       ///< It batches, which is what the library is for.
  bool pipelined = false;  ///< Each thread has many calls in flight.
  Exact exact = Exact::always;
  std::size_t connections = 0;  ///< The pool size at which it sells fastest, if it has a pool.
};

std::span<const Scheme> all_schemes();
/// Throws std::invalid_argument.
const Scheme& scheme_named(std::string_view name);

// A Site outlives what is made from it.

std::unique_ptr<Store> memcached_store(const Site& site);
std::unique_ptr<Shop> cas_loop_shop(const Site& site);
std::unique_ptr<Shop> decr_shop(const Site& site);

std::unique_ptr<Store> redis_store(const Site& site);
std::unique_ptr<Shop> watch_shop(const Site& site);
std::unique_ptr<Shop> lua_shop(const Site& site);

std::unique_ptr<Store> table_store(const Site& site);
std::unique_ptr<Store> order_peer_store(const Site& site);
std::unique_ptr<Store> inventory_store(const Site& site);
std::unique_ptr<Shop> unguarded_shop(const Site& site);
std::unique_ptr<Shop> order_peer_shop(const Site& site);

std::unique_ptr<Store> counter_store(const Site& site);
std::unique_ptr<Shop> counter_shop(const Site& site);
std::unique_ptr<Shop> async_counter_shop(const Site& site);
std::unique_ptr<Shop> table_shop(const Site& site, stockcas::Guard guard);
std::unique_ptr<Shop> inventory_shop(const Site& site);

/// The classic pause after a lost race: 1-10 ms, uniformly.
void pause_after_conflict();

}  // namespace stockbench
