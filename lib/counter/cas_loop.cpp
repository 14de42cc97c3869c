// The gets/cas loop, with jittered retry.
//
// It runs for one SKU at a time, on behalf of all the calls that this process has waiting for it.
// So threads never race each other, and the jitter only has to keep processes apart.

#include "core/backoff.hpp"
#include "counter/cas_worker.hpp"

namespace stockcas::detail {

void CasWorker::serve(CellCalls& calls) {
  Job job(calls, cells_);
  // A read from a moment ago can stand in for the first one, since the write checks it.
  job.has_read = may_post(job) || may_draw_unread(job);
  cas_loop(job);
  discard_rolls(job);
}

void CasWorker::cas_loop(Job& job) {
  CellCalls& calls = job.calls;
  const Found& found = job.known.found;
  do {
    // 1. gets: read the cell, and its cas token.
    if (!gets(job)) return;

    // A cell that is raced for has a roll of tickets. Takes are drawn from that, and cannot lose.
    const Next next = use_roll(job);
    if (next == Next::stop) return;
    if (next == Next::read_again) continue;

    // 2. Decide every waiting call against the cell, in the order of arrival.
    if (!job.change.decide(found)) {
      if (job.fresh) return job.change.answer();  // nothing to write
      continue;                                   // "sold out" must not rest on an old read
    }

    // 3. cas: write the new cell, unless somebody else has written since our read. The calls are
    //    sealed first, so that one which runs out of time from here on is told "in doubt".
    if (!job.change.seal(found, server_.writer(), job.offer)) return;
    const Verdict verdict = cas(job);
    if (verdict == Verdict::applied) return won(job);
    if (verdict == Verdict::in_doubt) return in_doubt(job);
    if (verdict == Verdict::refused) return;
    if (!job.racing) {  // only an old read had gone stale, which calls for no pause
      calls.unseal(false);
      job.has_read = job.fresh;
      continue;
    }

    // 4. Somebody else won. Give up at the attempt limit, or else pause for a random time.
    const Clock::duration jitter = lost(job);
    if (give_up(calls, server_.options().backoff.max_attempts)) return calls.postpone(jitter);
    if (!calls.rest(jitter)) return;

    // 5. The deadline. A timer answers each call that is late, and the loop ends with the last.
  } while (!calls.abandoned());
}

/// False if the server cannot be read, in which case the calls have been told.
bool CasWorker::gets(Job& job) {
  if (std::exchange(job.has_read, false)) return true;
  const auto failure = link_.run([&](CasStore& store) { read_with_rolls(store, job); });
  if (!failure) return true;
  job.calls.fail(*failure);
  if (job.calls.doubted(0)) job.calls.postpone(server_.options().backoff.max);  // it is kept
  return false;
}

/// `Verdict::refused` means that the calls have been told why.
Verdict CasWorker::cas(Job& job) {
  KnownCell& known = job.known;
  job.racing = job.fresh || Clock::now() - known.read_at < KnownCell::race_gap;
  job.fresh = false;
  job.old_roll = known.found.roll().id;
  // While a cell is quiet, its cas and the next gets share a round trip.
  if (may_post(job) && !job.change.raises()) return post(job);

  const std::string text = to_text(job.change.cell());
  const std::optional<std::uint64_t> token = std::exchange(known.token, {});
  const auto [result, refusal] = link_.write([&](CasStore& store) {
    return token ? store.swap(known.key, text, *token) : store.add(known.key, text);
  });
  switch (result) {
    case Write::stored: known.found = job.change.after(); return Verdict::applied;
    case Write::conflict: return Verdict::not_applied;
    case Write::unknown: return recover(job);
    case Write::refused: break;
  }
  job.calls.fail(refusal);
  return Verdict::refused;
}

void CasWorker::won(Job& job) {
  job.known.losses = 0;
  job.known.loss_rate -= job.known.loss_rate / 8;
  const std::uint64_t roll = job.change.cell().roll.id;
  if (roll == job.offer) job.offer = 0;  // the cell has it now
  if (roll != job.old_roll && job.old_roll != 0) dead_rolls_.push_back(job.old_roll);
  job.change.answer();
}

/// Returns the pause before the next try.
Clock::duration CasWorker::lost(Job& job) {
  CellCalls& calls = job.calls;
  KnownCell& known = job.known;
  const bool offered_roll = job.offer != 0 && job.change.cell().roll.id == job.offer;
  calls.unseal(true);

  // One collision may be chance. A second one, or a queue, is a race that is worth a roll.
  const Deadline now = Clock::now();
  if (now < known.alone_until || calls.size() > 1) known.raced_until = now + KnownCell::race_life;
  known.alone_until = now + KnownCell::race_life;
  ask_for_roll(job);

  // The ceiling of the pause climbs with the share of this SKU's recent writes that lost.
  const Clock::duration jitter = pause(server_.options().backoff, known.loss_rate);
  known.loss_rate += (1 - known.loss_rate) / 8;
  ++known.losses;
  // When a race begins, everybody offers a roll. The winner's is there now, so go and draw.
  return offered_roll && known.losses <= 2 ? Clock::duration::zero() : jitter;
}

/// Answers `contended` to the calls that have lost too often. True if there were any.
bool CasWorker::give_up(CellCalls& calls, int max_attempts) {
  bool any = false;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    if (calls.lost_races(i) < max_attempts || calls.doubted(i)) continue;
    calls.answer(i, refused(Reason::contended));
    any = true;
  }
  return any;
}

}  // namespace stockcas::detail
