#include "loads.hpp"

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
  add("carts", {.skus = 10'000, .cart = 3}, postgres);
  add("carts-1ms", {8, 16, 1, 10'000, 3}, postgres);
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

}  // namespace

std::span<const Load> named_loads() {
  static const std::vector<Load> loads = make_loads();
  return loads;
}

const Load& load_named(const std::string& name) {
  const auto loads = named_loads();
  const auto found = std::ranges::find(loads, name, &Load::name);
  if (found != loads.end()) return *found;
  throw std::invalid_argument("unknown load '" + name + "'; --help lists them");
}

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

}  // namespace stockbench
