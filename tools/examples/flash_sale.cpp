// A sale from several processes, with more buyers than stock. The cache admits each buyer, and a
// guarded SQL write confirms the sale.
//
//   flash_sale CACHE DATABASE

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <thread>
#include <vector>

#include <stockcas/audit.hpp>
#include <stockcas/counter.hpp>
#include <stockcas/stock_table.hpp>

using stockcas::Effect;
using stockcas::Reason;

constexpr int processes = 4;
constexpr int threads = 16;
constexpr std::size_t most_skus = 4;

stockcas::Outcome buy(stockcas::Counter& counter, stockcas::StockTable& table,
                      const std::string& sku, stockcas::Quantity units) {
  stockcas::TakeResult admitted = counter.take(sku, units);
  if (!admitted.applied()) return admitted;  // most of the crowd ends here, far from SQL

  stockcas::Outcome confirmed = table.take(sku, units);
  if (confirmed.effect() == Effect::not_applied) (void)counter.put_back(admitted.receipt());
  if (confirmed.reason() == Reason::insufficient) (void)counter.lower_to(sku, units - 1);
  return confirmed;
}

bool run_buyers(stockcas::Counter& counter, stockcas::StockTable& table,
                const std::vector<stockcas::Line>& on_sale) {
  std::atomic<int> sold = 0;
  std::atomic<int> turned_away = 0;
  std::atomic<int> failed = 0;
  const auto shop = [&] {
    for (const auto& [sku, stock] : on_sale) {
      // Large stock goes in large lots, so that any SKU sells out in about a thousand sales.
      for (stockcas::Quantity lot = stock / 1000 + 1; lot > 0;) {
        const stockcas::Outcome outcome = buy(counter, table, sku, lot);
        if (outcome.applied()) {
          ++sold;
          continue;
        }
        ++(outcome.reason() == Reason::insufficient ? turned_away : failed);
        lot /= 2;
      }
    }
  };
  std::vector<std::thread> crowd(threads);
  for (std::thread& thread : crowd) thread = std::thread(shop);
  for (std::thread& thread : crowd) thread.join();

  std::cout << "process " << getpid() << ": " << sold << " sales, " << turned_away
            << " told \"sold out\", " << failed << " failed" << std::endl;
  return failed == 0;
}

/// The first few SKUs that have stock.
std::vector<stockcas::Line> choose(const stockcas::CounterOptions& cache,
                                   const stockcas::TableOptions& sql) {
  std::vector<stockcas::Line> on_sale;
  stockcas::Counter counter(cache);
  stockcas::show(sql, counter, {}, [&](const stockcas::StockLevel& level) {
    if (level.sql > 0 && on_sale.size() < most_skus) on_sale.push_back({level.sku, *level.sql});
  });
  return on_sale;
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: flash_sale CACHE DATABASE");
  const stockcas::CounterOptions cache{.servers = {argv[1]}};
  const stockcas::TableOptions sql{.database = argv[2]};
  const std::vector<stockcas::Line> on_sale = choose(cache, sql);

  // Neither has been used yet, so each child gets its own threads and connections.
  stockcas::Counter counter(cache);
  stockcas::StockTable table(sql);
  for (int i = 0; i < processes; ++i) {
    if (fork() == 0) return run_buyers(counter, table, on_sale) ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  int succeeded = 0;
  for (int status = 0; wait(&status) > 0;) succeeded += status == 0 ? 1 : 0;
  return succeeded == processes ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
