// A counter has no tables, so its answers are judged by each other. From those that came before and
// during a call, it follows how much the cell can have held, at least and at most.

#include <algorithm>

#include "faults/checker.hpp"

namespace faults {
namespace {

/// Judges the calls for one SKU.
class CellChecker {
 public:
  CellChecker(std::string sku, const History& history, Verdict& verdict)
      : sku_(std::move(sku)), history_(history), verdict_(verdict) {}

  void add(const Call& call) {
    calls_.push_back(&call);
    if (call.action == "put_back") put_backs_.emplace(call.order, &call);
    if (call.action == "load" && !call.refused()) born_ = std::min(born_, call.start);
    if (call.action == "load" && call.applied()) loaded_ = std::min(loaded_, call.end);
  }

  void check() {
    for (const Call* call : calls_) {
      if (call->applied()) check_applied(*call);
      if (call->refused()) check_refused(*call);
    }
    const auto found_empty = [&](const Call* call) {
      return call->start >= history_.faults_ended && call->action == "take" && units(*call) == 1 &&
             (call->reason == "insufficient" || call->reason == "not_seeded");
    };
    verdict_.require(loaded_ >= history_.faults_ended || std::ranges::any_of(calls_, found_empty),
                     promise::sells_out, sku_, "its last unit could not be taken");
  }

 private:
  void require(bool kept, const char* promise, const Call& call, const char* otherwise) {
    verdict_.require(kept, promise, sku_ + " at the " + call.action + " " + call.order, otherwise);
  }

  [[nodiscard]] std::int64_t units(const Call& call) const { return call.cart.at(sku_); }
  [[nodiscard]] static bool adds(const Call& call) {
    return call.action == "load" || call.action == "restock" || call.action == "put_back";
  }

  /// The cell had been loaded before `call`, and no server can have lost it since.
  [[nodiscard]] bool is_intact(const Call& call) const {
    return loaded_ < call.start && !overlaps(history_.lost_keys, {born_, call.end});
  }

  /// Whether another put-back of the same receipt passes the test.
  [[nodiscard]] bool any_twin(const Call& put_back, const auto& test) const {
    const auto [first, last] = put_backs_.equal_range(put_back.order);
    return std::any_of(first, last, [&](const auto& entry) {
      return entry.second != &put_back && test(*entry.second);
    });
  }

  /// REQUIRES: `is_intact(call)`. Even a take that ends in a refusal can hold tickets until then.
  [[nodiscard]] std::int64_t least_during(const Call& call) const {
    std::int64_t stock = 0;
    for (const Call* other : calls_) {
      if (other == &call || other->start > call.end) continue;
      const bool earlier = other->end < call.start;
      if (adds(*other) && other->applied() && earlier) stock += units(*other);
      if (other->action == "take" && !(other->refused() && earlier)) stock -= units(*other);
    }
    return stock;
  }

  /// Counting the takes that had been answered by `taken_by`, and all that can have been added.
  [[nodiscard]] std::int64_t most_during(const Call& call, Moment taken_by) const {
    std::int64_t stock = 0;
    for (const Call* other : calls_) {
      if (other->start > call.end || other->refused()) continue;
      if (adds(*other)) stock += units(*other);
      if (other->action == "take" && other->applied() && other->end <= taken_by) {
        stock -= units(*other);
      }
    }
    return stock;
  }

  void check_applied(const Call& call) {
    if (call.action == "take") {
      require(most_during(call, call.end) >= 0, promise::not_overdrawn, call, "no unit was left");
    } else if (call.action == "put_back") {
      require(!any_twin(call, [](const Call& twin) { return twin.applied(); }),
              promise::not_overdrawn, call, "a receipt was put back twice");
    } else if (call.action == "load") {
      require(!is_intact(call), promise::not_overdrawn, call, "a cell was loaded again");
    } else if (call.action == "peek") {
      const std::int64_t found = call.figures.at(sku_);
      require(found <= most_during(call, call.start) &&
                  (!is_intact(call) || found >= least_during(call)),
              promise::true_figures, call, "the cell cannot have held that");
    }
  }

  void check_refused(const Call& call) {
    if (call.reason == "insufficient") {
      require(!is_intact(call) || least_during(call) < units(call), promise::true_sold_out, call,
              "refused while there was stock");
      return;
    }
    bool truthful = call.retryable();
    if (call.reason == "already_seeded") truthful = born_ <= call.end;
    if (call.reason == "not_seeded") truthful = !is_intact(call);
    if (call.reason == "stale_receipt") {
      truthful =
          !is_intact(call) || any_twin(call, [](const Call& twin) { return !twin.refused(); });
    }
    require(truthful, promise::true_reasons, call, call.reason.c_str());
  }

  std::string sku_;
  const History& history_;
  Verdict& verdict_;
  std::vector<const Call*> calls_;
  std::multimap<std::string, const Call*> put_backs_;  // by receipt
  Moment born_ = Moment::max();    // the earliest that the cell can have existed
  Moment loaded_ = Moment::max();  // by when it certainly had
};

}  // namespace

void check_counter(const History& history, Verdict& verdict) {
  std::map<std::string, CellChecker> cells;
  for (const Call& call : history.counter_calls) {
    const std::string& sku = call.cart.begin()->first;
    cells.try_emplace(sku, sku, history, verdict).first->second.add(call);
  }
  for (auto& [sku, cell] : cells) cell.check();
}

}  // namespace faults
