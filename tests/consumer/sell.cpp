// sell CACHE SQLITE_FILE: succeeds if a new shop sells exactly its stock, first through a gate in
// front of its own SQL, and then through an inventory.

#include <sqlite3.h>

#include <cstdio>
#include <stdexcept>

#include <stockcas/inventory.hpp>
#include <stockcas/schema.hpp>
#include <stockcas/stock_table.hpp>

namespace {

/// Returns the number of rows that the last statement changed.
int run(sqlite3* db, const std::string& sql) {
  if (sqlite3_exec(db, sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK) {
    throw std::runtime_error(sqlite3_errmsg(db));
  }
  return sqlite3_changes(db);
}

bool gate_sells_three(const stockcas::InventoryOptions& options, sqlite3* db) {
  stockcas::Gate gate({.cache = options.cache, .source = sql_source(options.sql, {"orders"})});
  int sold = 0;
  int sold_out = 0;
  for (int buyer = 0; buyer < 10; ++buyer) {
    const std::string id = std::to_string(buyer);
    stockcas::Admission admission = gate.admit({{"LAMP", 1}}, id);
    if (admission.reason() == stockcas::Reason::insufficient) ++sold_out;
    if (!admission.applied()) continue;
    run(db, "BEGIN IMMEDIATE; INSERT INTO orders VALUES ('" + id + "')");
    sold += run(db, "UPDATE goods SET stock = stock - 1 WHERE code = 'LAMP' AND stock >= 1");
    run(db, "COMMIT");
    admission.sold();
  }
  return sold == 3 && sold_out == 7 && gate.admit({{"LAMP", 1}}, "0").replay();
}

bool inventory_sells_three(const stockcas::InventoryOptions& options) {
  stockcas::init(options.sql);
  stockcas::Inventory inventory(options);
  int sold = 0;
  for (int buyer = 0; buyer < 10; ++buyer) {
    sold += inventory.sell({std::to_string(buyer), {{"DESK", 1}}}).applied() ? 1 : 0;
  }
  return sold == 3;
}

}  // namespace

int main(int /*argc*/, char** argv) try {
  sqlite3* db = nullptr;
  if (sqlite3_open(argv[2], &db) != SQLITE_OK) return 1;
  sqlite3_busy_timeout(db, 60'000);
  run(db,
      "CREATE TABLE goods (code TEXT PRIMARY KEY, stock INTEGER);"
      "CREATE TABLE orders (id TEXT PRIMARY KEY);"
      "INSERT INTO goods VALUES ('LAMP', 3), ('DESK', 3)");

  // Each run has a database of its own, and so needs cells of its own.
  const stockcas::InventoryOptions options{
      {.servers = {argv[1]}, .key_prefix = argv[2], .timeout = std::chrono::minutes(1)},
      {.database = argv[2], .table = "goods", .sku_column = "code", .quantity_column = "stock"}};
  const bool gated = gate_sells_three(options, db);
  sqlite3_close(db);
  return gated && inventory_sells_three(options) ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
