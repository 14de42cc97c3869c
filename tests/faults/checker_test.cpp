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
    extend("lapsed", 4s);
    clock += 5s;
    write("expire", {.order = "lapsed"}, {{"A", 1}});
    place("sell", "returned", {{"B", 2}}, "refunded");
    step({.action = "refund", .order = "returned"}, {{"B", 2}});
    step({.action = "restock", .adjustment = "more", .cart = {{"A", 1}}}, {{"A", 1}});
    place("sell", "last", {{"A", 4}, {"B", 2}}, "sold");
    ask({.action = "sell", .order = "late", .cart = {{"A", 1}}}, insufficient);

    // C and D go through the edits and corrections.
    place("hold", "edited", {{"C", 2}}, "sold");
    step({.action = "amend", .order = "edited", .adjustment = "edit", .cart = {{"D", 2}}},
         {{"C", 2}, {"D", -2}});
    clock += 5s;
    write("expire", {.order = "edited"}, {{"D", 2}});
    step({.action = "confirm_late", .order = "edited"}, {{"D", -2}});
    place("sell", "broken", {{"C", 1}}, "refunded");
    const Request refund{.action = "refund", .order = "broken", .write_off = true};
    step(refund, {{"C", 1}});
    write("write_off", refund, {{"C", -1}});
    const Cart transfer{{"C", 2}, {"D", -2}};
    step({.action = "adjust", .adjustment = "transfer", .cart = transfer}, transfer);
    // The books have 6 on hand, one of them held, and the count finds 4. Two sell before it
    // arrives.
    place("hold", "counted", {{"C", 1}}, "sold");
    const Moment counted = clock;
    step({.action = "confirm", .order = "counted"}, {{"C", 0}});
    place("sell", "since", {{"C", 2}}, "sold");
    count("stocktake", {{"C", 4}}, counted, {{"C", -2}});
    place("sell", "rest", {{"C", 1}, {"D", 1}}, "sold");
  }

  Call& ask(Request request, const Answer& answer) {
    clock += 1s;
    request.timeout = 200ms;
    return history.calls.emplace_back(Call{request, answer, "p1", clock - 50ms, clock + 50ms});
  }

  /// Writes the movements, and delivers the event that goes with them.
  void write(const std::string& kind, const Request& request, const Cart& deltas) {
    for (const auto& [sku, delta] : deltas) {
      tables.movements.push_back(
          {sku, kind, request.order, request.adjustment, delta, tables.stock[sku] += delta, clock});
    }
    if (request.order.empty() || kind == "write_off") return;
    const std::map<std::string, std::string> states{{"hold", "held"},
                                                    {"amend", "held"},
                                                    {"extend", "held"},
                                                    {"expire", "expired"},
                                                    {"cancel", "cancelled"}};
    std::string state = states.contains(kind) ? states.at(kind) : "sold";
    if (kind == "refund" && request.adjustment.empty()) state = "refunded";
    history.events.push_back({std::ssize(history.events), request.order,
                              kind == "confirm_late" ? "confirm" : kind, state, request.order,
                              clock});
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

  void extend(const std::string& id, std::chrono::milliseconds ttl) {
    step({.action = "extend", .order = id, .ttl = ttl}, {});
  }
  void restock(const Cart& cart) {
    step({.action = "restock", .adjustment = "supply", .cart = cart}, cart);
  }
  void count(const std::string& id, const Cart& cart, Moment as_of, const Cart& changes) {
    step({.action = "count", .adjustment = id, .cart = cart, .as_of = as_of}, changes);
    history.calls.back().changes = changes;
  }
  /// This leaves a movement of no units, and no event.
  void cancel_expired(const std::string& id, const std::string& sku) {
    ask({.action = "cancel", .order = id}, replayed);
    write("cancel", {.order = id}, {{sku, 0}});
    history.events.pop_back();
  }
  /// Restocks one unit of A, and holds it for two seconds as the order "slow".
  void hold_slowly() {
    restock({{"A", 1}});
    place("hold", "slow", {{"A", 1}}, "sold");
  }

  Call& first_call(const std::string& id) {
    return *std::ranges::find_if(history.calls,
                                 [&](const Call& call) { return subject(call) == id; });
  }
  Call& repeat(const std::string& id, const Answer& answer) { return ask(first_call(id), answer); }
  void set_buyer(const std::string& id, const std::string& buyer) {
    first_call(id).buyer = tables.orders.at(id).buyer = buyer;
    for (Event& event : history.events) {
      if (event.order == id) event.buyer = buyer;
    }
  }
  std::vector<Event>::iterator event(const std::string& id, const std::string& change) {
    return std::ranges::find_if(history.events, [&](const Event& event) {
      return event.order == id && event.change == change;
    });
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

  Catalogue catalogue{{"A", {.seeded = 5}},
                      {"B", {.seeded = 5, .per_buyer = 2}},
                      {"C", {.seeded = 5}},
                      {"D", {.seeded = 5, .per_buyer = 2}}};
  History history{.database = "postgres",
                  .tallies = {{"seed", 1},
                              {"audit", 1},
                              {"acknowledge", 1},
                              {"optimistic commit", least_optimistic_commits}}};
  Tables tables{.stock = {{"A", 5}, {"B", 5}, {"C", 5}, {"D", 5}}};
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
  SUBCASE("with a doubt that landed after its call had ended") {
    Call& call = first_call("last");
    static_cast<Answer&>(call) = in_doubt;
    call.end = call.start + 1ms;
  }
  SUBCASE("with a slow confirm of an extended hold") {
    hold_slowly();
    extend("slow", 1min);
    clock += 50s;
    step({.action = "confirm", .order = "slow"}, {{"A", 0}});
  }
  SUBCASE("with a confirm_late of a hold that has run out, but was not released") {
    hold_slowly();
    clock += 50s;
    ask({.action = "confirm_late", .order = "slow"}, applied);
    write("confirm", {.order = "slow"}, {{"A", 0}});
  }
  SUBCASE("with a first attempt that was refused just after a restock") {
    restock({{"A", 1}});
    clock -= 700ms;
    repeat("late", insufficient).first_attempt = true;
    place("sell", "next", {{"A", 1}}, "sold");
  }
  SUBCASE("with a count that could not take its shortfall") {
    count("none", {{"C", 0}}, clock - 1s, {{"C", 0}});
    history.calls.back().changes = {};
  }
  SUBCASE("with an expired hold that was then cancelled") {
    cancel_expired("lapsed", "A");
    ask({.action = "confirm_late", .order = "lapsed"}, {"not_applied", "cancelled"});
  }
  SUBCASE("with an event delivered twice") { history.events.push_back(*event("kept", "hold")); }
  SUBCASE("on SQLite, with no optimistic commit") {
    history.database = "sqlite";
    history.tallies.erase("optimistic commit");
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
  SUBCASE("by a write-off of other units than were refunded") {
    write("write_off", {.order = "returned"}, {{"B", -1}});
    restock({{"B", 1}});
  }
  SUBCASE("by a confirm_late of a cancelled hold") {
    restock({{"A", 1}, {"B", 1}});
    step({.action = "confirm_late", .order = "dropped"}, {{"A", -1}, {"B", -1}});
    tables.orders["dropped"].state = "sold";
  }
  SUBCASE("by a confirm_late of a hold that expired and was then cancelled") {
    restock({{"A", 1}});
    cancel_expired("lapsed", "A");
    step({.action = "confirm_late", .order = "lapsed"}, {{"A", -1}});
    tables.orders["lapsed"].state = "sold";
  }
  SUBCASE("by a confirm of a released hold, which takes no units") {
    step({.action = "confirm", .order = "lapsed"}, {{"A", 0}});
    tables.orders["lapsed"].state = "sold";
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
  SUBCASE("a lost amend") {
    ask({.action = "amend", .order = "lapsed", .adjustment = "x", .cart = {{"A", 2}}}, applied);
  }
  SUBCASE("a lost confirm_late") { ask({.action = "confirm_late", .order = "lapsed"}, replayed); }
  SUBCASE("a count that reports another change") { first_call("stocktake").changes["C"] = -1; }
  SUBCASE("a lost cancel of an expired hold") {
    ask({.action = "cancel", .order = "lapsed"}, replayed);
  }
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
  SUBCASE("an adjust in doubt, and then refused for good") {
    static_cast<Answer&>(first_call("transfer")) = in_doubt;
    repeat("transfer", insufficient);
  }
  SUBCASE("never asked for") { write("restock", {.adjustment = "unasked"}, {{"A", 1}}); }
  CHECK(breaks(promise::no_effect));
}

TEST_CASE_FIXTURE(Sale, "a partial cart is found") {
  SUBCASE("when sold") { lose("sell", "last", "B"); }
  SUBCASE("when confirmed") { lose("confirm", "kept", "B"); }
  SUBCASE("when cancelled") { lose("cancel", "dropped", "B"); }
  SUBCASE("when amended") { lose("amend", "edited", "C"); }
  SUBCASE("when transferred") { lose("adjust", "", "D"); }
  SUBCASE("when a refund restocks against its caller's wish") { lose("write_off", "broken", "C"); }
  SUBCASE("when confirmed late") {
    restock({{"A", 2}});
    step({.action = "confirm_late", .order = "lapsed"}, {{"A", -2}});
  }
  CHECK(breaks(promise::whole_carts));
}

TEST_CASE_FIXTURE(Sale, "a buyer over the limit is found") {
  SUBCASE("at the end") { set_buyer("last", "cart"); }
  SUBCASE("though a refund came later") { set_buyer("returned", "kept"); }
  SUBCASE("by a hold") { set_buyer("dropped", "cart"); }
  SUBCASE("by an amend") {
    restock({{"B", 3}});
    place("hold", "grown", {{"B", 2}}, "held");
    step({.action = "amend", .order = "grown", .adjustment = "x", .cart = {{"B", 3}}}, {{"B", -1}});
  }
  SUBCASE("by a confirm_late") {
    restock({{"B", 4}});
    place("hold", "slow", {{"B", 2}}, "sold");
    clock += 5s;
    place("sell", "instead", {{"B", 2}}, "sold");
    set_buyer("instead", "slow");
    ask({.action = "confirm_late", .order = "slow"}, applied);
    write("confirm", {.order = "slow"}, {{"B", 0}});
  }
  CHECK(breaks(promise::within_limit));
}

TEST_CASE_FIXTURE(Sale, "a hold that expired early is found") {
  first_call("lapsed").ttl = 1min;
  CHECK(breaks(promise::holds_last));
}

TEST_CASE_FIXTURE(Sale, "a hold that was used after it ran out is found") {
  hold_slowly();
  const Request confirm{.action = "confirm", .order = "slow"};
  SUBCASE("by a confirm") {
    clock += 1s + 10ms;
    step(confirm, {{"A", 0}});
  }
  SUBCASE("by a confirm after its extension too") {
    extend("slow", 5s);
    clock += 5s;
    step(confirm, {{"A", 0}});
  }
  SUBCASE("by a confirm, though a confirm_late was in doubt") {
    clock += 5s;
    ask({.action = "confirm_late", .order = "slow"}, in_doubt);
    step(confirm, {{"A", 0}});
  }
  SUBCASE("by an amend") {
    clock += 5s;
    step({.action = "amend", .order = "slow", .adjustment = "x", .cart = {{"A", 1}}}, {{"A", 0}});
  }
  CHECK(breaks(promise::holds_end));
}

TEST_CASE_FIXTURE(Sale, "a count that made the wrong correction is found") {
  SUBCASE("by reviving later sales") { count("wrong", {{"C", 1}}, clock - 1s, {{"C", 1}}); }
  SUBCASE("by correcting one moment twice") {
    restock({{"C", 2}});
    count("again", {{"C", 4}}, first_call("stocktake").as_of, {{"C", -2}});
  }
  SUBCASE("by overruling a later count") {
    count("older", {{"C", 9}}, first_call("stocktake").as_of - 1ms, {{"C", 5}});
  }
  SUBCASE("by leaving held units out") {
    hold_slowly();
    count("wrong", {{"A", 1}}, Moment::max(), {{"A", 1}});
  }
  SUBCASE("to a SKU that it did not name") { count("stray", {{"C", 0}}, clock, {{"A", 1}}); }
  CHECK(breaks(promise::true_counts));
}

TEST_CASE_FIXTURE(Sale, "a false sold out is found") {
  restock({{"A", 1}});
  SUBCASE("just after the restock was answered") {
    clock -= 890ms;
    repeat("late", insufficient);
  }
  SUBCASE("for a first attempt, over a quarter of a second later") {
    clock -= 640ms;
    repeat("late", insufficient).first_attempt = true;
  }
  SUBCASE("after a restock in doubt, which a later transaction shows to have landed") {
    static_cast<Answer&>(first_call("supply")) = in_doubt;
    step({.action = "restock", .adjustment = "next", .cart = {{"A", 1}}}, {{"A", 1}});
    static_cast<Answer&>(first_call("next")) = in_doubt;
    repeat("late", insufficient);
  }
  SUBCASE("for a confirm_late") {
    ask({.action = "confirm_late", .order = "lapsed"}, insufficient);
  }
  SUBCASE("for an adjust") {
    ask({.action = "adjust", .adjustment = "x", .cart = {{"A", -1}, {"B", 1}}}, insufficient);
  }
  CHECK(breaks(promise::true_sold_out));
}

TEST_CASE_FIXTURE(Sale, "sold out is excused only while the primary shows commits that get lost") {
  restock({{"A", 1}});
  const Moment asked = repeat("late", insufficient).start;
  history.lost_commits = {{asked - 2s, asked - 1ms}};
  CHECK(breaks(promise::true_sold_out));
  history.lost_commits = {{asked - 2s, asked + 1ms}};
  CHECK(!breaks(promise::true_sold_out));
  CHECK(check(catalogue, history, tables).excused_refusals == 1);
}

TEST_CASE_FIXTURE(Sale, "a missed event is found") {
  SUBCASE("of a sale") { history.events.erase(event("last", "sell")); }
  SUBCASE("of an expiry") { history.events.erase(event("edited", "expire")); }
  SUBCASE("of an extend") { history.events.erase(event("lapsed", "extend")); }
  SUBCASE("of a cancel that came before its order") {
    ask({.action = "cancel", .order = "early"}, applied);
    tables.orders["early"] = {"cancelled", "", clock};
  }
  CHECK(breaks(promise::no_event_missed));
}

TEST_CASE_FIXTURE(Sale, "a false event is found") {
  SUBCASE("of no order") { write("sell", {.order = "late"}, {}); }
  SUBCASE("of a change that was not made") { write("refund", {.order = "last"}, {}); }
  SUBCASE("of an extend that nobody asked for") { write("extend", {.order = "kept"}, {}); }
  SUBCASE("with the wrong state") { event("cart", "refund")->state = "refunded"; }
  SUBCASE("with the wrong buyer") { event("cart", "sell")->buyer = "other"; }
  SUBCASE("with another's id") { event("last", "sell")->id = event("cart", "sell")->id; }
  CHECK(breaks(promise::true_events));
}

TEST_CASE_FIXTURE(Sale, "events out of order are found") {
  Event& hold = *event("kept", "hold");
  Event& confirm = *event("kept", "confirm");
  SUBCASE("by their ids") { std::swap(hold.id, confirm.id); }
  SUBCASE("by their delivery") {
    std::swap(hold, confirm);
    std::swap(hold.id, confirm.id);
  }
  SUBCASE("by an extend after the end") { write("extend", {.order = "lapsed"}, {}); }
  CHECK(breaks(promise::events_in_order));
}

TEST_CASE_FIXTURE(Sale, "a false reason is found") {
  SUBCASE("a limit that the SKU does not have") { repeat("late", {"not_applied", "over_limit"}); }
  SUBCASE("no such order") {
    ask({.action = "refund", .order = "last"}, {"not_applied", "unknown_order"});
  }
  SUBCASE("not sold") { ask({.action = "refund", .order = "kept"}, {"not_applied", "not_sold"}); }
  SUBCASE("an end that never came") { repeat("cart", {"not_applied", "expired", true}); }
  SUBCASE("a cancel that never came") {
    ask({.action = "confirm_late", .order = "lapsed"}, {"not_applied", "cancelled"});
  }
  SUBCASE("too late for confirm_late") {
    ask({.action = "confirm_late", .order = "lapsed"}, {"not_applied", "expired"});
  }
  SUBCASE("a conflict with itself") { repeat("cart", {"not_applied", "id_conflict"}); }
  SUBCASE("an outage blamed on the set-up") { repeat("late", {"not_applied", "misconfigured"}); }
  CHECK(breaks(promise::true_reasons));
}

TEST_CASE_FIXTURE(Sale, "a late answer is found") {
  Call& call = repeat("late", timed_out);
  SUBCASE("just past the margin") { call.end = call.start + call.timeout + deadline_margin + 1ms; }
  SUBCASE("that never came") { call.end = Moment::max(); }
  SUBCASE("that a pause explains only in part") {
    call.end += 2s;
    history.pauses["p1"] = {{call.end - 1s, call.end + 1min}};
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
    for (int i = 0; i < 200; ++i) repeat("late", insufficient);
  }
  SUBCASE("nothing worked until the faults ended") { history.faults_ended = {}; }
  SUBCASE("no audit finished") { history.tallies.erase("audit"); }
  SUBCASE("few commits were optimistic") { --history.tallies["optimistic commit"]; }
  SUBCASE("no adjust was applied") { first_call("transfer").replay = true; }
  CHECK(breaks(promise::progress));
}

TEST_CASE("a history is read back, with a killed process's open call in doubt") {
  const Request request{"hold", "o", "", "ann", {{"A B", -2}, {"C", 1}}, 5ms, 7ms, true};
  const Event event{7, "o", "cancel", "cancelled", "", Moment(1s)};
  const History history = parse_history(call_line("p1", 1, request) + call_line("p1", 2, request) +
                                        answer_line("p1", 1, replayed, {Moment(1s), Moment(2s)}) +
                                        event_line(event) + killed_line("p1", Moment(3s)));
  const Call& answered = history.calls.at(0);
  CHECK((answered.cart == request.cart && answered.timeout == 7ms && answered.first_attempt));
  CHECK(answered.as_of == Moment::max());
  CHECK((answered.applied() && answered.replay && answered.end == Moment(2s)));
  CHECK((history.calls.at(1).effect == "in_doubt" && history.calls.at(1).end == Moment(3s)));
  CHECK(history.events == std::vector{event});
  CHECK_THROWS_AS(parse_history("nonsense\n"), std::runtime_error);
}

TEST_CASE("a gap in a process's heartbeats is a pause, and so is one before its death") {
  const Moment start(1s);
  const History history =
      parse_history(heartbeat_line("p1", start) + heartbeat_line("p1", start + heartbeat) +
                    heartbeat_line("p1", start + 2s) + killed_line("p1", start + 5s));
  const std::vector<Interval>& pauses = history.pauses.at("p1");
  REQUIRE(pauses.size() == 2);
  CHECK((pauses[0].start == start + 2 * heartbeat && pauses[0].end == start + 2s));
  CHECK(pauses[1].end == start + 5s);
}

}  // namespace
}  // namespace faults
