#include "inventory/arguments.hpp"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "core/require.hpp"

namespace stockcas::detail {
namespace {

using std::chrono::milliseconds;

void require_argument(bool ok, const char* message) {
  if (!ok) throw std::invalid_argument(message);
}

milliseconds checked_ttl(milliseconds ttl) {
  static_assert(limits::hold_ttl.count() == 366, "the message below states the limit");
  require_argument(ttl.count() > 0 && ttl <= limits::hold_ttl,
                   "a hold lasts from 1 ms to 366 days");
  return ttl;
}

}  // namespace

std::string checked_id(std::string_view what, std::string_view id) {
  require_id(what, id);
  return std::string(id);
}

Command order_command(Action action, std::string_view order_id) {
  return {action, checked_id("order id", order_id)};
}

Command sell_command(Order order) {
  require_id("order id", order.id);
  if (!order.buyer.empty()) require_id("buyer", order.buyer);
  return {.action = Action::sell,
          .order_id = std::move(order.id),
          .buyer = std::move(order.buyer),
          .lines = merged(std::move(order.lines)),
          .first_attempt = order.first_attempt};
}

Command hold_command(Order order, milliseconds ttl) {
  Command command = sell_command(std::move(order));
  command.action = Action::hold;
  command.ttl = checked_ttl(ttl);
  return command;
}

Command amend_command(std::string_view order_id, std::string_view amend_id,
                      std::vector<Line> lines) {
  return {.action = Action::amend,
          .order_id = checked_id("order id", order_id),
          .adjustment_id = checked_id("amend id", amend_id),
          .lines = merged(std::move(lines))};
}

Command extend_command(std::string_view order_id, milliseconds ttl) {
  return {.action = Action::extend,
          .order_id = checked_id("order id", order_id),
          .ttl = checked_ttl(ttl)};
}

Command refund_command(std::string_view order_id, Restock restock) {
  return {.action = Action::refund,
          .order_id = checked_id("order id", order_id),
          .write_off = restock == Restock::no};
}

Command refund_command(std::string_view order_id, std::string_view refund_id,
                       std::vector<Line> lines, Restock restock) {
  Command command = refund_command(order_id, restock);
  command.adjustment_id = checked_id("refund id", refund_id);
  command.lines = merged(std::move(lines));
  return command;
}

Command adjust_command(std::string_view id, std::vector<Line> changes, std::string_view note,
                       Create create) {
  static_assert(limits::note_bytes == 1024, "the message below states the limit");
  require_argument(note.size() <= limits::note_bytes && printable(note) == note,
                   "a note is at most 1024 bytes of UTF-8, with no control characters");
  require_argument(std::ranges::count(changes, 0, &Line::quantity) == 0, "a change cannot be 0");
  return {.action = Action::adjust,
          .adjustment_id = checked_id("adjust id", id),
          .lines = merged(std::move(changes), -std::numeric_limits<Quantity>::max()),
          .note = std::string(note),
          .create = create == Create::yes};
}

Command restock_command(std::string_view id, std::vector<Line> lines, std::size_t max_lines) {
  return {.action = Action::restock,
          .adjustment_id = checked_id("restock id", id),
          .lines = merged(std::move(lines), 1, max_lines)};
}

Command count_command(std::string_view id, std::vector<Line> on_hand, std::optional<Time> as_of,
                      DryRun dry_run) {
  require_argument(as_of < std::chrono::system_clock::now() + std::chrono::seconds(5),
                   "a count cannot be for a moment in the future");
  if (as_of) as_of = std::chrono::floor<milliseconds>(*as_of);
  return {.action = Action::count,
          .adjustment_id = checked_id("count id", id),
          .lines = merged(std::move(on_hand), 0, SIZE_MAX),
          .as_of = as_of,
          .dry_run = dry_run == DryRun::yes};
}

Command rules_command(std::string_view sku, const Rules& rules) {
  require_argument(rules.per_buyer.value_or(1) > 0, "the per-buyer limit must be at least 1");
  require_argument(!rules.opens || !rules.closes || rules.opens < rules.closes,
                   "a sale must open before it closes");
  Command command{.action = Action::set_rules, .lines = {{checked_id("SKU", sku)}}, .rules = rules};
  for (std::optional<Time>* time : {&command.rules.opens, &command.rules.closes}) {
    if (*time) *time = std::chrono::floor<milliseconds>(**time);  // as it will be stored
  }
  return command;
}

}  // namespace stockcas::detail
