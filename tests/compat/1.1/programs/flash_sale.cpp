// A sale from several processes, with more buyers than stock. They all want the same SKU: the one
// with the most units. The cache turns the losers away, and SQL records each winner's order.
//
//   flash_sale CACHE DATABASE

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include <stockcas/audit.hpp>
#include <stockcas/inventory.hpp>

using stockcas::Quantity;
using stockcas::Reason;

constexpr int processes = 4;
constexpr int threads = 16;
constexpr int buyers_per_process = 800;

/// One buyer, who asks for `units` and settles for fewer if that many are not left.
stockcas::OrderResult buy(stockcas::Inventory& inventory, const std::string& order_id,
                          const std::string& sku, Quantity units) {
  stockcas::Order order{.id = order_id, .lines = {{sku, units}}, .first_attempt = true};
  while (true) {
    stockcas::OrderResult result = inventory.sell(order);
    if (result.reason() != Reason::insufficient || order.lines[0].quantity == 1) return result;
    order.lines[0].quantity /= 2;
  }
}

bool run_buyers(const stockcas::InventoryOptions& options, const stockcas::Line& hot, int process) {
  stockcas::Inventory inventory(options);
  // The time keeps these order ids apart from those of an earlier run.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string prefix = std::to_string(now) + "-" + std::to_string(process) + "-";
  // Large stock goes in large lots, so that any SKU sells out in about a thousand orders.
  const Quantity lot = (hot.quantity - 1) / 1000 + 1;

  std::atomic<int> next_buyer = 0;
  std::atomic<int> sold = 0;
  std::atomic<int> turned_away = 0;
  std::atomic<int> failed = 0;
  const auto serve = [&] {
    for (int buyer = next_buyer++; buyer < buyers_per_process; buyer = next_buyer++) {
      const auto result = buy(inventory, prefix + std::to_string(buyer), hot.sku, lot);
      if (result.applied()) {
        ++sold;
      } else if (result.reason() == Reason::insufficient) {
        ++turned_away;
      } else {
        ++failed;
      }
    }
  };
  std::vector<std::thread> crowd(threads);
  for (std::thread& thread : crowd) thread = std::thread(serve);
  for (std::thread& thread : crowd) thread.join();

  std::cout << "process " << process << ": " << sold << " orders sold, " << turned_away
            << " told \"sold out\", " << failed << " failed" << std::endl;
  return failed == 0;
}

stockcas::Line best_stocked(const stockcas::InventoryOptions& options) {
  stockcas::Line best;
  stockcas::Counter counter(options.cache);
  stockcas::show(options.sql, counter, {}, [&](const stockcas::StockLevel& level) {
    if (level.sql > best.quantity) best = {level.sku, level.sql.value_or(0)};
  });
  return best;
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: flash_sale CACHE DATABASE");
  const stockcas::InventoryOptions options{{.servers = {argv[1]}}, {.database = argv[2]}};
  const stockcas::Line hot = best_stocked(options);
  if (hot.quantity == 0) {
    std::cout << "no SKU has any stock to sell\n";
    return EXIT_SUCCESS;
  }
  std::cout << processes * buyers_per_process << " buyers want the " << hot.quantity << " units of "
            << stockcas::printable(hot.sku) << std::endl;

  // Each child opens its own Inventory, because threads and connections do not survive a fork.
  for (int process = 1; process <= processes; ++process) {
    if (fork() == 0) return run_buyers(options, hot, process) ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  int succeeded = 0;
  for (int status = 0; wait(&status) > 0;) succeeded += status == 0 ? 1 : 0;
  return succeeded == processes ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
