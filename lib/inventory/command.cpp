#include "inventory/command.hpp"

#include <algorithm>
#include <cassert>

#include <stockcas/limits.hpp>

#include "core/outcomes.hpp"
#include "core/require.hpp"
#include "counter/routing.hpp"

namespace stockcas::detail {
namespace {

template <class Item>
void sort_unique(std::vector<Item>& items) {
  std::ranges::sort(items);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

std::string explain(const Decision& decision) {
  std::string words;
  for (const auto& [sku, quantity] : decision.stranded) {
    words += words.empty() ? "units had nowhere to go, because their stock row is gone: " : ", ";
    words += std::to_string(quantity) + " of " + in_quotes(sku);
  }
  return words;
}

std::string digest_of(std::span<const Line> lines) {
  std::string digest;
  for (const auto& [sku, quantity] : lines) {
    digest = std::to_string(stable_hash(digest + "\t" + sku + "\t" + std::to_string(quantity)));
  }
  return digest;
}

/// The answer for a list whose parts before `sku` stand, so that "not applied" would be false.
OrderResult stopped_at(const std::string& sku, const Answer& answer) {
  const std::string cause = !answer.detail().empty() ? answer.detail()
                            : answer.sku().empty()   ? std::string(to_string(answer.reason()))
                                                     : "the trouble is " + in_quotes(answer.sku());
  return OrderResult({Effect::in_doubt,
                      answer.retryable() ? answer.reason() : Reason::partly_applied,
                      "the SKUs before " + in_quotes(sku) +
                          " are done, and repeating the same list does the rest: " + cause});
}

}  // namespace

AdjustmentKey Command::adjustment_key() const {
  assert(!adjustment_id.empty());
  const MovementKind kind = action == Action::amend     ? MovementKind::amend
                            : action == Action::refund  ? MovementKind::refund
                            : action == Action::restock ? MovementKind::restock
                            : action == Action::adjust  ? MovementKind::adjust
                                                        : MovementKind::count;
  return {std::string(to_string(kind)) + (part > 0 ? "/" + std::to_string(part) : ""),
          adjustment_id};
}

OrderResult Decision::result() const {
  OrderResult result(Outcome(reason == Reason::none ? Effect::applied : Effect::not_applied, reason,
                             explain(*this)));
  result.state_ = state;
  result.replay_ = replay;
  result.sku_ = sku;
  result.expires_at_ = expires_at;
  if (reason == Reason::insufficient)
    result.available_ = std::max<Quantity>(available.value_or(0), 0);
  result.stranded_ = stranded;
  return result;
}

void add_to_scope(Scope& scope, const Command& command, const StoredOrder* order) {
  if (!command.order_id.empty()) scope.order_ids.push_back(command.order_id);
  if (!command.adjustment_id.empty()) scope.adjustments.push_back(command.adjustment_key());

  const bool buys = command.places_order() || command.action == Action::amend ||
                    command.action == Action::confirm_late;
  const std::string& buyer = order && !command.places_order() ? order->buyer : command.buyer;
  const auto add = [&](const auto& lines) {
    for (const auto& line : lines) {
      if (scope.skus.empty() || scope.skus.back() != line.sku) scope.skus.push_back(line.sku);
      if (buys && !buyer.empty()) scope.purchases.push_back({line.sku, buyer});
    }
  };
  add(command.lines);
  if (order != nullptr) add(order->lines);
}

void sort_scope(Scope& scope) {
  sort_unique(scope.skus);
  sort_unique(scope.purchases);
}

CountResult run_in_parts(Command whole, const std::function<Answer(Command)>& run) {
  const std::vector<Line> lines = std::exchange(whole.lines, {});
  const std::size_t parts = (lines.size() + limits::cart_lines - 1) / limits::cart_lines;
  const auto run_part = [&](std::size_t part, bool rehearsal) {
    Command command = whole;
    const auto rest = std::span(lines).subspan(part * limits::cart_lines);
    command.lines.assign(rest.begin(), rest.begin() + std::min(rest.size(), limits::cart_lines));
    command.part = part;
    command.rehearsal = rehearsal;
    return run(std::move(command));
  };
  if (parts > 1) whole.digest = digest_of(lines);  // so that another list under this id fails

  // Whatever would refuse a part is found before any is applied.
  for (std::size_t part = 0; parts > 1 && part < parts && !whole.dry_run; ++part) {
    const Answer answer = run_part(part, true);
    if (!answer.applied()) return {answer, {}};
    if (answer.replay()) break;  // an earlier run has begun to apply the list
    whole.begun = answer.decision->as_of;
  }

  OrderResult result;
  std::vector<CountLine> counted;
  for (std::size_t part = 0; part < parts; ++part) {
    Answer answer = run_part(part, false);
    if (!answer.applied()) {
      if (part == 0 || whole.dry_run) return {answer, {}};
      return {stopped_at(lines[part * limits::cart_lines].sku, answer), std::move(counted)};
    }
    // Every part is counted at the first one's moment, which for an earlier run's is in the past.
    (answer.replay() ? whole.as_of : whole.begun) = answer.decision->as_of;
    std::ranges::move(answer.decision->counted, std::back_inserter(counted));
    if (part == 0 || !answer.replay()) result = answer;  // a replay only if all parts were
  }
  return {std::move(result), std::move(counted)};
}

}  // namespace stockcas::detail
