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

#include "counter/cas_loop.hpp"

namespace stockcas::detail {

using namespace std::chrono_literals;
using RollState = Tickets::State;

/// How long a process draws without reading the cell, which may have been evicted meanwhile.
constexpr auto roll_trust = 100ms;
/// How long a roll that has ended is left to the process that ended it, which may have died.
constexpr auto ending_patience = 250ms;

bool CasLoop::may_draw_unread() const {
  return found_.tickets.on_sale() && link_.accepts(known_.epoch) &&
         Clock::now() - known_.read_at < roll_trust;
}

/// Reads the cell, with the roll that it last named. If it is raced for and has no roll, this also
/// creates one to offer. The rolls come first: one that is absent then, and that the cell names
/// afterwards, has been evicted.
void CasLoop::read_with_rolls(CasStore& store) {
  const Roll roll = found_.roll();
  const Tickets before = found_.tickets;
  const bool offers =
      offer_ == 0 && Clock::now() < known_.raced_until && !before.on_sale() && found_.stock() > 0;
  std::vector<std::string> keys;
  if (offers) {
    link_.dead_rolls.push_back(random_bits() | 1);  // unless the read shows it
    store.post_counter(keys.emplace_back(server_.roll_key(link_.dead_rolls.back())), Roll::start);
  }
  if (roll.id != 0) keys.push_back(server_.roll_key(roll.id));
  keys.push_back(known_.key);

  const std::uint64_t epoch = server_.epoch;
  const std::vector<Stored> stored = store.read(keys, true);
  if (offers && stored.front().value == std::to_string(Roll::start)) {
    offer_ = link_.dead_rolls.back();
    link_.dead_rolls.pop_back();
  }
  const auto& stored_roll = stored[offers ? 1 : 0].value;
  learn(examine(stored.back().value, roll, stored_roll), stored.back(), epoch);
  if (found_.roll() == roll) {
    count_tickets(before.left - found_.tickets.left);
    if (before.on_sale() || before.state == RollState::spent) known_.ended_at = known_.read_at;
  } else if (roll.id != 0 && stored_roll && !known_.miss_unconfirmed) {
    link_.dead_rolls.push_back(roll.id);  // it has outlived its cell, so end it for everybody
  }
}

/// Takes note of a new count of the same roll, before any draw of ours.
void CasLoop::count_tickets(Quantity drawn_by_others) {
  const Deadline now = Clock::now();
  if (drawn_by_others * KnownCell::race_gap > now - std::exchange(known_.counted_at, now)) {
    known_.raced_until = now + KnownCell::race_life;
  }
}

CasLoop::Next CasLoop::use_roll() {
  RollState& state = found_.tickets.state;
  if (found_.tickets.on_sale()) {
    if (change_.plan_draw(fresh_) > 0) {
      // A draw cannot share a round trip, so a SKU that has gone quiet returns to gets/cas. So
      // does one with deductions that some of its tickets have to pay for.
      const bool in_debt = found_.cell && found_.cell->quantity < 0;
      return Clock::now() < known_.raced_until && !in_debt ? draw() : close_roll();
    }
    if (!fresh_ || state == RollState::unread) return Next::read_again;
    change_.decide();
    return change_.size() > 0 ? Next::decide : close_roll();  // it needs the whole stock
  }

  if (state == RollState::none || state == RollState::ours) return Next::decide;
  const std::uint64_t id = found_.roll().id;
  if (id != (state == RollState::closed ? known_.closed_roll : known_.emptied_roll)) {
    if (state == RollState::spent) return Next::decide;
    // Whoever ended it may have units to return, or may be too far away to win a cas otherwise.
    if (Clock::now() - known_.ended_at < ending_patience) {
      return calls_.rest(pause(server_.options.backoff, 0)) ? Next::read_again : Next::stop;
    }
    known_.closed_roll = known_.emptied_roll = id;
  }
  state = RollState::ours;
  return Next::decide;
}

CasLoop::Next CasLoop::draw() {
  const Roll roll = found_.roll();
  calls_.seal();
  if (!fresh_) calls_.gather();
  const Quantity wanted = change_.plan_draw(fresh_);
  const std::uint64_t step = static_cast<std::uint64_t>(wanted) +
                             (wanted > 1 && change_.wants_several() ? Roll::several : 0);
  std::uint64_t counter = 0;
  const Write result = link_.write(
      [&](CasStore& store) { return store.increment(server_.roll_key(roll.id), step, counter); });
  if (result == Write::refused) calls_.fail(link_.failure);
  if (result == Write::unknown) in_doubt();
  if (result == Write::refused || result == Write::unknown) return Next::stop;

  // There are none if the roll has been closed, deleted or evicted. The next read shows which.
  const bool is_roll = result == Write::stored && counter >= Roll::start + step;
  const Tickets before = is_roll ? tickets_at(roll, counter - step) : Tickets();
  const Quantity drawn = std::min(wanted, before.left);
  if (drawn == 0) {
    calls_.unseal();
    known_.read_at = {};
    return Next::read_again;
  }

  count_tickets(std::exchange(found_.tickets, before).left - before.left);
  const std::size_t planned = change_.size();
  const Quantity remainder = change_.apply_draw(wanted, drawn);
  found_.tickets = tickets_at(roll, counter);
  if (found_.tickets.left == 0) {
    // Ours was the last draw. Tickets too few for a whole take go back before anything else, and
    // the calls that they were drawn for are in doubt until then.
    known_.emptied_roll = roll.id;
    for (std::size_t i = change_.size(); remainder > 0 && i < planned; ++i) calls_.doubt(i);
    finish_roll(change_.size(), remainder);
    calls_.resume(true);
  }
  change_.answer();
  return Next::stop;
}

CasLoop::Next CasLoop::close_roll() {
  const std::uint64_t id = found_.roll().id;
  const auto mark = [&](CasStore& store) {
    if (store.append(server_.roll_key(id), closing_mark) == Write::refused) {
      throw StoreError(no_room_message);
    }
  };
  if (!link_.run(mark)) {
    calls_.fail(link_.failure);
    return Next::stop;
  }
  known_.closed_roll = id;
  known_.read_at = {};
  finish_roll(0, 0);
  return Next::read_again;
}

/// The others now wait for us to write the cell. This put-back, placed `before` one of the calls,
/// makes sure that we do, even if all of those run out of time.
void CasLoop::finish_roll(std::size_t before, Quantity remainder) {
  calls_.insert(before, {Op::put_back, remainder, found_.cell.value_or(Cell()).generation},
                Clock::now() + (remainder > 0 ? put_back_patience : ending_patience));
}

/// Only losers pause, so a process near the cache can beat a distant one for ever, and never notice
/// a race. After losing twice to one writer, we append a mark to the cell, which cannot lose.
void CasLoop::ask_for_roll() {
  const std::optional<Cell>& cell = found_.cell;
  if (!cell || cell->stamps.empty() || cell->roll.id != 0) return;
  const Stamp earlier = std::exchange(known_.rival, cell->stamps.back());
  // The versions must differ, because a mark makes others lose, and must not breed more.
  const Stamp* again = find_stamp(*cell, earlier.writer);
  if (known_.losses > 0 && again == &cell->stamps.back() && again->version != earlier.version) {
    link_.run_once([&](CasStore& store) { store.append(known_.key, asking_mark); });
  }
}

/// Deletes the rolls that no cell names, or ever will. With no connection, that is left for later.
void CasLoop::discard_rolls() {
  std::vector<std::uint64_t>& dead = link_.dead_rolls;
  if (offer_ != 0) dead.push_back(offer_);
  for (; !dead.empty() && link_.open(); dead.pop_back()) {
    link_.run_once([&](CasStore& store) { store.post_erase(server_.roll_key(dead.back())); });
  }
}

}  // namespace stockcas::detail
