// The events command, which reads the outbox.

#include <set>

#include "stockctl/output.hpp"
#include "stockctl/repeat.hpp"
#include "stockctl/results.hpp"

namespace stockctl {
namespace {

using stockcas::Event;

class EventPrinter {
 public:
  explicit EventPrinter(bool json) : json_(json) {}

  /// Prints the events that the previous page did not have. False if they could not be written.
  bool print(const std::vector<Event>& page) {
    std::set<std::int64_t> ids;
    for (const Event& event : page) {
      ids.insert(event.id);
      if (!previous_ids_.contains(event.id)) print(event);
    }
    previous_ids_ = std::move(ids);
    table_.flush();
    return flush_output();
  }

 private:
  void print(const Event& event) {
    const Value buyer = unless_empty(event.buyer);
    if (json_) {
      print_json("event", {{"order", event.order_id},
                           {"state", to_string(event.state)},
                           {"change", to_string(event.change)},
                           {"buyer", buyer},
                           {"created_at", event.created_at},
                           {"id", event.id}});
    } else {
      table_.add({event.created_at, event.order_id, to_string(event.change), to_string(event.state),
                  buyer});
    }
  }

  bool json_;
  Table table_{{"TIME", "ORDER", "CHANGE", "STATE", "BUYER"}};
  std::set<std::int64_t> previous_ids_;
};

/// Prints all the events that are waiting and, with `ack`, acknowledges each page that was written.
Exit drain(stockcas::Inventory& inventory, EventPrinter& printer, bool ack, std::size_t& limit) {
  while (true) {
    const std::vector<Event> page = inventory.events(limit);
    if (!printer.print(page)) return ack ? Exit::in_doubt : Exit::bad_input;
    if (ack && !page.empty()) {
      if (const auto outcome = inventory.acknowledge(page); !outcome.applied())
        return explain(outcome);
      note_change();
    }
    if (page.size() < limit) return Exit::done;
    // Events that are not acknowledged stay at the front, so only a longer page gets past them.
    if (!ack) limit *= 2;
  }
}

}  // namespace

Exit run_events(const Arguments& arguments) {
  stockcas::Inventory inventory = open_inventory(arguments);
  EventPrinter printer(arguments.has("json"));
  const bool ack = arguments.has("ack");
  std::size_t limit = 1000;
  const auto once = [&] { return drain(inventory, printer, ack, limit); };
  return arguments.has("follow") ? repeat_every(std::chrono::milliseconds(500), once) : once();
}

}  // namespace stockctl
