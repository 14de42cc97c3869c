#include "faults/checker.hpp"

#include <algorithm>

namespace faults {
namespace {

void check_deadlines(const History& history, Verdict& verdict) {
  for (const Call& call : history.calls) {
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

}  // namespace

Evidence::Evidence(const Catalogue& catalogue, const History& history, const Tables& tables)
    : catalogue(catalogue), history(history), tables(tables), ledger(tables) {
  for (const Call& call : history.calls) calls_[subject(call)].push_back(&call);
}

const std::vector<const Call*>& Evidence::calls_of(const std::string& id) const {
  static const std::vector<const Call*> none;
  const auto found = calls_.find(id);
  return found == calls_.end() ? none : found->second;
}

std::map<std::string, std::size_t> work_done(const History& history) {
  std::map<std::string, std::size_t> done = history.tallies;
  for (const Call& call : history.calls) {
    if (call.start >= history.faults_ended || !call.applied() || call.replay) continue;
    ++done[call.write_off ? "refund without restocking" : call.action];
  }
  return done;
}

std::vector<std::string> work_missing(const History& history) {
  std::map<std::string, std::size_t> done = work_done(history);
  std::vector<std::string> missing;
  for (const char* work : {"sell", "hold", "amend", "extend", "confirm", "confirm_late", "cancel",
                           "refund", "refund without restocking", "restock", "adjust", "count",
                           "seed", "audit", "acknowledge"}) {
    if (done[work] == 0) missing.emplace_back(work);
  }
  if (history.database != "sqlite" && done["optimistic commit"] < least_optimistic_commits) {
    missing.emplace_back("optimistic commit");
  }
  return missing;
}

Verdict check(const Catalogue& catalogue, const History& history, const Tables& tables) {
  const Evidence evidence(catalogue, history, tables);
  Verdict verdict;
  check_tables(evidence, verdict);
  check_calls(evidence, verdict);
  check_sold_out(evidence, verdict);
  check_events(evidence, verdict);
  check_deadlines(history, verdict);
  check_progress(history, verdict);
  return verdict;
}

}  // namespace faults
