// The Gate's contract, where one gate and its source are all that a test needs.

#include "support/gated_shop.hpp"
#include "support/no_threads.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

std::future<Admission> admit_later(Gate& gate, std::vector<Line> cart, std::string_view id = {}) {
  const auto answer = std::make_shared<std::promise<Admission>>();
  gate.async_admit(std::move(cart), id, {},
                   [answer](Admission admission) { answer->set_value(std::move(admission)); });
  return answer->get_future();
}

/// Returns once the gate has had time to refuse a call, and has read the source twice instead.
bool is_kept_waiting(Gate& gate, const std::future<Admission>& call) {
  const std::uint64_t reads = gate.stats().stock_reads;
  const auto answered = [&] { return call.wait_for(0s) == std::future_status::ready; };
  return eventually([&] { return answered() || gate.stats().stock_reads >= reads + 2; }) &&
         !answered();
}

}  // namespace

TEST_CASE_FIXTURE(GatedShop, "a gate admits a cart whole or not at all") {
  stock = {{"A", 5}, {"B", 2}, {"oversold", -3}};
  Gate gate = open();
  const Admission refusal = gate.admit({{"A", 1}, {"B", 2}, {"B", 1}});
  CHECK(refusal.reason() == Reason::insufficient);
  CHECK(refusal.sku() == "B");
  CHECK(refusal.available() == 2);
  CHECK(buy(gate, {{"B", 1}, {"A", 2}}));
  CHECK(gate.admit({{"A", 1}, {"B", 2}}).reason() == Reason::insufficient);
  CHECK(gate.admit({{"A", 1}, {"typo", 1}}).reason() == Reason::not_seeded);
  CHECK(gate.admit({{"A", 1}, {"oversold", 1}}).available() == 0);
  CHECK(cell(gate, "A") == 3);
  CHECK(cell(gate, "B") == 1);
}

TEST_CASE_FIXTURE(GatedShop, "an admission gives its units back once, however it ends") {
  set("A", 10);
  Gate gate = open();
  {
    Admission admission = gate.admit({{"A", 3}});
    REQUIRE(cell(gate, "A") == 7);
    SUBCASE("dropped") {}
    SUBCASE("assigned over") { admission = gate.admit({{"A", 2}}); }
    SUBCASE("given back, and then settled") {
      admission = {};
      admission.sold_out("A");
      admission.sold();
    }
    SUBCASE("after naming a line that it does not have") {
      CHECK_THROWS_AS(admission.sold_out("B"), std::invalid_argument);
    }
    SUBCASE("moved") { const Admission other = std::move(admission); }
  }
  CHECK(cell(gate, "A") == 10);
}

TEST_CASE_FIXTURE(GatedShop, "an admission may outlive its gate") {
  set("A", 10);
  const Admission dropped = open().admit({{"A", 1}});
  Admission refused = open().admit({{"A", 1}});
  CHECK(dropped.applied());
  CHECK(refused.applied());
  refused.sold_out("A");
}

TEST_CASE_FIXTURE(GatedShop, "a buyer waits while the last unit is with another") {
  set("A", 1);
  Gate gate = open();
  Admission first = gate.admit({{"A", 1}}, "first");
  CHECK(gate.admit({{"A", 1}}, {.timeout = 1s}).reason() == Reason::contended);

  std::future<Admission> second = admit_later(gate, {{"A", 1}}, "second");
  std::future<Admission> retry;
  REQUIRE(is_kept_waiting(gate, second));
  SUBCASE("and gets it if the other gives up") {
    first = {};
    CHECK(second.get().applied());
  }
  SUBCASE("and is sold out if the other buys it, whose own retry is not") {
    retry = admit_later(gate, {{"A", 1}}, "first");
    REQUIRE(transact(std::move(first), {{"A", 1}}, "first"));
    CHECK(second.get().reason() == Reason::insufficient);
    CHECK(retry.get().replay());
  }
  SUBCASE("and is answered if the gate is destroyed") {
    auto blocked = std::async(std::launch::async, [&] { return gate.admit({{"A", 1}}); });
    REQUIRE(eventually([&] { return gate.stats().calls.pending == 2; }));
    gate = open();
    CHECK(second.get().reason() == Reason::shutting_down);
    CHECK(blocked.get().reason() == Reason::shutting_down);
  }
}

TEST_CASE_FIXTURE(GatedShop, "a cart that takes the last A and fails on B leaves A to another") {
  stock = {{"A", 1}, {"B", 1}};
  Gate gate = open();
  Admission cart = gate.admit({{"A", 1}, {"B", 1}});
  set("B", 0);
  std::future<Admission> other = admit_later(gate, {{"A", 1}});
  CHECK(is_kept_waiting(gate, other));
  CHECK_FALSE(transact(std::move(cart), {{"A", 1}, {"B", 1}}));
  CHECK(other.get().applied());
}

TEST_CASE_FIXTURE(GatedShop, "a cart that waits for one line keeps no other from its buyers") {
  stock = {{"A", 1}, {"B", 1}};
  Gate gate = open();
  Admission holder = gate.admit({{"B", 1}});
  std::future<Admission> cart = admit_later(gate, {{"A", 1}, {"B", 1}});
  REQUIRE(is_kept_waiting(gate, cart));
  CHECK(gate.admit({{"A", 1}}).applied());
  holder = {};
  const Admission admitted = cart.get();
  CHECK(admitted.applied());
  CHECK(cell(gate, "A") == 0);
  CHECK(cell(gate, "B") == 0);
}

TEST_CASE_FIXTURE(GatedShop, "a retry of an order that exists is a replay, and holds no units") {
  stock = {{"A", 1}, {"B", 5}};
  Gate gate = open();
  REQUIRE(buy(gate, {{"A", 1}, {"B", 1}}, "won"));
  SUBCASE("once it is sold out") {}
  SUBCASE("once its product is gone") {
    const std::lock_guard lock(mutex);
    stock.erase("A");
  }
  CHECK_FALSE(gate.admit({{"A", 1}, {"B", 1}}, "lost").applied());
  const Admission retry = gate.admit({{"A", 1}, {"B", 1}}, "won");
  CHECK(retry.applied());
  CHECK(retry.replay());
  CHECK(cell(gate, "B") == 4);
  CHECK(gate.stats().replays == 1);
}

TEST_CASE_FIXTURE(GatedShop, "an order that commits just before the stock is read is found") {
  set("A", 1);
  before_stock = [this] {
    const std::lock_guard lock(mutex);
    stock["A"] = 0;
    orders.insert("slow");
  };
  CHECK(open().admit({{"A", 1}}, "slow").replay());
}

TEST_CASE_FIXTURE(GatedShop, "losers cost a few reads a second, and their ids go in batches") {
  std::string sku = "A";
  Reason reason = Reason::insufficient;
  SUBCASE("for a SKU that is sold out") { set("A", 0); }
  SUBCASE("for one that does not exist") { reason = Reason::not_seeded; }
  before_orders = [] { std::this_thread::sleep_for(20ms); };
  Gate gate = open();
  const auto start = std::chrono::steady_clock::now();
  rush(gate, 5000, [&](const std::string& id) {
    gate.async_admit({{sku, 1}}, id, {}, [](const Admission&) {});
  });
  const GateStats stats = gate.stats();
  CHECK(stats.calls.count(reason) == 5000);
  CHECK(stats.stock_reads <= few_reads_since(start));
  CHECK(stats.order_reads < 1000);
}

TEST_CASE_FIXTURE(GatedShop, "stock that is added after a sell-out is sold, with no operator") {
  set("A", 2);
  Gate gate = open(100ms);
  REQUIRE(sell(gate, "A", 5) == 2);
  // A sample from the middle of those sales would split the correction in two. This voids it.
  REQUIRE(gate.refresh("A").available() == 0);
  set("A", 10);
  std::this_thread::sleep_for(251ms);  // until no refusal may rest on an earlier read
  CHECK(sell(gate, "A", 20) == 10);
  CHECK(eventually([&] { return log.count("10 too few of 'A'") == 1; }));
}

TEST_CASE_FIXTURE(GatedShop, "a product that is added after the sale began loads itself") {
  Gate gate = open();
  REQUIRE(gate.admit({{"new", 1}}).reason() == Reason::not_seeded);
  set("new", 3);
  std::this_thread::sleep_for(251ms);
  CHECK(sell(gate, "new", 100) == 3);
  CHECK(transactions == 3);
}

TEST_CASE_FIXTURE(GatedShop, "a refresh puts a changed row on sale at once") {
  set("A", 1);
  Gate gate = open();
  REQUIRE(sell(gate, "A", 2) == 1);
  set("A", 5);
  CHECK(gate.refresh("A").available() == 5);
  CHECK(sell(gate, "A", 2) == 2);
  set("A", 1);
  CHECK(gate.refresh("A").applied());
  CHECK(cell(gate, "A") == 1);
  set("B", 4);
  CHECK(gate.refresh("B").available() == 4);
  CHECK(gate.refresh("C").reason() == Reason::not_seeded);
}

TEST_CASE_FIXTURE(GatedShop, "a late sold_out leaves a cell that has been refreshed since") {
  set("A", 1);
  Gate gate = open();
  Admission late = gate.admit({{"A", 1}});
  set("A", 50);
  REQUIRE(gate.refresh("A").available() == 50);
  late.sold_out("A");
  CHECK(cell(gate, "A") == 50);
}

TEST_CASE_FIXTURE(GatedShop, "the two functions of a source are never called at the same time") {
  std::atomic<int> inside = 0;
  std::atomic<bool> overlapped = false;
  before_stock = before_orders = [&] {
    if (++inside > 1) overlapped = true;
    std::this_thread::sleep_for(2ms);
    --inside;
  };
  Gate gate = open();
  in_threads(4, [&](int thread) {
    for (int i = 0; i < 20; ++i) {
      const std::string unknown = std::to_string(thread) + "-" + std::to_string(i);
      CHECK(gate.admit({{unknown, 1}}, unknown).reason() == Reason::not_seeded);
    }
  });
  CHECK_FALSE(overlapped);
}

TEST_CASE_FIXTURE(GatedShop, "a listing page loads its cells, and does not read the source again") {
  stock = {{"A", 4}, {"B", 0}};
  Gate gate = open();
  const std::vector<StockResult> page = gate.peek_many({"B", "typo", "A"});
  CHECK(page[0].available() == 0);
  CHECK(page[1].reason() == Reason::not_seeded);
  CHECK(page[2].available() == 4);
  REQUIRE(eventually([&] { return gate.stats().cells_loaded == 2; }));
  const std::uint64_t reads = gate.stats().stock_reads;
  for (int i = 0; i < 100; ++i) CHECK(gate.peek_many({"A", "B"})[0].available() == 4);
  CHECK(gate.stats().stock_reads <= reads + 3);
  CHECK(gate.peek_many({}).empty());
}

TEST_CASE_FIXTURE(GatedShop, "with the source down, a gate admits on the cell and says so once") {
  set("A", 3);
  std::atomic<bool> throws = false;
  before_stock = [&] {
    if (throws) throw std::runtime_error("no route to host");
  };
  Gate gate = open();
  REQUIRE(buy(gate, {{"A", 1}}));
  std::string cause;
  SUBCASE("if it throws") {
    throws = true;
    cause = "no route to host";
  }
  SUBCASE("if it miscounts") {
    miscounts = true;
    cause = " answers for ";
  }
  const auto start = std::chrono::steady_clock::now();
  CHECK(sell(gate, "A", 2) == 2);
  REQUIRE(eventually([&] { return gate.stats().failed_reads >= 2 || !gate.ping().applied(); }));
  for (int i = 0; i < 100; ++i) {
    const Admission admission = gate.admit({{"A", 1}});
    CHECK(admission.reason() == Reason::unavailable);
    CHECK(contains(admission.detail(), cause));
  }
  CHECK(gate.peek_many({"B"}).front().reason() == Reason::unavailable);
  CHECK(gate.stats().failed_reads <= few_reads_since(start));
  CHECK(log.count(cause) == 1);

  throws = miscounts = false;
  CHECK(eventually([&] { return gate.admit({{"A", 1}}).reason() == Reason::insufficient; }));
  CHECK(log.count("is back") == 1);
}

TEST_CASE_FIXTURE(GatedShop, "a SKU that makes the source throw does not stop the healing") {
  std::atomic<Quantity> in_sql = 1;
  Gate gate({.cache = cache,
             .source = {.stock =
                            [&](std::span<const std::string> skus) {
                              if (std::ranges::count(skus, "typo") > 0)
                                throw std::out_of_range("no such key");
                              return std::vector<std::optional<Quantity>>(skus.size(),
                                                                          in_sql.load());
                            }},
             .patience = 100ms});
  REQUIRE(gate.refresh("A").applied());
  CHECK(gate.admit({{"typo", 1}}).reason() == Reason::unavailable);
  in_sql = 3;
  CHECK(eventually([&] { return gate.admit({{"A", 3}}, {.timeout = 500ms}).applied(); }));
}

TEST_CASE_FIXTURE(GatedShop, "a cache with a backlog does not let the crowd through") {
  set("A", 3);
  set("B", 1000);
  cache.max_pending = 600;
  Gate gate = open(1min);
  REQUIRE((gate.refresh("A").applied() && gate.refresh("B").applied()));
  // While a callback holds the cache's worker, the carts' lines are more than it may queue.
  Latch held;
  Latch release;
  const auto caller = std::this_thread::get_id();
  while (held.opened().wait_for(10ms) != std::future_status::ready) {
    gate.async_admit({{"B", 1}}, {}, {}, [&, go = release.opened()](const Admission&) {
      if (std::this_thread::get_id() == caller) return;
      held.open();
      go.wait();
    });
  }
  std::vector<std::future<Admission>> calls;
  for (int i = 0; i < 500; ++i) {
    const auto answer = std::make_shared<std::promise<Admission>>();
    calls.push_back(answer->get_future());
    gate.async_admit({{"A", 1}, {"B", 1}}, {}, {.timeout = 1500ms},
                     [answer](Admission admission) { answer->set_value(std::move(admission)); });
  }
  release.open();
  for (const auto& call : calls) call.wait();  // each keeps its units meanwhile
  CHECK(std::ranges::count_if(calls, [](auto& call) { return call.get().applied(); }) <= 3);
}

TEST_CASE_FIXTURE(GatedShop, "units in a queue of transactions are not offered again") {
  set("A", 60);
  Gate gate = open(500ms);
  std::vector<Admission> queue;
  for (int i = 0; i < 60; ++i) REQUIRE(queue.emplace_back(gate.admit({{"A", 1}})).applied());
  std::future<Admission> late = admit_later(gate, {{"A", 1}});
  bool stalled = false;  // for so long that the queue rightly looks like a leak
  for (Admission& admission : queue) {
    const auto began = std::chrono::steady_clock::now();
    std::this_thread::sleep_for(25ms);
    CHECK(transact(std::move(admission), {{"A", 1}}));
    stalled |= std::chrono::steady_clock::now() - began > 80ms;
  }
  late.wait();
  CHECK((gate.stats().cells_corrected == 0 || stalled));
}

TEST_CASE_FIXTURE(GatedShop, "every SKU of a long listing is compared with the source") {
  std::vector<std::string> skus;
  for (int i = 0; i < 1100; ++i) set(skus.emplace_back(std::to_string(i)), 5);
  Gate gate = open();
  CHECK(gate.peek_many(skus).size() == skus.size());
  CHECK(eventually([&] { return gate.stats().cells_loaded == skus.size(); }, 2min));
}

TEST_CASE_FIXTURE(GatedShop, "an id that cannot be looked up is not told that it is sold out") {
  set("A", 0);
  before_orders = [] { throw 42; };
  Gate gate = open();
  CHECK(gate.admit({{"A", 1}}, "1").reason() == Reason::unavailable);
  CHECK(gate.admit({{"A", 1}}).reason() == Reason::insufficient);
  CHECK(gate.ping().reason() == Reason::unavailable);
  CHECK(log.count("the source of orders failed") == 1);
}

TEST_CASE_FIXTURE(GatedShop, "a source that hangs keeps no call past its deadline") {
  stock = {{"A", 5}, {"B", 5}};
  std::atomic<bool> hangs = false;
  std::shared_future<void> released;
  before_stock = [&] {
    if (hangs) released.wait();
  };
  cache.timeout = 500ms;
  Gate gate = open();
  Latch release;  // opens before the gate is destroyed
  released = release.opened();
  REQUIRE(gate.admit({{"A", 1}}, {.timeout = 30s}).applied());
  hangs = true;
  CHECK(gate.admit({{"B", 1}}, {.timeout = 1s}).reason() == Reason::unavailable);
  CHECK(eventually([&] { return contains(gate.ping().detail(), "does not answer"); }));
  CHECK(gate.admit({{"B", 1}}, {.timeout = 1h}).reason() == Reason::unavailable);
  CHECK(gate.admit({{"A", 1}}, {.timeout = 30s}).applied());
  CHECK(log.count("the source of stock") == 1);
}

TEST_CASE_FIXTURE(GatedShop, "a gate refuses bad arguments, and calls that it has no room for") {
  CHECK(contains(thrown<ConfigError>([&] { Gate({.cache = cache}); }), "source"));
  CHECK(contains(thrown<ConfigError>([&] { open(0ms); }), "patience"));
  set("A", 1);
  cache.max_pending = 4;
  Gate gate = open();
  for (const Cart& cart : {Cart{}, Cart{{"A", 0}}, Cart{{"", 1}}, Cart(101, {"A", 1})}) {
    CHECK_THROWS_AS((void)gate.admit(cart), std::invalid_argument);
  }
  CHECK_THROWS_AS((void)gate.admit({{"A", 1}}, "a\nb"), std::invalid_argument);
  CHECK_THROWS_AS((void)gate.peek_many({" A"}), std::invalid_argument);
  CHECK_THROWS_AS(gate.async_admit({{"A", 1}}, {}, {}, nullptr), std::invalid_argument);
  {
    const NoThreads no_threads;
    CHECK(contains(gate.admit({{"A", 1}}).detail(), "thread"));
  }
  CHECK(gate.admit({{"A", 1}}, {.timeout = 0ms}).reason() == Reason::timed_out);

  const Admission holder = gate.admit({{"A", 1}});
  REQUIRE(holder.applied());
  for (int i = 0; i < 4; ++i) {
    std::future<Admission> waiter = admit_later(gate, {{"A", 1}});
    CHECK(eventually([&] { return gate.stats().cache.pending == 0; }));
  }
  CHECK(gate.admit({{"A", 1}}).reason() == Reason::overloaded);
}

TEST_CASE_FIXTURE(GatedShop, "a callback that admits again after each refusal does not recurse") {
  set("A", 0);
  Gate gate = open();
  std::atomic<int> answers = 0;
  std::function<void(Admission)> again = [&](const Admission&) {
    if (++answers < 30'000) gate.async_admit({{"A", 1}}, {}, {}, again);
  };
  gate.async_admit({{"A", 1}}, {}, {}, again);
  CHECK(eventually([&] { return answers == 30'000; }));
}

TEST_CASE_FIXTURE(GatedShop, "a callback that wants a mutex holds up no buyer who has it") {
  set("A", 1);
  std::timed_mutex shared;
  std::promise<bool> got_it;
  Gate gate = open();
  Admission holder = gate.admit({{"A", 1}});
  std::unique_lock lock(shared);
  const auto wait_async = [&](std::chrono::milliseconds timeout) {
    gate.async_admit({{"A", 1}}, {}, {timeout}, [&](const Admission&) {
      got_it.set_value(
          std::unique_lock(shared, std::chrono::system_clock::now() + 10s).owns_lock());
    });
  };
  SUBCASE("when both are sold out together") {
    wait_async(1min);
    const std::jthread seller([&] {
      CHECK(eventually([&] { return gate.stats().calls.pending == 2; }));
      transact(std::move(holder), {{"A", 1}});
    });
    CHECK(gate.admit({{"A", 1}}, {.timeout = 5s}).effect() == Effect::not_applied);
  }
  SUBCASE("when both run out of time") {
    wait_async(300ms);
    CHECK(gate.admit({{"A", 1}}, {.timeout = 1s}).effect() == Effect::not_applied);
  }
  lock.unlock();
  CHECK(got_it.get_future().get());
}
