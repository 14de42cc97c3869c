#include "faults/customer.hpp"

#include <algorithm>
#include <thread>

namespace faults {
namespace {

using namespace std::chrono_literals;

/// A number that all processes agree on, and that moves on every `period`.
std::int64_t tick(std::chrono::milliseconds period) { return now().time_since_epoch() / period; }

Cart random_cart(Dice& dice, int most) {
  Cart cart;
  for (int lines = dice.percent(70) ? 1 : dice.between(2, 4); lines > 0; --lines) {
    cart[dice.one_of(catalogue()).first] = dice.between(1, most);
  }
  return cart;
}

/// Buyers come and go, or all would soon be at their limit for good.
Request random_order(Dice& dice, std::string id, std::int64_t first_buyer) {
  return {.action = dice.percent(60) ? "sell" : "hold",
          .order = std::move(id),
          .buyer = "buyer-" + std::to_string(first_buyer + dice.between(0, 7)),
          .cart = random_cart(dice, 3),
          .ttl = dice.percent(20) ? dice.milliseconds(1, 40) : dice.milliseconds(200, 1500)};
}

}  // namespace

const Catalogue& catalogue() {
  static const Catalogue products = [] {
    Catalogue all;
    for (const std::string number : {"1", "2", "3", "4"}) {
      all["PLENTY-" + number] = {.seeded = 100'000'000};
      all["SCARCE-" + number] = {.seeded = 50};
      all["稀少 " + number] = {.seeded = 1};
      all["LIMITED-" + number] = {.seeded = 200, .per_buyer = 4};
    }
    return all;
  }();
  return products;
}

void Customer::visit() {
  if (dice_.percent(6)) {
    insist({.action = "restock", .adjustment = new_id(), .cart = random_cart(dice_, 24)});
    return;
  }
  const bool shared = dice_.percent(8);
  Request order = shared ? shared_order() : random_order(dice_, new_id(), tick(20ms));
  order.first_attempt = !shared && dice_.percent(40);
  const Answer answer = insist(order);
  order.first_attempt = false;
  if (answer.applied()) {
    order.action == "hold" ? after_hold(order) : after_sale(order);
  } else if (answer.unsettled() && dice_.percent(50)) {
    insist({.action = "cancel", .order = order.order});
  }
}

/// Customers in every process race for this id, some of them with other content.
Request Customer::shared_order() {
  const std::int64_t number = tick(20ms);
  const std::string id = "shared-" + std::to_string(number);
  Dice common(seed_, id);
  return random_order(dice_.percent(80) ? common : dice_, id, number);
}

void Customer::after_hold(const Request& order) {
  if (dice_.percent(15)) {
    insist({.action = "extend", .order = order.order, .ttl = dice_.milliseconds(100, 1500)});
  }
  if (dice_.percent(10)) return;  // to expire
  if (dice_.percent(35)) {
    insist({.action = "cancel", .order = order.order});
  } else if (insist({.action = "confirm", .order = order.order}).applied()) {
    after_sale(order);
  }
  if (dice_.percent(3)) insist(order);
}

void Customer::after_sale(const Request& order) {
  while (dice_.percent(12)) {
    const Cart part{{dice_.one_of(order.cart).first, dice_.between(1, 2)}};
    insist({.action = "refund", .order = order.order, .adjustment = new_id(), .cart = part});
  }
  if (dice_.percent(12)) insist({.action = "refund", .order = order.order});
  if (dice_.percent(3)) insist(order);
}

/// Retries under the same id. It sometimes gives up, since a retry would cover for a wrong answer,
/// and sometimes repeats a call that needed no retry.
Answer Customer::insist(Request request) {
  while (true) {
    // Short deadlines pass at every stage of a call, the commit included.
    request.timeout = dice_.percent(10) ? dice_.milliseconds(1, 30) : dice_.milliseconds(100, 800);
    Answer answer = send_(request);
    if (answer.reason == "unavailable") std::this_thread::sleep_for(dice_.milliseconds(20, 200));
    if (!dice_.percent(answer.unsettled() ? 80 : 2)) return answer;
    request.first_attempt = false;
  }
}

// A first attempt is refused on the cache's word, so only healing can bring hidden stock back.
void Customer::clear(const std::string& sku) {
  const std::int64_t limit = catalogue().at(sku).per_buyer;
  const std::string id = new_id();
  const Answer answer = send_({.action = "sell",
                               .order = id,
                               .buyer = id,
                               .cart = {{sku, limit > 0 ? std::min(appetite_, limit) : appetite_}},
                               .timeout = 2s,
                               .first_attempt = true});
  appetite_ =
      std::clamp<std::int64_t>(answer.applied() ? appetite_ * 2 : appetite_ / 2, 1, 1 << 30);
  if (!answer.applied()) std::this_thread::sleep_for(5ms);
}

}  // namespace faults
