// A process whose customers share one Inventory, and one connection of the shop's own.

#include <mutex>
#include <optional>

#include "faults/actor.hpp"
#include "faults/customer.hpp"
#include "faults/own_sql.hpp"
#include "support/process.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;

Answer send_count(stockcas::Inventory& inventory, const Request& request) {
  std::optional<stockcas::Time> as_of;
  if (request.as_of != Moment::max()) as_of = request.as_of;
  const stockcas::CountResult result = inventory.count(request.adjustment, lines_of(request.cart),
                                                       as_of, {.timeout = request.timeout});
  Answer answer = answer_of(result, result.replay());
  for (const stockcas::CountLine& line : result.lines()) {
    if (line.change != 0) answer.figures[line.sku] = line.change;
  }
  return answer;
}

stockcas::OrderResult send_other(stockcas::Inventory& inventory, const Request& request) {
  const stockcas::CallOptions call{.timeout = request.timeout};
  const std::string& action = request.action;
  const std::string& id = request.adjustment;
  const stockcas::Order order{request.order, lines_of(request.cart), request.buyer,
                              request.first_attempt};
  if (action == "sell") return inventory.sell(order, call);
  if (action == "hold") return inventory.hold(order, request.ttl, call);
  if (action == "amend") return inventory.amend(order.id, id, order.lines, call);
  if (action == "confirm") return inventory.confirm(order.id, call);
  if (action == "confirm_late") return inventory.confirm_late(order.id, call);
  if (action == "extend") return inventory.extend(order.id, request.ttl, call);
  if (action == "cancel") return inventory.cancel(order.id, call);
  if (action == "restock") return inventory.restock(id, order.lines, call);
  if (action == "adjust") return inventory.adjust(id, order.lines, "fault run", call);
  const auto restock = request.write_off ? stockcas::Restock::no : stockcas::Restock::yes;
  if (id.empty()) return inventory.refund(order.id, call, restock);
  return inventory.refund(order.id, id, order.lines, call, restock);
}

class Buyer {
 public:
  explicit Buyer(Actor& actor) : actor_(actor), inventory_(role_.options()) {}

  void run() {
    const std::jthread reporter([this] { report(); });
    in_threads(customer_count_, [this](int number) { shop(number); });
  }

 private:
  /// Most buyers end by being killed, so they report as they go.
  void report() {
    for (std::uint64_t reported = 0; actor_.on_sale();) {
      const std::uint64_t total = inventory_.stats().optimistic_commits;
      if (total > reported) record(tally_line("inventory: optimistic commit", total - reported));
      reported = total;
      std::this_thread::sleep_for(100ms);
    }
  }

  void shop(int number) {
    Customer customer(role_.seed, role_.name + "-" + std::to_string(number),
                      [this](const Request& request) { return call(request); });
    for (int i = number; i < std::ssize(inherited_); i += customer_count_) {
      customer.take_over(inherited_[static_cast<std::size_t>(i)]);
    }
    while (actor_.on_sale()) {
      if (simple_) {
        customer.visit_simply();
      } else {
        customer.visit();
        actor_.sit_out_lull();
      }
    }
    if (--visiting_ == 0) actor_.show_clearing_sign();

    // Each SKU is left to one buyer, so that every buyer has to have recovered.
    const int share = number * buyer_count + role_.seat;
    if (share >= std::ssize(catalogue())) return;
    while (!actor_.stopping()) customer.clear(std::next(catalogue().begin(), share)->first);
  }

  Answer call(const Request& request) {
    if (request.own_sql) return call_own_sql(request);
    return actor_.call(api::inventory, request, [&] {
      if (request.action == "count") return send_count(inventory_, request);
      const stockcas::OrderResult result = send_other(inventory_, request);
      return answer_of(result, result.replay(), result.sku());
    });
  }

  Answer call_own_sql(Request request) {
    request.timeout = {};
    const std::lock_guard lock(own_sql_mutex_);
    return actor_.call(api::inventory, request, [&] {
      if (request.action == "confirm") return own_sql_.pay(request.order, inventory_.confirm_sql());
      return own_sql_.adjust(inventory_books, request);
    });
  }

  Actor& actor_;
  const Role& role_ = actor_.role;
  stockcas::Inventory inventory_;
  const std::vector<Call> inherited_ = parse_history(support::read_file(role_.inheritance())).calls;
  const bool simple_ = role_.seat < simple_buyer_count;
  const int customer_count_ = simple_ ? 8 : 32;  // a small batch is more often all simple
  std::atomic<int> visiting_{customer_count_};
  std::mutex own_sql_mutex_;
  OwnSql own_sql_{role_.database, Dice(role_.seed, role_.name)};
};

}  // namespace

void buy(Actor& actor) {
  std::optional<Buyer> buyer;
  while (!attempt([&] { buyer.emplace(actor); })) continue;
  buyer->run();
}

}  // namespace faults
