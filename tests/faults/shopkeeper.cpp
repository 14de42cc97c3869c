// A process that sells from the shop's own tables, in its own transactions, behind one Gate.

#include <algorithm>
#include <optional>

#include <stockcas/stock_table.hpp>

#include "faults/actor.hpp"
#include "faults/own_sql.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;

constexpr int clerk_count = 4;
constexpr std::chrono::milliseconds gate_patience{300};

/// One thread of a shopkeeper, with a connection of its own.
class Clerk {
 public:
  Clerk(Actor& actor, stockcas::Gate& gate, int number)
      : actor_(actor),
        gate_(gate),
        name_("gate-" + actor.role.name + "-" + std::to_string(number)),
        dice_(actor.role.seed, name_),
        own_sql_(actor.role.database, Dice(actor.role.seed, name_ + "-sql")) {}

  void visit() {
    if (dice_.percent(12)) return correct_stock();
    Request order{.action = "admit", .order = new_id()};
    if (dice_.percent(70)) order.cart[goods().begin()->first] = dice_.between(1, 3);
    while (order.cart.empty() || dice_.percent(35)) {
      order.cart[dice_.one_of(goods()).first] = dice_.between(1, 3);
    }
    // Repeats of a finished order are common, because only the last units make a replay of one.
    for (bool again = true; again && actor_.on_sale();) {
      order.timeout = dice_.percent(10) ? dice_.milliseconds(1, 30) : dice_.milliseconds(100, 900);
      const Answer answer = check_out(order, true);
      again = dice_.percent(answer.retryable() ? 70 : 25);
      if (answer.retryable()) std::this_thread::sleep_for(dice_.milliseconds(0, 50));
    }
  }

  /// The back office changes a row. The gates hear nothing of it.
  Answer adjust(const std::string& sku, std::int64_t units) {
    const Request request{
        .action = "adjust", .adjustment = new_id(), .cart = {{sku, units}}, .own_sql = true};
    return actor_.call(api::gate, request, [&] { return own_sql_.adjust(gate_books, request); });
  }

  /// One attempt to buy up what is left of `sku`.
  void clear(const std::string& sku) {
    const Request order{
        .action = "admit", .order = new_id(), .cart = {{sku, appetite_}}, .timeout = 1s};
    const bool sold = check_out(order, false).applied();
    appetite_ = std::clamp<std::int64_t>(sold ? appetite_ * 2 : appetite_ / 2, 1, 1 << 30);
    if (!sold) std::this_thread::sleep_for(10ms);
  }

 private:
  std::string new_id() { return name_ + "-" + std::to_string(++ids_); }

  void correct_stock() {
    const std::string& sku = dice_.one_of(goods()).first;
    adjust(sku, dice_.percent(30) ? -dice_.between(1, 5) : dice_.between(1, 24));
    if (!dice_.percent(30)) return;
    const Request request{.action = "refresh", .cart = {{sku, 0}}, .timeout = 500ms};
    actor_.call(api::gate, request,
                [&] { return answer_of(gate_.refresh(sku, {.timeout = request.timeout})); });
  }

  /// The checkout of docs/gate.md. Returns the last answer: the gate's, or the transaction's.
  Answer check_out(const Request& order, bool may_dawdle) {
    stockcas::Admission admission;
    Answer answer = actor_.call(api::gate, order, [&] {
      admission = gate_.admit(lines_of(order.cart), order.order, {.timeout = order.timeout});
      return answer_of(admission, admission.replay(), admission.sku());
    });
    if (!answer.applied() || answer.replay) return answer;

    // A checkout that outlasts the gate's patience has its units offered again.
    if (may_dawdle && dice_.percent(1)) std::this_thread::sleep_for(2 * gate_patience);
    const Request sale{.action = "sell", .order = order.order, .cart = order.cart, .own_sql = true};
    answer = actor_.call(api::gate, sale, [&] { return own_sql_.sell(sale); });
    if (answer.applied()) admission.sold();
    if (answer.reason == "insufficient") admission.sold_out(answer.sku);
    return answer;
  }

  Actor& actor_;
  stockcas::Gate& gate_;
  std::string name_;
  Dice dice_;
  OwnSql own_sql_;
  std::uint64_t ids_ = 0;
  std::int64_t appetite_ = 1;
};

}  // namespace

void keep_shop(Actor& actor) {
  stockcas::InventoryOptions options = actor.role.options(api::gate);
  options.sql.table = gate_books.stock;
  stockcas::Source source;
  const auto inspect = [&] {
    source = sql_source(options.sql, {.table = "shop_orders"});
    if (source.failure) std::rethrow_exception(source.failure);
  };
  while (!attempt(inspect)) continue;
  stockcas::Gate gate({options.cache, source, gate_patience});

  std::atomic<int> visiting{clerk_count};
  in_threads(clerk_count, [&](int number) {
    Clerk clerk(actor, gate, number);
    while (actor.on_sale()) {
      const std::int64_t round = await_tick(visit_period);
      clerk.visit();
      rest_after(Moment(round * visit_period));
    }
    // Each SKU is left to one clerk, whose gate has to find a last delivery by itself.
    const int share = number * shopkeeper_count + actor.role.seat;
    const std::string sku =
        share < std::ssize(goods()) ? std::next(goods().begin(), share)->first : "";
    while (!sku.empty() && !actor.stopping() && !clerk.adjust(sku, 5).applied()) continue;
    if (--visiting == 0) actor.show_clearing_sign();
    while (!sku.empty() && !actor.stopping()) clerk.clear(sku);
  });
}

}  // namespace faults
