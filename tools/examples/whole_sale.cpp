// One flash sale from start to finish. A shop has 8,000 phones in a table of its own, and sells 500
// of them to a crowd while its ordinary business goes on.
//
//   whole_sale CACHE NEW_SQLITE_FILE
//
// Any unexpected answer ends this program. checkout.cpp shows how a real shop handles each one.

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <latch>
#include <thread>

#include <stockcas/audit.hpp>
#include <stockcas/inventory.hpp>
#include <stockcas/schema.hpp>
#include <stockcas/seed.hpp>

#include "sqlite.hpp"

using namespace std::chrono_literals;
using std::chrono::system_clock;
using stockcas::Inventory;

constexpr const char* phone = "PHONE";
// The sale is a SKU of its own, so it has its own stock, rules and lock.
constexpr const char* offer = "PHONE@1111";

/// Throws unless the call was applied.
void must(const stockcas::Outcome& outcome) {
  if (outcome.applied()) return;
  throw std::runtime_error(std::string(to_string(outcome.reason())) + ' ' + outcome.detail());
}

void report(Inventory& inventory, const std::string& step) {
  const std::vector<stockcas::StockResult> stock = inventory.peek_many({phone, offer});
  for (const stockcas::StockResult& result : stock) must(result);
  std::cout << step << ": " << stock[0].available().value_or(0) << " in the shop, "
            << stock[1].available().value_or(0) << " on offer\n";
}

/// The shop's tables, as they were before it had heard of stockcas.
void create_shop(Sqlite& shop) {
  shop.run("CREATE TABLE goods (code TEXT PRIMARY KEY, title TEXT, units INTEGER NOT NULL)");
  shop.run("CREATE TABLE orders (id TEXT PRIMARY KEY, buyer TEXT, state TEXT)");
  shop.run("INSERT INTO goods VALUES (?, 'Phone with 128 GB', 8000)", {phone});
}

void open_sale(Inventory& inventory) {
  must(inventory.adjust("fill-1111", {{phone, -500}, {offer, +500}}, "for the sale", {},
                        stockcas::Create::yes));
  must(inventory.set_rules(offer, {.per_buyer = 2}));
  report(inventory, "The sale opens");
}

void serve_first_buyers(Inventory& inventory) {
  must(inventory.hold({"ann-1", {{offer, 1}}, "ann"}, 15min));
  must(inventory.amend("ann-1", "ann-1-edit", {{offer, 2}}));
  must(inventory.confirm("ann-1"));
  report(inventory, "Ann edits her cart to two, and pays");

  // These holds are short, so that we need not wait long for them to run out.
  must(inventory.hold({"bob-1", {{offer, 1}}, "bob"}, 50ms));
  must(inventory.hold({"cat-1", {{offer, 2}}, "cat"}, 50ms));
  std::this_thread::sleep_for(100ms);
  must(inventory.expire());  // optional: a buyer who needs the units would release them too
  report(inventory, "Bob's and Cat's holds run out");

  must(inventory.confirm_late("bob-1"));
  report(inventory, "Bob's payment arrives after all");
}

void serve_crowd(Inventory& inventory) {
  constexpr int buyers = 2000;
  std::atomic<int> winners = 0;
  std::latch answered(buyers);
  for (int i = 0; i < buyers; ++i) {
    const std::string buyer = "buyer" + std::to_string(i);
    inventory.async_sell({buyer + "-1", {{offer, 1}}, buyer}, {},
                         [&](const stockcas::OrderResult& result) {
                           if (result.applied()) ++winners;
                           answered.count_down();
                         });
  }
  answered.wait();
  report(inventory, std::to_string(winners) + " of a crowd of 2000 get one");
}

void correct_stock(Inventory& inventory) {
  must(inventory.adjust("damage-17", {{phone, -3}}, "dropped in the warehouse"));
  report(inventory, "Three are written off");

  // The warehouse counts 7,495 on its shelves, but ten more are sold before its figure arrives.
  // Times are kept to the millisecond, so the pauses keep the count apart from what is around it.
  std::this_thread::sleep_for(10ms);
  const stockcas::Time counted_at = system_clock::now();
  std::this_thread::sleep_for(10ms);
  must(inventory.sell({"dan-1", {{phone, 10}}, "dan"}));
  report(inventory, "Dan buys ten at the usual price");

  const stockcas::CountResult count = inventory.count("shelf-4", {{phone, 7495}}, counted_at);
  must(count);
  const stockcas::Quantity missing = -count.lines().front().change;
  report(inventory, "A count from before that finds " + std::to_string(missing) + " missing");
}

void close_sale(Inventory& inventory) {
  must(inventory.set_rules(offer, {.per_buyer = 2, .closes = system_clock::now()}));
  must(inventory.refund("ann-1", "ann-1-return", {{offer, 1}}));
  must(inventory.adjust("empty-1111", {{offer, -1}, {phone, +1}}, "left over from the sale"));
  report(inventory, "The sale closes, and Ann returns one");
}

/// Copies each change of an order into the shop's own table. One order's events come in order, so
/// with a single reader the last one written is the latest.
void follow_orders(Inventory& inventory, Sqlite& shop) {
  for (auto events = inventory.events(); !events.empty(); events = inventory.events()) {
    shop.run("BEGIN IMMEDIATE");
    for (const stockcas::Event& event : events) {
      shop.run("INSERT OR REPLACE INTO orders VALUES (?, ?, ?)",
               {event.order_id, event.buyer, std::string(to_string(event.state))});
    }
    shop.run("COMMIT");
    must(inventory.acknowledge(events));
  }
}

bool orders_agree(Inventory& inventory, Sqlite& shop) {
  std::vector<std::string> ours;
  for (stockcas::OrderFilter next;;) {
    const std::vector<stockcas::OrderRecord> page = inventory.orders(next);
    if (page.empty()) break;
    for (const auto& order : page)
      ours.push_back(order.id + ' ' + std::string(to_string(order.state)));
    next.after = page.back().id;
  }
  const bool agree = ours == shop.run("SELECT id || ' ' || state FROM orders ORDER BY id");
  std::cout << "The shop's table " << (agree ? "agrees" : "DISAGREES") << " on " << ours.size()
            << " orders\n";
  return agree;
}

bool audit_is_clean(const stockcas::TableOptions& sql, stockcas::Counter& counter) {
  const auto print = [](const stockcas::AuditItem& item) {
    const stockcas::LedgerTotals totals = item.ledger.value_or(stockcas::LedgerTotals());
    std::cout << "Audit of " << item.sku << ": " << to_string(item.status) << ", " << totals.sold
              << " sold, " << totals.held << " held\n";
  };
  return stockcas::audit(sql, counter, {.on_item = print}).unrepaired.empty();
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: whole_sale CACHE NEW_SQLITE_FILE");
  Sqlite shop(argv[2]);
  shop.run("PRAGMA wal_autocheckpoint = 0");  // the inventory's checkpoints are the safe ones
  create_shop(shop);

  const stockcas::CounterOptions cache{.servers = {argv[1]}, .key_prefix = "whole-sale-example:"};
  const stockcas::TableOptions sql{
      .database = argv[2], .table = "goods", .sku_column = "code", .quantity_column = "units"};
  stockcas::init(sql);  // adds the order tables beside the shop's own
  stockcas::enable_events(sql);
  stockcas::Counter counter(cache);
  for (const char* sku : {phone, offer}) must(counter.erase(sku));  // left by an earlier run
  stockcas::seed_cache(sql, counter);

  Inventory inventory({cache, sql});
  must(inventory.ping());
  open_sale(inventory);
  serve_first_buyers(inventory);
  serve_crowd(inventory);
  correct_stock(inventory);
  close_sale(inventory);

  follow_orders(inventory, shop);
  return orders_agree(inventory, shop) && audit_is_clean(sql, counter) ? EXIT_SUCCESS
                                                                       : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
