// A checker that cannot fail proves nothing: each test breaks a sound run in one way.

#include "faults/checker.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <stdexcept>

namespace faults {
namespace {

using namespace std::chrono_literals;

const Answer applied{"applied", "none"};
const Answer replayed{"applied", "none", true};
const Answer in_doubt{"in_doubt", "timed_out"};
const Answer timed_out{"not_applied", "timed_out"};
const Answer insufficient{"not_applied", "insufficient"};

/// A short sale with no flaw. Calls come one a second, and each takes 100 ms.
struct Sale {
  Sale() {
    place("sell", "cart", {{"A", 2}, {"B", 2}}, "sold");
    step({.action = "refund", .order = "cart", .adjustment = "part", .cart = {{"A", 1}}},
         {{"A", 1}});
    place("hold", "kept", {{"A", 1}, {"B", 1}}, "sold");
    step({.action = "confirm", .order = "kept"}, {{"A", 0}, {"B", 0}});
    place("hold", "dropped", {{"A", 1}, {"B", 1}}, "cancelled");
    step({.action = "cancel", .order = "dropped"}, {{"A", 1}, {"B", 1}});
    place("hold", "lapsed", {{"A", 1}}, "expired");
    step({.action = "extend", .order = "lapsed", .ttl = 4s}, {});
    clock += 5s;
    write("expire", {.order = "lapsed"}, {{"A", 1}});
    place("sell", "returned", {{"B", 2}}, "refunded");
    step({.action = "refund", .order = "returned"}, {{"B", 2}});
    step({.action = "restock", .adjustment = "more", .cart = {{"A", 1}}}, {{"A", 1}});
    place("sell", "last", {{"A", 4}, {"B", 2}}, "sold");
    ask({.action = "sell", .order = "late", .cart = {{"A", 1}}}, insufficient);
  }

  Call& ask(Request request, const Answer& answer) {
    clock += 1s;
    request.timeout = 200ms;
    return history.calls.emplace_back(Call{request, answer, "p1", clock - 50ms, clock + 50ms});
  }

  void write(const std::string& kind, const Request& request, const Cart& deltas) {
    for (const auto& [sku, delta] : deltas) {
      tables.movements.push_back(
          {sku, kind, request.order, request.adjustment, delta, tables.stock[sku] += delta, clock});
    }
  }

  void step(const Request& request, const Cart& deltas) {
    ask(request, applied);
    write(request.action, request, deltas);
  }

  /// Each order has a buyer of its own name.
  void place(const std::string& action, const std::string& id, const Cart& cart,
             const std::string& end) {
    const Request request{.action = action, .order = id, .buyer = id, .cart = cart, .ttl = 2s};
    Cart deltas;
    for (const auto& [sku, units] : cart) deltas[sku] = -units;
    step(request, deltas);
    tables.orders[id] = {end, id, clock};
  }

  Call& first_call(const std::string& id) {
    return *std::ranges::find(history.calls, id, &Call::order);
  }
  Call& repeat(const std::string& id, const Answer& answer) { return ask(first_call(id), answer); }
  void set_buyer(const std::string& id, const std::string& buyer) {
    first_call(id).buyer = tables.orders.at(id).buyer = buyer;
  }
  void lose(const std::string& kind, const std::string& id, const std::string& sku) {
    std::erase_if(tables.movements, [&](const MovementRow& row) {
      return row.kind == kind && row.order == id && row.sku == sku;
    });
  }

  [[nodiscard]] bool sound() const { return check(catalogue, history, tables).broken.empty(); }
  [[nodiscard]] bool breaks(const char* promise) const {
    return check(catalogue, history, tables).broken.contains(promise);
  }

  Catalogue catalogue{{"A", {.seeded = 5}}, {"B", {.seeded = 5, .per_buyer = 2}}};
  History history{.chores = {{"seed", 1}, {"audit", 1}}};
  Tables tables{.stock = {{"A", 5}, {"B", 5}}};
  Moment clock{};
};

TEST_CASE_FIXTURE(Sale, "a sound run passes") {
  SUBCASE("as it is") {}
  SUBCASE("with a replay") { repeat("cart", replayed); }
  SUBCASE("with a doubt that landed") { static_cast<Answer&>(first_call("last")) = in_doubt; }
  SUBCASE("with a doubt that did not") { repeat("late", in_doubt); }
  SUBCASE("with an allowance that a refund gave back") { set_buyer("last", "returned"); }
  SUBCASE("with a call that was late while its process was frozen") {
    Call& call = repeat("late", timed_out);
    call.end += 3s;
    history.pauses["p1"] = {{call.start, call.end}};
  }
  CHECK(sound());
}

TEST_CASE_FIXTURE(Sale, "negative stock is found") {
  place("sell", "extra", {{"A", 1}}, "sold");
  SUBCASE("at the end") {}
  SUBCASE("though a restock made up for it") {
    step({.action = "restock", .adjustment = "cover", .cart = {{"A", 1}}}, {{"A", 1}});
  }
  CHECK(breaks(promise::never_negative));
}

TEST_CASE_FIXTURE(Sale, "units that come from nowhere, or vanish, are found") {
  SUBCASE("in the stock") { ++tables.stock["A"]; }
  SUBCASE("in a balance") { ++tables.movements[3].balance; }
  SUBCASE("by a second seed") { write("seed", {}, {{"A", 5}}); }
  SUBCASE("by a state with no movement") { tables.orders["cart"].state = "refunded"; }
  SUBCASE("by a hold released twice") { write("expire", {.order = "dropped"}, {{"A", 1}}); }
  SUBCASE("by a refund of too many") {
    step({.action = "refund", .order = "cart", .adjustment = "x", .cart = {{"A", 2}}}, {{"A", 2}});
  }
  CHECK(breaks(promise::conserved));
}

TEST_CASE_FIXTURE(Sale, "an applied answer that is not in SQL exactly once is found") {
  SUBCASE("a lost sale") { repeat("late", applied); }
  SUBCASE("a replay of nothing") { repeat("late", replayed); }
  SUBCASE("a lost refund") { ask({.action = "refund", .order = "last"}, applied); }
  SUBCASE("a restock written twice") { write("restock", {.adjustment = "more"}, {{"A", 1}}); }
  SUBCASE("two winners") { history.calls.push_back(first_call("cart")); }
  SUBCASE("an order that stands after its cancel") { repeat("dropped", replayed); }
  CHECK(breaks(promise::applied_once));
}

TEST_CASE_FIXTURE(Sale, "a write that the answers deny is found") {
  Answer& answer = first_call("last");
  SUBCASE("refused") { answer = insufficient; }
  SUBCASE("timed out, and then replayed") {
    answer = timed_out;
    repeat("last", replayed);
  }
  SUBCASE("in doubt, and then refused for good") {
    answer = in_doubt;
    repeat("last", insufficient);
  }
  SUBCASE("never asked for") { write("restock", {.adjustment = "unasked"}, {{"A", 1}}); }
  CHECK(breaks(promise::no_effect));
}

TEST_CASE_FIXTURE(Sale, "a partial cart is found") {
  SUBCASE("when sold") { lose("sell", "last", "B"); }
  SUBCASE("when confirmed") { lose("confirm", "kept", "B"); }
  SUBCASE("when cancelled") { lose("cancel", "dropped", "B"); }
  CHECK(breaks(promise::whole_carts));
}

TEST_CASE_FIXTURE(Sale, "a buyer over the limit is found") {
  SUBCASE("at the end") { set_buyer("last", "cart"); }
  SUBCASE("though a refund came later") { set_buyer("returned", "kept"); }
  SUBCASE("by a hold") { set_buyer("dropped", "cart"); }
  CHECK(breaks(promise::within_limit));
}

TEST_CASE_FIXTURE(Sale, "a hold that expired early is found") {
  first_call("lapsed").ttl = 1min;
  CHECK(breaks(promise::holds_last));
}

TEST_CASE_FIXTURE(Sale, "a false reason is found") {
  SUBCASE("sold out, with stock on the shelf") {
    step({.action = "restock", .adjustment = "plenty", .cart = {{"A", 9}}}, {{"A", 9}});
    clock += 1min;
    repeat("late", insufficient);
  }
  SUBCASE("a limit that the SKU does not have") { repeat("late", {"not_applied", "over_limit"}); }
  SUBCASE("no such order") {
    ask({.action = "refund", .order = "last"}, {"not_applied", "unknown_order"});
  }
  SUBCASE("not sold") { ask({.action = "refund", .order = "kept"}, {"not_applied", "not_sold"}); }
  SUBCASE("an end that never came") { repeat("cart", {"not_applied", "expired", true}); }
  SUBCASE("a conflict with itself") { repeat("cart", {"not_applied", "id_conflict"}); }
  SUBCASE("an outage blamed on the set-up") { repeat("late", {"not_applied", "misconfigured"}); }
  CHECK(breaks(promise::true_reasons));
}

TEST_CASE_FIXTURE(Sale, "a late answer is found") {
  Call& call = repeat("late", timed_out);
  SUBCASE("just past the margin") { call.end = call.start + call.timeout + deadline_margin + 1ms; }
  SUBCASE("that never came") { call.end = Moment::max(); }
  SUBCASE("that a pause, noted twice, explains only in part") {
    call.end += 2s;
    history.pauses["p1"].assign(2, {call.end - 1s, call.end});
  }
  CHECK(breaks(promise::on_time));
}

TEST_CASE_FIXTURE(Sale, "stock that could not be sold is found") {
  SUBCASE("available") { step({.action = "refund", .order = "last"}, {{"A", 4}, {"B", 2}}); }
  SUBCASE("held") { tables.orders["kept"].state = "held"; }
  CHECK(breaks(promise::sells_out));
}

TEST_CASE_FIXTURE(Sale, "a run in which little succeeded fails") {
  SUBCASE("most calls were refused") {
    for (int i = 0; i < 100; ++i) repeat("late", timed_out);
  }
  SUBCASE("nothing worked until the faults ended") { history.faults_ended = {}; }
  SUBCASE("no audit finished") { history.chores.erase("audit"); }
  CHECK(breaks(promise::progress));
}

TEST_CASE("a history is read back, with a killed process's open call in doubt") {
  const Request request{"hold", "o", "", "ann", {{"A B", 2}, {"C", 1}}, 5ms, 7ms, true};
  const History history =
      parse_history(call_line("p1", 1, request) + call_line("p1", 2, request) +
                    answer_line("p1", 1, replayed, Moment(1s), Moment(2s)) + killed_line("p1"));
  const Call& answered = history.calls.at(0);
  CHECK((answered.cart == request.cart && answered.timeout == 7ms && answered.first_attempt));
  CHECK((answered.applied() && answered.replay && answered.end == Moment(2s)));
  CHECK((history.calls.at(1).effect == "in_doubt" && history.calls.at(1).end <= now()));
  CHECK_THROWS_AS(parse_history("nonsense\n"), std::runtime_error);
}

}  // namespace
}  // namespace faults
