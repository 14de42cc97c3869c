// The catalogue: every load, and every scheme.

#include "schemes.hpp"

#include <algorithm>
#include <stdexcept>

#include <fmt/format.h>

namespace stockbench {
namespace {

std::vector<Load> make_loads() {
  using Names = std::vector<std::string>;
  std::vector<Load> loads;
  std::string section;
  const auto add = [&](const char* name, const Shape& shape, const Names& schemes) {
    loads.push_back({shape, section, name, schemes});
  };
  const Shape fleet{.processes = 8, .threads = 16, .round_trip_ms = 1};
  const Shape wide_fleet{.processes = 32, .threads = 4, .round_trip_ms = 1};

  section = "Taking a unit on loopback";
  add("1x64", {},
      {"unguarded", "state-postgres", "version-postgres", "lock-postgres", "state-mariadb",
       "state-sqlite", "watch-loop", "cas-loop", "decr", "lua", "counter-redis", "counter"});
  add("4x16", {4, 16}, {"state-postgres", "cas-loop", "lua", "counter-redis", "counter"});
  add("async", {}, {"lua-pipelined", "counter-async"});
  add("1x1", {1, 1}, {"lua", "counter"});
  add("sold-out", {.stock = 0}, {"lua", "counter"});
  add("scarce", {.processes = 4, .threads = 16, .stock = 200, .buyers = 2000},
      {"unguarded", "state-postgres", "decr", "lua", "counter", "inventory-postgres"});

  section = "Taking a unit: many processes, many SKUs, a network";
  add("1x1-1ms", {1, 1, 1}, {"lua", "counter"});
  add("1x1-1ms-shared", {.threads = 1, .round_trip_ms = 1, .neighbours = 4}, {"lua", "counter"});
  add("many-skus", {.skus = 10'000}, {"lua", "counter"});
  add("many-skus-1ms", {.round_trip_ms = 1, .skus = 10'000}, {"lua", "counter"});
  add("64x1", {64, 1}, {"lua", "counter", "counter-ahead"});
  add("8x16-1ms", fleet, {"lua", "counter"});
  add("32x4-1ms", wide_fleet, {"lua", "counter", "counter-ahead"});
  add("sell-out",
      {.processes = 32, .threads = 4, .round_trip_ms = 1, .stock = 1000, .sell_out = true},
      {"lua", "counter", "counter-ahead"});
  add("far", {1, 8, 1}, {"counter", "counter-far"});

  section = "In front of a shop's own transaction";
  add("gate",
      {.processes = 32,
       .threads = 4,
       .round_trip_ms = 1,
       .stock = 1000,
       .buyers = 200'000,
       .payments = true},
      {"select-then-own", "gate", "lua-then-own", "gate-no-ids"});
  add("admit", {}, {"counter", "admit"});
  add("hold-then-own", {8, 8, 1}, {"own-update", "hold-then-own"});

  section = "Durable orders";
  const Names postgres{"order-pooled", "inventory-postgres"};
  const Names both{"order-pooled", "inventory-postgres", "order-mariadb", "inventory-mariadb"};
  add("orders-1x64", {},
      {"order-postgres", "order-pooled", "inventory-postgres", "inventory-no-cache",
       "order-mariadb", "inventory-mariadb", "order-sqlite", "inventory-sqlite"});
  add("orders-4x16", {4, 16}, postgres);
  add("orders-1x1-1ms", {1, 1, 1}, both);
  add("orders-8x16-1ms", fleet, both);
  add("orders-32x4-1ms", wide_fleet, both);
  const Names carts{"order-pooled", "inventory-postgres", "inventory-no-cache"};
  add("carts", {.skus = 10'000, .cart = 3}, carts);
  add("carts-1ms", {8, 16, 1, 10'000, 3}, carts);
  add("crowd", {.stock = 1000, .buyers = 1'000'000, .first_attempt = true}, {"inventory-postgres"});

  section = "What a fuller checkout costs";
  const Names checkout{"inventory-postgres", "inventory-limit", "inventory-hold",
                       "inventory-events", "inventory-pgbouncer"};
  add("checkout-1x64", {}, checkout);
  add("checkout-8x16-1ms", fleet, checkout);

  section = "Bystanders, while something else is in trouble";
  add("typo", {1, 16}, {"inventory-uuid", "trouble-typo"});
  add("locked-row", {1, 16}, {"inventory-postgres", "trouble-lock"});
  add("overdue", {.threads = 8, .stock = 0}, {"inventory-postgres", "trouble-overdue"});
  add("big-buyer", {1, 16}, {"inventory-limit", "trouble-buyer"});
  add("analyze", {1, 16}, {"inventory-hold", "trouble-analyze"});
  return loads;
}

template <class Item>
const Item& named(std::span<const Item> items, std::string_view name, std::string_view kind) {
  const auto found = std::ranges::find(items, name, &Item::name);
  if (found != items.end()) return *found;
  throw std::invalid_argument(fmt::format("unknown {} '{}'; --help lists them", kind, name));
}

}  // namespace

std::span<const Load> named_loads() {
  static const std::vector<Load> loads = make_loads();
  return loads;
}

const Load& load_named(const std::string& name) { return named(named_loads(), name, "load"); }

std::string describe(const Shape& shape) {
  std::string text = fmt::format("{} x {}", shape.processes, shape.threads);
  if (shape.round_trip_ms > 0) text += fmt::format(", {:g} ms", shape.round_trip_ms);
  if (shape.skus > 1) text += fmt::format(", {} SKUs", shape.skus);
  if (shape.cart > 1) text += fmt::format(", carts of {}", shape.cart);
  if (shape.stock != plenty) text += fmt::format(", {} units", shape.stock);
  if (shape.buyers != 0) text += fmt::format(", {} buyers", shape.buyers);
  if (shape.first_attempt) text += ", first_attempt";
  if (shape.sell_out) text += ", until sold out";
  if (shape.neighbours != 0) text += fmt::format(", {} occasional writers", shape.neighbours);
  return text;
}

std::span<const Scheme> all_schemes() {
  using stockcas::Guard;
  // clang-format off
  static const std::vector<Scheme> schemes{
      {"unguarded", "Unguarded read, then UPDATE (PostgreSQL)",
       by_unguarded_update, "", "postgres", "", {.exact = Exact::never}},
      // Each guard has the pool size at which it sells one SKU fastest.
      {"state-postgres", "State guard (PostgreSQL)", by_stock_table, "", "postgres", "", {2}},
      {"version-postgres", "Version guard (PostgreSQL)",
       by_stock_table, "", "postgres", "", {1, Guard::version}},
      {"lock-postgres", "Row lock (PostgreSQL)",
       by_stock_table, "", "postgres", "", {1, Guard::row_lock}},
      {"state-mariadb", "State guard (MariaDB)", by_stock_table, "", "mariadb", "", {8}},
      {"state-sqlite", "State guard (SQLite)", by_stock_table, "", "sqlite", "", {2}},

      {"watch-loop", "WATCH loop per thread (Redis)", by_watch_loop, "redis", ""},
      {"cas-loop", "gets/cas loop per thread (memcached)", by_cas_loop, "memcached", ""},
      {"decr", "decr, which cannot refuse (memcached)",
       by_decr, "memcached", "", "", {.exact = Exact::while_stock_lasts}},
      {"lua", "Lua script (Redis)", by_lua, "redis", ""},
      {"lua-pipelined", "Lua script, pipelined (Redis)",
       by_lua, "redis", "", "", {.pipelined = true}},
      {"counter-redis", "Counter (Redis)", by_counter, "redis", "", "lua"},
      {"counter", "Counter (memcached)", by_counter, "memcached", "", "lua"},
      {"counter-ahead", "Counter, take_ahead = 1024",
       by_counter, "memcached", "", "lua", {.take_ahead = 1024}},
      {"counter-async", "Counter, asynchronous (memcached)",
       by_counter, "memcached", "", "lua-pipelined", {.pipelined = true}},
      {"counter-far", "Counter, beside a process on loopback",
       by_counter, "memcached", "", "counter", {.trouble = Trouble::near_process}},

      {"own-update", "The transaction, with a guarded UPDATE",
       by_own_update, "", "postgres", "", {best_pool}},
      {"hold-then-own", "Inventory hold, confirmed in the transaction",
       by_hold_then_own, "memcached", "postgres", "own-update"},
      {"select-then-own", "SELECT, then the transaction",
       by_select_then_own, "", "postgres", "", {best_pool}},
      // Only winners reach SQL, and they queue for one row, so more connections do not help.
      {"lua-then-own", "Lua script, then the transaction",
       by_lua_then_own, "redis", "postgres", "", {1}},
      {"gate", "Gate with order ids, then the transaction", by_gate_then_own,
       "memcached", "postgres", "select-then-own", {.connections = 1, .order_ids = true}},
      {"gate-no-ids", "Gate, then the transaction",
       by_gate_then_own, "memcached", "postgres", "lua-then-own", {1}},
      {"admit", "Gate, with no transaction", by_gate, "memcached", "", "counter"},

      {"order-postgres", "UPDATE + INSERT, no pool (PostgreSQL)",
       by_update_and_insert, "", "postgres"},
      {"order-pooled", "UPDATE + INSERT (PostgreSQL)",
       by_update_and_insert, "", "postgres", "", {best_pool}},
      {"order-mariadb", "UPDATE + INSERT (MariaDB)",
       by_update_and_insert, "", "mariadb", "", {best_pool}},
      // SQLite has one writer at a time, and connections that poll for their turn slow it down.
      {"order-sqlite", "UPDATE + INSERT (SQLite)", by_update_and_insert, "", "sqlite", "", {1}},
      {"inventory-postgres", "Inventory (PostgreSQL)",
       by_inventory, "memcached", "postgres", "order-pooled"},
      {"inventory-no-cache", "Inventory, cache off (PostgreSQL)",
       by_inventory, "", "postgres", "order-pooled"},
      {"inventory-mariadb", "Inventory (MariaDB)",
       by_inventory, "memcached", "mariadb", "order-mariadb"},
      {"inventory-sqlite", "Inventory (SQLite)",
       by_inventory, "memcached", "sqlite", "order-sqlite"},

      {"inventory-limit", "Inventory, per-buyer limit",
       by_inventory, "memcached", "postgres", "inventory-postgres", {.limit = true}},
      {"inventory-hold", "Inventory, hold + confirm",
       by_inventory, "memcached", "postgres", "inventory-postgres", {.hold = true}},
      {"inventory-events", "Inventory, events on",
       by_inventory, "memcached", "postgres", "inventory-postgres", {.events = true}},
      {"inventory-pgbouncer", "Inventory, through PgBouncer",
       by_inventory, "memcached", "pgbouncer", "inventory-postgres"},
      {"inventory-uuid", "Inventory, uuid key, cache off",
       by_inventory, "", "postgres", "", {.uuid = true}},

      {"trouble-typo", "One caller orders the SKU 'typo'",
       by_inventory, "", "postgres", "inventory-uuid", {.uuid = true, .trouble = Trouble::typo}},
      {"trouble-lock", "Carts arrive for a locked row",
       by_inventory, "memcached", "postgres", "inventory-postgres",
       {.trouble = Trouble::locked_row}},
      {"trouble-overdue", "40,000 holds on another SKU come due",
       by_inventory, "memcached", "postgres", "inventory-postgres",
       {.trouble = Trouble::overdue_holds}},
      {"trouble-buyer", "A buyer with 60,000 orders buys too",
       by_inventory, "memcached", "postgres", "inventory-limit",
       {.limit = true, .trouble = Trouble::big_buyer}},
      {"trouble-analyze", "ANALYZE ran on the empty tables",
       by_inventory, "memcached", "postgres", "inventory-hold",
       {.hold = true, .trouble = Trouble::analyze}},
  };
  // clang-format on
  return schemes;
}

const Scheme& scheme_named(std::string_view name) { return named(all_schemes(), name, "scheme"); }

}  // namespace stockbench
