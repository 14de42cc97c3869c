// A checkout with Inventory: hold, take the payment, confirm. It may be killed at any point, and
// running it again with the same order id finishes the job.
//
//   checkout CACHE DATABASE ORDER_ID SKU [SHOP_FILE]
//
// SHOP_FILE is a SQLite file that stands for the shop's own database. Its `orders` table follows
// the inventory's, through the event outbox. Turn that on first, with `stockctl init --events`.

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>

#include <stockcas/inventory.hpp>

#include "sqlite.hpp"

using namespace std::chrono_literals;
using stockcas::OrderResult;
using stockcas::OrderState;

// Stand-ins for a payment provider, which knows each payment by the order's id. So it charges at
// most once for an order, and pays back only what it has charged.
bool charge(const std::string& order_id) {
  std::cout << "charged for " << order_id << '\n';
  return true;
}
void pay_back(const std::string& order_id) { std::cout << "paid back " << order_id << '\n'; }

/// Every call is safe to repeat, and repeating it is how a doubt is settled.
template <class Call>
OrderResult with_retries(Call call) {
  OrderResult result = call();
  for (auto pause = 100ms; result.retryable() && pause < 2s; pause *= 2) {
    std::this_thread::sleep_for(pause);
    result = call();
  }
  return result;
}

/// Ends an order that will not be sold. Once it is cancelled, no other run can sell it late, and
/// only then is it safe to pay back.
void abandon(stockcas::Inventory& inventory, const std::string& order_id) {
  const OrderResult cancelled = with_retries([&] { return inventory.cancel(order_id); });
  if (cancelled.applied()) {
    pay_back(order_id);
  } else {
    std::cout << "pending " << order_id << '\n';
  }
}

bool check_out(stockcas::Inventory& inventory, const stockcas::Order& order) {
  // If an earlier run placed the order, this changes nothing and tells how far that run came.
  const OrderResult held = with_retries([&] { return inventory.hold(order, 15min); });
  if (!held.applied() && held.reason() != stockcas::Reason::expired) {
    if (held.reason() == stockcas::Reason::cancelled) pay_back(order.id);
    // If it is still in doubt, a hold that did land runs out by itself.
    std::cout << "no sale: " << to_string(held.reason()) << ' ' << held.sku() << '\n';
    return false;
  }
  if (held.state() != OrderState::sold && !charge(order.id)) {
    abandon(inventory, order.id);
    return false;
  }

  OrderResult sold = with_retries([&] { return inventory.confirm(order.id); });
  if (sold.reason() == stockcas::Reason::expired) {
    // The payment came too late for the hold, but the units may still be there.
    sold = with_retries([&] { return inventory.confirm_late(order.id); });
  }
  if (sold.applied()) {
    std::cout << "sold " << order.id << '\n';
  } else if (sold.retryable()) {
    // It may be sold. Neither ship nor pay back: queue the order, and check it out again later.
    std::cout << "pending " << order.id << '\n';
  } else {
    abandon(inventory, order.id);
  }
  return sold.applied();
}

/// Brings the shop's own order rows up to date, with the changes that any process has made. That
/// includes expiries, which no checkout hears of. A real shop runs this every second or so.
void follow_orders(stockcas::Inventory& inventory, Sqlite& shop) {
  for (auto events = inventory.events(); !events.empty(); events = inventory.events()) {
    shop.run("BEGIN IMMEDIATE");
    for (const stockcas::Event& event : events) {
      // An event may come twice. Its id rises with each change of its order, so a repeat is known.
      shop.run(
          "INSERT INTO orders (id, buyer, state, last_event) VALUES (?, ?, ?, ?)"
          " ON CONFLICT (id) DO UPDATE SET state = excluded.state, last_event = excluded.last_event"
          " WHERE last_event < excluded.last_event",
          {event.order_id, event.buyer, std::string(to_string(event.state)),
           std::to_string(event.id)});
    }
    shop.run("COMMIT");
    // Acknowledge only what is stored. After a crash before this line, the events come again.
    if (!inventory.acknowledge(events).applied()) return;
  }
}

int main(int argc, char** argv) try {
  if (argc != 5 && argc != 6) {
    throw std::invalid_argument("usage: checkout CACHE DATABASE ORDER_ID SKU [SHOP_FILE]");
  }
  stockcas::Inventory inventory({.cache = {.servers = {argv[1]}}, .sql = {.database = argv[2]}});
  const stockcas::Order order{.id = argv[3], .lines = {{argv[4], 1}}, .buyer = "buyer-7"};
  if (argc == 5) return check_out(inventory, order) ? EXIT_SUCCESS : EXIT_FAILURE;

  Sqlite shop(argv[5]);
  shop.run(
      "CREATE TABLE IF NOT EXISTS orders"
      " (id TEXT PRIMARY KEY, buyer TEXT, state TEXT, last_event INTEGER)");
  follow_orders(inventory, shop);  // throws if events are off, before anything is sold
  const bool sold = check_out(inventory, order);
  follow_orders(inventory, shop);
  return sold ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
