// A Gate in front of a shop's own transaction. This is one process of the shop, and it sells lamps
// until they are gone. Start several on one file. Kill one, restart the cache, or change the stock
// in SQL: the others still sell every unit.
//
//   own_sql CACHE SQLITE_FILE [UNITS]
//
// A new file gets the shop's two tables, and UNITS lamps (default: 100).

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>

#include <stockcas/gate.hpp>
#include <stockcas/stock_table.hpp>

#include "sqlite.hpp"

enum class Answer { sold, sold_out, try_again };

/// The shop's own transaction, which knows nothing of stockcas.
enum class Placed { now, before, too_few };
Placed place_order(Sqlite& db, const std::string& id) {
  Placed placed = Placed::now;
  db.run("BEGIN IMMEDIATE");
  // The order comes first, so that a retry is known as one even if it finds no stock.
  if (db.run("INSERT INTO orders VALUES (?) ON CONFLICT DO NOTHING RETURNING id", {id}).empty()) {
    placed = Placed::before;
  } else if (db.run("UPDATE goods SET stock = stock - 1 WHERE code = 'LAMP' AND stock >= 1"
                    " RETURNING stock")
                 .empty()) {
    placed = Placed::too_few;  // this guard, and not the gate, is what prevents an oversell
  }
  db.run(placed == Placed::now ? "COMMIT" : "ROLLBACK");
  return placed;
}

Answer check_out(stockcas::Gate& gate, Sqlite& db, const std::string& order_id) {
  stockcas::Admission admission = gate.admit({{"LAMP", 1}}, order_id);
  if (admission.reason() == stockcas::Reason::insufficient) return Answer::sold_out;
  if (!admission.applied()) return Answer::try_again;
  if (admission.replay()) return Answer::sold;

  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // stands for the shop's other work
  switch (place_order(db, order_id)) {
    case Placed::now: admission.sold(); break;
    case Placed::too_few: admission.sold_out("LAMP"); return Answer::sold_out;
    case Placed::before: break;  // the unit goes back, as it does if anything throws
  }
  return Answer::sold;
}

void create_shop(Sqlite& db, const std::string& units) {
  db.run("BEGIN IMMEDIATE");
  db.run("CREATE TABLE IF NOT EXISTS goods (code TEXT PRIMARY KEY, stock INTEGER)");
  db.run("CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY)");
  db.run("INSERT OR IGNORE INTO goods VALUES ('LAMP', ?)", {std::to_string(std::stoi(units))});
  db.run("COMMIT");
}

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4)
    throw std::invalid_argument("usage: own_sql CACHE SQLITE_FILE [UNITS]");
  Sqlite db(argv[2]);
  db.run("PRAGMA synchronous = OFF");  // only a toy shop may do this
  create_shop(db, argc == 4 ? argv[3] : "100");

  const auto print = [](stockcas::LogLevel, std::string_view message) {
    std::cerr << "log: " + std::string(message) + '\n';
  };
  stockcas::Gate gate({.cache = {.servers = {argv[1]}, .key_prefix = "own-sql:", .log = print},
                       .source = stockcas::sql_source({.database = argv[2],
                                                       .table = "goods",
                                                       .sku_column = "code",
                                                       .quantity_column = "stock"},
                                                      {.table = "orders", .id_column = "id"})});
  if (const stockcas::Outcome ready = gate.ping(); !ready.applied()) print({}, ready.detail());

  int sold = 0;
  int turned_away = 0;
  while (turned_away < 1000) {
    const std::string id = std::to_string(getpid()) + "-" + std::to_string(sold + turned_away);
    switch (check_out(gate, db, id)) {
      case Answer::sold: ++sold; break;
      case Answer::sold_out: ++turned_away; break;
      case Answer::try_again: std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
  }
  std::cout << "Sold " + std::to_string(sold) + " and turned away 1000, in " +
                   std::to_string(gate.stats().calls.applied - gate.stats().replays) +
                   " transactions. The shop has " + db.run("SELECT COUNT(*) FROM orders").at(0) +
                   " orders, and " + db.run("SELECT stock FROM goods WHERE code = 'LAMP'").at(0) +
                   " left.\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
