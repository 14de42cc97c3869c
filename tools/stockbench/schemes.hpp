#pragma once

#include <span>
#include <string_view>

#include <stockcas/inventory.hpp>
#include <stockcas/stock_table.hpp>

#include "site.hpp"

namespace stockbench {

/// The code behind a scheme.
struct Method {
  const Store& store;
  Shop (*open)(const Site&);
  bool ours = false;  ///< It batches, which is what the library is for.
};

extern const Store counter_store, table_store, order_store, inventory_store;
// In cache_peers.cpp, sql_shops.cpp and library.cpp.
extern const Method by_cas_loop, by_decr, by_watch_loop, by_lua;
extern const Method by_unguarded_update, by_update_and_insert;
extern const Method by_counter, by_gate, by_stock_table, by_inventory;
extern const Method by_own_update, by_select_then_own, by_lua_then_own, by_gate_then_own,
    by_hold_then_own;

enum class Exact { always, while_stock_lasts, never };
enum class Trouble { none, near_process, typo, locked_row, overdue_holds, big_buyer, analyze };

/// A pool size that is found by trial runs under each load.
inline constexpr std::size_t best_pool = SIZE_MAX;

/// How the schemes that share a method differ.
struct Variant {
  std::size_t connections = 0;  ///< The size of each process's pool. If 0, the method decides.
  stockcas::Guard guard = stockcas::Guard::state;
  stockcas::Quantity take_ahead = 0;
  Exact exact = Exact::always;
  bool pipelined = false;  ///< Each thread has many calls in flight.
  bool limit = false;      ///< The load's SKUs have a per-buyer limit.
  bool hold = false;       ///< A sale is a hold and then a confirm.
  bool events = false;     ///< Each order also writes an event.
  bool uuid = false;       ///< The stock table is the shop's own, with a uuid key.
  bool order_ids = false;  ///< A gate is given them, and looks them up before it refuses.
  Trouble trouble = Trouble::none;
};

struct Scheme {
  std::string_view name, title;
  const Method& method;
  std::string_view cache, database;  ///< The options that name its servers; empty for none.
  std::string_view peer{};           ///< The scheme that its rate is divided by.
  Variant variant{};
};

std::span<const Load> named_loads();
/// Throws std::invalid_argument.
const Load& load_named(const std::string& name);
/// Such as "4 x 16, 1 ms, 200 units, 2000 buyers".
std::string describe(const Shape& shape);

std::span<const Scheme> all_schemes();
/// Throws std::invalid_argument.
const Scheme& scheme_named(std::string_view name);

/// The library's options for a site. They are the defaults, but for the length of the cache's queue
/// and what the scheme's Variant sets.
stockcas::InventoryOptions options_for(const Site& site);

Answer answer_for(const stockcas::Outcome& outcome);

/// Throws unless a step that sets a run up, or counts its stock, was applied.
void require_applied(const stockcas::Outcome& outcome);

}  // namespace stockbench
