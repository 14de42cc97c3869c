#include "inventory/decide.hpp"

#include <algorithm>

#include <doctest/doctest.h>
#include <rapidcheck.h>

#include "support/model.hpp"

using namespace stockcas;
using namespace stockcas::detail;
using std::chrono::milliseconds;

namespace {

/// What a store would hold after writing only what the changes list.
Snapshot written(Snapshot stored, const Changes& changes) {
  for (const OrderRecord& order : changes.new_orders) {
    StoredOrder row{order};
    row.lines.clear();  // they are stored only as movements
    RC_ASSERT(stored.orders.emplace(order.id, row).second);
  }
  for (const auto& [id, update] : changes.changed_orders) {
    StoredOrder& order = stored.orders.at(id);
    order.state = update.state;
    order.expires_at = update.expires_at;
    order.created_at = update.created_at.value_or(order.created_at);
  }
  for (const Movement& movement : changes.movements) {
    const Quantity balance = stored.stock[movement.sku] += movement.delta;
    const bool has_balance = movement.kind != MovementKind::confirm;
    RC_ASSERT(movement.balance.value_or(-1) == (has_balance ? balance : -1));
    RC_ASSERT(stored.stock[movement.sku] >= 0);
    if (movement.order_id.empty()) continue;
    stored.orders.at(movement.order_id).apply(movement.kind, movement.sku, movement.delta, true);
  }
  stored.adjustments.insert(changes.adjustments.begin(), changes.adjustments.end());
  for (const auto& [sku, rules] : changes.rules) stored.rules[sku] = rules;
  return stored;
}

}  // namespace

TEST_CASE("decide agrees with the model, however commands fall into batches") {
  const support::Pick pick = [](int count) {
    return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(0, count));
  };
  std::set<Reason> seen;
  CHECK(rc::check([&] {
    support::Model model;
    model.supplied = {{"A", pick(8)}, {"B", pick(5)}};
    Snapshot stored{.settings = {.events = true},
                    .stock = {model.supplied.begin(), model.supplied.end()}};
    for (int round = 0; round < 15; ++round) {
      stored.now = model.now += milliseconds(pick(4));
      std::vector<Command> commands(static_cast<std::size_t>(1 + pick(5)));
      std::vector<const Command*> batch;
      for (Command& command : commands) {
        command = support::any_command(pick, model.now, milliseconds(1));
        batch.push_back(&command);
      }

      const Plan plan = decide(stored, batch);
      const auto screened = screen(stored, batch);
      const std::vector<support::Model::Answer> expected = model.apply(batch);
      for (std::size_t i = 0; i < commands.size(); ++i) {
        const Decision& decision = plan.decisions[i];
        RC_ASSERT(to_string(decision.reason) == to_string(expected[i].reason));
        RC_ASSERT(decision.state == expected[i].state);
        seen.insert(decision.reason);
        if (!commands[i].places_order()) continue;
        // A probe takes no lock, so it must never refuse a new order that a commit would place.
        const bool is_new = !stored.orders.contains(commands[i].order_id);
        if (is_new && decision.writes) RC_ASSERT(!screened[i]);
        if (commands.size() > 1) continue;
        RC_ASSERT(screened[i].has_value() != decision.writes);
        RC_ASSERT(screened[i].value_or(decision).reason == decision.reason);
      }

      stored = written(stored, plan.changes);
      RC_ASSERT(stored.stock.at("A") == model.stock("A"));
      RC_ASSERT(stored.stock.at("B") == model.stock("B"));
      std::vector<std::pair<std::string, OrderState>> events;
      for (const Event& event : plan.changes.events)
        events.emplace_back(event.order_id, event.state);
      RC_ASSERT(events == std::exchange(model.events, {}));
    }
  }));
  CHECK_MESSAGE(seen.size() == 15, "the commands should reach every answer");
}

TEST_CASE("a count corrects the books as they stood, and reports what it cannot take") {
  const auto count = [](Quantity available, Books::Sku book, Quantity counted) {
    const Command command{.action = Action::count,
                          .adjustment_id = "c",
                          .lines = {{"A", counted}},
                          .as_of = Time(milliseconds(5))};
    const Snapshot stored{.now = Time(milliseconds(9)),
                          .stock = {{"A", available}},
                          .books = {Time(milliseconds(5)), {{"A", book}}}};
    return decide(stored, std::array{&command}).decisions[0].counted.at(0);
  };
  CHECK(count(5, {8, 8, 2}, 9) == CountLine{"A", 9, 10, -1});
  CHECK(count(1, {1, 1, 4}, 2) == CountLine{"A", 2, 5, -1, 2});
  CHECK(count(-2, {-2, -2}, 3) == CountLine{"A", 3, -2, 5});
  CHECK(count(5, {.stock = 5, .latest_count = Time(milliseconds(6))}, 9) ==
        CountLine{"A", 9, 5, 0, 0, true});

  // Other code has taken four, either before the moment or after it.
  CHECK(count(5, {5, 9}, 7) == CountLine{"A", 7, 5, 0, 0, false, true});
  CHECK(count(5, {5, 9}, 10) == CountLine{"A", 10, 5, 0, 0, false, true});
  CHECK(count(5, {5, 9}, 3) == CountLine{"A", 3, 5, -2, 0, false, true});
}
