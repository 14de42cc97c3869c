// One round trip for a write and its read, and for many SKUs.
//
// libmemcached waits for the reply to each cas, and a cas brings no new token. So for a quiet cell
// the cas is posted, with no reply, and a gets follows at once. The cell's stamps then say whether
// the write landed, and the read serves the next write. A SKU that is raced for is left to the
// loop.

#include "counter/cas_worker.hpp"

namespace stockcas::detail {

void CasWorker::serve_many(std::span<CellCalls> batches) {
  if (batches.size() == 1) return serve(batches.front());
  jobs_.clear();
  jobs_.reserve(batches.size());
  Jobs all;
  Jobs writers;
  Jobs readers;
  const Deadline now = Clock::now();
  for (CellCalls& calls : batches) {
    Job& job = jobs_.emplace_back(calls, cells_);
    const KnownCell& known = job.known;
    const bool just_read = known.read_for_waiting_calls;
    job.racing = just_read || now - known.read_at < KnownCell::race_gap;
    bool writes = may_post(job) && job.change.decide(known.found) &&
                  job.change.seal(known.found, server_.writer());
    // Units are never added on an old read: see `judge_posted`.
    writes = writes && (just_read || !job.change.raises());
    if (!writes && calls.sealed()) calls.unseal(false);
    (writes ? writers : readers).push_back(&job);
    all.push_back(&job);
  }

  const auto trip = [&](CasStore& store) { exchange(store, writers, all); };
  const auto failure = writers.empty() ? link_.run(trip) : link_.run_once(trip);
  for (Job* job : readers) {
    if (!failure) answer_from_read(*job);
    if (failure && writers.empty()) job->calls.fail(*failure);
  }
  if (!failure) {
    std::erase_if(writers, [&](Job* job) {
      const Verdict verdict = judge_posted(*job);
      if (verdict != Verdict::send_again) conclude(*job, verdict);
      return verdict != Verdict::send_again;
    });
  }
  if (writers.empty()) return;

  // Finding out about the rest may take long, and no other SKU's calls wait for that.
  for (Job* job : all) {
    if (std::ranges::find(writers, job) == writers.end()) job->calls.end();
  }
  recover(std::move(writers), [&](Job& job, Verdict verdict) {
    conclude(job, verdict);
    job.calls.end();
  });
}

bool CasWorker::may_post(const Job& job) const {
  const KnownCell& known = job.known;
  const std::optional<Cell>& cell = known.found.cell;
  const Deadline now = Clock::now();
  if (server_.is_redis() || !cell || !known.token || !link_.accepts(known.epoch) ||
      now - known.read_at >= KnownCell::token_life || known.goes_alone(now) || is_crowded(*cell)) {
    return false;
  }
  // A first write is answered, which tells more if the server is full or has just died.
  return known.read_for_waiting_calls || find_stamp(*cell, server_.writer()) != nullptr;
}

/// REQUIRES: the change is sealed, and `may_post`.
Verdict CasWorker::post(Job& job) {
  const Jobs alone{&job};
  const auto failure = link_.run_once([&](CasStore& store) { exchange(store, alone, alone); });
  const Verdict verdict = failure ? Verdict::send_again : judge_posted(job);
  return verdict == Verdict::send_again ? recover(job) : verdict;
}

/// Posts the writes of `writers`, and reads the cells of `all`.
void CasWorker::exchange(CasStore& store, const Jobs& writers, const Jobs& all) {
  for (Job* job : writers) {
    const std::uint64_t token = std::exchange(job->known.token, {}).value_or(0);
    store.post_swap(job->known.key, to_text(job->change.cell()), token);
  }
  keys_.clear();
  for (const Job* job : all) keys_.push_back(job->known.key);
  const std::uint64_t epoch = server_.epoch();
  const std::vector<Stored> stored = store.read(keys_, true);
  const Deadline now = Clock::now();
  for (std::size_t i = 0; i < all.size(); ++i) {
    learn(*all[i], examine(stored[i].value), stored[i], epoch, now);
  }
}

/// Takes note of a read that was asked for in `epoch`.
void CasWorker::learn(Job& job, Found found, const Stored& stored, std::uint64_t epoch,
                      Deadline now) {
  KnownCell& known = job.known;
  if (found.asked_for_roll || (found.roll().id != 0 && found.roll() != known.found.roll())) {
    known.raced_until = now + KnownCell::race_life;
    known.counted_at = now;
  }
  known.found = std::move(found);
  known.token = stored.value ? std::optional(stored.token) : std::nullopt;
  known.epoch = epoch;
  known.read_at = now;
  known.miss_unconfirmed = stored.miss_unconfirmed;
  known.read_for_waiting_calls = false;
  job.fresh = true;
}

/// What the loop does after its cas, for a SKU that has no loop: it tries again in a later trip.
void CasWorker::conclude(Job& job, Verdict verdict) {
  if (verdict == Verdict::applied) return won(job);
  if (verdict == Verdict::in_doubt) return in_doubt(job);
  if (job.racing) {
    job.calls.postpone(lost(job));
    give_up(job.calls, server_.options().backoff.max_attempts);
    return;
  }
  job.calls.unseal(false);
  answer_from_read(job);  // the token was only stale, and this read replaces it
}

/// Answers the calls if they change nothing. Otherwise they write in the next round trip.
void CasWorker::answer_from_read(Job& job) {
  KnownCell& known = job.known;
  if (known.found.roll().id == 0 && !job.change.decide(known.found)) {
    return job.change.answer();
  }
  known.read_for_waiting_calls = true;
  // A write that cannot be posted, such as a new cell, needs the loop.
  if (!may_post(job))
    known.alone_until = std::max(known.alone_until, Clock::now() + KnownCell::race_gap);
  job.calls.resume();
}

}  // namespace stockcas::detail
