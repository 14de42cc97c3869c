// Many SKUs in one round trip to memcached, directly and through nutcracker.

#include <deque>
#include <map>
#include <random>

#include "core/text.hpp"
#include "counter/server.hpp"
#include "support/checks.hpp"
#include "support/proxy.hpp"
#include "support/raw_cache.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

/// Twitter's memcached proxy, in front of one server.
class Nutcracker {
 public:
  explicit Nutcracker(const std::string& server, int server_connections = 1) {
    write_file(dir_ / "pool.yml",
               "pool:\n  listen: " + address() + "\n  timeout: 10000\n  server_connections: " +
                   std::to_string(server_connections) + "\n  servers:\n    - " + server + ":1\n");
    process_.emplace(std::vector<std::string>{"/usr/sbin/nutcracker", "-c", dir_ / "pool.yml", "-a",
                                              "127.0.0.1", "-s", std::to_string(free_port())},
                     Process::Streams{});
    REQUIRE(eventually([&] { return Socket::connect("127.0.0.1", port_).valid(); }));
  }

  [[nodiscard]] std::string address() const { return "127.0.0.1:" + port_; }

 private:
  TempDir dir_;
  std::string port_ = std::to_string(free_port());
  std::optional<Process> process_;
};

enum class Route { direct, faults_before_nutcracker, faults_behind_nutcracker };

/// A counter with one connection, which reaches memcached through the fault proxy.
struct SharedTrip {
  explicit SharedTrip(Route route = Route::direct) {
    std::string next = options.servers[0];
    if (route == Route::faults_before_nutcracker) next = nutcracker.emplace(next).address();
    next = proxy.emplace(next).address();
    if (route == Route::faults_behind_nutcracker) next = nutcracker.emplace(next).address();
    through.servers = {next};
    through.connections = 1;
    counter.emplace(through);
    REQUIRE(direct.load("idle", 0).applied());
  }

  void load(const std::vector<std::string>& skus) {
    for (const std::string& sku : skus) REQUIRE(direct.load(sku, 100).applied());
  }

  /// Queues all of the takes while the only worker is held up, and then runs `before_serving`.
  std::map<std::string, TakeResult> take_together(
      const std::vector<Line>& takes, const std::function<void()>& before_serving = [] {}) {
    Latch held;
    Latch queued;
    counter->async_take("idle", 1, {}, [&held, go = queued.opened()](const TakeResult&) {
      held.open();
      go.wait();
    });
    held.wait();
    std::deque<std::promise<TakeResult>> promises;
    for (const auto& [sku, quantity] : takes) {
      counter->async_take(sku, quantity, {},
                          [&promise = promises.emplace_back()](TakeResult result) {
                            promise.set_value(std::move(result));
                          });
    }
    before_serving();
    queued.open();
    std::map<std::string, TakeResult> results;
    for (std::size_t i = 0; i < takes.size(); ++i)
      results[takes[i].sku] = promises[i].get_future().get();
    return results;
  }

  /// The commands that reach the proxy while `action` runs: "cas", "gets", and so on.
  std::vector<std::string> commands_of(const std::function<void()>& action) {
    struct Heard {
      std::mutex mutex;
      std::string bytes;
    };
    const auto heard = std::make_shared<Heard>();
    proxy->script([heard](std::string_view request) {
      const std::lock_guard lock(heard->mutex);
      heard->bytes += request;
      return Fate::pass;
    });
    action();
    proxy->script(nullptr);
    const std::lock_guard lock(heard->mutex);
    std::vector<std::string> commands;
    for (std::string_view rest = heard->bytes; !rest.empty();) {
      std::string_view line = detail::cut(rest, '\n');
      if (!line.starts_with("stockcas/") && !contains(line, "idle"))
        commands.emplace_back(detail::cut(line, ' '));
    }
    return commands;
  }

  /// Takes single units until one goes out with no read before it. Returns how many are left.
  Quantity warm_up(const std::string& sku) {
    TakeResult last;
    REQUIRE(eventually([&] {
      return commands_of([&] { last = counter->take(sku, 1); }) ==
             std::vector<std::string>{"cas", "gets"};
    }));
    return last.available().value_or(-1);
  }

  void take_by_other_writers(const std::string& sku, std::size_t count) const {
    for (std::size_t i = 0; i < count; ++i) CHECK(Counter(options).take(sku, 1).applied());
  }

  /// Gives each clause of the lost-reply rule a SKU.
  void change_the_evidence() {
    take_by_other_writers("overtaken", 3);
    CHECK(direct.erase("erased").applied());
    CHECK(direct.erase("reloaded").applied());
    CHECK(direct.load("reloaded", 50).applied());
    RawCache(server.address()).push_off_stamps(options.key_prefix + "crowded", 17);
  }

  void check_each_clause(const std::function<void()>& arrange_loss) {
    load({"untouched", "overtaken", "erased", "reloaded", "crowded", "short"});
    auto results = take_together({{"untouched", 10},
                                  {"overtaken", 10},
                                  {"erased", 10},
                                  {"reloaded", 10},
                                  {"crowded", 10},
                                  {"short", 101}},
                                 arrange_loss);
    CHECK(results["untouched"].applied());
    CHECK(direct.peek("untouched").available() == 90);
    CHECK(results["overtaken"].applied());
    CHECK(direct.peek("overtaken").available() == 87);
    CHECK(results["erased"].effect() == Effect::in_doubt);
    CHECK(direct.peek("erased").reason() == Reason::not_seeded);
    CHECK(results["reloaded"].effect() == Effect::in_doubt);
    CHECK(direct.peek("reloaded").available() == 50);
    CHECK(results["crowded"].effect() == Effect::in_doubt);
    CHECK(results["short"].reason() == Reason::insufficient);
  }

  Server server{"memcached"};
  CounterOptions options = cache_options(server.address());
  CounterOptions through = options;
  Counter direct{options};
  std::optional<Proxy> proxy;
  std::optional<Nutcracker> nutcracker;
  std::optional<Counter> counter;
};

Route any_route(bool also_behind) {
  Route route = Route::direct;
  SUBCASE("directly") {}
  SUBCASE("with faults before nutcracker") { route = Route::faults_before_nutcracker; }
  if (also_behind) {
    SUBCASE("with faults behind nutcracker") { route = Route::faults_behind_nutcracker; }
  }
  return route;
}

}  // namespace

TEST_SUITE_BEGIN("servers");

TEST_CASE("takes of many SKUs share two round trips, or one once their cells are known") {
  SharedTrip trip(any_route(false));
  std::vector<Line> takes;
  for (int i = 0; i < 50; ++i) takes.push_back({std::to_string(i), 1});
  for (const Line& take : takes) REQUIRE(trip.direct.load(take.sku, 1'000'000).applied());
  Quantity left = 1'000'000;
  const auto reads_for_all = [&] {
    --left;
    const auto commands = trip.commands_of([&] {
      for (const auto& [sku, result] : trip.take_together(takes)) CHECK(result.available() == left);
    });
    CHECK(std::ranges::count(commands, "cas") == 50);
    return std::ranges::count(commands, "gets");
  };
  CHECK(reads_for_all() <= 3);  // 2, unless the machine stalls for longer than a token lasts
  CHECK(eventually([&] { return reads_for_all() == 1; }));
}

TEST_CASE("each SKU of a round trip whose reply is lost is judged by its own cell") {
  SharedTrip trip(any_route(true));
  enum class Step { before_writes, writing, reply_lost, over };
  std::atomic<Step> step = Step::before_writes;
  trip.check_each_clause([&] {
    trip.proxy->script([&](std::string_view request) {
      if (step == Step::reply_lost) {
        step = Step::over;
        trip.change_the_evidence();
      }
      if (step == Step::before_writes && contains(request, "qty=")) step = Step::writing;
      if (step != Step::writing || !contains(request, "gets")) return Fate::pass;
      step = Step::reply_lost;
      return Fate::cut_reply;
    });
  });
  CHECK(trip.direct.peek("crowded").available() == 73);
  trip.proxy->script(nullptr);
}

TEST_CASE("each SKU of a round trip that never arrives is judged by its own cell") {
  SharedTrip trip(any_route(false));
  trip.check_each_clause([&] {
    trip.proxy->once("qty=", [&] {
      trip.change_the_evidence();
      return Fate::cut_request;
    });
  });
  CHECK(trip.direct.peek("crowded").available() == 83);
}

TEST_CASE("shared writes that land after they were sent again count once") {
  SharedTrip trip(any_route(false));
  trip.load({"A", "B"});
  trip.through.io_timeout = 300ms;
  trip.counter.emplace(trip.through);
  Latch sent_again;
  std::atomic<int> writes = 0;
  auto results = trip.take_together({{"A", 10}, {"B", 10}}, [&] {
    trip.proxy->script([&](std::string_view request) {
      if (!contains(request, "qty=")) return Fate::pass;
      if (++writes == 1) sent_again.wait();
      if (!contains(request, "noreply")) {
        sent_again.open();
        CHECK(eventually([&] { return trip.direct.peek("B").available() == 90; }));
      }
      return Fate::pass;
    });
  });
  for (const char* sku : {"A", "B"}) {
    CHECK(results[sku].applied());
    CHECK(trip.direct.peek(sku).available() == 90);
  }
  trip.proxy->script(nullptr);
}

TEST_CASE("under random losses, each SKU loses the units applied, but for those in doubt") {
  SharedTrip trip(any_route(true));
  constexpr int skus = 6;
  constexpr Quantity stock = 1'000'000;
  for (int i = 0; i < skus; ++i) REQUIRE(trip.direct.load(std::to_string(i), stock).applied());
  std::mutex mutex;
  std::mt19937 random(20261226);
  std::atomic<int> faults = 0;
  trip.proxy->script([&](auto) {
    const std::lock_guard lock(mutex);
    const auto roll = random() % 60;
    // Nutcracker keeps its one connection through silence, so each fault closes it.
    if (roll > 2) return Fate::pass;
    ++faults;
    return std::array{Fate::cut_request, Fate::cut_reply, Fate::tear_reply}[roll];
  });
  trip.through.io_timeout = 50ms;
  trip.through.connections = 2;
  if (trip.nutcracker) trip.through.timeout = 1s;

  std::array<std::atomic<Quantity>, skus> applied{};
  std::array<std::atomic<Quantity>, skus> in_doubt{};
  in_threads(2, [&](int) {
    Counter counter(trip.through);
    in_threads(skus, [&](int sku) {
      while (faults < 40) {
        const TakeResult result = counter.take(std::to_string(sku), 1);
        applied[sku] += result.applied();
        in_doubt[sku] += result.effect() == Effect::in_doubt;
        if (!result.applied()) std::this_thread::sleep_for(5ms);
      }
    });
  });
  trip.proxy->script(nullptr);
  for (int sku = 0; sku < skus; ++sku) {
    const Quantity gone = stock - trip.direct.peek(std::to_string(sku)).available().value_or(0);
    CHECK(gone >= applied[sku]);
    CHECK(gone <= applied[sku] + in_doubt[sku]);
    CHECK(applied[sku] > 0);
  }
}

TEST_CASE("stock sells exactly through a nutcracker that reorders requests over many connections") {
  const Server server("memcached");
  const Nutcracker nutcracker(server.address(), 4);
  Counter counter(cache_options(nutcracker.address()));
  REQUIRE(counter.ping().applied());
  for (int sku = 0; sku < 8; ++sku) REQUIRE(counter.load(std::to_string(sku), 200).applied());
  in_threads(8, [&](int sku) {
    for (Quantity left = 199; left >= 0; --left)
      CHECK(counter.take(std::to_string(sku), 1).available() == left);
    CHECK(counter.take(std::to_string(sku), 1).reason() == Reason::insufficient);
  });
  CHECK(counter.stats().applied == 8 + 1600);
}

TEST_CASE("many cells load through a nutcracker that lets reads overtake writes") {
  const Server server("memcached");
  const Nutcracker nutcracker(server.address(), 4);
  Counter counter(cache_options(nutcracker.address()));
  for (int round = 0; round < 20; ++round) {
    std::vector<Line> stock;
    for (int i = 0; i < 500; ++i) stock.push_back({std::to_string(round * 500 + i), 5});
    CHECK(std::ranges::all_of(counter.load_many(stock), &Outcome::applied));
  }
}

TEST_CASE("takes that have won are answered while another SKU of their round trip is recovered") {
  SharedTrip trip;
  trip.load({"won", "unsure"});
  const std::string unsure = trip.options.key_prefix + "unsure";
  std::atomic<bool> posted = false;
  auto results = trip.take_together({{"won", 1}, {"unsure", 1}}, [&] {
    trip.proxy->script([&](std::string_view request) {
      if (contains(request, "noreply") && !posted.exchange(true)) {
        // Only the token changes, so this write neither lands nor is known to have lost.
        CHECK(RawCache(trip.server.address()).ask("append " + unsure + " 0 0 0\r\n") ==
              "STORED\r\n");
      } else if (contains(request, "cas " + unsure) && !contains(request, "noreply")) {
        CHECK(eventually([&] { return trip.counter->stats().applied == 1; }, 5s));
      }
      return Fate::pass;
    });
  });
  CHECK(results["won"].available() == 99);
  CHECK(results["unsure"].available() == 99);
  trip.proxy->script(nullptr);
}

TEST_CASE("a SKU that many processes have written lately is still taken in one round trip") {
  SharedTrip trip;
  trip.load({"A"});
  CHECK(eventually([&] {
    CHECK(trip.direct.raise_to("A", 100).applied());
    trip.take_by_other_writers("A", 8);
    std::this_thread::sleep_for(detail::KnownCell::race_gap);
    for (int i = 0; i < 2; ++i) CHECK(trip.counter->take("A", 1).applied());
    return trip.commands_of([&] { CHECK(trip.counter->take("A", 1).applied()); }) ==
           std::vector<std::string>{"cas", "gets"};
  }));
}

TEST_CASE("a remembered cell justifies no refusal and no peek") {
  SharedTrip trip;
  trip.load({"A"});
  const Quantity left = trip.warm_up("A");
  REQUIRE(trip.direct.restock("A", 1000).applied());
  SUBCASE("peek") { CHECK(trip.counter->peek("A").available() == left + 1000); }
  SUBCASE("take") { CHECK(trip.counter->take("A", 1000).available() == left); }
}

TEST_CASE("a write on a remembered cell is answered exactly, whatever has happened to it since") {
  SharedTrip trip;
  trip.load({"A"});
  const Quantity left = trip.warm_up("A");
  SUBCASE("more writers than it usually has stamps") {
    trip.take_by_other_writers("A", 20);
    CHECK(trip.counter->take("A", 1).available() == left - 21);
  }
  SUBCASE("erased") {
    REQUIRE(trip.direct.erase("A").applied());
    CHECK(trip.counter->take("A", 1).reason() == Reason::not_seeded);
  }
  SUBCASE("reloaded") {
    const TakeResult taken = trip.counter->take("A", 1);
    REQUIRE(trip.direct.erase("A").applied());
    REQUIRE(trip.direct.load("A", 7).applied());
    SUBCASE("take") { CHECK(trip.counter->take("A", 1).available() == 6); }
    SUBCASE("put back") {
      CHECK(trip.counter->put_back(taken.receipt()).reason() == Reason::stale_receipt);
    }
  }
}

TEST_CASE("a token is not used once it is old, or after a connection has failed") {
  SharedTrip trip;
  trip.load({"A"});
  trip.warm_up("A");
  SUBCASE("old") { std::this_thread::sleep_for(detail::KnownCell::token_life); }
  SUBCASE("failed") {
    trip.proxy->once("idle", [] { return Fate::cut_request; });
    CHECK(trip.counter->peek("idle").applied());
  }
  CHECK(trip.commands_of([&] { CHECK(trip.counter->take("A", 1).applied()); }).at(0) == "gets");
}

TEST_CASE_FIXTURE(SharedTrip,
                  "an error in place of a read is no miss, though the last key is missing") {
  load({"A", "B"});
  const Quantity a = warm_up("A");
  const Quantity b = warm_up("B");
  auto results = take_together({{"A", 1}, {"B", 1}, {"unseeded", 1}}, [&] {
    proxy->once("unseeded", [] { return Fate::memcached_error; });
  });
  CHECK(results["A"].available() == a - 1);
  CHECK(results["B"].available() == b - 1);
  CHECK(results["unseeded"].reason() == Reason::not_seeded);
  CHECK(direct.peek("A").available() == a - 1);
}

TEST_SUITE_END();
