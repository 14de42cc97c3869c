#include <doctest/doctest.h>

#include <stdexcept>

#include "faults/test_sale.hpp"

namespace faults {
namespace {

TEST_CASE("a history is read back, with a killed process's open call in doubt") {
  const Request request{"hold", "o", "", "ann", {{"A B", -2}, {"C", 1}}, 5ms, 7ms, true};
  const Event event{7, "o", "cancel", "cancelled", "", Moment(1s)};
  const History history = parse_history(call_line("p1", 1, api::inventory, request) +
                                        call_line("p1", 2, api::inventory, request) +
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

TEST_CASE("each call is read back into the list of what it was made to") {
  const Request rules{.action = "set_rules", .hours = {Moment(1s), Moment(2s)}, .own_sql = true};
  const History history = parse_history(
      call_line("p1", 1, api::admin, rules) + call_line("p1", 2, api::gate, {"admit"}) +
      call_line("p1", 3, api::counter, {"take"}) + answer_line("p1", 2, closed, {}));
  CHECK(history.calls.empty());
  CHECK((history.admin_calls.at(0).hours.end == Moment(2s) && history.admin_calls.at(0).own_sql));
  CHECK(history.gate_calls.at(0).sku == "A");
  CHECK(history.counter_calls.at(0).action == "take");
}

}  // namespace
}  // namespace faults
