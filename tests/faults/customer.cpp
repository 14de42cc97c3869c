#include "faults/customer.hpp"

#include <algorithm>
#include <thread>

namespace faults {
namespace {

using namespace std::chrono_literals;

bool is_plentiful(const std::string& sku) { return sku.starts_with("PLENTY"); }
bool is_shared(const std::string& sku) { return sku.starts_with("SHARED"); }

Cart random_cart(Dice& dice, int most, bool only_plentiful = false) {
  const std::size_t lines = dice.percent(70) ? 1 : dice.between(2, 4);
  Cart cart;
  while (cart.size() < lines) {
    const std::string& sku = dice.one_of(catalogue()).first;
    if (!only_plentiful || is_plentiful(sku)) cart[sku] = dice.between(1, most);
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
    for (const std::string number : {"1", "2", "3"}) {
      all["PLENTY-" + number] = {.seeded = 100'000'000};
      all["PLENTY-LIMITED-" + number] = {.seeded = 100'000'000, .per_buyer = 4};
      all["SCARCE-" + number] = {.seeded = 50};
      all["SCARCE-LIMITED-" + number] = {.seeded = 50, .per_buyer = 4};
      all["稀少 " + number] = {.seeded = 1};
      all["SWINGING-" + number] = {.seeded = 300};
    }
    for (const std::string number : {"1", "2"}) {
      all["TIMED-" + number] = {.seeded = 100'000'000};
      all["SHARED-" + number] = {.seeded = 20};
    }
    return all;
  }();
  return products;
}

void Customer::visit() {
  if (dice_.percent(9)) return correct_stock();
  if (dice_.percent(1)) return write_behind_inventory();
  if (dice_.percent(4) && !past_orders_.empty()) return come_back();
  const bool shared = dice_.percent(8);
  Request order = shared ? shared_order() : random_order(dice_, new_id(), tick(20ms));
  order.first_attempt = !shared && dice_.percent(40);
  const Answer answer = ask(order);
  order.first_attempt = false;
  if (answer.applied()) past_orders_.push_back(order);
  // The first few are kept, since a slow prune never catches up with the latest.
  if (past_orders_.size() > 200) past_orders_.erase(past_orders_.begin() + 20);
  if (answer.applied() && order.action == "hold") {
    after_hold(order);
  } else if (answer.applied()) {
    after_sale(order.order, order.cart);
    if (dice_.percent(3)) ask(order);
  } else if (answer.retryable() && dice_.percent(50)) {
    ask({.action = "cancel", .order = order.order});
  }
}

void Customer::visit_simply() {
  if (dice_.percent(1)) return visit();
  Request order{.action = dice_.percent(50) ? "sell" : "hold",
                .order = new_id(),
                .buyer = new_id(),
                .cart = random_cart(dice_, 3, true),
                .ttl = dice_.milliseconds(1000, 3000),
                .first_attempt = dice_.percent(40)};
  // A few orders look as simple as the rest, but meet too little stock, a closed sale or the
  // buyer's limit.
  if (dice_.percent(1)) order.cart["TIMED-1"] = 1;
  if (dice_.percent(2)) order.cart["SWINGING-1"] = dice_.between(1, 40);
  if (dice_.percent(2) && !last_order_.cart.empty()) {
    order.buyer = last_order_.buyer;
    order.cart = last_order_.cart;
  }
  last_order_ = order;
  if (ask(order, Manner::calm).applied() && order.action == "hold") {
    const bool pays = dice_.percent(80);
    ask({.action = pays ? "confirm" : "cancel",
         .order = order.order,
         .own_sql = pays && dice_.percent(3)},
        Manner::calm);
  }
}

void Customer::take_over(Request order) {
  order.first_attempt = false;
  if (order.places_order()) ask(order);
}

/// The order may have been pruned by now.
void Customer::come_back() {
  const Request& order = dice_.one_of(past_orders_);
  if (dice_.percent(40)) {
    ask(order);
  } else if (order.action == "hold") {
    pay(order.order, order.cart);
  } else {
    ask({.action = "refund", .order = order.order, .adjustment = new_id(), .cart = order.cart});
  }
}

/// It has no id to be recognised by, so it is never repeated.
void Customer::write_behind_inventory() {
  const int units = dice_.percent(30) ? -dice_.between(1, 5) : dice_.between(1, 24);
  send_({.action = "adjust",
         .adjustment = new_id(),
         .cart = {{"SHARED-" + std::to_string(dice_.between(1, 2)), units}},
         .own_sql = true});
}

void Customer::correct_stock() {
  Request request{.action = "restock", .adjustment = new_id(), .cart = random_cart(dice_, 24)};
  if (dice_.percent(20)) {
    // A count moves a SWINGING SKU between plentiful and scarce at a stroke, so that what the other
    // processes believe about it is wrong.
    request.action = "count";
    bool has_other_writers = false;
    for (auto& [sku, units] : request.cart) {
      has_other_writers |= is_shared(sku);
      const std::int64_t seeded = catalogue().at(sku).seeded;
      units = std::max<std::int64_t>(0, seeded - dice_.between(0, 300));
    }
    // Counts often share a moment, and often arrive after a later one. A few are from before
    // every prune.
    if (dice_.percent(70) && !has_other_writers) {
      request.as_of = Moment(100ms * (tick(100ms) - dice_.between(1, 4)));
      if (dice_.percent(10)) request.as_of -= 1h;
    }
  } else if (dice_.percent(20)) {
    // With one line this is a write-off, and with more it is a transfer.
    request.action = "adjust";
    dice_.one_of(request.cart).second *= -1;
  }
  ask(request);
}

/// Customers in every process race for this id, some of them with other content.
Request Customer::shared_order() {
  const std::int64_t number = tick(20ms);
  const std::string id = "shared-" + std::to_string(number);
  Dice common(seed_, id);
  return random_order(dice_.percent(80) ? common : dice_, id, number);
}

void Customer::after_hold(const Request& order) {
  const std::string& id = order.order;
  if (dice_.percent(15)) {
    ask({.action = "extend", .order = id, .ttl = dice_.milliseconds(100, 1500)});
  }
  Cart cart = order.cart;
  while (dice_.percent(20)) {
    Cart edited = random_cart(dice_, 3);
    if (dice_.percent(50)) edited.insert(cart.begin(), cart.end());
    if (ask({.action = "amend", .order = id, .adjustment = new_id(), .cart = edited}).applied()) {
      cart = edited;
    }
  }
  if (dice_.percent(10)) return;  // to expire
  if (dice_.percent(30)) {
    ask({.action = "cancel", .order = id});
  } else {
    pay(id, cart);
  }
  if (dice_.percent(3)) ask(order);
}

void Customer::pay(const std::string& id, const Cart& cart) {
  // A late payment meets a hold that is live, has run out, or has been released.
  if (dice_.percent(15)) std::this_thread::sleep_for(dice_.milliseconds(1, 60));
  const bool late = dice_.percent(15);
  Answer answer = ask({.action = late ? "confirm_late" : "confirm",
                       .order = id,
                       .own_sql = !late && dice_.percent(25)});
  if ((answer.reason == "expired" || answer.reason == "not_live") && dice_.percent(70)) {
    answer = ask({.action = "confirm_late", .order = id});
  }
  if (answer.applied()) {
    after_sale(id, cart);
  } else if (dice_.percent(30)) {
    ask({.action = "cancel", .order = id});
  }
}

void Customer::after_sale(const std::string& id, const Cart& cart) {
  while (dice_.percent(12)) {
    ask({.action = "refund",
         .order = id,
         .adjustment = new_id(),
         .cart = {{dice_.one_of(cart).first, dice_.between(1, 2)}},
         .write_off = dice_.percent(30)});
  }
  // A whole refund has no id of its own, so all who share the order must mean the same by it.
  if (dice_.percent(12)) {
    ask({.action = "refund", .order = id, .write_off = Dice(seed_, "refund " + id).percent(30)});
  }
}

/// Retries under the same id. Half of the time it goes on until the answer is final, and so
/// outlasts any outage. Otherwise it may give up, since a retry would cover for a wrong answer. It
/// also sometimes repeats a call that needed no retry.
Answer Customer::ask(Request request, Manner manner) {
  const bool erratic = manner == Manner::erratic || dice_.percent(10);
  const int persistence = dice_.percent(50) ? 100 : 60;
  while (true) {
    request.timeout = erratic ? dice_.milliseconds(100, 800) : dice_.milliseconds(800, 1500);
    // Short deadlines pass at every stage of a call, the commit included.
    if (erratic && dice_.percent(10)) request.timeout = dice_.milliseconds(1, 30);
    request.timeout *= 1 + setbacks_ / 4;
    Answer answer = send_(request);
    // On an overloaded machine, prompt retries with the same deadlines would starve each other.
    setbacks_ = answer.retryable() ? std::min(setbacks_ + 1, 12) : 0;
    if (setbacks_ > 1)
      std::this_thread::sleep_for(dice_.milliseconds(0, 5 * setbacks_ * setbacks_));
    if (!dice_.percent(answer.retryable() ? persistence : erratic ? 2 : 0)) return answer;
    request.first_attempt = false;
  }
}

// A first attempt can be refused from the cache alone, so this finds stock that the cache hides.
void Customer::clear(const std::string& sku) {
  const std::int64_t limit = catalogue().at(sku).per_buyer;
  const std::string id = new_id();
  Request request{.action = "sell",
                  .order = id,
                  .buyer = id,
                  .cart = {{sku, limit > 0 ? std::min(appetite_, limit) : appetite_}},
                  .timeout = 2s,
                  .first_attempt = true};
  if (is_timed(sku) || (limit > 0 && is_plentiful(sku))) {
    // A sale that has closed, or would take hours at a few units an order, is written off.
    request = {.action = "adjust", .adjustment = id, .cart = {{sku, -appetite_}}, .timeout = 2s};
  }
  const Answer answer = send_(request);
  appetite_ =
      std::clamp<std::int64_t>(answer.applied() ? appetite_ * 2 : appetite_ / 2, 1, 1 << 30);
  if (!answer.applied()) std::this_thread::sleep_for(5ms);
}

}  // namespace faults
