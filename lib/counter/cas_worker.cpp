#include "counter/cas_worker.hpp"

#include <thread>

#include "core/log.hpp"
#include "core/outcomes.hpp"

namespace stockcas::detail {
namespace {

using namespace std::chrono_literals;

/// A SKU that this process read less than this long ago is busy here. Another process's write in
/// that time is a race, and our writes may be what another keeps losing to.
constexpr auto busy_interval = 20ms;
/// How long a SKU is served alone after any sign of a race for it.
constexpr auto alone_after_race = 1s;

}  // namespace

void CasWorker::serve_many(std::span<CellCalls> batches) {
  now_ = Clock::now();
  wall_time_ = wall_time();
  jobs_.clear();
  for (CellCalls& calls : batches) {
    if (sell_spare_units(calls)) continue;
    Job job{{calls, spares_}, memory_.recall(calls.key(), now_)};
    job.reads_claim = now_ - job.known->read_at < busy_interval;
    if (!gives_way(job)) jobs_.push_back(std::move(job));
  }
  const bool shared = jobs_.size() > 1;
  for (Job& job : jobs_) prepare_posted_write(job, shared);
  if (jobs_.size() == 1 && jobs_[0].stage == Job::Stage::reading) return serve_alone(jobs_[0]);
  if (!jobs_.empty()) exchange(jobs_);
}

/// Answers the takes that queued while the last write fetched a block. True if there were any.
bool CasWorker::sell_spare_units(CellCalls& calls) {
  std::size_t sold = 0;
  for (; spares_.enabled() && sold < calls.size() && calls[sold].op == Op::take; ++sold) {
    auto result = spares_.take(calls.key(), calls[sold].quantity, calls.deadline(sold), false);
    if (!result) break;
    calls.answer(sold, std::move(*result));
  }
  return sold > 0;
}

/// Postpones the calls if another process has claimed the cell.
bool CasWorker::gives_way(Job& job) {
  const Clock::duration pause = job.known->fairness.paused_until() - now_;
  if (pause <= Clock::duration::zero()) return false;
  job.change.discard();
  job.change.calls().postpone(pause);
  return true;
}

bool CasWorker::has_token(const Job& job) const {
  const KnownCell& known = *job.known;
  return !server_.is_redis() && known.token && known.found.cell && link_.accepts(known.epoch) &&
         now_ - known.read_at < KnownCell::token_life && now_ >= known.alone_until;
}

/// Whether the cell will show what became of a write, however many others write meanwhile.
bool CasWorker::stamp_is_safe(const Job& job) const {
  const std::optional<Cell>& cell = job.known->found.cell;
  return cell && keeps_stamp(*cell, server_.writer(), wall_time_);
}

/// Makes the job a write, if what is known of its cell justifies one that gets no reply.
void CasWorker::prepare_posted_write(Job& job, bool shared) {
  KnownCell& known = *job.known;
  if (!has_token(job)) return;
  // Without a safe stamp, sixteen other writers between the read and the write would leave it in
  // doubt. That risk is run only straight after a read that showed no crowd, and to save trips.
  const bool just_read = known.read_for_waiting_calls;
  if (!(just_read && shared) && !stamp_is_safe(job)) return;
  // Units are never added on an old read: see `after_write`.
  if (!job.change.decide(known.found) || (!just_read && job.change.raises())) {
    return job.change.discard();
  }
  if (!job.change.seal(known.found, server_.writer(), wall_time_)) return;
  job.raced = just_read || now_ - known.read_at < busy_interval;
  job.stage = Job::Stage::written;
}

void CasWorker::serve_alone(Job& job) {
  KnownCell& known = *job.known;
  CellChange& change = job.change;
  if (!(has_token(job) && known.read_for_waiting_calls && change.decide(known.found))) {
    change.discard();
    job.reads_claim = true;
    if (const auto failure = link_.run([&](CasStore& store) { read(store, {&job, 1}); })) {
      return change.calls().fail(*failure);
    }
    if (!change.decide(known.found)) return change.answer_unchanged();
    if (gives_way(job)) return;
  }
  if (!change.seal(known.found, server_.writer(), wall_time_)) return;
  job.stage = Job::Stage::written;
  if (has_token(job) && stamp_is_safe(job)) return exchange({&job, 1});

  const auto result =
      link_.write(known.key, to_text(change.cell()), std::exchange(known.token, {}));
  if (const auto* refusal = std::get_if<Outcome>(&result)) {
    change.discard();
    return change.calls().fail(*refusal);
  }
  switch (std::get<Write>(result)) {
    case Write::stored: return won(job);
    case Write::conflict: return lost(job);
    case Write::unknown: return recover({&job, 1});
  }
}

/// One round trip: posts the jobs' writes, and reads all of their cells.
void CasWorker::exchange(Jobs jobs) {
  if (!link_.open()) return recover(jobs);  // no connection, so no tokens and no writes
  const auto failure = link_.run_once([&](CasStore& store) {
    for (Job& job : jobs) {
      if (job.stage != Job::Stage::written) continue;
      KnownCell& known = *job.known;
      store.post_swap(known.key, to_text(job.change.cell()),
                      std::exchange(known.token, {}).value());
    }
    read(store, jobs);
  });
  if (failure) return recover(jobs);
  if (!conclude(jobs, false)) recover(jobs);
}

/// Reads until every job is done. A write whose calls have all run out of time is left in doubt.
void CasWorker::recover(Jobs jobs) {
  for (;; std::this_thread::sleep_for(5ms)) {
    const auto failure = link_.run([&](CasStore& store) { read(store, jobs); });
    if (!failure && conclude(jobs, true)) return;
    for (Job& job : jobs) {
      if (failure && job.stage == Job::Stage::reading) {
        job.change.calls().fail(*failure);
        job.stage = Job::Stage::done;
      } else if (job.stage == Job::Stage::written && job.change.calls().abandoned()) {
        in_doubt(job, "got no answer");
      }
    }
    if (std::ranges::all_of(jobs, &Job::done)) return;
  }
}

/// Brings up to date what is known of the cells of the jobs that are not done.
void CasWorker::read(CasStore& store, Jobs jobs) {
  keys_.clear();
  for (Job& job : jobs) {
    if (job.done() || !job.reads_claim) continue;
    std::string& key = job.known->claim_key;
    if (key.empty()) key = claim_key_for(server_.options().key_prefix, job.change.calls().key());
    keys_.push_back(key);
  }
  const std::size_t claims = keys_.size();
  for (const Job& job : jobs) {
    if (!job.done()) keys_.push_back(job.known->key);
  }

  const std::uint64_t epoch = server_.epoch();
  const Deadline sent = Clock::now();
  const std::vector<Stored> replies = store.read(keys_, claims);
  now_ = Clock::now();
  wall_time_ = wall_time();

  auto next_claim = replies.begin();
  auto next_cell = replies.begin() + static_cast<std::ptrdiff_t>(claims);
  for (Job& job : jobs) {
    if (job.done()) continue;
    KnownCell& known = *job.known;
    const Stored& stored = *next_cell++;
    const Stored* claim_text = job.reads_claim ? &*next_claim++ : nullptr;
    job.miss_unconfirmed = stored.miss_unconfirmed;
    known.found = examine(stored.value);
    known.token = stored.value ? std::optional(stored.token) : std::nullopt;
    known.epoch = epoch;
    known.read_at = now_;
    known.read_for_waiting_calls = false;
    if (!known.found.cell) continue;

    const Cell& cell = *known.found.cell;
    known.fairness.saw(cell, now_ - sent, now_);
    const auto claim =
        claim_text != nullptr && claim_text->value ? parse_claim(*claim_text->value) : std::nullopt;
    if ((claim && known.fairness.heed(*claim, cell, server_.writer(), now_)) ||
        is_crowded(cell, wall_time_)) {
      known.alone_until = now_ + alone_after_race;
    }
  }
}

/// Acts on a read. True if every job is done.
bool CasWorker::conclude(Jobs jobs, bool reply_was_lost) {
  for (Job& job : jobs) {
    if (job.stage == Job::Stage::written) after_write(job, reply_was_lost);
    if (job.stage == Job::Stage::reading) after_read(job);
  }
  return std::ranges::all_of(jobs, &Job::done);
}

/// Answers the calls if they change nothing. Otherwise they write in the next round trip.
void CasWorker::after_read(Job& job) {
  KnownCell& known = *job.known;
  job.stage = Job::Stage::done;
  if (!job.change.decide(known.found)) return job.change.answer_unchanged();
  job.change.discard();
  known.read_for_waiting_calls = true;
  if (!known.found.cell) known.alone_until = now_ + busy_interval;  // a new cell is never posted
  job.change.calls().resume();
}

/// Applies the lost-reply rule.
void CasWorker::after_write(Job& job, bool reply_was_lost) {
  const Cell& sent = job.change.cell();
  const std::optional<Cell>& cell = job.known->found.cell;
  // A remembered cell may have been erased or reloaded since, with no fault anywhere. Had the write
  // slipped in just before that, it would have gone with the cell. Unless it added units, which
  // somebody could have taken in that moment, the calls can be decided again.
  const bool replaced = !cell || cell->generation != sent.generation;
  const bool harmless =
      replaced && !reply_was_lost && !job.miss_unconfirmed && !job.change.raises();
  switch (harmless ? Verdict::not_applied : judge(sent, cell)) {
    case Verdict::applied: return won(job);
    case Verdict::in_doubt: return in_doubt(job, "got no answer");
    case Verdict::send_again: return send_again(job);
    case Verdict::not_applied:
      if (job.raced && !replaced) return lost(job);
      job.change.discard();
      job.stage = Job::Stage::reading;  // the token was only stale, and this read replaces it
  }
}

/// The same bytes under the current token: of the two copies, at most one can land.
void CasWorker::send_again(Job& job) {
  KnownCell& known = *job.known;
  if (!link_.open() || job.change.calls().abandoned()) return;
  const auto result =
      link_.write(known.key, to_text(job.change.cell()), std::exchange(known.token, {}));
  if (const auto* refusal = std::get_if<Outcome>(&result)) {
    // The first copy was probably refused too, but a proxy could still be holding it.
    known.alone_until = now_ + alone_after_race;
    return in_doubt(job, "got no answer, and its repeat was refused (" + refusal->detail() + ")");
  }
  if (std::get<Write>(result) == Write::stored) won(job);
}

void CasWorker::won(Job& job) {
  job.stage = Job::Stage::done;
  job.known->fairness.won();
  job.change.landed();
}

void CasWorker::lost(Job& job) {
  KnownCell& known = *job.known;
  job.stage = Job::Stage::done;
  job.change.discard();
  job.change.calls().retry(refused(Reason::contended));
  known.alone_until = now_ + alone_after_race;
  const auto claim = known.fairness.lost(server_.writer());
  if (!claim || !link_.open()) return;
  const std::string key = claim_key_for(server_.options().key_prefix, job.change.calls().key());
  if (!link_.run_once([&](CasStore& store) { store.post_hint(key, to_text(*claim)); })) {
    job.change.calls().postpone(Fairness::notice);
  }
}

void CasWorker::in_doubt(Job& job, const std::string& why) {
  job.stage = Job::Stage::done;
  server_.retire_writer();
  const Outcome doubt(Effect::in_doubt, Reason::unavailable,
                      server_.describe("a write to " + job.known->key + " " + why));
  log(server_.options().log, LogLevel::warning, doubt.detail());
  job.change.in_doubt(doubt);
}

}  // namespace stockcas::detail
