#include "inventory/steps.hpp"

#include <doctest/doctest.h>

#include "inventory/decide.hpp"

using namespace stockcas;
using namespace stockcas::detail;
using namespace std::chrono_literals;

namespace {

/// A cart of two SKUs, both of which SQL has just shown to be plentiful.
struct Cart {
  [[nodiscard]] Step step(bool has_cache = true) const {
    return first_step(order, states, has_cache, now);
  }
  [[nodiscard]] Reason refusal() const {
    return known_refusal(order, states, now - probe_lifetime).value_or(Decision()).reason;
  }

  const Deadline now{1h};
  Command order{.order_id = "1", .lines = {{"A", 1}, {"B", 2}}, .first_attempt = true};
  std::vector<SkuState> states{
      2, {.row = SkuState::Row::present, .available = 1000, .read_at = now, .verified_at = now}};
};

}  // namespace

TEST_CASE_FIXTURE(Cart, "an order skips the cache only while every line is plentiful") {
  states[1].available = plenty + 2;
  CHECK(step() == Step::commit);
  states[1].available = plenty + 1;
  CHECK(step() == Step::take);
  CHECK(step(false) == Step::probe);
  CHECK(lines_to_take(order, states) == std::vector<const Line*>{&order.lines[1]});
  order.action = Action::amend;
  CHECK(step() == Step::commit);
}

TEST_CASE_FIXTURE(Cart, "a cart asks the cache for its sold-out line first") {
  states[0].available = 5;
  states[1].available = 1;
  const std::vector<const Line*> lines = lines_to_take(order, states);
  REQUIRE(lines.size() == 2);
  CHECK(lines.back()->sku == "B");
  CHECK(lines.front()->sku == "A");
}

TEST_CASE_FIXTURE(Cart,
                  "orders are probed while the rules are refusing, unless they are sold out") {
  states[0].refusing_until = now + 1s;
  CHECK(step() == Step::probe);
  states[1].available = 0;
  CHECK(step() == Step::take);
}

TEST_CASE_FIXTURE(Cart,
                  "only a first attempt is refused without SQL, and only after a fresh probe") {
  CHECK(refusal() == Reason::none);
  SUBCASE("sold out") {
    states[1].available = 1;
    CHECK(refusal() == Reason::insufficient);
  }
  SUBCASE("too early") {
    states[1].window = Reason::not_open;
    CHECK(refusal() == Reason::not_open);
  }
  order.first_attempt = false;
  CHECK(refusal() == Reason::none);
  order.first_attempt = true;
  states[1].read_at = states[1].verified_at = now - probe_lifetime - 1ms;
  CHECK(refusal() == Reason::none);
}

TEST_CASE_FIXTURE(Cart, "whatever could hold up a shared transaction waits in a lane apart") {
  CHECK(commit_lane(order, states, now) == Lane());
  states[0].suspect_until = now + 1s;
  CHECK(commit_lane(order, states, now) == Lane{Lane::Kind::isolated});
  states[1].locked_at = 1000;
  CHECK(commit_lane(order, states, now) == Lane{.kind = Lane::Kind::blocked, .sku = "B"});
  CHECK(probe_lane(states) == Lane());
  states[1] = {};
  CHECK(probe_lane(states) == Lane{Lane::Kind::unproven});
}
