// The counter in front of SQL code of your own. This links stockcas::counter and SQLite, and makes
// a small shop of its own in memory.
//
//   own_sql CACHE

#include <sqlite3.h>

#include <cstdlib>
#include <iostream>
#include <memory>

#include <stockcas/counter.hpp>

bool run(sqlite3* db, const char* sql) {
  return sqlite3_exec(db, sql, nullptr, nullptr, nullptr) == SQLITE_OK;
}

enum class Sale { made, sold_out, failed };

/// The condition on the UPDATE is what prevents an oversell. The counter only thins the crowd.
Sale record_sale(sqlite3* db) {
  const bool updated =
      run(db, "BEGIN IMMEDIATE") &&
      run(db, "UPDATE goods SET account = account - 1 WHERE code = 'LAMP' AND account >= 1");
  const bool sold_out = updated && sqlite3_changes(db) == 0;
  if (updated && !sold_out && run(db, "INSERT INTO sales (code) VALUES ('LAMP')") &&
      run(db, "COMMIT")) {
    return Sale::made;
  }
  run(db, "ROLLBACK");
  return sold_out ? Sale::sold_out : Sale::failed;
}

bool sell(stockcas::Counter& counter, sqlite3* db) {
  const stockcas::TakeResult admitted = counter.take("LAMP", 1);
  if (admitted.reason() == stockcas::Reason::insufficient) return false;

  // Any other failure says nothing about the stock, so SQL is asked all the same.
  const Sale sale = record_sale(db);
  if (sale == Sale::sold_out) (void)counter.lower_to("LAMP", 0);
  // With a database server, put back only if you know that the commit did not happen.
  if (sale == Sale::failed && admitted.applied()) (void)counter.put_back(admitted.receipt());
  return sale == Sale::made;
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: own_sql CACHE");
  sqlite3* db = nullptr;
  sqlite3_open(":memory:", &db);
  const std::unique_ptr<sqlite3, decltype(&sqlite3_close)> owner(db, sqlite3_close);
  run(db,
      "CREATE TABLE goods (code TEXT PRIMARY KEY, account INTEGER);"
      "CREATE TABLE sales (id INTEGER PRIMARY KEY, code TEXT);"
      "INSERT INTO goods VALUES ('LAMP', 3)");

  stockcas::Counter counter({.servers = {argv[1]}, .key_prefix = "own-sql-example:"});
  const stockcas::StockResult loaded = counter.load("LAMP", 3);
  if (!loaded.available()) throw std::runtime_error(loaded.detail());

  int sold = 0;
  for (int buyer = 0; buyer < 10; ++buyer) sold += sell(counter, db) ? 1 : 0;
  std::cout << sold << " sold to 10 buyers\n";
  return counter.erase("LAMP").applied() ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
