// The programs in tools/examples.

#include <csignal>
#include <filesystem>

#include <stockcas/schema.hpp>

#include "support/proxy.hpp"
#include "support/shop.hpp"

using namespace support;
using namespace std::chrono_literals;

namespace {

std::string example(const std::string& name) {
  return std::filesystem::path(STOCKCTL).parent_path() / name;
}

struct Examples : Shop {
  using States = std::map<std::string, std::string>;

  explicit Examples(const std::string& kind = "sqlite") : Shop{.db = Database(kind)} {
    cache = cache_options(memcached.address());
    cache.key_prefix = stockcas::CounterOptions().key_prefix;
    counter = stockcas::Counter(cache);
  }

  Output checkout(const std::string& order_id, const std::string& sku) {
    return run({example("checkout"), memcached.address(), db.location(), order_id, sku});
  }

  /// The command for a checkout that keeps the orders in `shop_db` in step.
  std::vector<std::string> following(const std::string& database, const std::string& order_id) {
    return {example("checkout"), memcached.address(), database, order_id, "A", shop_db.location()};
  }

  static States states(Database& database, const std::string& table) {
    States found;
    for (const auto& row : database.run("SELECT id, state FROM " + table).rows) {
      found[row.text(0)] = row.text(1);
    }
    return found;
  }

  void make_holds_overdue() {
    db.run("UPDATE stockcas_orders SET expires_at = 1 WHERE state = 'held'");
  }

  /// Kills a checkout at its SQL request number `step`, which then meets `fate`. False if the
  /// checkout ended before that.
  bool kill_checkout(const std::string& order_id, int step, Fate fate) {
    std::atomic<int> requests = 0;
    Proxy proxy(db.location());
    Latch killed;
    proxy.script([&, dead = killed.opened()](std::string_view) {
      if (++requests != step) return Fate::pass;
      dead.wait();
      return fate;
    });
    Process process(following(proxy.address(), order_id), {});
    REQUIRE(eventually([&] { return requests >= step || !process.running(); }));
    process.signal(SIGKILL);
    return process.wait() == 128 + SIGKILL;
  }

  Server memcached{"memcached"};  // their own, because the examples use the default key prefix
  Database shop_db{"sqlite"};
};

struct ExamplesOnPostgres : Examples {
  ExamplesOnPostgres() : Examples("postgres") {}
};

}  // namespace

TEST_SUITE_BEGIN("stockctl");

TEST_CASE_FIXTURE(Examples, "the examples sell") {
  seed({{"A", 100}});
  CHECK(checkout("order-1", "A").out == "charged for order-1\nsold order-1\n");
  CHECK(checkout("order-1", "A").out == "sold order-1\n");
  REQUIRE(both_have("A", 99));
  CHECK(run({example("flash_sale"), memcached.address(), db.location()}).code == 0);
  CHECK(both_have("A", 0));
  CHECK(checkout("order-2", "A").out == "no sale: insufficient A\n");
  CHECK(run({example("own_sql"), memcached.address(), shop_db.location(), "3"}).out ==
        "Sold 3 and turned away 1000, in 3 transactions. The shop has 3 orders, and 0 left.\n");
  REQUIRE(counter.load("B", 300).applied());
  CHECK(run({example("asio"), memcached.address(), "B"}).out.starts_with("300 of 1000 admitted"));
}

TEST_CASE_FIXTURE(Examples,
                  "checkout takes a late payment if it can, and else pays back for good") {
  stockcas::Inventory shop = open({{"A", 2}});
  for (const char* id : {"1", "2"}) REQUIRE(shop.hold({id, {{"A", 1}}, "buyer-7"}, 1h).applied());
  make_holds_overdue();
  REQUIRE(shop.sell({"rival", {{"A", 1}}}).applied());
  CHECK(checkout("1", "A").out == "charged for 1\nsold 1\n");
  CHECK(checkout("2", "A").out == "charged for 2\npaid back 2\n");

  REQUIRE(shop.refund("rival").applied());
  const Output again = checkout("2", "A");
  CHECK(again.out.ends_with("paid back 2\n"));
  CHECK(again.code == 1);
  CHECK(both_have("A", 1));
}

TEST_CASE_FIXTURE(Examples, "checkout sells nothing that the shop's table could not follow") {
  seed({{"A", 1}});
  const Output output = run(following(db.location(), "1"));
  CHECK(output.code == 1);
  CHECK(contains(output.err, "init --events"));
  CHECK(db.available("A") == 1);
}

TEST_CASE_FIXTURE(ExamplesOnPostgres,
                  "the shop's order rows follow a checkout killed at any step") {
  stockcas::Inventory neighbour = open({{"A", 1000}});
  stockcas::enable_events(sql);
  int orders = 0;
  std::map<std::string, int> left_as;
  const auto finish = [&](const std::string& order_id) {
    ++orders;
    CHECK(run(following(db.location(), order_id)).out.ends_with("sold " + order_id + "\n"));
    CHECK(states(shop_db, "orders") == states(db, "stockcas_orders"));
  };

  for (const Fate fate : {Fate::cut_request, Fate::cut_reply}) {
    for (int step = 1;; ++step) {
      CAPTURE(step);
      const std::string id = unique_name();
      const bool killed = kill_checkout(id, step, fate);
      const std::string state = states(db, "stockcas_orders")[id];
      ++left_as[state];
      if (state == "held") {
        // Another process expires the hold, and the shop hears of it from somebody else's checkout.
        make_holds_overdue();
        REQUIRE(neighbour.expire().applied());
        finish(unique_name());
      }
      finish(id);
      if (!killed) break;
    }
  }
  CHECK(left_as[""] > 0);
  CHECK(left_as["held"] > 0);
  CHECK(left_as["sold"] > 2);
  CHECK(db.available("A") == 1000 - orders);
  CHECK(neighbour.events().empty());
}

TEST_CASE_FIXTURE(Examples, "the whole sale ends with a clean audit and the shop in agreement") {
  const Output output = run({example("whole_sale"), memcached.address(), db.location()});
  CHECK(output.err.empty());
  CHECK(output.code == 0);
  CHECK(output.out ==
        "The sale opens: 7500 in the shop, 500 on offer\n"
        "Ann edits her cart to two, and pays: 7500 in the shop, 498 on offer\n"
        "Bob's and Cat's holds run out: 7500 in the shop, 498 on offer\n"
        "Bob's payment arrives after all: 7500 in the shop, 497 on offer\n"
        "497 of a crowd of 2000 get one: 7500 in the shop, 0 on offer\n"
        "Three are written off: 7497 in the shop, 0 on offer\n"
        "Dan buys ten at the usual price: 7487 in the shop, 0 on offer\n"
        "A count from before that finds 2 missing: 7485 in the shop, 0 on offer\n"
        "The sale closes, and Ann returns one: 7486 in the shop, 0 on offer\n"
        "The shop's table agrees on 501 orders\n"
        "Audit of PHONE: ok, 10 sold, 0 held\n"
        "Audit of PHONE@1111: ok, 499 sold, 0 held\n");
  CHECK(db.number("SELECT SUM(units) FROM goods") == 7486);
  States shop_orders = states(db, "orders");
  CHECK(shop_orders == states(db, "stockcas_orders"));
  CHECK(shop_orders["bob-1"] == "sold");
  CHECK(shop_orders["cat-1"] == "expired");

  // It makes a shop of its own, so it must leave an existing one alone.
  const Output again = run({example("whole_sale"), memcached.address(), db.location()});
  CHECK(contains(again.err, "already exists"));
  CHECK(db.number("SELECT SUM(units) FROM goods") == 7486);
}

TEST_SUITE_END();
