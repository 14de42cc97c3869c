#include <algorithm>

#include "faults/checker.hpp"

namespace faults {
namespace {

using namespace std::chrono_literals;

/// The database keeps whole milliseconds.
constexpr auto rounding = 2ms;
/// A movement bears the time when its transaction began, and others see it only once that commits.
constexpr auto longest_commit = 5s;

/// Judges all the calls that name one order or restock, against what SQL has for it.
class Dossier {
 public:
  Dossier(const std::string& id, const std::vector<const Call*>& calls, const Evidence& evidence,
          Verdict& verdict)
      : id_(id),
        calls_(calls),
        catalogue_(evidence.catalogue),
        ledger_(evidence.ledger),
        verdict_(verdict) {
    const auto found = evidence.tables.orders.find(id);
    if (found != evidence.tables.orders.end()) order_ = found->second;
  }

  void check() {
    for (const Entry& entry : ledger_.of(id_)) check_entry(entry);
    for (const Call* call : calls_) {
      if (call->applied()) check_applied(*call);
      if (call->effect == "not_applied") {
        verdict_.require(is_truthful(*call), promise::true_reasons, id_, call->reason.c_str());
      }
    }
  }

 private:
  void require(bool kept, const char* promise, const char* otherwise) {
    verdict_.require(kept, promise, id_, otherwise);
  }

  [[nodiscard]] bool any_call(const auto& matches) const {
    return std::ranges::any_of(calls_, [&](const Call* call) { return matches(*call); });
  }

  [[nodiscard]] bool asks_for(const Call& call, const Entry& entry) const {
    return call.action == entry.kind && call.adjustment == entry.adjustment &&
           (call.cart.empty() || call.cart == entry.cart) &&
           (!call.places_order() || call.buyer == order_.buyer);
  }

  /// An entry bears the time of its transaction, which lies within the call that wrote it. Without
  /// this, a retry's replay could cover for an earlier "not applied" that did take effect.
  [[nodiscard]] static bool spans(const Call& call, const Entry& entry) {
    return call.start <= entry.created + rounding && entry.created - rounding <= call.end;
  }

  /// A later attempt was refused for good, which promises that this one never lands.
  [[nodiscard]] bool ruled_out(const Call& call, const Entry& entry) const {
    return any_call([&](const Call& later) {
      return later.start > call.end && asks_for(later, entry) && later.effect == "not_applied" &&
             !later.unsettled() && !later.replay && !later.first_attempt &&
             (later.places_order() || later.reason == "expired");
    });
  }

  void check_entry(const Entry& entry) {
    require(!entry.repeated, promise::applied_once, "written twice");
    if (entry.kind == "expire") return;
    const auto asks = [&](const Call& call) { return asks_for(call, entry); };
    if (!any_call(asks) && any_call([&](const Call& call) { return call.action == entry.kind; })) {
      return require(false, promise::whole_carts, "stored with content that no call gave");
    }
    // A replay can be of the call's own commit, whose answer was lost.
    require(any_call([&](const Call& call) {
              return asks(call) && spans(call, entry) &&
                     (call.effect != "not_applied" || call.replay) && !ruled_out(call, entry);
            }),
            promise::no_effect, "in SQL, though the answers say that no call wrote it");
    const auto claims = [&](const Call* call) {
      return asks(*call) && call->applied() && !call->replay;
    };
    require(std::ranges::count_if(calls_, claims) <= 1, promise::applied_once,
            "two calls were each told that they wrote it");
  }

  void check_applied(const Call& call) {
    if (call.action == "extend" || (call.action == "hold" && !call.replay)) {
      const Entry* expiry = ledger_.find(id_, "expire");
      require(expiry == nullptr || expiry->created + rounding >= call.start + call.ttl,
              promise::holds_last, "released before its time");
    }
    if (call.action != "cancel" && call.action != "refund" && call.action != "restock") {
      require(!any_call([&](const Call& earlier) {
        return earlier.end < call.start && earlier.applied() && earlier.adjustment.empty() &&
               (earlier.action == "cancel" || earlier.action == "refund");
      }),
              promise::applied_once, "said to stand after it had ended");
    }
    require(is_on_record(call), promise::applied_once, "applied, but not in SQL");
  }

  [[nodiscard]] bool is_on_record(const Call& call) const {
    if (call.action == "extend") return ledger_.find(id_, "hold") != nullptr;
    const Entry* entry = ledger_.find(id_, call.action, call.adjustment);
    if (entry != nullptr) {
      return asks_for(call, *entry) &&
             (call.replay ? entry->created - rounding <= call.end : spans(call, *entry));
    }
    // There may have been nothing left to do.
    if (!call.replay || !call.adjustment.empty()) return false;
    if (call.action == "confirm") return ledger_.find(id_, "sell") != nullptr;
    return (call.action == "cancel" && order_.state == "expired") ||
           (call.action == "refund" && order_.state == "refunded");
  }

  /// Whether a call of one of these kinds had been answered "applied" before `call` began.
  [[nodiscard]] bool follows(const Call& call, const char* action, const char* or_action) const {
    return any_call([&](const Call& earlier) {
      return earlier.end < call.start && earlier.applied() &&
             (earlier.action == action || earlier.action == or_action);
    });
  }

  [[nodiscard]] bool is_truthful(const Call& call) const {
    const auto was_short = [&](const auto& line) {
      const auto& [sku, units] = line;
      return catalogue_.at(sku).seeded < units ||
             ledger_.ran_short(sku, units, call.start - longest_commit, call.end + rounding);
    };
    const auto is_limited = [&](const auto& line) {
      return catalogue_.at(line.first).per_buyer > 0;
    };
    const auto& entries = ledger_.of(id_);
    const std::string& reason = call.reason;
    if (reason == "insufficient")
      return call.first_attempt || std::ranges::any_of(call.cart, was_short);
    if (reason == "over_limit") return std::ranges::any_of(call.cart, is_limited);
    if (reason == "unknown_order") return !follows(call, "sell", "hold");
    if (reason == "not_sold") return !follows(call, "sell", "confirm");
    if (reason == "over_refund") return !call.adjustment.empty();
    if (reason == "already_sold") return order_.state == "sold" || order_.state == "refunded";
    if (reason == "id_conflict") return !entries.empty() && !asks_for(call, entries.front());
    return call.unsettled() || reason == order_.state;
  }

  const std::string& id_;
  const std::vector<const Call*>& calls_;
  const Catalogue& catalogue_;
  const Ledger& ledger_;
  Verdict& verdict_;
  OrderRow order_;
};

void check_answers(const Evidence& evidence, Verdict& verdict) {
  std::unordered_map<std::string, std::vector<const Call*>> calls_by_id;
  for (const Call& call : evidence.history.calls) calls_by_id[subject(call)].push_back(&call);
  for (const auto& [id, entries] : evidence.ledger.all()) calls_by_id.try_emplace(id);
  for (const auto& [id, calls] : calls_by_id) Dossier(id, calls, evidence, verdict).check();
}

void check_deadlines(const History& history, Verdict& verdict) {
  auto pauses = history.pauses;
  for (auto& [process, list] : pauses) std::ranges::sort(list, {}, &Pause::start);
  for (const Call& call : history.calls) {
    Moment from = call.start + call.timeout;
    if (call.end <= from) continue;
    auto overrun = call.end - from;
    for (const Pause& pause : pauses[call.process]) {
      const Moment until = std::min(pause.end, call.end);
      from = std::max(from, pause.start);
      if (from >= until) continue;
      overrun -= until - from;
      from = until;
    }
    verdict.worst_overrun = std::max(verdict.worst_overrun, overrun);
    verdict.require(overrun <= deadline_margin, promise::on_time, subject(call),
                    "answered late, or never");
  }
}

/// Refusing everything would keep every other promise.
void check_progress(const History& history, Verdict& verdict) {
  std::map<std::string, std::size_t> done = history.chores;
  std::size_t calls = 0;
  std::size_t written = 0;
  for (const Call& call : history.calls) {
    if (call.start >= history.faults_ended) continue;
    ++calls;
    if (!call.applied() || call.replay) continue;
    ++written;
    ++done[call.action];
  }
  verdict.require(written * 5 >= calls, promise::progress, "calls", "under a fifth were applied");
  for (const char* action :
       {"sell", "hold", "confirm", "extend", "cancel", "refund", "restock", "seed", "audit"}) {
    verdict.require(done[action] > 0, promise::progress, action, "never succeeded");
  }
}

}  // namespace

void check_calls(const Evidence& evidence, Verdict& verdict) {
  check_answers(evidence, verdict);
  check_deadlines(evidence.history, verdict);
  check_progress(evidence.history, verdict);
}

}  // namespace faults
