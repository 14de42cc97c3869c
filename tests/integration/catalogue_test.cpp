// How the cells of a large catalogue follow its carts.

#include <random>

#include "integration/sale.hpp"
#include "support/raw_cache.hpp"

using namespace stockcas;
using namespace support;
using namespace std::chrono_literals;

namespace {

struct Catalogue : Sale {
  Catalogue() {
    for (int i = 0; i < 100; ++i) stock.push_back({"SKU-" + std::to_string(i), 1000});
    seed(stock);
    cache.servers = {proxy.address()};
  }

  /// One order, and so one moment's deductions, for a unit of each SKU.
  void sell_one_of_each(Inventory& shop) {
    Order order{unique_name()};
    for (Line& line : stock) {
      order.lines.push_back({line.sku, 1});
      --line.quantity;
    }
    REQUIRE(shop.sell(order).applied());
  }

  /// Reads past the inventories, whose own peeks would mend the cells.
  std::vector<Line> in_cache() {
    std::vector<Line> cells = stock;
    for (Line& line : cells) line.quantity = counter.peek(line.sku).available().value_or(-1);
    return cells;
  }

  std::vector<Line> stock;
  Proxy proxy{cache.servers[0]};
};

}  // namespace

TEST_SUITE_BEGIN("sql");

TEST_CASE_FIXTURE(Catalogue,
                  "most of a catalogue's deductions need no cas, and the rest take them in") {
  const RawCache raw(cache.servers[0]);
  const auto count_written = [&] {
    return std::ranges::count_if(stock, [&](const Line& line) {
      return !contains(raw.get(cache.key_prefix + line.sku).value_or(""), "qty=1000 ");
    });
  };
  Inventory shop = inventory();
  const auto sell = [&] {
    sell_one_of_each(shop);
    CHECK(eventually([&] { return in_cache() == stock; }));
  };
  sell();
  CHECK(count_written() < 50);
  CHECK(eventually([&] { return shop.stats().cache.applied >= stock.size(); }));
  for (int round = 0; round < 20 && count_written() == 0; ++round) sell();
  CHECK(count_written() > 0);
}

TEST_CASE_FIXTURE(Catalogue, "the cells are exact after carts from several inventories") {
  std::mt19937 random(1);
  std::array shops{inventory(), inventory(), inventory()};
  Answers answers;
  for (int i = 0; i < 600; ++i) {
    Order order{std::to_string(i)};
    for (int n = 0; n < 3; ++n) {
      Line& line = stock[random() % stock.size()];
      order.lines.push_back({line.sku, 1 + n});
      line.quantity -= 1 + n;
    }
    shops[i % 3].async_sell(order, {}, answers.next());
    answers.wait(30);
  }
  CHECK(answers.wait() == Reasons{{Reason::none, 600}});
  CHECK(eventually([&] { return in_cache() == stock; }));
}

TEST_CASE_FIXTURE(Catalogue, "a peek sees its own sales while their deductions are on the way") {
  Inventory shop = inventory();
  Latch arrive;
  std::atomic<bool> sent = false;
  proxy.once("append ", [&] {
    sent = true;
    arrive.wait();
    return Fate::pass;
  });
  sell_one_of_each(shop);
  REQUIRE(eventually([&] { return sent.load(); }));
  for (const Line& line : stock) CHECK(shop.peek(line.sku).available() == 999);
  arrive.open();
  proxy.script(nullptr);
}

TEST_CASE_FIXTURE(Catalogue, "a catalogue's cells are mended as soon as it sells") {
  SUBCASE("when they are gone") {
    for (const Line& line : stock) REQUIRE(counter.erase(line.sku).applied());
  }
  SUBCASE("when they are empty, so that no deduction is ever taken in") {
    for (const Line& line : stock) REQUIRE(counter.lower_to(line.sku, 0).applied());
  }
  // Samples alone would take hundreds of rounds to reach every cell.
  Inventory shop = inventory();
  for (int round = 0; round < 25; ++round) {
    const std::uint64_t before = shop.stats().cache.applied + shop.stats().cache.not_applied;
    sell_one_of_each(shop);
    REQUIRE(eventually([&] {
      return shop.stats().cache.applied + shop.stats().cache.not_applied >= before + stock.size();
    }));
  }
  CHECK(eventually([&] { return in_cache() == stock; }));
}

TEST_CASE_FIXTURE(Catalogue, "deductions that are lost are made up for") {
  Inventory shop = inventory();
  std::atomic<bool> lost = false;
  proxy.once("append ", [&] {
    lost = true;
    return Fate::cut_request;
  });
  sell_one_of_each(shop);
  CHECK(eventually([&] { return in_cache() == stock; }));
  CHECK(lost);
  proxy.script(nullptr);
}

TEST_CASE_FIXTURE(Catalogue, "deductions whose arrival is in doubt are not sent again") {
  std::atomic<bool> cut = false;
  proxy.script([&](std::string_view request) {
    thread_local bool appended = false;  // each connection has a thread
    appended |= contains(request, "append ");
    const bool ends_them = appended && contains(request, "gets ");
    return ends_them && !cut.exchange(true) ? Fate::cut_reply : Fate::pass;
  });
  {
    Inventory shop = inventory();
    sell_one_of_each(shop);
    CHECK(eventually([&] { return cut.load(); }));
  }
  for (const Line& cell : in_cache()) CHECK(cell.quantity >= 999);
  proxy.script(nullptr);
}
