// Rolls of tickets, which end a race.
//
// A cas token has to travel to a client and back, so a fleet gets one write for each round trip,
// however well it retries. When a SKU is raced for, the loop's next cas therefore moves the stock
// into a roll, and every process draws from that with incr, which cannot lose.
//
//   Opening  The roll is created first, under a random name. It counts once the cell names it.
//   Drawing  A ticket is good if its number is within the roll's size.
//   Closing  A mark stops the draws. The next cas moves the tickets that are left into the cell.
//
// Each step is atomic, so a process may die between any two. A roll is never opened again.

#include "core/backoff.hpp"
#include "counter/cas_worker.hpp"

namespace stockcas::detail {
namespace {

using namespace std::chrono_literals;
using RollState = Tickets::State;

/// How long a process draws without reading the cell, which may have been evicted meanwhile.
constexpr auto roll_trust = 100ms;
/// How long a roll that has ended is left to the process that ended it, which may have died.
constexpr auto ending_patience = 250ms;

/// Takes note of a new count of the same roll, before any draw of ours.
void count_tickets(KnownCell& known, const Tickets& before, const Tickets& now_left, Deadline now) {
  const Quantity by_others = before.left - now_left.left;
  if (by_others * KnownCell::race_gap > now - known.counted_at) {
    known.raced_until = now + KnownCell::race_life;
  }
  known.counted_at = now;
}

}  // namespace

bool CasWorker::may_draw_unread(const Job& job) const {
  const KnownCell& known = job.known;
  return known.found.tickets.on_sale() && link_.accepts(known.epoch) &&
         Clock::now() - known.read_at < roll_trust;
}

/// Reads the cell, with the roll that it last named. If it is raced for and has no roll, this also
/// creates one to offer. The rolls come first: one that is absent then, and that the cell names
/// afterwards, has been evicted.
void CasWorker::read_with_rolls(CasStore& store, Job& job) {
  KnownCell& known = job.known;
  const Roll roll = known.found.roll();
  const Tickets before = known.found.tickets;
  const bool offers = job.offer == 0 && Clock::now() < known.raced_until && !before.on_sale() &&
                      known.found.stock() > 0;
  const std::uint64_t offer = offers ? random_bits() | 1 : 0;
  const std::string offer_key = offers ? server_.roll_key(offer) : "";
  const std::string roll_key = roll.id != 0 ? server_.roll_key(roll.id) : "";
  keys_.clear();
  if (offers) keys_.push_back(offer_key);
  if (roll.id != 0) keys_.push_back(roll_key);
  keys_.push_back(known.key);

  const std::uint64_t epoch = server_.epoch();
  if (offers) {
    dead_rolls_.push_back(offer);  // unless the read shows it
    store.post_counter(offer_key, Roll::start);
  }
  const std::vector<Stored> stored = store.read(keys_, true);
  if (offers && stored.front().value == std::to_string(Roll::start)) {
    job.offer = offer;
    dead_rolls_.pop_back();
  }

  const Deadline now = Clock::now();
  const auto& stored_roll = stored[offers ? 1 : 0].value;
  learn(job, examine(stored.back().value, roll, stored_roll), stored.back(), epoch, now);
  const Tickets& tickets = known.found.tickets;
  if (known.found.roll() == roll) {
    count_tickets(known, before, tickets, now);
    if (before.on_sale() || before.state == RollState::spent) known.ended_at = now;
  } else if (roll.id != 0 && stored_roll && !known.miss_unconfirmed) {
    dead_rolls_.push_back(roll.id);  // it has outlived its cell, so end it for everybody
  }
}

CasWorker::Next CasWorker::use_roll(Job& job) {
  KnownCell& known = job.known;
  RollState& state = known.found.tickets.state;
  if (state == RollState::none) return Next::decide;
  if (!known.found.tickets.on_sale()) {
    const std::uint64_t id = known.found.roll().id;
    if (id == (state == RollState::closed ? known.closed_roll : known.emptied_roll)) {
      state = RollState::ours;
    }
    if (state == RollState::ours || state == RollState::spent) return Next::decide;
    // Whoever ended it may have units to return, or may be too far away to win a cas otherwise.
    if (Clock::now() - known.ended_at < ending_patience) {
      return job.calls.rest(pause(server_.options().backoff, 0)) ? Next::read_again : Next::stop;
    }
    state = RollState::ours;
    known.closed_roll = known.emptied_roll = id;
    return Next::decide;
  }

  if (job.change.plan_draw(known.found, job.fresh) == 0) {
    if (!job.fresh || state == RollState::unread) return Next::read_again;
    job.change.decide(known.found);
    return job.change.size() > 0 ? Next::decide : close_roll(job);  // it needs the whole stock
  }
  // A draw cannot share a round trip, so a SKU that has gone quiet returns to gets/cas.
  return Clock::now() < known.raced_until ? draw(job) : close_roll(job);
}

CasWorker::Next CasWorker::draw(Job& job) {
  CellCalls& calls = job.calls;
  KnownCell& known = job.known;
  const Roll roll = known.found.roll();
  calls.seal();
  if (!job.fresh) calls.gather();
  const Quantity wanted = job.change.plan_draw(known.found, job.fresh);
  const std::uint64_t step = static_cast<std::uint64_t>(wanted) +
                             (wanted > 1 && job.change.wants_several() ? Roll::several : 0);
  std::uint64_t counter = 0;
  const auto [result, refusal] = link_.write(
      [&](CasStore& store) { return store.increment(server_.roll_key(roll.id), step, counter); });
  if (result == Write::refused) calls.fail(refusal);
  if (result == Write::unknown) in_doubt(job);
  if (result == Write::refused || result == Write::unknown) return Next::stop;

  // There are none if the roll has been closed, deleted or evicted. The next read shows which.
  const bool is_roll = result == Write::stored && counter >= Roll::start + step;
  const Tickets before = is_roll ? tickets_at(roll, counter - step) : Tickets();
  const Quantity drawn = std::min(wanted, before.left);
  if (drawn == 0) {
    calls.unseal(false);
    known.read_at = {};
    return Next::read_again;
  }

  count_tickets(known, known.found.tickets, before, Clock::now());
  known.found.tickets = before;
  const std::size_t planned = job.change.size();
  const Quantity remainder = job.change.apply_draw(known.found, wanted, drawn);
  known.found.tickets = tickets_at(roll, counter);
  if (known.found.tickets.left == 0) {
    // Ours was the last draw. Tickets too few for a whole take go back before anything else, and
    // the calls that they were drawn for are in doubt until then.
    known.emptied_roll = roll.id;
    for (std::size_t i = job.change.size(); remainder > 0 && i < planned; ++i) calls.doubt(i);
    finish_roll(job, job.change.size(), remainder,
                remainder > 0 ? Clock::duration(1min) : ending_patience);
    calls.resume();
  }
  job.change.answer();
  return Next::stop;
}

CasWorker::Next CasWorker::close_roll(Job& job) {
  const std::uint64_t id = job.known.found.roll().id;
  Write result = Write::unknown;
  const auto failure = link_.run(
      [&](CasStore& store) { result = store.append(server_.roll_key(id), closing_mark); });
  if (failure || result == Write::refused) {
    job.calls.fail(failure.value_or(server_.no_room()));
    return Next::stop;
  }
  job.known.closed_roll = id;
  finish_roll(job, 0, 0, ending_patience);
  job.known.read_at = {};
  return Next::read_again;
}

/// The others now wait for us to write the cell. This put-back, placed `before` one of the calls,
/// makes sure that we do, even if all of those run out of time.
void CasWorker::finish_roll(Job& job, std::size_t before, Quantity remainder,
                            Clock::duration patience) {
  const std::uint64_t generation = job.known.found.cell.value_or(Cell()).generation;
  job.calls.insert(before, {Op::put_back, remainder, generation}, Clock::now() + patience);
}

/// Only losers pause, so a process near the cache can beat a distant one for ever, and never notice
/// a race. After losing twice to one writer, we append a mark to the cell, which cannot lose.
void CasWorker::ask_for_roll(Job& job) {
  KnownCell& known = job.known;
  const std::optional<Cell>& cell = known.found.cell;
  if (!cell || cell->stamps.empty() || cell->roll.id != 0) return;
  const Stamp earlier = std::exchange(known.rival, cell->stamps.back());
  // The versions must differ, because a mark makes others lose, and must not breed more.
  const Stamp* again = find_stamp(*cell, earlier.writer);
  if (known.losses == 0 || again != &cell->stamps.back() || again->version == earlier.version)
    return;
  link_.run_once([&](CasStore& store) { store.append(known.key, asking_mark); });
}

/// Deletes the rolls that no cell names, or ever will. With no connection, that is left for later.
void CasWorker::discard_rolls(Job& job) {
  if (job.offer != 0) dead_rolls_.push_back(job.offer);
  for (; !dead_rolls_.empty() && link_.open(); dead_rolls_.pop_back()) {
    link_.run_once(
        [&](CasStore& store) { store.post_erase(server_.roll_key(dead_rolls_.back())); });
  }
}

}  // namespace stockcas::detail
