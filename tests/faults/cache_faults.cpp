#include <iterator>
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

/// Cells and rolls are the only items with no expiry time.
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

bool evict_from_memcached(const support::Server& cache) {
  const std::int64_t before = cells_evicted(cache);
  // An item evicts only others of about its size, and a cell's size varies.
  for (std::size_t size = 1000; size > 20; size = size * 5 / 6) {
    const std::string rest =
        " 0 600 " + std::to_string(size) + " noreply\r\n" + std::string(size, 'x') + "\r\n";
    std::string flood;
    for (int i = 0; flood.size() < 2'500'000; ++i) flood += "set junk" + std::to_string(i) + rest;
    tell(cache, flood + "mn\r\n", "MN\r\n");
    if (cells_evicted(cache) > before) return true;
  }
  return false;
}

/// Runs `lose`, if it can while a roll is open, and records that keys may have been lost meanwhile.
void lose_keys(Stage& stage, const std::function<void()>& lose) {
  stage.tap.await_draw();
  const Moment start = now();
  lose();
  stage.recorder.record(lost_keys_line({start, now()}));
}

Damage evict(Stage& stage, Dice& dice) {
  const support::Server& cache = *std::next(stage.caches.begin(), dice.between(0, 2));
  Damage damage;
  lose_keys(stage, [&] { damage.struck = evict_from_memcached(cache); });
  return damage;
}

/// About half of the keys go, so that rolls lose their cells, and cells their rolls.
Damage evict_from_redis(Stage& stage, Dice&) {
  const std::string script =
      "local gone = 0 for _, key in ipairs(redis.call('keys', '*')) do "
      "if math.random(2) == 1 then gone = gone + redis.call('del', key) end end return gone";
  std::string gone;
  lose_keys(stage,
            [&] { gone = tell(stage.caches.back(), "EVAL \"" + script + "\" 0\r\n", "\n"); });
  return {.struck = gone.starts_with(':') && !gone.starts_with(":0")};
}

Damage kill_all(Stage& stage, Dice& dice) {
  lose_keys(stage, [&] {
    for (support::Server& cache : stage.caches) cache.kill();
  });
  return {.lasts = dice.milliseconds(300, 900), .mend = [&stage] {
            for (support::Server& cache : stage.caches) cache.start();
          }};
}

Damage kill_one(Stage& stage, Dice& dice) {
  support::Server& cache = dice.one_of(stage.caches);
  lose_keys(stage, [&] { cache.kill(); });
  return {.lasts = dice.milliseconds(500, 1500), .mend = [&cache] { cache.start(); }};
}

Damage restart(Stage& stage, Dice& dice) {
  lose_keys(stage, [&] { dice.one_of(stage.caches).restart(); });
  return {};
}

Damage flush(Stage& stage, Dice&) {
  Damage damage;
  lose_keys(stage, [&] {
    for (const auto& cache : stage.caches) {
      const char* command = &cache == &stage.caches.back() ? "FLUSHALL\r\n" : "flush_all\r\n";
      damage.struck &= tell(cache, command, "\n").ends_with("OK\r\n");
    }
  });
  return damage;
}

Damage freeze(Stage& stage, Dice& dice) {
  support::Server& cache = dice.one_of(stage.caches);
  stage.tap.await_draw();
  cache.freeze();
  return {.lasts = dice.milliseconds(200, 1000), .mend = [&cache] { cache.thaw(); }};
}

Damage lose_packets(Stage& stage, Dice& dice) {
  const std::uint64_t before = stage.tap.mishaps();
  stage.tap.set_lossy(true);
  return {.struck = support::eventually([&] { return stage.tap.mishaps() > before; }),
          .lasts = dice.milliseconds(1000, 2000),
          .mend = [&stage] { stage.tap.set_lossy(false); }};
}

/// The stranger knows one server of the four, so most SKUs get a second cell.
Damage disagree(Stage& stage, Dice& dice) {
  stage.stranger.role.caches = {dice.one_of(stage.caches).address()};
  stage.fill(stage.stranger);
  return {.lasts = dice.milliseconds(1000, 2000), .mend = [&stage] { stage.kill(stage.stranger); }};
}

}  // namespace

std::vector<FaultKind> cache_faults() {
  return {{"cache: all killed", kill_all},
          {"cache: one of four dies", kill_one},
          {"cache: restarted", restart},
          {"cache: flushed", flush},
          {"cache: frozen", freeze},
          {"cache: memcached evicts cells", evict},
          {"cache: Redis loses half of its keys", evict_from_redis},
          {"cache: requests and replies lost", lose_packets},
          {"cache: clients disagree on the list", disagree}};
}

}  // namespace faults
