#include <sstream>

#include "faults/fault_kinds.hpp"
#include "support/socket.hpp"

namespace faults {
namespace {

/// Sends `commands`, and returns the replies up to the one that ends with `last`.
std::string tell(const support::Server& cache, const std::string& commands, std::string_view last) {
  const auto socket = support::Socket::connect("127.0.0.1", std::to_string(cache.port()));
  socket.send(commands);
  std::string replies;
  for (std::string more; !replies.ends_with(last) && !(more = socket.receive()).empty();) {
    replies += more;
  }
  return replies;
}

/// Cells are the only items with no expiry time.
std::int64_t cells_evicted(const support::Server& cache) {
  std::istringstream stats(tell(cache, "stats items\r\n", "END\r\n"));
  std::int64_t cells = 0;
  std::int64_t count = 0;
  for (std::string stat, name; stats >> stat >> name >> count;) {
    if (name.ends_with(":evicted")) cells += count;
    if (name.ends_with(":evicted_nonzero")) cells -= count;
  }
  return cells;
}

Damage evict(Stage& stage, Dice& dice) {
  const support::Server& cache = dice.one_of(stage.caches);
  const std::int64_t before = cells_evicted(cache);
  // An item evicts only others of about its size, and a cell's size varies.
  for (std::size_t size = 1000; size > 20; size = size * 5 / 6) {
    const std::string rest =
        " 0 600 " + std::to_string(size) + " noreply\r\n" + std::string(size, 'x') + "\r\n";
    std::string flood;
    for (int i = 0; flood.size() < 2'500'000; ++i) flood += "set junk" + std::to_string(i) + rest;
    tell(cache, flood + "mn\r\n", "MN\r\n");
    if (cells_evicted(cache) > before) return {};
  }
  return {.struck = false};
}

Damage kill_all(Stage& stage, Dice& dice) {
  for (support::Server& cache : stage.caches) cache.kill();
  return {.lasts = dice.milliseconds(300, 900), .mend = [&stage] {
            for (support::Server& cache : stage.caches) cache.start();
          }};
}

Damage kill_one(Stage& stage, Dice& dice) {
  support::Server& cache = dice.one_of(stage.caches);
  cache.kill();
  return {.lasts = dice.milliseconds(500, 1500), .mend = [&cache] { cache.start(); }};
}

Damage restart(Stage& stage, Dice& dice) {
  dice.one_of(stage.caches).restart();
  return {};
}

Damage flush(Stage& stage, Dice&) {
  bool flushed = true;
  for (const auto& cache : stage.caches) flushed &= tell(cache, "flush_all\r\n", "\n") == "OK\r\n";
  return {.struck = flushed};
}

Damage freeze(Stage& stage, Dice& dice) {
  support::Server& cache = dice.one_of(stage.caches);
  cache.freeze();
  return {.lasts = dice.milliseconds(200, 1000), .mend = [&cache] { cache.thaw(); }};
}

/// The stranger knows one server of the three, so most SKUs get a second cell.
Damage disagree(Stage& stage, Dice& dice) {
  stage.stranger.role.caches = {dice.one_of(stage.caches).address()};
  stage.fill(stage.stranger);
  return {.lasts = dice.milliseconds(1000, 2000), .mend = [&stage] { stage.kill(stage.stranger); }};
}

}  // namespace

std::vector<FaultKind> cache_faults() {
  return {{"memcached: all killed", kill_all},
          {"memcached: one of three dies", kill_one},
          {"memcached: restarted", restart},
          {"memcached: flushed", flush},
          {"memcached: frozen", freeze},
          {"memcached: evicts cells", evict},
          {"memcached: clients disagree on the list", disagree}};
}

}  // namespace faults
