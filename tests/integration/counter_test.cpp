// The Counter's contract, on each kind of cache.

#include <sys/mman.h>

#include <atomic>
#include <deque>
#include <limits>

#include "support/checks.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

CounterOptions contract_options() {
  return cache_kind() == "memory" ? cache_options("memory:") : cache_options();
}

}  // namespace

// These need only one counter, so they run on the store in memory too.
TEST_SUITE_BEGIN("counter_contract");

TEST_CASE("the last unit can be bought, and no more") {
  Counter counter(contract_options());
  REQUIRE(counter.load("A", 5).applied());
  CHECK(counter.take("A", 6).reason() == Reason::insufficient);
  CHECK(counter.take("A", 5).available() == 0);
  const TakeResult late = counter.take("A", 1);
  CHECK(late.effect() == Effect::not_applied);
  CHECK(late.reason() == Reason::insufficient);
  CHECK_THROWS_AS((void)late.receipt(), std::logic_error);

  const Stats stats = counter.stats();
  CHECK(stats.applied == 2);
  CHECK(stats.count(Reason::insufficient) == 2);
  CHECK(stats.attempts == 4);
  CHECK(stats.pending == 0);
}

TEST_CASE("a miss is not zero, and only load creates a cell") {
  Counter counter(contract_options());
  CHECK(counter.take("A", 1).reason() == Reason::not_seeded);
  CHECK(counter.restock("A", 1).reason() == Reason::not_seeded);
  CHECK(counter.raise_to("A", 1).reason() == Reason::not_seeded);
  CHECK(!counter.peek("A").available());
  CHECK(counter.load("A", 3).applied());
  CHECK(counter.load("A", 9).reason() == Reason::already_seeded);
  CHECK(counter.peek("A").available() == 3);
  CHECK(counter.erase("A").applied());
  CHECK(counter.erase("A").applied());
  CHECK(counter.peek("A").reason() == Reason::not_seeded);
}

TEST_CASE("a cell moves to at least, or at most, a quantity") {
  Counter counter(contract_options());
  REQUIRE(counter.load("A", 5).applied());
  CHECK(counter.raise_to("A", 3).available() == 5);
  CHECK(counter.raise_to("A", 8).available() == 8);
  CHECK(counter.lower_to("A", 9).available() == 8);
  CHECK(counter.lower_to("A", 2).available() == 2);
  CHECK(counter.restock("A", 2).available() == 4);
  CHECK(counter.restock("A", std::numeric_limits<Quantity>::max()).reason() == Reason::overflow);
}

TEST_CASE("a receipt puts units back only into the cell that they came from") {
  Counter counter(contract_options());
  REQUIRE(counter.load("A", 5).applied());
  const TakeResult first = counter.take("A", 2);
  const TakeResult second = counter.take("A", 1);
  CHECK(counter.put_back(first.receipt()).available() == 4);
  REQUIRE(counter.erase("A").applied());
  REQUIRE(counter.load("A", 5).applied());
  CHECK(counter.put_back(second.receipt()).reason() == Reason::stale_receipt);
  CHECK(counter.peek("A").available() == 5);
}

TEST_CASE("every valid SKU has a cell of its own") {
  std::string chinese;
  for (int i = 0; i < 42; ++i) chinese += "茶";
  const std::vector<std::string> skus{
      "abc", "ABC", "01234", "1234", "a b", "~YSBi", chinese, "%s %n", std::string(128, '~')};
  Counter counter(contract_options());
  Quantity quantity = 0;
  for (const std::string& sku : skus) CHECK(counter.load(sku, ++quantity).applied());
  quantity = 0;
  for (const std::string& sku : skus) CHECK(counter.take(sku, 1).available() == quantity++);
}

TEST_CASE("a bad argument throws, and changes nothing") {
  Counter counter(contract_options());
  REQUIRE(counter.load("A", 5).applied());
  CHECK_THROWS_AS((void)counter.take("A", 0), std::invalid_argument);
  CHECK_THROWS_AS((void)counter.take("A", -5), std::invalid_argument);
  CHECK_THROWS_AS((void)counter.load("B", -1), std::invalid_argument);
  CHECK_THROWS_AS((void)counter.take("A\r\nget A", 1), std::invalid_argument);
  CHECK_THROWS_AS((void)counter.put_back({}), std::invalid_argument);
  CHECK_THROWS_AS(counter.async_take("A", 1, {}, nullptr), std::invalid_argument);
  CHECK(counter.peek("A").available() == 5);

  CHECK_THROWS_AS(Counter({}), ConfigError);
  CHECK_THROWS_AS(Counter({.servers = {"a", "A:11211"}}), ConfigError);
  CHECK_THROWS_AS(Counter({.servers = {"a"}, .key_prefix = "a b"}), ConfigError);
  CHECK_THROWS_AS(Counter({.servers = {"a"}, .backoff = {.min = 2ms, .max = 1ms}}), ConfigError);
}

TEST_CASE("many cells are read and loaded at once") {
  Counter counter(contract_options());
  REQUIRE(counter.load("7", 100).applied());
  std::vector<Line> stock;
  std::vector<std::string> skus{"absent"};
  for (int i = 0; i < 1500; ++i) stock.push_back({skus.emplace_back(std::to_string(i)), i});
  skus.emplace_back("7");
  const auto loaded = counter.load_many(stock);
  CHECK(std::ranges::count_if(loaded, &Outcome::applied) == 1499);
  CHECK(loaded[7].reason() == Reason::already_seeded);
  const auto read = counter.peek_many(skus);
  CHECK(read[0].reason() == Reason::not_seeded);
  CHECK(read[8].available() == 100);
  CHECK(read[1500].available() == 1499);
  CHECK(read[1501].available() == 100);
  CHECK(counter.take("1499", 1499).applied());
}

TEST_CASE("a receipt and its copies return their units once") {
  Counter counter(contract_options());
  REQUIRE(counter.load("A", 5).applied());
  const TakeResult taken = counter.take("A", 2);
  const Receipt copy = taken.receipt();  // NOLINT(performance-unnecessary-copy-initialization)
  CHECK(counter.put_back(copy, {.timeout = 0ms}).reason() == Reason::timed_out);
  std::atomic<int> returned = 0;
  in_threads(4, [&](int i) {
    const StockResult result = counter.put_back(i % 2 == 0 ? copy : taken.receipt());
    returned += result.applied();
    CHECK((result.applied() || result.reason() == Reason::stale_receipt));
  });
  CHECK(returned == 1);
  CHECK(counter.peek("A").available() == 5);
}

TEST_CASE("an asynchronous put-back returns its units once") {
  Counter counter(contract_options());
  REQUIRE(counter.load("A", 5).applied());
  const TakeResult taken = counter.take("A", 2);
  const auto put_back = [&] {
    const auto answer = std::make_shared<std::promise<StockResult>>();
    counter.async_put_back(taken.receipt(), {},
                           [answer](const StockResult& result) { answer->set_value(result); });
    return answer->get_future().get();
  };
  CHECK(put_back().available() == 5);
  CHECK(put_back().reason() == Reason::stale_receipt);
  CHECK(counter.peek("A").available() == 5);
}

TEST_CASE("each SKU of a batch counts in the statistics") {
  Counter counter(contract_options());
  CHECK(counter.load_many({{"A", 1}, {"B", 2}}).size() == 2);
  CHECK(counter.peek_many({"A", "B", "C"}).size() == 3);
  CHECK(counter.stats().applied == 4);
  CHECK(counter.stats().count(Reason::not_seeded) == 1);
}

TEST_CASE("threads on many SKUs take exactly the stock") {
  Counter counter(contract_options());
  REQUIRE(counter.ping().applied());
  for (int sku = 0; sku < 8; ++sku) REQUIRE(counter.load(std::to_string(sku), 300).applied());
  std::atomic<int> taken = 0;
  in_threads(16, [&](int i) {
    while (counter.take(std::to_string(i % 8), 1).applied()) ++taken;
  });
  CHECK(taken == 2400);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("counter");

TEST_CASE(
    "asynchronous calls share writes, are decided in order, and are answered before destruction "
    "ends") {
  const CounterOptions options = cache_options();
  REQUIRE(Counter(options).load("A", 600).applied());
  std::vector<Reason> answers;
  {
    Counter counter(options);
    for (int i = 0; i < 1000; ++i) {
      counter.async_take("A", 1, {},
                         [&](const TakeResult& result) { answers.push_back(result.reason()); });
    }
    SUBCASE("at once") {}
    SUBCASE("later") {
      CHECK(counter.peek("A").available() == 0);
      CHECK(counter.stats().attempts < 1000);
    }
  }
  std::vector<Reason> expected(600, Reason::none);
  expected.resize(1000, Reason::insufficient);
  CHECK(answers == expected);
}

TEST_CASE("4 processes of 16 threads take exactly 5,000 units") {
  const CounterOptions options = cache_options();
  REQUIRE(Counter(options).load("A", 5000).applied());
  struct Tally {
    std::atomic<int> taken, last_units, wrong;
  };
  auto* tally =
      new (mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          Tally{};

  Counter counter(options);  // not used yet, so each child starts its own
  const auto buy_until_refused = [&](int) {
    TakeResult result;
    while ((result = counter.take("A", 1)).applied()) {
      ++tally->taken;
      tally->last_units += result.available() == 0;
    }
    // Stock only falls, so any that is left now was there at the refusal.
    tally->wrong += result.reason() != Reason::insufficient || counter.peek("A").available() != 0;
  };
  std::deque<Process> buyers;
  for (int i = 0; i < 4; ++i)
    buyers.emplace_back([&] {
      in_threads(16, buy_until_refused);
      return 0;
    });
  for (Process& buyer : buyers) CHECK(buyer.wait() == 0);
  CHECK(tally->taken == 5000);
  CHECK(tally->last_units == 1);
  CHECK(tally->wrong == 0);
  munmap(tally, sizeof(Tally));
}

TEST_CASE("a started counter throws in a forked child, and the parent keeps its connection") {
  std::optional<Counter> counter(cache_options());
  REQUIRE(counter->load("A", 2).applied());
  Process child([&] {
    try {
      (void)counter->take("A", 1);
    } catch (const std::logic_error&) {
      counter.reset();
      return 0;
    }
    return 1;
  });
  CHECK(child.wait() == 0);
  CHECK(counter->take("A", 1).available() == 1);
}

TEST_CASE("a dead server is unavailable, never sold out, and is used again once it is back") {
  Server server(cache_kind());
  CounterOptions options = cache_options(server.address());
  std::vector<LogLevel> logged;
  options.log = [&](LogLevel level, std::string_view) { logged.push_back(level); };
  Counter counter(options);
  REQUIRE(counter.load("A", 5).applied());
  server.kill();
  const TakeResult result = counter.take("A", 1);
  CHECK(result.effect() == Effect::not_applied);
  CHECK(result.reason() == Reason::unavailable);
  CHECK(contains(result.detail(), std::to_string(server.port())));
  CHECK(counter.ping().reason() == Reason::unavailable);
  server.start();
  CHECK(eventually([&] { return counter.take("A", 1).reason() == Reason::not_seeded; }));
  CHECK(logged == std::vector{LogLevel::warning, LogLevel::info});
}

TEST_CASE("a frozen server costs no deadline, overloads only itself, and holds up no other") {
  std::deque<Server> servers;
  CounterOptions options = cache_options("");
  options.servers.clear();
  for (int i = 0; i < 3; ++i)
    options.servers.push_back(servers.emplace_back(cache_kind()).address());
  options.io_timeout = options.timeout = 1h;
  options.max_pending = 100;
  Counter counter(options);
  std::vector<std::string> skus;
  for (int i = 0; i < 60; ++i)
    REQUIRE(counter.load(skus.emplace_back(std::to_string(i)), 1000).applied());

  options.servers = {servers[0].address()};
  const auto on_first = Counter(options).peek_many(skus);
  const std::string stuck =
      skus[std::ranges::find_if(on_first, &Outcome::applied) - on_first.begin()];
  servers[0].freeze();
  CHECK(counter.take(stuck, 1, {.timeout = 20ms}).reason() == Reason::timed_out);
  for (int i = 0; i < 100; ++i) counter.async_take(stuck, 1, {}, [](const TakeResult&) {});
  CHECK(counter.take(stuck, 1).reason() == Reason::overloaded);
  for (std::size_t i = 0; i < skus.size(); ++i) {
    if (!on_first[i].applied()) CHECK(counter.take(skus[i], 1).applied());
  }
  CHECK(counter.stats().pending == 100);
  servers[0].thaw();
  CHECK(eventually([&] { return counter.peek(stuck).available() == 900; }));
}

TEST_SUITE_END();
