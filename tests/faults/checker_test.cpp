// A checker that cannot fail proves nothing: each test breaks a sound run in one way.

#include <doctest/doctest.h>

#include <algorithm>
#include <utility>

#include "faults/test_sale.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;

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
    history.calls.back().figures = {};
  }
  SUBCASE("with an expired hold that was then cancelled") {
    cancel_expired("lapsed", "A");
    ask({.action = "confirm_late", .order = "lapsed"}, {"not_applied", "cancelled"});
  }
  SUBCASE("with a confirm in the shop's transaction, which was slow to finish") {
    hold_slowly();
    pay("slow", applied).end += 5s;
    history.calls.back().timeout = {};
    clock += 5s;
    write("confirm", {.order = "slow"}, {{"A", 0}});
    pay("slow", not_live);
  }
  SUBCASE("with a count that came before a shop's confirm had been written down") {
    hold_slowly();
    const Moment paid = pay("slow", applied).start;
    count("between", {{"A", 0}}, clock + 500ms, {{"A", 0}});
    history.calls.back().figures = {};
    count("surplus", {{"A", 2}}, Moment::max(), {{"A", 2}});
    write("confirm", {.order = "slow"}, {{"A", 0}});
    tables.movements.back().seen = std::exchange(tables.movements.back().created, paid);
    place("sell", "found", {{"A", 2}}, "sold");
  }
  SUBCASE("with a sale within its hours, and refusals on either side") {
    restock({{"A", 1}});
    set_hours(1500ms, 2500ms);
    repeat("late", not_open);
    place("sell", "timely", {{"A", 1}}, "sold");
    repeat("late", closed);
  }
  SUBCASE("with a sale after a closing that is in doubt") {
    restock({{"A", 1}});
    static_cast<Answer&>(set_hours(-2s, -1s)) = in_doubt;
    place("sell", "timely", {{"A", 1}}, "sold");
  }
  SUBCASE("with a repeat of a pruned order") {
    prune("last");
    repeat("last", too_old);
    tables.shown_as_sold["A"] = 6;
  }
  SUBCASE("with a pruned hold that had expired, and so counts as cancelled") {
    prune("lapsed");
    repeat("lapsed", {"not_applied", "cancelled"});
    ask({.action = "cancel", .order = "lapsed"}, replayed);
  }
  SUBCASE("with an event delivered twice") { history.events.push_back(*event("kept", "hold")); }
  SUBCASE("on SQLite, with no optimistic commit") {
    history.database = "sqlite";
    history.tallies.erase("inventory: optimistic commit");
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
  SUBCASE("a count that reports another change") { first_call("stocktake").figures["C"] = -1; }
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
  SUBCASE("never asked for") { write("restock", {.adjustment = "unasked"}, {{"A", 1}}); }
  CHECK(breaks(promise::no_effect));
}

TEST_CASE_FIXTURE(Sale, "an order that exists after a final refusal is found") {
  Call& first = first_call("last");
  SUBCASE("sold, and then sold out") { repeat("last", insufficient); }
  SUBCASE("in doubt, and then closed") {
    static_cast<Answer&>(first) = in_doubt;
    set_hours(-2s, -1s);
    repeat("last", closed);
  }
  SUBCASE("a dead process's, which landed after another had been refused") {
    static_cast<Answer&>(repeat("late", insufficient)) = Answer();
    repeat("late", insufficient).process = "p2";
    restock({{"A", 1}});
    write("sell", {.order = "late"}, {{"A", -1}});
    tables.orders["late"] = {"sold", "", clock};
  }
  SUBCASE("an adjust in doubt, and then refused for good") {
    static_cast<Answer&>(first_call("transfer")) = in_doubt;
    repeat("transfer", insufficient);
  }
  CHECK(breaks(promise::last_word));
}

TEST_CASE_FIXTURE(Sale, "a shop's row that did not commit with its confirm is found") {
  SUBCASE("with no confirm") { ++tables.orders["lapsed"].payments; }
  SUBCASE("beside the library's own confirm") { ++tables.orders["kept"].payments; }
  SUBCASE("twice") {
    hold_slowly();
    pay("slow", applied);
    write("confirm", {.order = "slow"}, {{"A", 0}});
    ++tables.orders["slow"].payments;
  }
  CHECK(breaks(promise::paid_once));
}

TEST_CASE_FIXTURE(Sale, "a sale outside the opening hours is found") {
  restock({{"A", 2}});
  SUBCASE("just before them") { set_hours(1010ms, 1min); }
  SUBCASE("just after them") { set_hours(0s, 990ms); }
  SUBCASE("within hours that have been replaced") {
    set_hours(0s, 1min);
    set_hours(1min, 2min);
  }
  place("hold", "untimely", {{"A", 1}}, "held");
  CHECK(breaks(promise::within_hours));
}

TEST_CASE_FIXTURE(Sale, "a prune that took the wrong rows is found") {
  SUBCASE("of an order that had changed since") { prune("cart").as_of = first_call("cart").end; }
  SUBCASE("of a hold") {
    hold_slowly();
    tables.orders["slow"].state = "held";
    prune("slow");
  }
  SUBCASE("of a part of an order") {
    prune("cart");
    --tables.orders["cart"].lost_movements;
  }
  SUBCASE("of an order that it did not mark") { ++tables.orders["cart"].lost_movements; }
  CHECK(breaks(promise::safe_prune));
}

TEST_CASE_FIXTURE(Sale, "a total that a prune has changed is found") {
  prune("last");
  tables.shown_as_sold["A"] = 2;
  CHECK(breaks(promise::true_figures));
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
  SUBCASE("by a confirm in the shop's transaction") {
    clock += 5s;
    pay("slow", applied);
    write("confirm", {.order = "slow"}, {{"A", 0}});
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
  SUBCASE("of the wrong line") {
    ask({.action = "sell", .order = "x", .cart = {{"A", 1}, {"B", 1}}}, insufficient).sku = "A";
  }
  SUBCASE("while the last unit was in a hold that had run out") {
    place("hold", "slow", {{"A", 1}}, "expired");
    clock += 5s;
    repeat("late", insufficient);
    clock += 1s;
    write("expire", {.order = "slow"}, {{"A", 1}});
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
  CHECK(verdict().excused_answers == 1);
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
  SUBCASE("not open, just after the opening") {
    set_hours(940ms, 1min);
    repeat("late", not_open);
  }
  SUBCASE("closed, with no closing time") { repeat("late", closed); }
  SUBCASE("too old, before any prune") { repeat("cart", too_old); }
  SUBCASE("a count too old, though it is after the cut-off") {
    prune("cart");
    ask({.action = "count", .adjustment = "x", .cart = {{"A", 0}}, .as_of = clock}, too_old);
  }
  SUBCASE("a live hold that the shop could not confirm") {
    hold_slowly();
    pay("slow", not_live);
  }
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
  SUBCASE("no audit finished") { history.tallies.erase("admin: audit"); }
  SUBCASE("no counter drew from a roll") { history.tallies.erase("counter: draw from a roll"); }
  SUBCASE("gates seldom did") { history.tallies["gate: draw from a roll"] = least_draws - 1; }
  SUBCASE("few commits were optimistic") { --history.tallies["inventory: optimistic commit"]; }
  SUBCASE("no adjust was applied") { first_call("transfer").replay = true; }
  CHECK(breaks(promise::progress));
}

}  // namespace
}  // namespace faults
