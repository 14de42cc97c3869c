#include "schemes.hpp"

#include <algorithm>
#include <stdexcept>

namespace stockbench {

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

const Scheme& scheme_named(std::string_view name) {
  const auto schemes = all_schemes();
  const auto found = std::ranges::find(schemes, name, &Scheme::name);
  if (found != schemes.end()) return *found;
  throw std::invalid_argument("unknown scheme '" + std::string(name) + "'; --help lists them");
}

}  // namespace stockbench
