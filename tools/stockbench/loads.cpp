#include "loads.hpp"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>

namespace stockbench {

std::span<const Load> named_loads() {
  using Names = std::vector<std::string>;
  static const Names counters{
      "unguarded",     "state-postgres", "version-postgres", "lock-postgres", "state-mariadb",
      "state-sqlite",  "watch-loop",     "cas-loop",         "decr",          "lua",
      "lua-pipelined", "counter-redis",  "counter",          "counter-async"};
  static const Names rivals{"state-postgres", "cas-loop", "decr", "lua", "counter"};
  static const Names orders{"order-postgres",     "order-pooled",    "inventory-postgres",
                            "inventory-no-cache", "order-mariadb",   "inventory-mariadb",
                            "order-sqlite",       "inventory-sqlite"};
  static const std::vector<Load> loads{
      {.name = "1x64", .schemes = counters},
      {.name = "4x16",
       .processes = 4,
       .threads = 16,
       .schemes = {"state-postgres", "version-postgres", "lock-postgres", "watch-loop", "cas-loop",
                   "decr", "lua", "counter-redis", "counter"}},
      {.name = "async", .schemes = {"lua-pipelined", "counter-async"}},
      {.name = "1x1", .threads = 1, .schemes = rivals},
      {.name = "64x1",
       .processes = 64,
       .threads = 1,
       .schemes = {"cas-loop", "decr", "lua", "counter"}},
      {.name = "many-skus", .skus = 10'000, .schemes = {"cas-loop", "decr", "lua", "counter"}},
      {.name = "sold-out", .stock = 0, .schemes = rivals},
      {.name = "scarce",
       .processes = 4,
       .threads = 16,
       .stock = 200,
       .buyers = 2000,
       .schemes = {"unguarded", "state-postgres", "version-postgres", "lock-postgres", "cas-loop",
                   "decr", "lua", "counter", "order-postgres", "inventory-postgres"}},
      {.name = "orders-1x64", .schemes = orders},
      {.name = "orders-4x16", .processes = 4, .threads = 16, .schemes = orders},
      {.name = "crowd",
       .stock = 1000,
       .buyers = 1'000'000,
       .first_attempt = true,
       .schemes = {"inventory-postgres"}},
  };
  return loads;
}

const Load& load_named(const std::string& name) {
  const auto loads = named_loads();
  const auto found = std::ranges::find(loads, name, &Load::name);
  if (found != loads.end()) return *found;
  throw std::invalid_argument("unknown load '" + name + "'; --help lists them");
}

std::string describe(const Load& load) {
  std::string text = fmt::format("{} x {}, {} SKU{}", load.processes, load.threads, load.skus,
                                 load.skus == 1 ? "" : "s");
  if (load.stock != Load().stock) text += fmt::format(" of {} units", load.stock);
  if (load.buyers != 0) {
    text += fmt::format(", {} {}buyers", load.buyers, load.first_attempt ? "first_attempt " : "");
  }
  return text;
}

}  // namespace stockbench
