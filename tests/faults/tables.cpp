#include "faults/tables.hpp"

#include <string>
#include <utility>

#include <stockcas/audit.hpp>

namespace faults {
namespace {

/// All that differs between the databases here.
struct Words {
  const char* id;
  const char* serial;
  const char* clock;  // in milliseconds
};

Words words_of(const std::string& kind) {
  if (kind == "postgres") {
    return {"TEXT", "BIGSERIAL", "FLOOR(EXTRACT(EPOCH FROM clock_timestamp()) * 1000)"};
  }
  if (kind == "sqlite") {
    return {"TEXT", "INTEGER", "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"};
  }
  return {"VARBINARY(128)", "BIGINT AUTO_INCREMENT",
          "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000"};
}

void create_trigger(support::Database& database, const std::string& name, const std::string& event,
                    const std::string& condition, const std::string& statement) {
  const std::string head = "CREATE TRIGGER " + name + " AFTER " + event + " FOR EACH ROW ";
  if (database.kind() == "postgres") {
    database.run("CREATE FUNCTION " + name + "() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN " +
                 statement + "; RETURN NULL; END $$");
    database.run(head + "WHEN (" + condition + ") EXECUTE FUNCTION " + name + "()");
  } else if (database.kind() == "sqlite") {
    database.run(head + "WHEN " + condition + " BEGIN " + statement + "; END");
  } else {
    database.run(head + "IF " + condition + " THEN " + statement + "; END IF");
  }
}

Moment moment_in(const auto& row, std::size_t column) {
  return Moment(std::chrono::milliseconds(row.number(column).value()));
}

std::size_t count_in(const auto& row, std::size_t column) {
  return static_cast<std::size_t>(row.number(column).value());
}

Tables read_books(support::Database& database, const Books& books) {
  Tables tables;
  for (const auto& row :
       database.run("SELECT sku, available FROM " + std::string(books.stock)).rows) {
    tables.stock[row.text(0)] = row.number(1).value();
  }
  const std::string movements =
      "SELECT " + std::string(journal_columns) + " FROM " + books.journal + " ORDER BY id";
  Cart balances;  // a confirm stores none, and leaves it as it was
  for (const auto& row : database.run(movements).rows) {
    std::int64_t& balance = balances[row.text(0)];
    MovementRow movement{row.text(0), row.text(1), row.text(2), row.text(3), row.number(4).value()};
    if (movement.kind != "confirm") {
      balance = row.number(5).value();
    } else if (!movement.adjustment.empty()) {
      movement.seen = moment_in(row, 3);
      movement.adjustment.clear();
    }
    movement.balance = balance;
    movement.created = moment_in(row, 6);
    tables.movements.push_back(std::move(movement));
  }
  return tables;
}

}  // namespace

const Catalogue& goods() {
  static const Catalogue products{{"ALWAYS", {.seeded = 1'000'000}},
                                  {"FEW-1", {.seeded = 30}},
                                  {"FEW-2", {.seeded = 30}},
                                  {"FEW-3", {.seeded = 1}},
                                  {"NONE", {.seeded = 0}}};
  return products;
}

void create_tables(support::Database& database) {
  const Words words = words_of(database.kind());
  const std::string id = words.id;
  const auto create = [&](const std::string& table, const std::string& columns) {
    database.run("CREATE TABLE " + table + " (" + columns + ")");
  };
  const std::string serial = "id " + std::string(words.serial) + " PRIMARY KEY, ";
  create(gate_books.stock, "sku " + id + " PRIMARY KEY, available BIGINT NOT NULL");
  create("shop_orders", "id " + id + " PRIMARY KEY, created_at BIGINT");
  create("shop_payments", serial + "order_id " + id);
  create("pruned_orders", "id " + id + " PRIMARY KEY, state TEXT, buyer TEXT, pruned_at BIGINT");
  for (const Books& books : {inventory_books, gate_books}) {
    create(books.journal, serial + "sku " + id + ", kind " + id + ", order_id " + id +
                              ", adjustment_id " + id +
                              ", delta BIGINT, balance BIGINT, created_at BIGINT");
  }
  for (const auto& [sku, product] : goods()) {
    database.run("INSERT INTO " + std::string(gate_books.stock) + " VALUES ('" + sku + "', " +
                 std::to_string(product.seeded) + ")");
  }

  create_trigger(database, "copy_movement", "INSERT ON stockcas_movements", "TRUE",
                 "INSERT INTO " + std::string(inventory_books.journal) + " (" + journal_columns +
                     ") VALUES (NEW.sku, NEW.kind, NEW.order_id, NEW.adjustment_id, NEW.delta,"
                     " NEW.balance, NEW.created_at)");
  create_trigger(database, "note_prune", "UPDATE ON stockcas_orders",
                 "OLD.buyer IS NOT NULL AND NEW.buyer IS NULL",
                 "INSERT INTO pruned_orders VALUES (OLD.id, OLD.state, OLD.buyer, " +
                     std::string(words.clock) + ")");
}

bool is_cleared(support::Database& database) {
  return database.number(
             "SELECT (SELECT COUNT(*) FROM stockcas_stock WHERE available > 0) + "
             "(SELECT COUNT(*) FROM shop_goods WHERE available > 0) + "
             "(SELECT COUNT(*) FROM stockcas_orders WHERE expires_at IS NOT NULL) + "
             "(SELECT COUNT(*) FROM stockcas_events)") == 0;
}

Tables read_inventory_tables(support::Database& database) {
  Tables tables = read_books(database, inventory_books);
  auto& orders = tables.orders;
  const auto rows = [&](const char* query) { return database.run(query).rows; };
  for (const auto& row : rows("SELECT id, state, buyer, created_at FROM stockcas_orders")) {
    orders[row.text(0)] = {row.text(1), row.text(2), moment_in(row, 3)};
  }
  for (const auto& row : rows("SELECT id, state, buyer, pruned_at FROM pruned_orders")) {
    OrderRow& order = orders[row.text(0)];
    order = {row.text(1), row.text(2), order.created, moment_in(row, 3)};
  }
  for (const auto& row : rows("SELECT order_id FROM shop_payments")) ++orders[row.text(0)].payments;

  for (const MovementRow& row : tables.movements) {
    if (!row.order.empty()) ++orders[row.order].lost_movements;
  }
  for (const auto& row : rows("SELECT order_id, COUNT(*) FROM stockcas_movements"
                              " WHERE order_id IS NOT NULL GROUP BY order_id")) {
    orders[row.text(0)].lost_movements -= count_in(row, 1);
  }

  stockcas::TableOptions options = database.options();
  options.timeout = options.io_timeout = std::chrono::minutes(1);
  stockcas::Counter no_cache({.servers = {"memory:"}});
  show(options, no_cache, {}, [&](const stockcas::StockLevel& level) {
    tables.shown_as_sold[level.sku] = level.ledger ? level.ledger->sold : 0;
  });
  return tables;
}

Tables read_gate_tables(support::Database& database) {
  Tables tables = read_books(database, gate_books);
  for (const auto& row : database.run("SELECT id, created_at FROM shop_orders").rows) {
    tables.orders[row.text(0)] = {"sold", "", moment_in(row, 1)};
  }
  return tables;
}

}  // namespace faults
