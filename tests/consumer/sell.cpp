// sell CACHE DATABASE: succeeds if a new database sells exactly its stock.

#include <stockcas/inventory.hpp>
#include <stockcas/seed.hpp>

int main(int /*argc*/, char** argv) {
  const stockcas::InventoryOptions options{{.servers = {argv[1]}}, {.database = argv[2]}};
  stockcas::Counter counter(options.cache);
  if (stockcas::seed(options.sql, counter, {{"DESK", 3}}).cells_loaded != 1) return 1;
  stockcas::Inventory inventory(options);
  int sold = 0;
  for (int buyer = 0; buyer < 10; ++buyer) {
    sold += inventory.sell({std::to_string(buyer), {{"DESK", 1}}}).applied() ? 1 : 0;
  }
  return sold == 3 ? 0 : 1;
}
