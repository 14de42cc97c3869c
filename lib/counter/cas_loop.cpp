// The gets/cas loop, with jittered retry.
//
// It runs for one SKU at a time, on behalf of all the calls that this process has waiting for it.
// So threads never race each other, and the jitter only has to keep processes apart.

#include "counter/cas_loop.hpp"

namespace stockcas::detail {

void CasLoop::serve(Link& link, CellDispatcher::Batches batches) {
  try {
    if (batches.size() > 1) return share_trip(batches, link);
    CasLoop loop(*batches.front(), link);
    loop.run();
    loop.discard_rolls();
  } catch (...) {
    link.server.retire_writer();  // a write that was cut short must not be taken for a later one
    throw;
  }
}

void CasLoop::run() {
  // A read from a moment ago can stand in for the first one, since the write checks it.
  has_read_ = may_post() || may_draw_unread();
  do {
    // 1. gets: read the cell, and its cas token.
    if (!gets()) return calls_.fail(link_.failure);

    // A cell that is raced for has a roll of tickets. Takes are drawn from that, and cannot lose.
    const Next next = use_roll();
    if (next == Next::stop) return;
    if (next == Next::read_again) continue;

    // 2. Decide every waiting call against the cell, in the order of arrival.
    if (!change_.decide()) {
      if (fresh_) return change_.answer();  // nothing to write
      continue;                             // "sold out" must not rest on an old read
    }

    // 3. cas: write the new cell, unless somebody else has written since our read. The calls are
    //    sealed first, so that one which runs out of time from here on is told "in doubt".
    if (!seal()) return;
    const Verdict verdict = cas();
    if (verdict == Verdict::applied) return won();
    if (verdict == Verdict::in_doubt) return in_doubt();
    if (verdict == Verdict::refused) return calls_.fail(link_.failure);
    calls_.unseal();
    if (!racing_) {  // only an old read had gone stale, which calls for no pause
      has_read_ = fresh_;
      continue;
    }

    // 4. Somebody else won. Give up at the attempt limit, or else pause for a random time.
    const Clock::duration jitter = lost();
    if (!calls_.lose_race()) return calls_.postpone(jitter);
    if (!calls_.rest(jitter)) return;

    // 5. The deadline. A timer answers each call that is late, and the loop ends with the last.
  } while (!calls_.abandoned());
}

/// False if the server cannot be read.
bool CasLoop::gets() {
  return std::exchange(has_read_, false) ||
         link_.run([&](CasStore& store) { read_with_rolls(store); });
}

/// Takes note of a read that was asked for in `epoch`.
void CasLoop::learn(Found found, const Stored& stored, std::uint64_t epoch) {
  known_.read_at = Clock::now();
  if (found.asked_for_roll || (found.roll().id != 0 && found.roll() != found_.roll())) {
    known_.raced_until = known_.read_at + KnownCell::race_life;
    known_.counted_at = known_.read_at;
  }
  found_ = std::move(found);
  known_.token = stored.token;
  known_.epoch = epoch;
  known_.miss_unconfirmed = stored.miss_unconfirmed;
  known_.read_for_waiting_calls = false;
  fresh_ = true;
}

/// False if the calls that changed the cell have run out of time.
bool CasLoop::seal() {
  racing_ = std::exchange(fresh_, false) || Clock::now() - known_.read_at < KnownCell::race_gap;
  old_roll_ = found_.roll().id;
  return change_.seal(server_.writer(), offer_);
}

Verdict CasLoop::cas() {
  // While a cell is quiet, its cas and the next gets share a round trip.
  if (may_post() && !change_.raises()) {
    post_and_read(link_, {this}, {this});
    return find_out();
  }
  switch (swap()) {
    case Write::stored: return Verdict::applied;
    case Write::conflict: return Verdict::not_applied;
    case Write::unknown: return find_out();
    default: return Verdict::refused;
  }
}

/// Sends the new cell under the token of the last read, and waits for the reply.
Write CasLoop::swap() {
  const std::string text = to_text(change_.cell());
  const Token token = std::exchange(known_.token, {});
  const Write result =
      link_.write([&](CasStore& store) { return store.swap(known_.key, text, token); });
  if (result == Write::stored) found_ = change_.after();
  return result;
}

void CasLoop::won() {
  known_.losses = 0;
  known_.loss_rate -= known_.loss_rate / 8;
  const std::uint64_t roll = change_.cell().roll.id;
  if (roll == offer_) offer_ = 0;  // the cell has it now
  if (roll != old_roll_ && old_roll_ != 0) link_.dead_rolls.push_back(old_roll_);
  change_.answer();
}

/// Returns the pause before the next try.
Clock::duration CasLoop::lost() {
  // One collision may be chance. A second one, or a queue, is a race that is worth a roll.
  const Deadline now = Clock::now();
  if (now < known_.alone_until || calls_.size() > 1)
    known_.raced_until = now + KnownCell::race_life;
  known_.alone_until = now + KnownCell::race_life;

  // The ceiling of the pause climbs with the share of this SKU's recent writes that lost.
  const Clock::duration jitter = pause(server_.options.backoff, known_.loss_rate);
  known_.loss_rate += (1 - known_.loss_rate) / 8;
  // When a race begins, everybody offers a roll. The winner's is there now, so go and draw.
  const bool offered_roll = offer_ != 0 && change_.after().roll().id == offer_;
  ask_for_roll();
  return ++known_.losses <= 2 && offered_roll ? Clock::duration::zero() : jitter;
}

}  // namespace stockcas::detail
