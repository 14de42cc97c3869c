#include <doctest/doctest.h>

#include "faults/test_sale.hpp"

namespace faults {
namespace {

const Answer stale_receipt{"not_applied", "stale_receipt"};

/// A cell's life so far, with no flaw and two units left. Calls come one a second, and each takes
/// 100 ms.
struct Rush {
  Rush() {
    ask("load", 4, applied);
    ask("load", 4, {"not_applied", "already_seeded"});
    ask("take", 1, applied, "kept");
    ask("take", 2, applied, "returned");
    ask("take", 2, insufficient);
    ask("put_back", 2, applied, "returned");
    ask("put_back", 2, stale_receipt, "returned");
    ask("restock", 1, applied);
    ask("take", 2, applied);
    peek(2);
  }

  Call& ask(const std::string& action, std::int64_t units, const Answer& answer,
            const std::string& receipt = {}) {
    clock += 1s;
    const Request request{.action = action, .order = receipt, .cart = {{"A", units}}};
    return history.counter_calls.emplace_back(
        Call{request, answer, "p1", clock - 50ms, clock + 50ms});
  }
  void peek(std::int64_t found) { ask("peek", 0, applied).figures["A"] = found; }
  void lose_keys() { history.lost_keys.push_back({clock + 100ms, clock + 200ms}); }

  /// Ends the faults, and gives this answer to a take of one unit.
  auto broken_after(const Answer& last) {
    history.faults_ended = clock + 500ms;
    ask("take", 1, last);
    Verdict verdict;
    check_counter(history, verdict);
    return verdict.broken;
  }

  History history;
  Moment clock{};
};

TEST_CASE_FIXTURE(Rush, "a sound counter passes") {
  SUBCASE("with the last units taken") { ask("take", 2, applied); }
  SUBCASE("with the last units in doubt") { ask("take", 2, in_doubt); }
  SUBCASE("with a take that held the last tickets for a while") {
    ask("take", 3, insufficient).end += 1min;
  }
  SUBCASE("with a put-back in doubt that landed") {
    ask("put_back", 1, in_doubt, "kept");
    ask("put_back", 1, stale_receipt, "kept");
    ask("take", 3, applied);
  }
  SUBCASE("with a cell that was lost, and loaded again") {
    lose_keys();
    ask("take", 1, not_seeded);
    ask("load", 4, applied);
    ask("put_back", 1, stale_receipt, "kept");
    ask("take", 4, applied);
  }
  CHECK(broken_after(insufficient).empty());
}

TEST_CASE_FIXTURE(Rush, "a counter that gives out too much is found") {
  SUBCASE("by a take") { ask("take", 3, applied); }
  SUBCASE("though a restock came later") {
    ask("take", 3, applied);
    ask("restock", 1, applied);
  }
  SUBCASE("though keys were lost") {
    lose_keys();
    ask("take", 3, applied);
  }
  SUBCASE("by a second put-back") { ask("put_back", 2, applied, "returned"); }
  SUBCASE("by a second load") { ask("load", 4, applied); }
  CHECK(broken_after(insufficient).contains(promise::not_overdrawn));
}

TEST_CASE_FIXTURE(Rush, "a counter's false sold out is found") {
  SUBCASE("with a unit left") { ask("take", 1, applied); }
  SUBCASE("with units that a timeout said it had not taken") { ask("take", 2, timed_out); }
  CHECK(broken_after(insufficient).contains(promise::true_sold_out));
}

TEST_CASE_FIXTURE(Rush, "a counter's false figure is found") {
  SUBCASE("too high") { peek(3); }
  SUBCASE("too low") { peek(1); }
  CHECK(broken_after(insufficient).contains(promise::true_figures));
}

TEST_CASE_FIXTURE(Rush, "a counter's false reason is found") {
  SUBCASE("a cell that nothing had removed") { ask("take", 1, not_seeded); }
  SUBCASE("a receipt that was good") { ask("put_back", 1, stale_receipt, "kept"); }
  SUBCASE("a corrupt cell") { ask("take", 1, {"not_applied", "corrupt"}); }
  CHECK(broken_after(insufficient).contains(promise::true_reasons));
}

TEST_CASE_FIXTURE(Rush, "a cell that is stuck after the faults is found") {
  CHECK(broken_after({"not_applied", "contended"}).contains(promise::sells_out));
}

}  // namespace
}  // namespace faults
