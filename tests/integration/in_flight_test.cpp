// A case that the fault run meets only by chance, played step by step.

#include <atomic>
#include <future>

#include <stockcas/inventory.hpp>
#include <stockcas/seed.hpp>

#include "support/checks.hpp"
#include "support/database.hpp"
#include "support/proxy.hpp"
#include "support/servers.hpp"

using namespace std::chrono_literals;
using namespace stockcas;

TEST_CASE("an order whose retry was told sold out is not sold by a commit still on its way" *
          doctest::test_suite("servers")) {
  support::Database database("mariadb");  // whose COMMIT is always in plain text
  const CounterOptions cache = support::cache_options(support::shared_server("memcached"));
  Counter counter(cache);
  (void)seed(database.options(), counter, {{"A", 0}, {"B", 0}});
  REQUIRE(counter.raise_to("A", 1).applied());  // so that the first attempt is admitted

  std::atomic<int> commits_seen = 0;
  std::atomic<int> commits_allowed = 0;
  support::Proxy proxy(database.location());
  Inventory shop({cache, {.database = proxy.address(), .timeout = 60s, .io_timeout = 60s}});
  REQUIRE(shop.set_rules("A", {}).applied());  // so that it knows A to be scarce
  proxy.script([&](std::string_view request) {
    if (request.ends_with("COMMIT")) {
      support::eventually([&, number = ++commits_seen] { return number <= commits_allowed; });
    }
    return support::Fate::pass;
  });
  const auto restock = [&](const char* sku) {
    return std::async(std::launch::async, [&shop, sku] { return shop.restock(sku, {{sku, 1}}); });
  };
  const auto queued = [&](std::size_t calls) {
    return support::eventually([&] { return shop.stats().commits.pending == calls; });
  };

  // While one commit is held up, a restock and then the order queue for the next transaction.
  const auto blocker = restock("B");
  REQUIRE(support::eventually([&] { return commits_seen == 1; }));
  const auto units = restock("A");
  REQUIRE(queued(2));
  const Order order{.id = "order", .lines = {{"A", 1}}};
  auto first = std::async(std::launch::async, [&] { return shop.sell(order, {.timeout = 3s}); });
  REQUIRE(queued(3));
  commits_allowed = 1;
  REQUIRE(first.get().effect() == Effect::in_doubt);

  CHECK(shop.sell(order).reason() == Reason::insufficient);
  commits_allowed = 2;
  units.wait();
  CHECK(database.available("A") == 1);
}
