// The gets/cas loop, with jittered retry.
//
// It runs for one SKU at a time, on behalf of all the calls that this process has waiting for it.
// So threads never race each other, and the jitter only has to keep processes apart.

#include "core/backoff.hpp"
#include "counter/cas_worker.hpp"

namespace stockcas::detail {

void CasWorker::serve(CellCalls& calls) {
  Job job(calls, cells_);
  cas_loop(job);
  discard_rolls(job);
}

void CasWorker::cas_loop(Job& job) {
  CellCalls& calls = job.calls;
  KnownCell& known = job.known;
  // A recent read can stand in for the first one, since the write checks it.
  bool must_read = !may_post(job) && !may_draw_unread(job);

  do {
    // 1. gets: read the cell, and its cas token.
    if (std::exchange(must_read, true)) {
      if (const auto failure = gets(job)) return calls.fail(*failure);
    }

    // If the cell has a roll of tickets, takes are drawn from that, and cannot lose a race.
    const Next next = use_roll(job);
    if (next == Next::stop) return;
    if (next == Next::read_again) continue;

    // 2. Decide every waiting call against the cell, in the order of arrival.
    const bool must_end_roll = known.our_roll != 0 && known.our_roll == known.found.roll().id;
    switch (job.change.decide(known.found, must_end_roll)) {
      case CellChange::Plan::write: break;
      case CellChange::Plan::answer:
        if (job.fresh) return job.change.answer();
        continue;  // "sold out" must not rest on an old read
      case CellChange::Plan::close_roll:
        if (close_roll(job) == Next::stop) return;
        continue;
    }

    // 3. cas: write the new cell, unless somebody else has written since our read.
    if (!job.change.seal(known.found, server_.writer(), job.offer)) return;
    const Verdict verdict = cas(job);
    if (verdict == Verdict::applied) return won(job);
    if (verdict == Verdict::in_doubt) return in_doubt(job);
    if (verdict == Verdict::refused) return;

    // An old read that turns out to be stale is no lost race, and needs no pause.
    if (!job.racing) {
      calls.unseal(false);
      must_read = !job.fresh;
      continue;
    }

    // 4. Somebody else won. Give up at the attempt limit, or pause for a random time.
    const std::optional<Clock::duration> jitter = lost(job);
    if (!jitter || !calls.rest(*jitter)) return;

    // 5. The deadline. A timer answers each call that is late, and the loop ends with the last.
  } while (!calls.abandoned());
}

std::optional<Outcome> CasWorker::gets(Job& job) {
  return link_.run([&](CasStore& store) { read_with_rolls(store, job); });
}

/// REQUIRES: the change is sealed.
Verdict CasWorker::cas(Job& job) {
  KnownCell& known = job.known;
  job.racing = job.fresh || Clock::now() - known.read_at < KnownCell::race_gap;
  job.fresh = false;
  if (may_post(job) && !job.change.raises()) return post(job);

  const std::string text = to_text(job.change.cell());
  const std::optional<std::uint64_t> token = std::exchange(known.token, {});
  const auto [result, refusal] = link_.write([&](CasStore& store) {
    return token ? store.swap(known.key, text, *token) : store.add(known.key, text);
  });
  switch (result) {
    case Write::stored:
      if (known.found.roll() != job.change.cell().roll)
        dead_rolls_.push_back(known.found.roll().id);
      known.found = job.change.after();
      return Verdict::applied;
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
  if (job.change.cell().roll.id == job.offer) job.offer = 0;  // the cell has it now
  job.change.answer();
}

/// Returns the pause before the next try, or nothing if some calls have had their last.
std::optional<Clock::duration> CasWorker::lost(Job& job) {
  CellCalls& calls = job.calls;
  KnownCell& known = job.known;
  const Backoff& backoff = server_.options().backoff;
  const bool offered_roll = job.offer != 0 && job.change.cell().roll.id == job.offer;
  calls.unseal(true);

  // One collision may be chance. A second one, or a queue, is a race that is worth a roll.
  const Deadline now = Clock::now();
  if (now < known.alone_until || calls.size() > 1) known.raced_until = now + KnownCell::race_life;
  known.alone_until = now + KnownCell::race_life;
  ask_for_roll(job);

  // The ceiling of the pause climbs with the share of this SKU's recent writes that lost.
  const Clock::duration jitter = pause(backoff, known.loss_rate);
  known.loss_rate += (1 - known.loss_rate) / 8;
  ++known.losses;

  bool gave_up = false;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    if (calls.lost_races(i) < backoff.max_attempts || calls.doubted(i)) continue;
    calls.answer(i, refused(Reason::contended));
    gave_up = true;
  }
  if (gave_up) {
    calls.postpone(jitter);
    return std::nullopt;
  }
  // When a race begins, everybody offers a roll. The winner's is there now, so go and draw.
  return offered_roll && known.losses <= 2 ? Clock::duration::zero() : jitter;
}

}  // namespace stockcas::detail
