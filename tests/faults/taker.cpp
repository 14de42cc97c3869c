// A process that uses a Counter on its own. A few times a second, all such processes rush for a new
// SKU until it is sold out. So they race, and most cells live and end between two losses of keys.

#include "faults/actor.hpp"
#include "faults/dice.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;

constexpr int rusher_count = 3;
constexpr std::chrono::milliseconds rush_period{400};

/// One thread of a taker.
class Rusher {
 public:
  Rusher(Actor& actor, stockcas::Counter& counter, int number)
      : actor_(actor),
        counter_(counter),
        name_(actor.role.name + "-" + std::to_string(number)),
        dice_(actor.role.seed, name_) {}

  void rush(std::int64_t round) {
    turn_to(round);
    const int stock = Dice(actor_.role.seed, sku_).between(1, 120);
    for (bool missing = true; actor_.on_sale();) {
      if (missing) ask("load", stock);
      if (dice_.percent(2)) ask("restock", dice_.between(1, 10));
      if (dice_.percent(5)) ask("peek", 0);
      const int units = dice_.percent(70) ? 1 : dice_.between(2, 5);
      const Answer answer = ask("take", units);
      for (int chance = 15; answer.applied() && dice_.percent(chance); chance = 25) {
        ask("put_back", units);
      }
      if (answer.reason == "insufficient" && units == 1) return;
      if (answer.retryable() && tick(rush_period) > round) return;
      if (answer.retryable()) std::this_thread::sleep_for(dice_.milliseconds(0, 40));
      missing = answer.reason == "not_seeded";
    }
  }

  /// Takes what the round has left.
  void drain(std::int64_t round) {
    turn_to(round);
    while (!actor_.stopping()) {
      const Answer answer = ask("take", 1);
      if (!answer.applied() && !answer.retryable()) return;
    }
  }

 private:
  void turn_to(std::int64_t round) { sku_ = "PLACES-" + std::to_string(round); }

  /// A put-back is of the last take.
  Answer ask(const std::string& action, std::int64_t units) {
    if (action != "put_back") ++ids_;
    const Request request{
        .action = action,
        .order = name_ + "-" + std::to_string(ids_),
        .cart = {{sku_, units}},
        .timeout = dice_.percent(3) ? dice_.milliseconds(1, 10) : dice_.milliseconds(200, 800)};
    return actor_.call(api::counter, request,
                       [&] { return send(action, units, {.timeout = request.timeout}); });
  }

  Answer send(const std::string& action, std::int64_t units, stockcas::CallOptions call) {
    if (action == "load") return answer_of(counter_.load(sku_, units, call));
    if (action == "restock") return answer_of(counter_.restock(sku_, units, call));
    if (action == "put_back") return answer_of(counter_.put_back(taken_.receipt(), call));
    if (action == "take") return answer_of(taken_ = counter_.take(sku_, units, call));
    const stockcas::StockResult found = counter_.peek(sku_, call);
    Answer answer = answer_of(found);
    answer.figures[sku_] = found.available().value_or(-1);
    return answer;
  }

  Actor& actor_;
  stockcas::Counter& counter_;
  std::string name_;
  Dice dice_;
  std::string sku_;
  std::uint64_t ids_ = 0;
  stockcas::TakeResult taken_;
};

}  // namespace

void take_places(Actor& actor) {
  stockcas::Counter counter(actor.role.options(api::counter).cache);
  in_threads(rusher_count, [&](int number) {
    Rusher rusher(actor, counter, number);
    while (actor.on_sale()) {
      const std::int64_t round = await_tick(rush_period);
      rusher.rush(round);
      rest_after(Moment(round * rush_period));
    }

    // Each round since the run began is left to one thread.
    const int share = number * taker_count + actor.role.seat;
    const std::int64_t last = tick(rush_period);
    for (auto round = tick(rush_period, actor.role.began) + share; round <= last;
         round += rusher_count * taker_count) {
      rusher.drain(round);
    }
  });
  actor.show_clearing_sign();
  while (!actor.stopping()) std::this_thread::sleep_for(heartbeat);
}

}  // namespace faults
