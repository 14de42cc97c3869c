#include "schemes.hpp"

#include <algorithm>
#include <array>
#include <random>
#include <stdexcept>
#include <thread>

namespace stockbench {
namespace {

using stockcas::Guard;

template <Guard guard>
constexpr Scheme guarded(std::string_view name, std::string_view title, std::string_view database,
                         std::size_t connections) {
  return {.name = name,
          .title = title,
          .database = database,
          .store = table_store,
          .shop = [](const Site& site) { return table_shop(site, guard); },
          .connections = connections};
}

constexpr Scheme order_peer(std::string_view name, std::string_view title,
                            std::string_view database, std::size_t connections = 0) {
  return {.name = name,
          .title = title,
          .database = database,
          .store = order_peer_store,
          .shop = order_peer_shop,
          .connections = connections};
}

constexpr Scheme inventory(std::string_view name, std::string_view title, std::string_view cache,
                           std::string_view database) {
  return {name, title, cache, database, inventory_store, inventory_shop, /*ours=*/true};
}

const std::array schemes{
    Scheme{.name = "unguarded",
           .title = "Unguarded read, then UPDATE (PostgreSQL)",
           .database = "postgres",
           .store = table_store,
           .shop = unguarded_shop,
           .exact = Exact::never},
    guarded<Guard::state>("state-postgres", "State guard (PostgreSQL)", "postgres", 2),
    guarded<Guard::version>("version-postgres", "Version guard (PostgreSQL)", "postgres", 1),
    guarded<Guard::row_lock>("lock-postgres", "Row lock (PostgreSQL)", "postgres", 1),
    guarded<Guard::state>("state-mariadb", "State guard (MariaDB)", "mariadb", 8),
    guarded<Guard::state>("state-sqlite", "State guard (SQLite)", "sqlite", 2),
    Scheme{.name = "watch-loop",
           .title = "WATCH loop per thread (Redis)",
           .cache = "redis",
           .store = redis_store,
           .shop = watch_shop},
    Scheme{.name = "cas-loop",
           .title = "gets/cas loop per thread (memcached)",
           .cache = "memcached",
           .store = memcached_store,
           .shop = cas_loop_shop},
    Scheme{.name = "decr",
           .title = "decr, which cannot refuse (memcached)",
           .cache = "memcached",
           .store = memcached_store,
           .shop = decr_shop,
           .exact = Exact::while_stock_lasts},
    Scheme{.name = "lua",
           .title = "Lua script (Redis)",
           .cache = "redis",
           .store = redis_store,
           .shop = lua_shop},
    Scheme{.name = "lua-pipelined",
           .title = "Lua script, pipelined (Redis)",
           .cache = "redis",
           .store = redis_store,
           .shop = lua_shop,
           .pipelined = true},
    Scheme{.name = "counter-redis",
           .title = "Counter (Redis)",
           .cache = "redis",
           .store = counter_store,
           .shop = counter_shop,
           .ours = true},
    Scheme{.name = "counter",
           .title = "Counter (memcached)",
           .cache = "memcached",
           .store = counter_store,
           .shop = counter_shop,
           .ours = true},
    Scheme{.name = "counter-async",
           .title = "Counter, asynchronous (memcached)",
           .cache = "memcached",
           .store = counter_store,
           .shop = async_counter_shop,
           .ours = true,
           .pipelined = true},
    order_peer("order-postgres", "UPDATE + INSERT (PostgreSQL)", "postgres"),
    order_peer("order-pooled", "UPDATE + INSERT, pool of 2 (PostgreSQL)", "postgres", 2),
    inventory("inventory-postgres", "Inventory (PostgreSQL)", "memcached", "postgres"),
    inventory("inventory-no-cache", "Inventory, cache off (PostgreSQL)", "", "postgres"),
    order_peer("order-mariadb", "UPDATE + INSERT (MariaDB)", "mariadb"),
    inventory("inventory-mariadb", "Inventory (MariaDB)", "memcached", "mariadb"),
    // SQLite has one writer at a time, and connections that poll for their turn slow it down.
    order_peer("order-sqlite", "UPDATE + INSERT (SQLite)", "sqlite", 1),
    inventory("inventory-sqlite", "Inventory (SQLite)", "memcached", "sqlite"),
};

}  // namespace

std::span<const Scheme> all_schemes() { return schemes; }

const Scheme& scheme_named(std::string_view name) {
  const auto found = std::ranges::find(schemes, name, &Scheme::name);
  if (found != schemes.end()) return *found;
  throw std::invalid_argument("unknown scheme '" + std::string(name) + "'; --help lists them");
}

void pause_after_conflict() {
  thread_local std::minstd_rand random(std::random_device{}());
  std::this_thread::sleep_for(
      std::chrono::microseconds(std::uniform_int_distribution(1000, 10'000)(random)));
}

}  // namespace stockbench
