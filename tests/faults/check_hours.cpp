#include <algorithm>

#include "faults/checker.hpp"

namespace faults {
namespace {

/// The opening and closing times that each SKU may have had, going by the calls that set them.
class Timetable {
 public:
  explicit Timetable(const Evidence& evidence) {
    for (const auto& [sku, product] : evidence.catalogue) by_sku_[sku].emplace_back();
    for (const Call& call : evidence.history.admin_calls) {
      if (call.action != "set_rules" || call.refused()) continue;
      std::vector<Version>& versions = by_sku_[call.cart.begin()->first];
      // One in doubt may or may not have replaced those before it.
      for (auto old = versions.rbegin(); call.applied() && old != versions.rend(); ++old) {
        if (old->in_force.end != Moment::max()) break;
        old->in_force.end = call.end;
      }
      versions.push_back({call.hours, {call.start, Moment::max()}});
    }
  }

  /// Whether any hours that may have been in force at some point in `time` pass the test.
  [[nodiscard]] bool any(const std::string& sku, Interval time, const auto& test) const {
    const std::vector<Version>& versions = by_sku_.at(sku);
    const auto end_of = [](const Version& version) { return version.in_force.end; };
    auto version = std::ranges::lower_bound(versions, time.start, {}, end_of);
    for (; version != versions.end() && version->in_force.start <= time.end; ++version) {
      if (test(version->hours)) return true;
    }
    return false;
  }

 private:
  struct Version {
    Interval hours{Moment::min(), Moment::max()};
    Interval in_force{Moment::min(), Moment::max()};
  };
  std::map<std::string, std::vector<Version>> by_sku_;
};

}  // namespace

void check_hours(const Evidence& evidence, Verdict& verdict) {
  const Timetable timetable(evidence);
  for (const MovementRow& row : evidence.tables.movements) {
    if (row.delta >= 0 || (row.kind != "sell" && row.kind != "hold" && row.kind != "amend"))
      continue;
    const Interval time{row.created - rounding, row.created + rounding};
    const auto is_open = [&](Interval hours) { return overlaps({hours}, time); };
    verdict.require(timetable.any(row.sku, time, is_open), promise::within_hours, row.order,
                    "taken while its SKU was not on sale");
  }

  for (const Call& call : evidence.calls) {
    if (call.reason != "not_open" && call.reason != "closed") continue;
    const Interval time = time_judged(call);
    const auto explains = [&](Interval hours) {
      return call.reason == "closed" ? hours.end <= time.end : time.start - rounding < hours.start;
    };
    verdict.require(call.cart.contains(call.sku) && timetable.any(call.sku, time, explains),
                    promise::true_reasons, call.order, call.reason.c_str());
  }
}

}  // namespace faults
