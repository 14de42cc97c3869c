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

/// The most that the call can have needed of each SKU.
Cart needs_of(const Call& call, const Ledger& ledger) {
  if (call.action == "confirm_late") return ledger.last_cart(call.order);
  if (call.action != "adjust") return call.cart;
  Cart needs;
  for (const auto& [sku, change] : call.cart) needs[sku] = -change;
  return needs;
}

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
  for (const Call& call : evidence.history.calls) {
    if (call.reason != "insufficient") continue;
    const Interval time{call.first_attempt ? call.start - sold_out_staleness : call.start,
                        call.end};
    const auto was_short = [&](const auto& line) {
      return ran_short(balances.at(line.first), line.second, time);
    };
    if (std::ranges::any_of(needs_of(call, evidence.ledger), was_short)) continue;

    // A primary may have been short by sales of which the tables keep no trace.
    const bool excused = std::ranges::any_of(evidence.history.lost_commits, [&](Interval lost) {
      return time.start <= lost.end && lost.start <= time.end;
    });
    verdict.excused_refusals += excused;
    verdict.require(excused, promise::true_sold_out, subject(call),
                    call.first_attempt ? "a first attempt was refused while there was stock"
                                       : "refused while there was stock");
  }
}

}  // namespace faults
