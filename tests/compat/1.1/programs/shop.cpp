#include <atomic>
#include <cstdlib>
#include <iostream>
#include <latch>
#include <memory>
#include <thread>

#include <libpq-fe.h>
#include <stockcas/inventory.hpp>

using namespace std::chrono_literals;
using stockcas::Inventory;
using stockcas::OrderResult;

// retryable() is true after passing trouble, such as a timeout, when the call may or may not have
// taken effect. Repeating it with the same id finds out, and never makes the change twice.
OrderResult with_retries(auto call) {
  OrderResult result = call();
  for (auto pause = 100ms; result.retryable() && pause < 2s; pause *= 2) {
    std::this_thread::sleep_for(pause);
    result = call();
  }
  return result;
}

// Sets the units aside while the customer pays.
void hold(Inventory& inventory, const stockcas::Order& order) {
  const OrderResult held = with_retries([&] { return inventory.hold(order, 15min); });
  // A repeat is applied too, and its state may be "sold" by now.
  std::cout << order.id << ": "
            << (held.applied() ? to_string(*held.state()) : to_string(held.reason())) << '\n';
}

// Call this when the payment has arrived, and again later if the answer was still retryable.
// Unlike confirm, confirm_late also sells a hold that has run out, if the stock is still there.
void paid(Inventory& inventory, const std::string& id) {
  const OrderResult sold = with_retries([&] { return inventory.confirm_late(id); });
  // An unknown id is a mistake to look into. Cancelling it would block a real order with that id.
  const bool refused = !sold.retryable() && sold.reason() != stockcas::Reason::unknown_order;
  if (sold.applied()) {
    std::cout << id << ": sold\n";
  } else if (refused && with_retries([&] { return inventory.cancel(id); }).applied()) {
    // Pay back only after the cancel. Until then, a repeat could still sell the order.
    std::cout << id << ": " << to_string(sold.reason()) << ", so pay the money back\n";
  } else {
    std::cout << id << ": " << to_string(sold.reason()) << ", so neither ship nor pay back\n";
  }
}

// Stands in for the rush: 2,000 customers each try to buy one unit at once.
void crowd(Inventory& inventory, const std::string& sku) {
  std::atomic<int> sold = 0;
  std::latch answered(2000);
  for (int i = 0; i < 2000; ++i) {
    const std::string name = "crowd-" + std::to_string(i);
    inventory.async_sell({.id = name, .lines = {{sku, 1}}, .buyer = name}, {},
                         [&](const OrderResult& result) {
                           if (result.applied()) ++sold;
                           answered.count_down();
                         });
  }
  answered.wait();
  std::cout << sold << " of 2000 bought one\n";
}

// Copies every change of an order into the shop's own table.
void sync_orders(Inventory& inventory, const char* database) {
  const std::unique_ptr<PGconn, decltype(&PQfinish)> db(PQconnectdb(database), PQfinish);
  for (auto events = inventory.events(); !events.empty(); events = inventory.events()) {
    for (const stockcas::Event& event : events) {
      const std::string state(to_string(event.state));
      const std::string number = std::to_string(event.id);
      const char* values[] = {event.order_id.c_str(), event.buyer.c_str(), state.c_str(),
                              number.c_str()};
      // An event may come twice. The ids of one order's events rise, so a repeat changes nothing.
      PGresult* result = PQexecParams(db.get(), R"(
          INSERT INTO orders (id, customer, status, last_event) VALUES ($1, $2, $3, $4)
          ON CONFLICT (id) DO UPDATE SET status = $3, last_event = $4
          WHERE orders.last_event < $4)", 4, nullptr, values, nullptr, nullptr, 0);
      const bool stored = PQresultStatus(result) == PGRES_COMMAND_OK;
      PQclear(result);
      if (!stored) throw std::runtime_error(PQerrorMessage(db.get()));
    }
    // Acknowledge only what is stored. After a crash before this line, the events come again.
    if (!inventory.acknowledge(events).applied()) return;
  }
}

int main(int argc, char** argv) try {
  const char* cache = std::getenv("STOCKCTL_CACHE");
  const char* database = std::getenv("STOCKCTL_DB");
  if (!cache || !database) throw std::runtime_error("set STOCKCTL_CACHE and STOCKCTL_DB");
  // A service makes one Inventory at start-up, and all its threads share it.
  Inventory inventory({.cache = {.servers = {cache}}, .sql = {.database = database}});

  const std::string command = argc > 1 ? argv[1] : "";
  if (command == "hold" && argc == 6) {
    hold(inventory, {.id = argv[2], .lines = {{argv[4], std::stoll(argv[5])}}, .buyer = argv[3]});
  } else if (command == "paid" && argc == 3) {
    paid(inventory, argv[2]);
  } else if (command == "crowd" && argc == 3) {
    crowd(inventory, argv[2]);
  } else if (command == "sync" && argc == 2) {
    sync_orders(inventory, database);
  } else {
    throw std::runtime_error("usage: shop hold ID CUSTOMER SKU UNITS | paid ID | crowd SKU | sync");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
