#include "inventory/steps.hpp"

#include <algorithm>
#include <atomic>

#include "inventory/decide.hpp"

namespace stockcas::detail {
namespace {

using Row = SkuState::Row;

bool is_plentiful(const Line& line, const SkuState& state) {
  return state.available >= plenty && state.available - plenty >= line.quantity;
}

bool is_known_short(const Command& order, const Line& line, const SkuState& state, Deadline since) {
  const bool may_skip_sql = order.first_attempt || order.action == Action::peek;
  return may_skip_sql && state.verified_at >= since && state.row != Row::unknown &&
         state.available < line.quantity;
}

}  // namespace

SkuState SkuStates::get(std::string_view sku) const {
  const std::lock_guard lock(mutex_);
  return find(sku);
}

SkuState SkuStates::find(std::string_view sku) const {
  const auto found = states_.find(sku);
  if (found != states_.end()) return found->second;
  return {.available = Clock::now() < distrust_until_ ? 0 : Quantity{1} << 40};
}

void SkuStates::distrust_strangers() {
  const std::lock_guard lock(mutex_);
  distrust_until_ = Clock::now() + std::chrono::seconds(5);
}

std::vector<SkuState> SkuStates::get(std::span<const Line> lines) const {
  std::vector<SkuState> states;
  states.reserve(lines.size());
  const std::lock_guard lock(mutex_);
  for (const Line& line : lines) states.push_back(find(line.sku));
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

void SkuStates::saw(std::span<const std::string> skus, const Snapshot& snapshot, Deadline read_at,
                    Deadline true_at) {
  const std::lock_guard lock(mutex_);
  for (const std::string& sku : skus) {
    SkuState& state = entry(sku);
    if (true_at < state.true_at) continue;
    state.true_at = true_at;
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

Step first_step(const Command& command, std::span<const SkuState> states, bool has_cache,
                Deadline now) {
  if (!command.places_order()) return Step::commit;
  bool plentiful = true;
  bool refusing = false;
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (has_cache && is_known_short(command, command.lines[i], states[i], now - probe_lifetime)) {
      return Step::take;  // the cache can refuse it more cheaply than a probe
    }
    plentiful &= is_plentiful(command.lines[i], states[i]);
    refusing |= now < states[i].refusing_until;
  }
  if (refusing) return Step::probe;
  if (plentiful) return Step::commit;
  return has_cache ? Step::take : Step::probe;
}

std::vector<const Line*> lines_to_take(const Command& order, std::span<const SkuState> states) {
  std::vector<const Line*> lines;
  for (std::size_t i = 0; i < states.size(); ++i) {
    const Line& line = order.lines[i];
    if (is_plentiful(line, states[i])) continue;
    const bool is_short = states[i].row != Row::unknown && states[i].available < line.quantity;
    lines.insert(is_short ? lines.end() : lines.begin(), &line);
  }
  return lines;
}

std::optional<Decision> known_closed(const Command& order, std::span<const SkuState> states,
                                     Deadline since) {
  for (std::size_t i = 0; i < states.size() && order.first_attempt; ++i) {
    const SkuState& state = states[i];
    if (state.row == Row::present && state.window != Reason::none && state.read_at >= since) {
      return Decision{.reason = state.window, .sku = order.lines[i].sku};
    }
  }
  return std::nullopt;
}

std::optional<Decision> known_short(const Command& order, const Line& line, const SkuState& state,
                                    Deadline since) {
  if (!is_known_short(order, line, state, since)) return std::nullopt;
  if (state.row == Row::absent) return Decision{.reason = Reason::not_seeded, .sku = line.sku};
  return Decision{.reason = Reason::insufficient, .sku = line.sku, .available = state.available};
}

std::optional<Decision> known_refusal(const Command& order, std::span<const SkuState> states,
                                      Deadline since) {
  std::optional<Decision> refusal = known_closed(order, states, since);
  for (std::size_t i = 0; i < states.size() && !refusal; ++i) {
    refusal = known_short(order, order.lines[i], states[i], since);
  }
  return refusal;
}

Lane Lane::fresh() {
  static std::atomic<std::uint64_t> last{0};
  return {Kind::isolated, ++last};
}

Lane probe_lane(std::span<const SkuState> states) {
  const bool unproven = std::ranges::count(states, Row::unknown, &SkuState::row) > 0;
  return {unproven ? Lane::Kind::unproven : Lane::Kind::shared};
}

Lane commit_lane(const Command& command, std::span<const SkuState> states, Deadline now) {
  bool suspect = false;
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (states[i].locked_at) return {.kind = Lane::Kind::blocked, .sku = command.lines[i].sku};
    suspect |= now < states[i].suspect_until;
  }
  // A snapshot has the books as of only one moment, and a rehearsal is rolled back.
  if (command.action == Action::count || command.rehearsal) return Lane::fresh();
  if (suspect) return {Lane::Kind::isolated};
  return {command.action == Action::expire ? Lane::Kind::expiry : Lane::Kind::shared};
}

}  // namespace stockcas::detail
