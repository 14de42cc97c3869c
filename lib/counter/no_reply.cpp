// Writes that get no reply, by design or by accident. The cell's stamps say what became of them:
// the rule itself is `judge`, in cell.cpp.
//
// libmemcached waits for the reply to each cas, and a cas brings no new token. So for a quiet cell
// the cas is posted, with no reply, and a gets follows at once. That read judges the write, and
// serves the next one. Many SKUs can share such a round trip. One that is raced for is left to the
// loop.

#include <deque>
#include <thread>

#include "counter/cas_loop.hpp"

namespace stockcas::detail {

bool CasLoop::may_post() const {
  const std::optional<Cell>& cell = found_.cell;
  const Deadline now = Clock::now();
  if (server_.is_redis() || !cell || !known_.token || !link_.accepts(known_.epoch) ||
      now - known_.read_at >= KnownCell::token_life || known_.goes_alone(now) ||
      is_crowded(*cell)) {
    return false;
  }
  // A first write is answered, which tells more if the server is full or has just died.
  return known_.read_for_waiting_calls || find_stamp(*cell, server_.writer()) != nullptr;
}

/// Posts the writes of `writers`, and reads the cells of `readers`. False if that read fails.
bool CasLoop::post_and_read(Link& link, Loops writers, const Loops& readers) {
  return link.run([&](CasStore& store) {
    const Loops posted = std::exchange(writers, {});  // only the read may be repeated
    for (CasLoop* loop : posted) {
      store.post_swap(loop->known_.key, to_text(loop->change_.cell()),
                      std::exchange(loop->known_.token, {}));
    }
    std::vector<std::string> keys;
    for (const CasLoop* loop : readers) keys.push_back(loop->known_.key);
    const std::uint64_t epoch = link.server.epoch;
    const std::vector<Stored> stored = store.read(keys, true);
    for (std::size_t i = 0; i < readers.size(); ++i) {
      readers[i]->learn(examine(stored[i].value), stored[i], epoch);
    }
    for (CasLoop* loop : posted) loop->read_with_write_ = true;
  });
}

/// What the read since the write says of it, if there has been one.
Verdict CasLoop::judge_write() {
  if (!fresh_) return Verdict::send_again;
  // A remembered cell may have been erased or reloaded since, with no fault anywhere. Had the write
  // slipped in just before that, it would have gone with the cell. Unless it added units, which
  // somebody could have taken in that moment, the calls can be decided again.
  if (std::exchange(read_with_write_, false) && !continues(change_.cell(), found_.cell) &&
      !known_.miss_unconfirmed && !change_.raises()) {
    racing_ = false;
    return Verdict::not_applied;
  }
  return judge(change_.cell(), found_.cell);
}

/// Reads until the write has a verdict. Once all of its calls have run out of time, it is in doubt.
Verdict CasLoop::find_out() {
  while (true) {
    if (!fresh_ && !(server_.closing && calls_.abandoned())) post_and_read(link_, {}, {this});
    if (const Verdict verdict = judge_write(); verdict != Verdict::send_again) return verdict;
    if (calls_.abandoned()) return Verdict::in_doubt;

    // The same bytes under the current token: of the two copies, at most one can land.
    const Write result = std::exchange(fresh_, false) ? swap() : Write::unknown;
    if (result == Write::stored) return Verdict::applied;
    if (result == Write::refused) {
      // The first copy was probably refused too, but a proxy could still be holding it.
      known_.alone_until = Clock::now() + KnownCell::race_life;
      return Verdict::in_doubt;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

void CasLoop::share_trip(CellDispatcher::Batches batches, Link& link) {
  std::deque<CasLoop> loops;
  Loops all;
  Loops writers;
  for (CellCalls* calls : batches) {
    CasLoop& loop = loops.emplace_back(*calls, link);
    if (loop.known_.goes_alone(Clock::now())) {
      calls->resume(true);
      calls->end();
      continue;
    }
    all.push_back(&loop);
    // Units are never added on an old read: see `judge_write`.
    if (loop.may_post() && loop.change_.decide() && loop.seal() &&
        (loop.known_.read_for_waiting_calls || !loop.change_.raises())) {
      writers.push_back(&loop);
    } else if (calls->sealed()) {
      calls->unseal();
    }
  }
  const bool read = all.empty() || post_and_read(link, writers, all);

  Loops unsure;
  for (CasLoop* loop : all) {
    if (loop->calls_.sealed()) {
      const Verdict verdict = loop->judge_write();
      verdict == Verdict::send_again ? unsure.push_back(loop) : loop->conclude(verdict);
    } else {
      read ? loop->answer_from_read() : loop->calls_.fail(link.failure);
    }
  }
  if (unsure.empty()) return;

  // Finding out about the rest may take long, and no other SKU's calls wait for that.
  for (CasLoop* loop : all) {
    if (std::ranges::count(unsure, loop) == 0) loop->calls_.end();
  }
  for (CasLoop* loop : unsure) {
    loop->fresh_ = false;  // by now, its token may be from a connection that has failed
    loop->conclude(loop->find_out());
    loop->calls_.end();
  }
}

/// What the loop does after its cas, for a SKU that tries again in a later trip.
void CasLoop::conclude(Verdict verdict) {
  if (verdict == Verdict::applied) return won();
  if (verdict == Verdict::in_doubt) return in_doubt();
  calls_.unseal();
  if (!racing_) return answer_from_read();  // the token was only stale, and this read replaces it
  calls_.retry(refused(Reason::contended));
  calls_.postpone(lost());
}

/// Answers the calls if they change nothing. Otherwise they write in the next round trip.
void CasLoop::answer_from_read() {
  if (found_.roll().id == 0 && !change_.decide()) return change_.answer();
  known_.read_for_waiting_calls = true;
  calls_.resume(!may_post());  // a write that cannot be posted, such as a new cell, needs the loop
}

void CasLoop::in_doubt() {
  server_.retire_writer();
  offer_ = 0;  // the cell may name it
  const Outcome doubt(Effect::in_doubt, Reason::unavailable,
                      server_.describe("a write to " + known_.key + " got no answer"));
  log(server_.options.log, LogLevel::warning, doubt.detail());
  change_.in_doubt(doubt);
}

}  // namespace stockcas::detail
