#include <algorithm>

#include "faults/checker.hpp"

namespace faults {
namespace {

/// One balance of a SKU, and the widest span of time in which a reader can have seen it.
struct Balance {
  std::int64_t units = 0;
  Moment from = Moment::min();
  Moment until = Moment::max();
};

/// A movement bears a time from before its commit, and until that commit readers see the balance
/// before it. The commit had happened by the time that its caller was answered, and by the time of
/// the SKU's next transaction, which reads the clock only once it has the row lock.
std::map<std::string, std::vector<Balance>> balances_by_sku(const Evidence& evidence) {
  std::map<std::string, std::vector<Balance>> all;
  for (const auto& [sku, product] : evidence.catalogue) all[sku].push_back({product.seeded});
  for (const MovementRow& row : evidence.tables.movements) {
    if (row.kind == "confirm") continue;  // it takes no such lock, and changes no balance
    std::vector<Balance>& balances = all[row.sku];
    if (!balances.empty()) balances.back().until = reported_at(row, evidence);
    balances.push_back({row.balance, row.created});
  }
  for (auto& [sku, balances] : all) {
    Moment committed = Moment::max();
    for (std::size_t i = balances.size() - 1; i > 0; --i) {
      committed = std::min(committed, balances[i - 1].until);
      balances[i - 1].until = committed;
      if (balances[i - 1].from < balances[i].from) {
        committed = std::min(committed, balances[i].from + rounding);
      }
    }
  }
  return all;
}

bool ran_short(const std::vector<Balance>& balances, std::int64_t units, Interval time) {
  auto balance = std::ranges::lower_bound(balances, time.start, {}, &Balance::until);
  for (; balance != balances.end() && balance->from <= time.end + rounding; ++balance) {
    if (balance->units < units) return true;
  }
  return false;
}

/// The most that the call can have needed of each SKU, or only of the one that its answer names.
Cart needs_of(const Call& call, const Ledger& ledger) {
  Cart needs = call.action == "confirm_late" ? ledger.last_cart(call.order) : call.cart;
  if (call.action == "adjust") {
    for (auto& [sku, units] : needs) units = -units;
  }
  std::erase_if(needs,
                [&](const auto& line) { return !call.sku.empty() && line.first != call.sku; });
  return needs;
}

/// The units of holds that had run out and were not yet released. They are on sale to a new order.
class OverdueUnits {
 public:
  explicit OverdueUnits(const Evidence& evidence) {
    for (const auto& [id, entries] : evidence.ledger.all()) {
      if (entries.size() < 2 || entries[1].kind != "expire") continue;
      // Other calls may have extended the hold, or kept it locked.
      const auto& calls = evidence.calls_of(id);
      const auto only_holds = [](const Call* call) { return call->action == "hold"; };
      if (calls.empty() || !std::ranges::all_of(calls, only_holds)) continue;
      const auto ttl = (*std::ranges::max_element(calls, {}, &Call::ttl))->ttl;
      const Interval time{entries[0].created + ttl + rounding, entries[1].created - rounding};
      for (const auto& [sku, units] : entries[0].units) {
        // It cannot be seen, and so released, until it has been committed.
        const Moment known = reported_at({.kind = "hold", .order = id}, evidence);
        if (known >= time.end) continue;
        Holds& holds = by_sku_[sku];
        holds.by_release.emplace(time.end, std::pair(std::max(time.start, known), units));
        holds.longest = std::max(holds.longest, time.end - time.start);
      }
    }
  }

  [[nodiscard]] std::int64_t throughout(const std::string& sku, Interval time) const {
    const auto found = by_sku_.find(sku);
    if (found == by_sku_.end()) return 0;
    const auto& [by_release, longest] = found->second;
    std::int64_t total = 0;
    auto hold = by_release.upper_bound(time.end);
    for (; hold != by_release.end() && hold->first - longest < time.start; ++hold) {
      const auto [overdue, units] = hold->second;
      if (overdue < time.start) total += units;
    }
    return total;
  }

 private:
  struct Holds {
    std::multimap<Moment, std::pair<Moment, std::int64_t>> by_release;  // overdue since, and units
    Moment::duration longest{};
  };
  std::map<std::string, Holds> by_sku_;
};

}  // namespace

Moment reported_at(const MovementRow& row, const Evidence& evidence) {
  Moment first = Moment::max();
  for (const Call* call : evidence.calls_of(subject(row))) {
    if (call->applied() && call->action == row.kind && call->adjustment == row.adjustment) {
      first = std::min(first, call->end);
    }
  }
  return first;
}

void check_sold_out(const Evidence& evidence, Verdict& verdict) {
  const auto balances = balances_by_sku(evidence);
  const OverdueUnits overdue(evidence);
  for (const Call& call : evidence.calls) {
    if (call.reason != "insufficient") continue;
    const Interval time = time_judged(call);
    const auto was_short = [&](const auto& line) {
      const auto& [sku, units] = line;
      const std::int64_t releasable = call.places_order() ? overdue.throughout(sku, time) : 0;
      return ran_short(balances.at(sku), units - releasable, time);
    };
    verdict.require_of(call, evidence.history,
                       std::ranges::any_of(needs_of(call, evidence.ledger), was_short),
                       promise::true_sold_out, "refused while there was stock");
  }
}

}  // namespace faults
