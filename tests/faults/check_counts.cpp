// Works out again what each count should have changed.

#include <algorithm>
#include <iterator>
#include <set>

#include "faults/checker.hpp"

namespace faults {
namespace {

/// Follows one SKU's movements, in the order in which they were written.
class CountChecker {
 public:
  CountChecker(const Evidence& evidence, Verdict& verdict)
      : evidence_(evidence), verdict_(verdict) {}

  /// A confirm in the shop's transaction is written down only some time after it has committed.
  void expect(const MovementRow& confirm) { unwritten_.emplace(confirm.created, &confirm); }

  void follow(const MovementRow& row) {
    if (row.kind == "confirm") {
      unwritten_.erase({row.created, &row});
      confirms_.emplace(row.seen.value_or(reported_at(row, evidence_)), &row);
    } else {
      balance_times_.insert(row.created);
    }
    if (row.kind == "count") return check(row);
    const auto& calls = evidence_.calls_of(row.adjustment);
    if (row.kind == "adjust" && !calls.empty() && calls.front()->own_sql) {
      outside_writes_.emplace(reported_at(row, evidence_), &row);
    }
    // A confirm is written without the stock row's lock, so it may be out of the order of time.
    const std::int64_t before = std::prev(moved_.upper_bound(row.created))->second;
    const std::int64_t change = change_on_hand(row);
    auto later = moved_.try_emplace(row.created, before).first;
    for (; later != moved_.end(); ++later) later->second += change;
  }

 private:
  /// Held units are still on hand, and leave when they are confirmed.
  [[nodiscard]] std::int64_t change_on_hand(const MovementRow& row) const {
    if (row.kind == "confirm") return -evidence_.ledger.last_cart(row.order)[row.sku];
    const bool of_a_hold =
        row.kind == "hold" || row.kind == "amend" || row.kind == "cancel" || row.kind == "expire";
    return of_a_hold ? 0 : row.delta;
  }

  /// The least and the most that the changes on hand can have added up to, for a count whose moment
  /// lies in `time`.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> moved_by(Interval time,
                                                               const Call& count) const {
    const auto [low, high] =
        std::minmax_element(std::prev(moved_.upper_bound(time.start)), moved_.upper_bound(time.end),
                            [](const auto& a, const auto& b) { return a.second < b.second; });
    std::int64_t least = low->second;
    std::int64_t most = high->second;
    for (const auto& [created, confirm] : unwritten_) {
      if (created > time.end) break;
      least += change_on_hand(*confirm);
    }
    // It takes a confirm that is still committing to come after its moment. So it may a shop's that
    // was not known by then to have committed.
    for (auto entry = confirms_.lower_bound(time.start); entry != confirms_.end(); ++entry) {
      const auto& [known, confirm] = *entry;
      if (confirm->created <= time.end && (confirm->seen || known >= count.start)) {
        most -= change_on_hand(*confirm);
      }
    }
    // It cannot see what other code had written to the row, but not yet committed, when it began.
    // The row's lock allows only one such write, the last.
    const Moment last_write = *std::prev(balance_times_.upper_bound(time.start));
    for (auto entry = outside_writes_.lower_bound(count.start); entry != outside_writes_.end();
         ++entry) {
      const MovementRow& write = *entry->second;
      if (write.created == last_write) (write.delta > 0 ? least : most) -= write.delta;
    }
    return {least, most};
  }

  void check(const MovementRow& row) {
    const auto& calls = evidence_.calls_of(row.adjustment);
    if (calls.empty() || !calls.front()->cart.contains(row.sku)) {
      verdict_.require(false, promise::true_counts, row.adjustment, "changed a SKU not counted");
      return;
    }
    // A count that names no moment takes one while it runs.
    const Call& call = *calls.front();
    const bool names_moment = call.as_of != Moment::max();
    const Moment latest = std::min(call.as_of, row.created);
    const Moment as_of = names_moment ? latest : call.start - rounding;
    const auto due = [&](std::int64_t moved) {
      const std::int64_t expected = evidence_.catalogue.at(row.sku).seeded + corrected_ + moved;
      return std::max(call.cart.at(row.sku) - expected, row.delta - row.balance);
    };
    const auto [least, most] = moved_by({as_of, latest}, call);
    std::int64_t lowest = due(most);
    const std::int64_t highest = due(least);

    // With no balance from before its moment, it cannot rule out other writers, and raises nothing.
    // That balance may never have been written, or have been pruned.
    const Moment last_balance = *std::prev(balance_times_.upper_bound(as_of - rounding));
    if (names_moment && last_balance <= evidence_.pruned_before(row.created)) {
      lowest = std::min<std::int64_t>(lowest, 0);
    }
    const bool right = lowest <= row.delta && row.delta <= highest;
    verdict_.require(latest < last_counted_ ? row.delta == 0 : right, promise::true_counts,
                     row.adjustment, "the wrong correction");
    corrected_ += row.delta;
    last_counted_ = std::max(last_counted_, as_of);
  }

  const Evidence& evidence_;
  Verdict& verdict_;
  /// The sum of the changes on hand up to each time. It leaves out those of counts, which belong to
  /// the moment counted, and so to the past of every count that is not skipped.
  std::map<Moment, std::int64_t> moved_{{Moment::min(), 0}};
  std::int64_t corrected_ = 0;
  Moment last_counted_ = Moment::min();
  std::set<Moment> balance_times_{Moment::min()};
  std::multimap<Moment, const MovementRow*> confirms_;  // by when each was known to have committed
  std::multimap<Moment, const MovementRow*> outside_writes_;   // likewise
  std::set<std::pair<Moment, const MovementRow*>> unwritten_;  // by their times
};

}  // namespace

void check_counts(const Evidence& evidence, Verdict& verdict) {
  std::map<std::string, CountChecker> by_sku;
  for (const MovementRow& row : evidence.tables.movements) {
    CountChecker& checker = by_sku.try_emplace(row.sku, evidence, verdict).first->second;
    if (row.seen) checker.expect(row);
  }
  for (const MovementRow& row : evidence.tables.movements) by_sku.at(row.sku).follow(row);
}

}  // namespace faults
