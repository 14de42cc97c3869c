#include "inventory/sku_states.hpp"

namespace stockcas::detail {

SkuState SkuStates::get(std::string_view sku) const {
  const std::lock_guard lock(mutex_);
  const auto found = states_.find(sku);
  return found == states_.end() ? SkuState() : found->second;
}

std::vector<SkuState> SkuStates::get(std::span<const Line> lines) const {
  std::vector<SkuState> states;
  states.reserve(lines.size());
  for (const Line& line : lines) states.push_back(get(line.sku));
  return states;
}

void SkuStates::update(const std::string& sku, const std::function<void(SkuState&)>& change) {
  const std::lock_guard lock(mutex_);
  change(entry(sku));
}

SkuState& SkuStates::entry(const std::string& sku) {
  constexpr std::size_t capacity = 50'000;
  if (states_.size() >= capacity && !states_.contains(sku)) {
    // Unknown SKUs go first, so that a flood of them does not push the real ones out.
    std::erase_if(states_,
                  [](const auto& kept) { return kept.second.row != SkuState::Row::present; });
    if (states_.size() > capacity / 4 * 3) states_.clear();
  }
  return states_[sku];
}

void SkuStates::saw(std::span<const std::string> skus, const Snapshot& snapshot, Deadline read_at) {
  const std::lock_guard lock(mutex_);
  for (const std::string& sku : skus) {
    SkuState& state = entry(sku);
    if (read_at < state.read_at) continue;
    state.read_at = read_at;

    const auto stock = snapshot.stock.find(sku);
    state.row = stock == snapshot.stock.end() ? SkuState::Row::absent : SkuState::Row::present;
    state.available = stock == snapshot.stock.end() ? 0 : stock->second;

    const auto found = snapshot.rules.find(sku);
    const Rules rules = found == snapshot.rules.end() ? Rules() : found->second;
    if (std::exchange(state.rules, rules) != rules) state.closed_under_lock = false;
    const bool early = rules.opens > snapshot.now + 2 * probe_lifetime;
    const bool closed = rules.closes && snapshot.now >= *rules.closes;
    state.window = early ? Reason::not_open : closed ? Reason::closed : Reason::none;
  }
}

void SkuStates::saw(const Decision& decision) {
  const Reason reason = decision.reason;
  const bool by_rule = reason == Reason::not_open || reason == Reason::closed ||
                       reason == Reason::over_limit || reason == Reason::buyer_required;
  if (!by_rule) return;
  const std::lock_guard lock(mutex_);
  entry(decision.sku).refusing_until = Clock::now() + std::chrono::seconds(1);
}

}  // namespace stockcas::detail
