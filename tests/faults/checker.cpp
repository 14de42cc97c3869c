#include "faults/checker.hpp"

#include <algorithm>
#include <initializer_list>
#include <iterator>

namespace faults {
namespace {

void check_deadlines(const std::vector<Call>& calls, const History& history, Verdict& verdict) {
  for (const Call& call : calls) {
    if (call.timeout == std::chrono::milliseconds::zero()) continue;  // it has no deadline
    const Moment deadline = call.start + call.timeout;
    if (call.end <= deadline) continue;
    auto overrun = call.end - deadline;
    if (const auto found = history.pauses.find(call.process); found != history.pauses.end()) {
      const std::vector<Interval>& pauses = found->second;
      auto pause = std::ranges::upper_bound(pauses, deadline, {}, &Interval::end);
      for (; pause != pauses.end() && pause->start < call.end; ++pause) {
        overrun -= std::min(pause->end, call.end) - std::max(pause->start, deadline);
      }
    }
    verdict.worst_overrun = std::max(verdict.worst_overrun, overrun);
    verdict.require(overrun <= deadline_margin, promise::on_time, subject(call),
                    "answered late, or never");
  }
}

/// Refusing everything would keep every other promise. Timeouts are left out of the share, because
/// they measure the machine; the run goes on until enough calls have been applied in spite of them.
void check_progress(const History& history, Verdict& verdict) {
  std::size_t final_answers = 0;
  std::size_t written = 0;
  for (const Call& call : history.calls) {
    if (call.start >= history.faults_ended || call.retryable()) continue;
    ++final_answers;
    if (call.applied() && !call.replay) ++written;
  }
  verdict.require(written * 5 >= final_answers, promise::progress, "calls",
                  "under a fifth of the final answers were applied");
  for (const std::string& work : work_missing(history)) {
    verdict.require(false, promise::progress, work, "succeeded too seldom, or never");
  }
}

std::string name_of_work(const Call& call) {
  if (call.refused()) return "refused as " + call.reason;
  if (call.replay) return call.action + " replayed";
  if (call.own_sql) return call.action + " in own SQL";
  return call.write_off ? "refund without restocking" : call.action;
}

}  // namespace

void Verdict::require_of(const Call& call, const History& history, bool kept, const char* promise,
                         const char* otherwise) {
  if (kept) return;
  const bool excused = overlaps(history.lost_commits, time_judged(call));
  excused_answers += excused;
  require(excused, promise, subject(call), otherwise);
}

Interval time_judged(const Call& call) {
  const bool may_be_stale = call.first_attempt || call.action == "admit";
  return {may_be_stale ? call.start - staleness : call.start, call.end};
}

Evidence::Evidence(const Catalogue& catalogue, const History& history,
                   const std::vector<Call>& calls, const Tables& tables)
    : catalogue(catalogue), history(history), calls(calls), tables(tables), ledger(tables) {
  for (const Call& call : calls) calls_[subject(call)].push_back(&call);
  for (const Call& call : history.admin_calls) {
    if (call.action != "prune") continue;
    const Moment cut_off = std::max(pruned_before(call.start), call.as_of);
    cut_offs_[call.start] = cut_off;
  }
}

Moment Evidence::pruned_before(Moment time) const {
  return std::prev(cut_offs_.upper_bound(time))->second;
}

const std::vector<const Call*>& Evidence::calls_of(const std::string& id) const {
  static const std::vector<const Call*> none;
  const auto found = calls_.find(id);
  return found == calls_.end() ? none : found->second;
}

Counts work_done(const History& history) {
  Counts done = history.tallies;
  for (const auto& [target, calls] : history.all_calls()) {
    for (const Call& call : *calls) {
      if (call.start >= history.faults_ended || call.retryable()) continue;
      ++done[std::string(target) + ": " + name_of_work(call)];
    }
  }
  return done;
}

std::vector<std::string> work_missing(const History& history) {
  Counts done = work_done(history);
  std::vector<std::string> missing;
  const auto need = [&](std::string_view target, std::size_t least,
                        std::initializer_list<const char*> kinds) {
    for (const char* kind : kinds) {
      const std::string work = std::string(target) + ": " + kind;
      if (done[work] < least) missing.push_back(work);
    }
  };
  need(api::inventory, 1,
       {"sell", "hold", "amend", "extend", "confirm", "confirm_late", "cancel", "refund",
        "refund without restocking", "restock", "adjust", "count", "acknowledge",
        "confirm in own SQL", "adjust in own SQL", "refused as insufficient", "refused as not_open",
        "refused as closed", "refused as too_old"});
  if (history.database != "sqlite") {
    need(api::inventory, least_optimistic_commits, {"optimistic commit"});
  }
  need(api::admin, 1, {"seed", "audit", "set_rules", "prune"});
  need(api::gate, 1,
       {"admit", "admit replayed", "refused as insufficient", "refresh", "sell in own SQL",
        "adjust in own SQL"});
  need(api::counter, 1, {"load", "take", "put_back", "restock", "peek", "refused as insufficient"});
  need(api::gate, least_draws, {"draw from a roll"});
  need(api::counter, least_draws, {"draw from a roll"});
  return missing;
}

void check_inventory(const Catalogue& catalogue, const History& history, const Tables& tables,
                     Verdict& verdict) {
  const Evidence evidence(catalogue, history, history.calls, tables);
  check_balances(evidence, verdict);
  check_tables(evidence, verdict);
  check_counts(evidence, verdict);
  check_calls(evidence, verdict);
  check_sold_out(evidence, verdict);
  check_hours(evidence, verdict);
  check_prunes(evidence, verdict);
  check_events(evidence, verdict);
}

void check_service(const History& history, Verdict& verdict) {
  for (const auto& [target, calls] : history.all_calls()) check_deadlines(*calls, history, verdict);
  check_progress(history, verdict);
}

}  // namespace faults
