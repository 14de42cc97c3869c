#include <optional>

#include "faults/actor.hpp"
#include "faults/dice.hpp"

namespace faults {

// Its record of an event stands for the shop's own table: it comes before the acknowledgement.
void consume(Actor& actor) {
  std::optional<stockcas::Inventory> inventory;
  while (!attempt([&] { inventory.emplace(actor.role.options()); })) continue;
  Dice dice(actor.role.seed, actor.role.name);
  while (!actor.stopping()) {
    std::vector<stockcas::Event> events;
    attempt([&] { events = inventory->events(static_cast<std::size_t>(dice.between(1, 1000))); });
    // The consumer may be killed here, and sometimes drops events. Either way they must come again.
    std::this_thread::sleep_for(dice.milliseconds(1, 20));
    if (dice.percent(10)) events.resize(events.size() / 2);
    for (const stockcas::Event& event : events) {
      record(event_line({event.id, event.order_id, std::string(to_string(event.change)),
                         std::string(to_string(event.state)), event.buyer,
                         std::chrono::floor<Moment::duration>(event.created_at)}));
    }
    if (events.empty() || dice.percent(5)) continue;
    if (inventory->acknowledge(events).applied()) record(tally_line("inventory: acknowledge"));
  }
}

}  // namespace faults
