#include <algorithm>

#include "faults/checker.hpp"

namespace faults {
namespace {

/// What an event says: the change, and the state after it.
using Change = std::pair<std::string, std::string>;

/// An extend leaves no movement, so its event is judged by the calls and by the events around it.
void check_extends(const std::string& id, const std::vector<const Event*>& events,
                   const Evidence& evidence, Verdict& verdict) {
  const auto& calls = evidence.calls_of(id);
  for (std::size_t i = 0; i < events.size(); ++i) {
    if (events[i]->change != "extend") continue;
    const auto asked = [&](const Call* call) {
      return call->action == "extend" && call->start <= events[i]->created + rounding;
    };
    verdict.require(events[i]->state == "held" && std::ranges::any_of(calls, asked),
                    promise::true_events, id, "an extend that no call made");
    verdict.require(i > 0 && events[i - 1]->state == "held", promise::events_in_order, id,
                    "extended while it was not held");
  }

  // An extend need leave no event if the hold already lasted that long.
  Moment first_expiry = Moment::min();
  const Entry* hold = evidence.ledger.find(id, "hold");
  if (hold == nullptr) return;
  for (const Call* call : calls) {
    if (call->action == "hold") first_expiry = std::max(first_expiry, hold->created + call->ttl);
  }
  const auto lengthened = [&](const Call* call) {
    return call->action == "extend" && call->applied() &&
           call->start + call->ttl > first_expiry + rounding;
  };
  const auto is_extend = [](const Event* event) { return event->change == "extend"; };
  verdict.require(std::ranges::none_of(calls, lengthened) || std::ranges::any_of(events, is_extend),
                  promise::no_event_missed, id, "an extend has no event");
}

/// `events` are the order's, in the order of their first delivery.
void check_order(const std::string& id, const OrderRow& order,
                 const std::vector<const Event*>& events, const Evidence& evidence,
                 Verdict& verdict) {
  std::vector<Change> made;
  for (const Entry& entry : evidence.ledger.of(id)) {
    if (entry.kind == "cancel" && entry.state == "expired") continue;  // the state did not change
    made.emplace_back(entry.kind == "confirm_late" ? "confirm" : entry.kind, entry.state);
  }
  std::vector<Change> told;
  for (const Event* event : events) {
    if (event->change != "extend") told.emplace_back(event->change, event->state);
    verdict.require(event->buyer == order.buyer, promise::true_events, id, "the wrong buyer");
  }
  verdict.require(std::ranges::is_sorted(events, {}, &Event::id) &&
                      (told == made || !std::ranges::is_permutation(told, made)),
                  promise::events_in_order, id, "a later change came first");

  std::ranges::sort(made);
  std::ranges::sort(told);
  verdict.require(std::ranges::includes(told, made), promise::no_event_missed, id,
                  "a change has no event");
  verdict.require(std::ranges::includes(made, told), promise::true_events, id,
                  "an event has no change");
  check_extends(id, events, evidence, verdict);
}

}  // namespace

void check_events(const Evidence& evidence, Verdict& verdict) {
  std::unordered_map<std::int64_t, const Event*> by_id;
  std::unordered_map<std::string, std::vector<const Event*>> by_order;
  for (const Event& event : evidence.history.events) {
    const auto [first, is_new] = by_id.emplace(event.id, &event);
    if (is_new) by_order[event.order].push_back(&event);
    verdict.require(*first->second == event, promise::true_events, event.order,
                    "an event's id was used again");
    verdict.require(evidence.tables.orders.contains(event.order), promise::true_events, event.order,
                    "an event of no order");
  }
  for (const auto& [id, order] : evidence.tables.orders) {
    check_order(id, order, by_order[id], evidence, verdict);
  }
}

}  // namespace faults
