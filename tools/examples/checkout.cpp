// A checkout with Inventory: hold, take the payment, confirm. Running it again with the same order
// id is safe at any point.
//
//   checkout CACHE DATABASE ORDER_ID SKU

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>

#include <stockcas/inventory.hpp>

using namespace std::chrono_literals;
using stockcas::OrderResult;
using stockcas::Reason;

// Stand-ins for a payment provider, which knows each payment by the order's id. So it charges once,
// and pays back only what it has charged.
bool charge(const std::string& order_id) {
  std::cout << "charged for " << order_id << '\n';
  return true;
}
void reimburse(const std::string& order_id) { std::cout << "paid back " << order_id << '\n'; }

/// Whether the result is SQL's own word. Any other says nothing of an earlier try that is in doubt.
bool settled(const OrderResult& result) {
  switch (result.reason()) {
    case Reason::contended:
    case Reason::overloaded:
    case Reason::timed_out:
    case Reason::unavailable:
    case Reason::shutting_down:
    case Reason::misconfigured: return false;
    default: return result.effect() != stockcas::Effect::in_doubt;
  }
}

/// Every call is safe to repeat, and repeating it is how a doubt is settled.
template <class Call>
OrderResult settle(Call call) {
  OrderResult result = call();
  for (auto pause = 100ms; !settled(result) && pause < 2s; pause *= 2) {
    std::this_thread::sleep_for(pause);
    result = call();
  }
  return result;
}

/// The order can never be sold now.
bool lapsed(const OrderResult& result) {
  return result.reason() == Reason::expired || result.reason() == Reason::cancelled;
}

bool check_out(stockcas::Inventory& inventory, const stockcas::Order& order) {
  const OrderResult held = settle([&] { return inventory.hold(order, 15min); });
  if (lapsed(held)) reimburse(order.id);  // an earlier run may have died after the payment
  if (!held.applied()) {
    // If it is still in doubt, a hold that did land runs out by itself.
    std::cout << "no sale: " << to_string(held.reason()) << ' ' << held.sku() << '\n';
    return false;
  }
  if (held.state() == stockcas::OrderState::held && !charge(order.id)) {
    (void)inventory.cancel(order.id);
    return false;
  }

  const OrderResult sold = settle([&] { return inventory.confirm(order.id); });
  if (sold.applied()) {
    std::cout << "sold " << order.id << '\n';
  } else if (lapsed(sold)) {
    reimburse(order.id);  // the hold ran out during the payment
  } else {
    // It may be sold. Neither ship nor pay back: queue the order, and confirm it again later.
    std::cout << "pending " << order.id << '\n';
  }
  return sold.applied();
}

int main(int argc, char** argv) try {
  if (argc != 5) throw std::invalid_argument("usage: checkout CACHE DATABASE ORDER_ID SKU");
  stockcas::Inventory inventory({.cache = {.servers = {argv[1]}}, .sql = {.database = argv[2]}});
  const stockcas::Order order{.id = argv[3], .lines = {{argv[4], 1}}, .buyer = "buyer-7"};
  return check_out(inventory, order) ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
