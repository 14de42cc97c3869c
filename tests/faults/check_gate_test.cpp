#include <doctest/doctest.h>

#include "faults/test_sale.hpp"

namespace faults {
namespace {

/// A short sale through a gate, with no flaw. Calls come one a second, and each takes 100 ms.
struct GatedSale {
  GatedSale() {
    buy("first", 2);
    admit("late", insufficient);
    admit("first", replayed);
  }

  Call& ask(const Request& request, const Answer& answer) {
    clock += 1s;
    return history.gate_calls.emplace_back(Call{request, answer, "p1", clock - 50ms, clock + 50ms});
  }
  Call& admit(const std::string& id, const Answer& answer) {
    return ask({.action = "admit", .order = id, .cart = {{"A", 1}}}, answer);
  }
  Call& buy(const std::string& id, std::int64_t units) {
    admit(id, applied);
    Call& sale =
        ask({.action = "sell", .order = id, .cart = {{"A", units}}, .own_sql = true}, applied);
    tables.movements.push_back({"A", "sell", id, "", -units, tables.stock["A"] -= units, clock});
    tables.orders[id] = {"sold", "", clock};
    return sale;
  }
  void deliver_one() {
    ask({.action = "adjust", .adjustment = "van", .cart = {{"A", 1}}, .own_sql = true}, applied);
    tables.movements.push_back({"A", "adjust", "", "van", 1, ++tables.stock["A"], clock});
  }

  [[nodiscard]] auto broken() const {
    Verdict verdict;
    check_gate({{"A", {.seeded = 2}}}, history, tables, verdict);
    return verdict.broken;
  }

  History history;
  Tables tables{.stock = {{"A", 2}}};
  Moment clock{};
};

TEST_CASE_FIXTURE(GatedSale, "a sound sale through a gate passes") {
  SUBCASE("as it is") {}
  SUBCASE("with a refusal just after a delivery") {
    deliver_one();
    clock -= 700ms;
    admit("late", insufficient);
    buy("next", 1);
  }
  SUBCASE("with a refused order that was placed once there was stock") {
    deliver_one();
    buy("late", 1);
  }
  SUBCASE("with a replay of a commit that a promotion then lost") {
    const Call& call = admit("lost", replayed);
    history.lost_commits = {{call.start, call.end}};
  }
  CHECK(broken().empty());
}

TEST_CASE_FIXTURE(GatedSale, "a gate that says sold out long after a delivery is found") {
  deliver_one();
  clock -= 640ms;
  admit("late", insufficient);
  CHECK(broken().contains(promise::true_sold_out));
}

TEST_CASE_FIXTURE(GatedSale, "a gate that refuses an order that exists is found") {
  deliver_one();
  Answer& sale = buy("last", 1);
  SUBCASE("whose commit was answered") {}
  SUBCASE("whose commit was in doubt") { sale = in_doubt; }
  admit("last", insufficient);
  CHECK(broken().contains(promise::last_word));
}

TEST_CASE_FIXTURE(GatedSale, "a gate's replay of no order is found") {
  admit("late", replayed);
  SUBCASE("that never came") {}
  SUBCASE("that came only later") {
    deliver_one();
    buy("late", 1);
  }
  CHECK(broken().contains(promise::true_replays));
}

TEST_CASE_FIXTURE(GatedSale, "a gate's false reason is found") {
  SUBCASE("no such SKU") { admit("late", not_seeded); }
  SUBCASE("a doubt") { admit("late", in_doubt); }
  CHECK(broken().contains(promise::true_reasons));
}

TEST_CASE_FIXTURE(GatedSale, "a unit that no gate would admit a buyer to is found") {
  deliver_one();
  admit("late", {"not_applied", "contended"});
  CHECK(broken().contains(promise::sells_out));
}

}  // namespace
}  // namespace faults
