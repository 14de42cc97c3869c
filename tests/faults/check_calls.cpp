#include <algorithm>
#include <initializer_list>
#include <unordered_set>

#include "faults/checker.hpp"

namespace faults {
namespace {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

/// Judges all the calls with one subject, against what SQL has for it.
class CallChecker {
 public:
  CallChecker(const std::string& id, const Evidence& evidence, Verdict& verdict)
      : id_(id),
        calls_(evidence.calls_of(id)),
        evidence_(evidence),
        ledger_(evidence.ledger),
        verdict_(verdict) {
    const auto found = evidence.tables.orders.find(id);
    if (found != evidence.tables.orders.end()) order_ = found->second;
  }

  void check() {
    for (const Entry& entry : ledger_.of(id_)) check_entry(entry);
    for (const Call* call : calls_) {
      if (call->applied()) check_applied(*call);
      if (!call->refused()) continue;
      verdict_.require_of(*call, evidence_.history, is_truthful(*call), promise::true_reasons,
                          call->reason.c_str());
    }
    check_payments();
  }

 private:
  void require(bool kept, const char* promise, const char* otherwise) {
    verdict_.require(kept, promise, id_, otherwise);
  }

  [[nodiscard]] bool any_call(const auto& matches) const {
    return std::ranges::any_of(calls_, [&](const Call* call) { return matches(*call); });
  }

  /// A confirm_late of a hold that has not been released writes a plain confirm.
  [[nodiscard]] static bool can_write(const Call& call, const Entry& entry) {
    return call.action == entry.kind || (call.action == "confirm_late" && entry.kind == "confirm");
  }

  /// A count's lines are not its deltas, so `check_tables` judges those.
  [[nodiscard]] bool asks_for(const Call& call, const Entry& entry) const {
    return can_write(call, entry) && call.adjustment == entry.adjustment &&
           (call.cart.empty() || call.action == "count" || call.cart == entry.cart()) &&
           call.write_off == !entry.written_off.empty() &&
           (!call.places_order() || call.buyer == order_.buyer);
  }

  /// An entry bears the time of its transaction, which lies within the call that wrote it. Without
  /// this, a retry's replay could cover for an earlier "not applied" that did take effect. A call
  /// in doubt is the exception: its whole transaction may reach the server after it has ended.
  [[nodiscard]] static bool spans(const Call& call, const Entry& entry) {
    return call.start <= entry.created + rounding &&
           (entry.created - rounding <= call.end || call.effect == "in_doubt");
  }

  /// A later attempt was refused for good, which promises that this one never lands.
  [[nodiscard]] bool ruled_out(const Call& call, const Entry& entry) const {
    return any_call([&](const Call& later) {
      return later.start > call.end && later.action == call.action && asks_for(later, entry) &&
             later.refused() && !later.retryable() && !later.replay && !later.first_attempt &&
             !was_pruned(later) &&
             (later.places_order() || is_one_of(later.reason, {"insufficient", "over_limit"}) ||
              (later.reason == "expired" && entry.kind == "confirm"));
    });
  }

  /// Going by this call's answer alone. A replay can be of its own commit, whose answer was lost.
  [[nodiscard]] bool may_have_written(const Call& call, const Entry& entry) const {
    return asks_for(call, entry) && spans(call, entry) && (!call.refused() || call.replay);
  }

  [[nodiscard]] bool was_pruned(const Call& call) const {
    return order_.pruned - rounding <= call.end;
  }

  /// The latest time at which the hold can have run out.
  [[nodiscard]] Moment latest_expiry(const Entry& hold) const {
    Moment expiry = hold.created;
    std::chrono::milliseconds unsure{};
    for (const Call* call : calls_) {
      if (may_have_written(*call, hold)) expiry = std::max(expiry, hold.created + call->ttl);
      if (call->action != "extend") continue;
      if (call->applied()) expiry = std::max(expiry, call->end + call->ttl);
      // An extend in doubt may have landed at any time while the hold was live.
      if (call->effect == "in_doubt") unsure += call->ttl;
    }
    return expiry + unsure;
  }

  void check_entry(const Entry& entry) {
    require(!entry.repeated, promise::applied_once, "written twice");
    if (entry.kind == "expire") return;
    if (!any_call([&](const Call& call) { return asks_for(call, entry); }) &&
        any_call([&](const Call& call) { return can_write(call, entry); })) {
      return require(false, promise::whole_carts, "stored with content that no call gave");
    }
    const auto is_author = [&](const Call& call) { return may_have_written(call, entry); };
    if (any_call(is_author)) {
      require(
          any_call([&](const Call& call) { return is_author(call) && !ruled_out(call, entry); }),
          promise::last_word, "in SQL, though a repeat of it was refused for good");
    } else {
      require(false, promise::no_effect, "in SQL, though the answers say that no call wrote it");
    }

    std::vector<const Call*> claimants;
    for (const Call* call : calls_) {
      if (asks_for(*call, entry) && call->applied() && !call->replay) claimants.push_back(call);
    }
    require(claimants.size() <= 1, promise::applied_once,
            "two calls were each told that they wrote it");

    const Entry* hold = ledger_.find(id_, "hold");
    if (hold == nullptr || !is_one_of(entry.kind, {"confirm", "amend"})) return;
    // A shop's statement reads the clock twice: to judge the hold, and then to date the confirm.
    const Moment expiry = latest_expiry(*hold) + rounding;
    const bool late_is_allowed = any_call([&](const Call& call) {
      return (call.action == "confirm_late" || (call.own_sql && call.start <= expiry)) &&
             is_author(call) && (claimants.empty() || claimants.front() == &call);
    });
    require(late_is_allowed || entry.created <= expiry, promise::holds_end,
            "confirmed or amended after it had run out");
  }

  /// A payment's row proves that its transaction committed, even if the shop never heard so.
  void check_payments() {
    if (order_.payments == 0) return;
    const bool library_confirmed = any_call([](const Call& call) {
      return is_one_of(call.action, {"confirm", "confirm_late"}) && !call.own_sql &&
             call.applied() && !call.replay;
    });
    require(ledger_.find(id_, "confirm") != nullptr, promise::paid_once, "paid, but not confirmed");
    require(order_.payments == 1 && !library_confirmed, promise::paid_once,
            "paid when it was sold already");
  }

  void check_applied(const Call& call) {
    if (call.action == "extend" || (call.action == "hold" && !call.replay)) {
      const Entry* expiry = ledger_.find(id_, "expire");
      require(expiry == nullptr || expiry->created + rounding >= call.start + call.ttl,
              promise::holds_last, "released before its time");
    }
    if (!is_one_of(call.action, {"cancel", "refund"})) {
      const bool had_ended = any_call([&](const Call& earlier) {
        return earlier.end < call.start && earlier.applied() && earlier.adjustment.empty() &&
               is_one_of(earlier.action, {"cancel", "refund"});
      });
      require(!had_ended, promise::applied_once, "said to stand after it had ended");
    }
    require(is_on_record(call), promise::applied_once, "applied, but not in SQL");
  }

  /// Whether an entry of this kind had been written by the end of `call`.
  [[nodiscard]] bool wrote(const char* kind, const Call& call) const {
    const Entry* entry = ledger_.find(id_, kind);
    return entry != nullptr && entry->created - rounding <= call.end;
  }

  [[nodiscard]] bool is_on_record(const Call& call) const {
    if (call.action == "extend") return wrote("hold", call);
    for (const Entry& entry : ledger_.of(id_)) {
      if (!asks_for(call, entry)) continue;
      if (call.replay) return entry.created - rounding <= call.end;
      return spans(call, entry) &&
             (call.action != "count" || call.figures == nonzero(entry.deltas));
    }
    // There may have been nothing left to do.
    if (call.action == "count") return call.figures.empty();
    if (!call.replay || !call.adjustment.empty()) return false;
    if (call.action == "cancel") return was_pruned(call) && order_.state == "expired";
    if (call.action == "refund") return order_.state == "refunded";
    return is_one_of(call.action, {"confirm", "confirm_late"}) &&
           (wrote("sell", call) || wrote("confirm_late", call));
  }

  /// Whether a call of one of these kinds had been answered "applied" before `call` began.
  [[nodiscard]] bool follows(const Call& call,
                             std::initializer_list<std::string_view> actions) const {
    return any_call([&](const Call& earlier) {
      return earlier.end < call.start && earlier.applied() && is_one_of(earlier.action, actions);
    });
  }

  /// Whether the order was a live hold from before `call` began until after it had ended.
  [[nodiscard]] bool was_live(const Call& call) const {
    const Entry* hold = ledger_.find(id_, "hold");
    if (hold == nullptr || wrote("confirm", call) || wrote("cancel", call)) return false;
    return any_call([&](const Call& earlier) {
      return asks_for(earlier, *hold) && earlier.applied() && !earlier.replay &&
             earlier.end < call.start && call.end < earlier.start + earlier.ttl - rounding;
    });
  }

  [[nodiscard]] bool is_truthful(const Call& call) const {
    const auto is_limited = [&](const auto& line) {
      return evidence_.catalogue.at(line.first).per_buyer > 0;
    };
    const bool late = call.action == "confirm_late";
    const auto& entries = ledger_.of(id_);
    const std::string& reason = call.reason;
    if (reason == "insufficient") return true;                    // `check_sold_out` judges these
    if (reason == "not_open" || reason == "closed") return true;  // and `check_hours` these
    if (reason == "over_limit") {
      return std::ranges::any_of(late ? ledger_.last_cart(id_) : call.cart, is_limited);
    }
    if (reason == "expired") return !late && wrote("expire", call);
    if (reason == "not_live") return !was_live(call);
    if (reason == "cancelled") {
      return wrote("cancel", call) || (was_pruned(call) && order_.state == "expired");
    }
    if (reason == "too_old") {
      return call.action == "count" ? call.as_of < evidence_.pruned_before(call.end)
                                    : was_pruned(call);
    }
    if (reason == "unknown_order") return !follows(call, {"sell", "hold"});
    if (reason == "not_sold") return !follows(call, {"sell", "confirm", "confirm_late"});
    if (reason == "over_refund") return !call.adjustment.empty();
    if (reason == "already_sold") return is_one_of(order_.state, {"sold", "refunded"});
    if (reason == "id_conflict") return !entries.empty() && !asks_for(call, entries.front());
    if (reason == "refunded") return order_.state == "refunded";
    return call.retryable();
  }

  const std::string& id_;
  const std::vector<const Call*>& calls_;
  const Evidence& evidence_;
  const Ledger& ledger_;
  Verdict& verdict_;
  OrderRow order_;
};

}  // namespace

void check_calls(const Evidence& evidence, Verdict& verdict) {
  std::unordered_set<std::string> ids;
  for (const Call& call : evidence.calls) ids.insert(subject(call));
  for (const auto& [id, entries] : evidence.ledger.all()) ids.insert(id);
  for (const std::string& id : ids) CallChecker(id, evidence, verdict).check();
}

}  // namespace faults
