// The Gate on real caches, beside other processes, and on a cache that fails.

#include <malloc.h>
#include <sys/mman.h>

#include <csignal>
#include <limits>
#include <list>
#include <set>

#include <stockcas/stock_table.hpp>

#include "support/database.hpp"
#include "support/gated_shop.hpp"
#include "support/proxy.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

struct ShopOnServer : GatedShop {
  ShopOnServer() { cache = cache_options(); }
};

/// A sale through a shop's own PostgreSQL transaction, by processes that share only a scoreboard.
class Trial {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Board {
    std::atomic<int> sold{0};
    std::atomic<int> pause_at{1000};  // keeps the sale from ending before its troubles have come
    std::atomic<int> refused_by_sql{0};
    std::atomic<int> sold_outs{0};
    std::atomic<int> false_sold_outs{0};
    std::atomic<int> retries_sold_out{0};
    std::atomic<int> replays{0};
    std::atomic<int> deaths_wanted{0};
    /// A refusal may overlook the delivery if its call was made between these.
    std::atomic<Time> delivery_began{Time::max()};
    std::atomic<Time> delivery_known{Time::max()};
    std::atomic<bool> over{false};
  };

  Trial() {
    db.run("CREATE TABLE goods (code TEXT PRIMARY KEY, stock INTEGER NOT NULL)");
    db.run("CREATE TABLE orders (id TEXT PRIMARY KEY)");
  }
  ~Trial() { munmap(&board, sizeof board); }

  /// One process of the shop. Every option has its default.
  int serve() {
    Gate gate({.cache = {.servers = {memcached.address()}},
               .source = sql_source({.database = db.location(),
                                     .table = "goods",
                                     .sku_column = "code",
                                     .quantity_column = "stock"},
                                    {.table = "orders"})});
    in_threads(2, [&](int) { buy_until_over(gate); });
    return 0;
  }

  Server memcached{"memcached"};
  Database db{"postgres"};
  Board& board =
      *new (mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
          Board;

 private:
  void buy_until_over(Gate& gate) {
    const sql::Database database(db.location(), 60s);
    const auto connection = connect(database, sql::Access::write);
    std::string last_order;
    for (int n = 0; !board.over; ++n) {
      if (board.deaths_wanted > 0) die_holding_units(gate);
      if (board.sold >= board.pause_at) {
        std::this_thread::sleep_for(10ms);
        continue;
      }
      const bool is_retry = n % 10 == 0 && !last_order.empty();
      const std::string id = is_retry ? last_order : unique_name();
      const Time asked = std::chrono::steady_clock::now();
      Admission admission = gate.admit({{"PHONE", 1}}, id);
      if (admission.reason() == Reason::insufficient) {
        board.retries_sold_out += is_retry;
        check_sold_out(*connection, asked);
      } else if (admission.replay()) {
        ++board.replays;
      } else if (admission.applied() && transact(*connection, admission, id)) {
        last_order = id;
      }
    }
  }

  void die_holding_units(Gate& gate) {
    const Admission admission = gate.admit({{"PHONE", 40}});
    if (admission.applied() && board.deaths_wanted.exchange(0) > 0) raise(SIGKILL);
  }

  bool transact(sql::Connection& connection, Admission& admission, const std::string& id) {
    connection.run(connection.begin());
    const bool is_new =
        connection.run({"INSERT INTO orders VALUES (?) ON CONFLICT DO NOTHING", {id}}).changed > 0;
    if (is_new && connection.run({"UPDATE goods SET stock = stock - 1 WHERE stock >= 1"}).changed) {
      connection.run(sql::commit());
      admission.sold();
      ++board.sold;
      return true;
    }
    connection.rollback();
    if (is_new) admission.sold_out("PHONE");
    board.refused_by_sql += is_new;
    return false;
  }

  /// Only the delivery ever raises the stock. So but for that, what is there now was there before.
  void check_sold_out(sql::Connection& connection, Time asked) {
    const bool has_stock = connection.run({"SELECT stock FROM goods"}).rows[0].number(0) > 0;
    const bool excused = std::chrono::steady_clock::now() > board.delivery_began.load() &&
                         asked < board.delivery_known.load();
    board.false_sold_outs += has_stock && !excused;
    ++board.sold_outs;
    std::this_thread::sleep_for(20ms);
  }
};

}  // namespace

TEST_SUITE_BEGIN("counter");

TEST_CASE_FIXTURE(ShopOnServer, "a gate needs no seeding, and lets through exactly the stock") {
  set("A", 50);
  Gate gate = open();
  std::atomic<int> sold = 0;
  in_threads(8, [&](int) { sold += sell(gate, "A", 100); });
  CHECK(sold == 50);
  CHECK(transactions == 50);
  CHECK(gate.stats().calls.count(Reason::insufficient) == 750);
  CHECK(gate.stats().cells_loaded == 1);
  CHECK(gate.ping().applied());
}

TEST_CASE_FIXTURE(ShopOnServer, "a cell that is too high comes down at the first refusal") {
  stock = {{"A", 1000}, {"B", 5}};
  Gate gate = open();
  REQUIRE(buy(gate, {{"A", 1}}));
  Quantity left = 0;
  SUBCASE("to nothing") {}
  SUBCASE("to what is left") { left = 2; }
  set("A", left);
  CHECK_FALSE(buy(gate, {{"A", 5}, {"B", 1}}));
  CHECK(eventually([&] { return cell(gate, "A") == left; }));
  CHECK(cell(gate, "B") == 5);
  CHECK(sell(gate, "A", 100) == left);
  CHECK(transactions == 2 + left);
}

TEST_CASE_FIXTURE(ShopOnServer, "a cell is corrected while its SKU is busy") {
  set("A", 1'000'000);
  Gate gate = open(100ms);
  REQUIRE(buy(gate, {{"A", 1}}));
  Quantity target = 0;
  SUBCASE("upwards") { target = 2'000'000; }
  SUBCASE("downwards") { target = 500'000; }
  const std::jthread buyers([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) buy(gate, {{"A", 1}});
  });
  set("A", target);
  CHECK(eventually([&] {
    return std::abs(gate.peek_many({"A"}).front().available().value_or(0) - target) < 250'000;
  }));
}

TEST_CASE_FIXTURE(ShopOnServer, "a slow transaction that fails after a repair gives nothing back") {
  set("A", 10);
  Gate gate = open(100ms);
  Admission slow = gate.admit({{"A", 3}});
  SUBCASE("by the gate itself") {
    REQUIRE(eventually([&] { return cell(gate, "A") == 10; }));
  }
  SUBCASE("by a refresh") { REQUIRE(gate.refresh("A").available() == 10); }
  slow = {};
  CHECK(cell(gate, "A") == 10);
  CHECK(gate.stats().cache.count(Reason::stale_receipt) >= 1);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("servers");

TEST_CASE_FIXTURE(Trial, "a fleet sells every unit through a restart, two deaths and two edits") {
  db.run("INSERT INTO goods VALUES ('PHONE', 2700)");
  std::list<Process> fleet;
  for (int i = 0; i < 8; ++i) fleet.emplace_back([this] { return serve(); });
  const auto once_sold = [&](int units) {
    REQUIRE(eventually([&] { return board.sold >= units; }, 300s));
  };
  const auto stock = [&] { return db.number("SELECT stock FROM goods"); };
  const auto sell_out = [&] {
    REQUIRE(eventually([&] { return stock() == 0; }, 300s));
    REQUIRE(eventually([&, until = board.sold_outs + 300] { return board.sold_outs > until; }));
  };

  once_sold(100);
  memcached.restart();
  board.pause_at = 2000;
  once_sold(1500);
  board.deaths_wanted = 1;
  db.run("UPDATE goods SET stock = stock - 100");
  REQUIRE(eventually([&] { return board.deaths_wanted == 0; }));
  board.pause_at = std::numeric_limits<int>::max();
  sell_out();

  board.deaths_wanted = 1;
  board.delivery_began = std::chrono::steady_clock::now();
  db.run("UPDATE goods SET stock = stock + 500");
  board.delivery_known = std::chrono::steady_clock::now() + 250ms;
  sell_out();

  board.over = true;
  std::multiset<int> exits;
  for (Process& process : fleet) exits.insert(process.wait());
  CHECK(exits.count(128 + SIGKILL) == 2);
  CHECK(exits.count(0) == 6);
  CHECK(db.number("SELECT COUNT(*) FROM orders") == 3100);
  CHECK(board.false_sold_outs == 0);
  CHECK(board.retries_sold_out == 0);
  CHECK(board.replays > 0);
  CHECK(board.refused_by_sql <= 310);
}

TEST_CASE_FIXTURE(ShopOnServer,
                  "the units of a process that dies before its transaction are sold") {
  set("A", 3);
  Process buyer([&] {
    Gate gate = open();
    const Admission admission = gate.admit({{"A", 3}});
    return admission.applied() ? raise(SIGKILL) : 1;
  });
  REQUIRE(buyer.wait() == 128 + SIGKILL);
  REQUIRE(Counter(cache).peek("A").available() == 0);
  Gate gate = open(100ms);
  CHECK(sell(gate, "A", 3) == 3);
  CHECK(gate.admit({{"A", 1}}).reason() == Reason::insufficient);
}

TEST_CASE_FIXTURE(ShopOnServer, "gates that all find the same drift correct it once") {
  set("A", 1000);
  Counter counter(cache);
  REQUIRE(counter.load("A", 900).applied());
  std::vector<Gate> gates;
  for (int i = 0; i < 8; ++i) gates.push_back(open(100ms));
  for (Gate& gate : gates) (void)gate.peek_many({"A"});
  REQUIRE(eventually([&] { return counter.peek("A").available() != 900; }));
  std::this_thread::sleep_for(500ms);  // for the others to try
  gates.clear();
  CHECK(counter.peek("A").available() == 1000);
  CHECK(log.count("corrected") == 1);
}

TEST_CASE_FIXTURE(ShopOnServer, "a healthy sale corrects nothing") {
  set("A", 1'000'000);
  Gate gate = open(2s);
  in_threads(4, [&](int thread) {
    while (gate.stats().stock_reads < 15) {
      Admission admission = gate.admit({{"A", 2}});
      std::this_thread::sleep_for(2ms);
      if (thread > 0) transact(std::move(admission), {{"A", 2}});
    }
  });
  CHECK(gate.stats().cells_corrected == 0);
  CHECK(cell(gate, "A") == stock["A"]);
}

TEST_CASE_FIXTURE(ShopOnServer,
                  "a SKU that is only read is compared with the source again and again") {
  set("A", 5);
  Gate gate = open(100ms);
  REQUIRE(gate.refresh("A").applied());
  REQUIRE(cell(gate, "A") == 5);
  std::this_thread::sleep_for(1s);  // for that first comparison to end
  set("A", 50);
  CHECK(eventually([&] { return cell(gate, "A") == 50; }));
}

TEST_CASE_FIXTURE(ShopOnServer, "a give-back whose reply is lost lands once") {
  set("A", 10);
  Proxy proxy(cache.servers[0]);
  cache.servers = {proxy.address()};
  cache.io_timeout = 1s;
  Gate gate = open();
  Admission admission = gate.admit({{"A", 3}});
  std::atomic<bool> cut = false;
  proxy.once("cas ", [&] {
    cut = true;
    return Fate::cut_reply;
  });
  admission = {};
  CHECK(cell(gate, "A") == 10);
  CHECK(cut);
}

TEST_CASE_FIXTURE(ShopOnServer,
                  "a cell that is lost loads itself, and the losers are turned away") {
  Server memcached("memcached");
  cache.servers = {memcached.address()};
  set("A", 10);
  Gate gate = open();
  REQUIRE(sell(gate, "A", 4) == 4);
  SUBCASE("in a restart") { memcached.restart(); }
  SUBCASE("to something that is not a cell") {
    const std::string command = "set " + cache.key_prefix + "A 0 0 4\\r\\njunk\\r\\n";
    const std::string server = "/dev/tcp/127.0.0.1/" + std::to_string(memcached.port());
    REQUIRE(run({"bash", "-c", "exec 3<>" + server + "; printf '" + command + "' >&3; read <&3"})
                .code == 0);
    REQUIRE(Counter(cache).peek("A").reason() == Reason::corrupt);
  }
  REQUIRE(eventually([&] {
    return gate.admit({{"A", 1}}).applied() && gate.stats().cells_loaded == 2;
  }));
  CHECK(cell(gate, "A") == 6);
  CHECK(sell(gate, "A", 100) == 6);
  CHECK(transactions == 10);
}

TEST_CASE_FIXTURE(ShopOnServer, "with the cache down, a gate admits on the source's figure") {
  Server memcached("memcached");
  cache.servers = {memcached.address()};
  cache.io_timeout = 200ms;
  cache.timeout = 3s;
  stock = {{"A", 10}, {"B", 10}};
  Gate gate = open(100ms);
  REQUIRE(buy(gate, {{"A", 1}, {"B", 1}}));
  SUBCASE("if it is dead") { memcached.kill(); }
  SUBCASE("if it is frozen") { memcached.freeze(); }

  CHECK(sell(gate, "A", 9) == 9);
  CHECK(eventually([&] { return !buy(gate, {{"A", 1}}) && gate.stats().calls.not_applied > 0; }));
  const int before = transactions;
  CHECK(sell(gate, "A", 100) == 0);
  CHECK(transactions == before);
  CHECK(gate.stats().uncached >= 9);
  CHECK(eventually([&] { return gate.peek_many({"B"}).front().available() == 9; }));
  CHECK_FALSE(gate.ping().applied());
}

TEST_CASE_FIXTURE(ShopOnServer, "a cache that is set up wrongly costs no sale, and is logged") {
  const Server memcached("memcached", {"-C"});
  cache.servers = {memcached.address()};
  set("A", 10);
  Gate gate = open();
  REQUIRE(gate.admit({{"A", 1}}, {.timeout = 5s}).applied());
  CHECK(sell(gate, "A", 10) == 10);
  CHECK(log.count("without -C") > 0);
  CHECK(gate.ping().reason() == Reason::misconfigured);
}

TEST_CASE_FIXTURE(ShopOnServer,
                  "a cache that hangs for longer than a call may wait costs no sale") {
  Server memcached("memcached");
  cache.servers = {memcached.address()};
  cache.io_timeout = 3s;
  set("A", 10);
  Gate gate = open();
  memcached.freeze();
  CHECK(gate.admit({{"A", 1}}, {.timeout = 2s}).applied());
  memcached.thaw();
}

TEST_CASE_FIXTURE(ShopOnServer, "a gate that is destroyed answers every call, and loses no unit") {
  stock = {{"A", 1000}, {"B", 0}};
  std::atomic<int> answers = 0;
  {
    Gate gate = open();
    REQUIRE(gate.refresh("A").applied());
    for (int i = 0; i < 200; ++i) {
      gate.async_admit({{"A", 1}, {i % 2 == 0 ? "A" : "B", 1}}, {}, {},
                       [&](const Admission&) { ++answers; });
    }
  }
  CHECK(answers == 200);
  CHECK(Counter(cache).peek("A").available() == 1000);
}

TEST_CASE_FIXTURE(ShopOnServer,
                  "a forked child cannot use its parent's gate, or give its units back") {
  set("A", 10);
  Gate gate = open();
  Admission admission = gate.admit({{"A", 3}});
  Process child([&] {
    admission = {};
    try {
      (void)gate.admit({{"A", 1}});
    } catch (const std::logic_error&) {
      return 0;
    }
    return 1;
  });
  CHECK(child.wait() == 0);
  CHECK(cell(gate, "A") == 7);
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("memory");

TEST_CASE_FIXTURE(GatedShop, "a gate's memory stays bounded over a million SKUs") {
  Gate gate = open();
  const auto heap_after = [&](const std::string& round, int count) {
    rush(gate, count, [&](const std::string& id) {
      gate.async_admit({{round + id, 1}}, {}, {}, [](const Admission&) {});
    });
    return mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  const std::size_t warm = heap_after("warm ", 50'000);
  CHECK(heap_after("unknown ", 950'000) < warm + (std::size_t{16} << 20));
  CHECK(gate.stats().calls.count(Reason::not_seeded) == 1'000'000);
}

TEST_SUITE_END();
