#include "stockctl/results.hpp"

#include <optional>

#include "stockctl/output.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using stockcas::Inventory;
using stockcas::OrderResult;
using stockcas::Reason;

/// What was looked up after an answer, to put numbers in its explanation.
struct Facts {
  stockcas::Rules rules;
  std::optional<stockcas::OrderRecord> order;
};

Facts look_up(Inventory& inventory, const OrderResult& result, const std::string& order_id) {
  Facts facts;
  try {
    switch (result.reason()) {
      case Reason::not_open:
      case Reason::closed:
      case Reason::over_limit:
      case Reason::buyer_required: facts.rules = inventory.rules(result.sku()); break;
      default: break;
    }
    if (result.reason() == Reason::over_refund ||
        result.state() == stockcas::OrderState::cancelled) {
      facts.order = inventory.order(order_id);
    }
  } catch (const stockcas::Error&) {
    // The answer is already known, and a failed look-up must not hide it. It only loses its number.
    return facts;
  }
  return facts;
}

/// An id that was cancelled before any order used it is stored with no lines, as a pruned order is.
bool never_placed(const Facts& facts) { return facts.order && facts.order->lines.empty(); }

std::string units(stockcas::Quantity count) { return count_of(count, "unit"); }

std::string left_to_refund(const Facts& facts, const std::string& sku) {
  if (!facts.order) return "the order has fewer units left to refund";
  stockcas::Quantity left = 0;
  for (const auto& line : facts.order->lines) {
    if (line.sku == sku) left = line.quantity - line.refunded;
  }
  return fmt::format("the order has {} left to refund", units(left));
}

/// The reason as a sentence. It is empty where the outcome's own detail says more.
std::string in_words(const OrderResult& result, const std::string& sku, const Facts& facts) {
  const auto& [per_buyer, opens, closes] = facts.rules;
  const auto left = result.available();
  switch (result.reason()) {
    case Reason::insufficient:
      if (!left) return "too few units are left";
      return *left <= 0 ? "0 units left" : "only " + units(*left) + " left";
    case Reason::not_seeded: return "the stock table has no such SKU";
    case Reason::overflow: return "the quantity would be too large for its column";
    case Reason::not_open:
      return opens ? "the sale opens at " + format_time(*opens) : "the sale has not opened";
    case Reason::closed:
      return closes ? "the sale closed at " + format_time(*closes) : "the sale has closed";
    case Reason::over_limit:
      return per_buyer ? "one buyer may have at most " + units(*per_buyer)
                       : "the buyer would pass the limit";
    case Reason::buyer_required:
      return fmt::format("it has a limit{} for each buyer, so the order needs a --buyer",
                         per_buyer ? " of " + units(*per_buyer) : "");
    case Reason::id_conflict: return "the id was used before, for something else";
    case Reason::unknown_order: return "there is no such order";
    case Reason::cancelled:
      return never_placed(facts)
                 ? "the id was cancelled before any order used it, or its order has been pruned"
                 : "the order was cancelled";
    case Reason::expired: return "the hold ran out";
    case Reason::refunded: return "the order was refunded in full";
    case Reason::already_sold: return "the order is sold, so only a refund can change it";
    case Reason::not_sold: return "only a sold order can be refunded";
    case Reason::over_refund: return left_to_refund(facts, sku);
    case Reason::too_old:
      if (const auto state = result.state())
        return fmt::format("the order was {}, and has been pruned", to_string(*state));
      return "the orders of that time have been pruned, so count again";
    case Reason::partly_applied: return "its earlier parts stand; remove the cause first";
    case Reason::contended: return "other writers kept the rows busy";
    case Reason::timed_out: return "no answer came within --timeout";
    default: return {};
  }
}

Exit explain_with(const OrderResult& result, const std::string& sku, const Facts& facts) {
  if (result.applied()) return Exit::done;
  std::string text = result.effect() == stockcas::Effect::in_doubt
                         ? "in doubt, so run the same command again: "
                         : "not applied: ";
  text += to_string(result.reason());
  if (!sku.empty()) text += " for '" + sku + "'";
  const std::string words = in_words(result, sku, facts);
  if (!words.empty()) text += ": " + words;
  if (const auto state = result.state(); state && result.reason() == Reason::not_sold) {
    text += fmt::format("; the order is {}", to_string(*state));
  }
  if (!result.detail().empty()) text += " (" + result.detail() + ")";
  warn(text);
  return exit_for(result);
}

void print_applied(const std::string& subject, const OrderResult& result) {
  const auto state = result.state();
  const auto until = result.expires_at();
  print_line(fmt::format("{}: {}{}{}", subject, state ? to_string(*state) : "done",
                         until ? " until " + format_time(*until) : "",
                         result.replay() ? " (a repeat; nothing changed)" : ""));
}

}  // namespace

Inventory open_inventory(const Arguments& arguments) {
  stockcas::InventoryOptions options{cache_options(arguments), table_options(arguments)};
  options.cache.log = options.sql.log = [](stockcas::LogLevel level, std::string_view message) {
    if (level == stockcas::LogLevel::warning) warn(message);
  };
  return Inventory(std::move(options));
}

void print_result(const OrderResult& result) {
  const auto state = result.state();
  print_json("result", {{"effect", to_string(result.effect())},
                        {"reason", to_string(result.reason())},
                        {"state", state ? Value(to_string(*state)) : Value()},
                        {"replay", result.replay()},
                        {"sku", unless_empty(result.sku())},
                        {"expires_at", result.expires_at()},
                        {"available", result.available()},
                        {"detail", unless_empty(result.detail())}});
}

Exit explain(const stockcas::Outcome& outcome, const std::string& sku) {
  return explain_with(OrderResult(outcome), sku, {});
}

Exit apply(const Arguments& arguments, const Change& change) {
  if (!arguments.has("dry-run")) prepare_to_write();
  OrderResult result;
  Facts facts;
  try {
    Inventory inventory = open_inventory(arguments);
    result = change.call(inventory);
    facts = look_up(inventory, result, change.order_id);
  } catch (const stockcas::UnavailableError& error) {
    result = OrderResult({stockcas::Effect::not_applied, Reason::unavailable, error.what()});
  }

  if (arguments.has("json")) {
    for (const auto& [sku, quantity] : result.stranded())
      print_json("stranded", {{"sku", sku}, {"quantity", quantity}});
    print_result(result);
  } else if (result.applied() && arguments.has("dry-run")) {
    print_line(change.subject + ": a dry run, so nothing was changed");
  } else if (result.applied()) {
    print_applied(change.subject, result);
  }
  if (result.applied() && never_placed(facts)) {
    warn(
        fmt::format("there was no such order as '{}'; the id is marked cancelled, so that no "
                    "order can use it later",
                    change.order_id));
  }
  if (result.applied() && !result.detail().empty()) warn(result.detail());
  return explain_with(result, result.sku(), facts);
}

}  // namespace stockctl
