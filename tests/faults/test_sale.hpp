#pragma once

// What the checker's tests share.

#include <algorithm>

#include "faults/checker.hpp"

namespace faults {

using namespace std::chrono_literals;

inline const Answer applied{"applied", "none"};
inline const Answer replayed{"applied", "none", true};
inline const Answer in_doubt{"in_doubt", "timed_out"};
inline const Answer timed_out{"not_applied", "timed_out"};
inline const Answer insufficient{"not_applied", "insufficient"};
inline const Answer not_open{"not_applied", "not_open", false, "A"};
inline const Answer closed{"not_applied", "closed", false, "A"};
inline const Answer too_old{"not_applied", "too_old"};
inline const Answer not_live{"not_applied", "not_live"};
inline const Answer not_seeded{"not_applied", "not_seeded"};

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

    // The work that this sale leaves out.
    for (const std::string& work : work_missing(history)) {
      history.tallies[work] = std::max(least_optimistic_commits, least_draws);
    }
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
    history.calls.back().figures = changes;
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

  /// Confirms in the shop's own transaction.
  Call& pay(const std::string& id, const Answer& answer) {
    tables.orders[id].payments += answer.applied();
    return ask({.action = "confirm", .order = id, .own_sql = true}, answer);
  }
  Call& administer(const Request& request, const Answer& answer = applied) {
    history.admin_calls.push_back(ask(request, answer));
    history.calls.pop_back();
    return history.admin_calls.back();
  }
  /// Gives A these hours, counted from the moment at which they are set.
  Call& set_hours(std::chrono::milliseconds opens, std::chrono::milliseconds closes) {
    const Moment set = clock + 1s;
    return administer(
        {.action = "set_rules", .cart = {{"A", 0}}, .hours = {set + opens, set + closes}});
  }
  /// Runs a prune of all that has happened, which takes only this order.
  Call& prune(const std::string& id) {
    Call& call = administer({.action = "prune", .as_of = clock + 1ms});
    OrderRow& order = tables.orders.at(id);
    order.pruned = clock;
    for (const MovementRow& row : tables.movements) order.lost_movements += row.order == id;
    return call;
  }

  [[nodiscard]] Verdict verdict() const {
    Verdict verdict;
    check_inventory(catalogue, history, tables, verdict);
    check_service(history, verdict);
    return verdict;
  }
  [[nodiscard]] bool sound() const { return verdict().broken.empty(); }
  [[nodiscard]] bool breaks(const char* promise) const {
    return verdict().broken.contains(promise);
  }

  Catalogue catalogue{{"A", {.seeded = 5}},
                      {"B", {.seeded = 5, .per_buyer = 2}},
                      {"C", {.seeded = 5}},
                      {"D", {.seeded = 5, .per_buyer = 2}}};
  History history{.database = "postgres"};
  Tables tables{.stock = {{"A", 5}, {"B", 5}, {"C", 5}, {"D", 5}}};
  Moment clock{};
};

}  // namespace faults
