// The commands that read orders, movements and events.

#include <csv.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "stockctl/output.hpp"
#include "stockctl/results.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::Event;
using stockcas::OrderRecord;

void print_order_json(const OrderRecord& order) {
  print_json("order", {{"order", order.id},
                       {"state", to_string(order.state)},
                       {"buyer", unless_empty(order.buyer)},
                       {"created_at", order.created_at},
                       {"expires_at", order.expires_at}});
  for (const auto& [sku, quantity, refunded] : order.lines) {
    print_json("line",
               {{"sku", sku}, {"quantity", quantity}, {"refunded", refunded}, {"order", order.id}});
  }
}

bool is_overdue(const OrderRecord& order, stockcas::Time now) {
  return order.expires_at && order.expires_at <= now;
}

stockcas::OrderState parse_state(const std::string& name) {
  using enum stockcas::OrderState;
  constexpr std::array states{held, sold, cancelled, expired, refunded};
  const auto* state = std::ranges::find(states, name, [](auto each) { return to_string(each); });
  if (state == states.end()) {
    refuse("--state takes held, sold, cancelled, expired or refunded, not '{}'", name);
  }
  return *state;
}

stockcas::OrderFilter filter_from(const Arguments& arguments, const Now& now) {
  // To the library an empty filter matches everything, which an unset shell variable should not.
  for (const char* name : {"buyer", "sku"}) {
    if (arguments.has(name) && arguments.get(name).empty()) refuse("--{} is empty", name);
  }
  stockcas::OrderFilter filter{.buyer = arguments.get_or_empty("buyer"),
                               .sku = arguments.get_or_empty("sku"),
                               .since = optional_time(arguments, "since", now),
                               .until = optional_time(arguments, "until", now)};
  if (arguments.has("state")) filter.state = parse_state(arguments.get("state"));
  return filter;
}

bool starts_formula(std::string_view text) {
  // A reader may drop spaces and quotes. Those for East Asian languages accept the wide forms.
  text.remove_prefix(std::min(text.find_first_not_of(" \""), text.size()));
  constexpr std::array starts{"=", "+", "-", "@", "＝", "＋", "－", "＠"};
  return std::ranges::any_of(starts, [&](auto start) { return text.starts_with(start); });
}

std::string csv_text(std::string text) {
  // A reader that splits at something other than commas does not see our quotes, which are then in
  // the middle of its fields. So a cell can also begin after any of these.
  constexpr std::string_view separators = ";|\t\r\n";
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool begins_cell = i == 0 || separators.find(text[i - 1]) != separators.npos;
    if (begins_cell && starts_formula(std::string_view(text).substr(i))) text.insert(i, "'");
  }
  if (text.find_first_of("\",;\t\r\n") == text.npos) return text;
  std::string quoted(csv_write(nullptr, 0, text.data(), text.size()), '\0');
  csv_write(quoted.data(), quoted.size(), text.data(), text.size());
  return quoted;
}

/// Prints one row of CSV. Text that a spreadsheet would run as a formula gets an apostrophe in
/// front, also after a semicolon inside a value, because buyers choose their own names.
void print_csv(const std::vector<Value>& row) {
  std::string line;
  for (const Value& value : row) {
    if (const auto* number = std::get_if<std::int64_t>(&value.held))
      line += std::to_string(*number);
    if (const auto* text = std::get_if<std::string>(&value.held)) line += csv_text(*text);
    line += &value == &row.back() ? '\n' : ',';
  }
  print_text(line);
}

/// One row for each line. An order with no lines, pruned or never placed, gets one row.
void print_order_csv(const OrderRecord& order) {
  const auto print = [&](const Value& sku, const Value& quantity, const Value& refunded) {
    print_csv({order.id, to_string(order.state), order.buyer, order.created_at, order.expires_at,
               sku, quantity, refunded});
  };
  for (const auto& [sku, quantity, refunded] : order.lines) print(sku, quantity, refunded);
  if (order.lines.empty()) print({}, {}, {});
}

void add_order_row(Table& table, const OrderRecord& order, stockcas::Time now) {
  std::vector<std::string> lines;
  for (const auto& [sku, quantity, refunded] : order.lines) {
    lines.push_back(fmt::format("{}={}{}", sku, quantity,
                                refunded > 0 ? fmt::format(" ({} refunded)", refunded) : ""));
  }
  table.add(
      {order.id,
       fmt::format("{}{}", to_string(order.state), is_overdue(order, now) ? " (overdue)" : ""),
       unless_empty(order.buyer), order.created_at,
       unless_empty(fmt::to_string(fmt::join(lines, ", ")))});
}

/// Prints the events that are not in `seen`, and leaves the page's ids there.
void print_events(const std::vector<Event>& page, bool json, Table& table,
                  std::set<std::int64_t>& seen) {
  const std::set<std::int64_t> before = std::exchange(seen, {});
  for (const Event& event : page) {
    seen.insert(event.id);
    if (before.contains(event.id)) continue;
    const Value buyer = unless_empty(event.buyer), state = to_string(event.state),
                change = to_string(event.change);
    if (json) {
      print_json("event", {{"order", event.order_id},
                           {"state", state},
                           {"change", change},
                           {"buyer", buyer},
                           {"created_at", event.created_at},
                           {"id", event.id}});
    } else {
      table.add({event.created_at, event.order_id, change, state, buyer});
    }
  }
  table.flush();
}

}  // namespace

Exit run_order(const Arguments& arguments) {
  const std::string& id = arguments.operands.front();
  stockcas::Inventory inventory = open_inventory(arguments);
  const auto order = inventory.order(id);
  const bool json = arguments.has("json");
  if (!order) {
    const stockcas::Outcome unknown(stockcas::Effect::not_applied, stockcas::Reason::unknown_order);
    if (json) print_result(stockcas::OrderResult(unknown));
    warn("there is no order '" + id + "'");
    return exit_for(unknown);
  }
  if (json) {
    print_order_json(*order);
    return Exit::done;
  }
  const auto until = order->expires_at;
  print_line(fmt::format("order {}: {}{}{}; placed {}{}", id, to_string(order->state),
                         until ? " until " + format_time(*until) : "",
                         is_overdue(*order, inventory.now()) ? " (overdue)" : "",
                         format_time(order->created_at),
                         order->buyer.empty() ? "" : " by " + order->buyer));
  Table table({"SKU", "QUANTITY", "REFUNDED"});
  for (const auto& [sku, quantity, refunded] : order->lines) table.add({sku, quantity, refunded});
  table.flush();
  return Exit::done;
}

Exit run_orders(const Arguments& arguments) {
  const bool csv = arguments.has("csv");
  if (csv && arguments.typed.contains("json")) refuse("give --json or --csv, not both");
  stockcas::Inventory inventory = open_inventory(arguments);
  const stockcas::Time now = inventory.now();
  stockcas::OrderFilter filter = filter_from(arguments, [now] { return now; });
  std::vector<OrderRecord> page = inventory.orders(filter);
  if (page.empty()) warn("no order matches");
  if (csv)
    print_csv(
        {"order", "state", "buyer", "created_at", "expires_at", "sku", "quantity", "refunded"});
  Table table({"ORDER", "STATE", "BUYER", "PLACED", "LINES"});
  for (; !page.empty(); page = inventory.orders(filter)) {
    for (const OrderRecord& order : page) {
      if (csv) {
        print_order_csv(order);
      } else if (arguments.has("json")) {
        print_order_json(order);
      } else {
        add_order_row(table, order, now);
      }
    }
    filter.after = page.back().id;
  }
  table.flush();
  return Exit::done;
}

Exit run_history(const Arguments& arguments) {
  const std::string& sku = arguments.operands.front();
  stockcas::Inventory inventory = open_inventory(arguments);
  Table table({"TIME", "KIND", "DELTA", "BALANCE", "ORDER", "ADJUSTMENT"}, "NOTE");
  stockcas::HistoryOptions page;
  for (auto movements = inventory.history(sku); !movements.empty();
       movements = inventory.history(sku, page)) {
    for (const stockcas::Movement& movement : movements) {
      const Value order = unless_empty(movement.order_id);
      const Value adjustment = unless_empty(movement.adjustment_id);
      if (arguments.has("json")) {
        print_json("movement", {{"id", movement.id},
                                {"sku", sku},
                                {"kind", to_string(movement.kind)},
                                {"delta", movement.delta},
                                {"balance", movement.balance},
                                {"order", order},
                                {"adjustment", adjustment},
                                {"created_at", movement.created_at},
                                {"note", unless_empty(movement.note)}});
      } else {
        table.add({movement.created_at, to_string(movement.kind), movement.delta, movement.balance,
                   order, adjustment, movement.note});
      }
    }
    page.after = movements.back().id;
  }
  table.flush();
  if (page.after == 0) warn("'" + sku + "' has no movements");
  return Exit::done;
}

Exit run_events(const Arguments& arguments) {
  stockcas::Inventory inventory = open_inventory(arguments);
  const bool ack = arguments.has("ack");
  if (ack) prepare_to_write();
  Table table({"TIME", "ORDER", "CHANGE", "STATE", "BUYER"});
  std::set<std::int64_t> seen;
  std::size_t limit = 1000;
  // Prints all the events that are waiting and, with --ack, acknowledges each page that was
  // written.
  const auto drain = [&] {
    while (true) {
      const std::vector<Event> page = inventory.events(limit);
      print_events(page, arguments.has("json"), table, seen);
      if (!flush_output()) return ack ? Exit::in_doubt : Exit::bad_input;
      if (ack && !page.empty()) {
        if (const auto done = inventory.acknowledge(page); !done.applied()) return explain(done);
        note_change();
      }
      if (page.size() < limit) return Exit::done;
      // Events that are not acknowledged stay at the front, so only a longer page gets past them.
      if (!ack) limit *= 2;
    }
  };
  return arguments.has("follow") ? repeat_every(std::chrono::milliseconds(500), drain) : drain();
}

}  // namespace stockctl
