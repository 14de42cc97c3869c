#include "counter/cell.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "core/outcomes.hpp"
#include "core/text.hpp"

namespace stockcas::detail {
namespace {

constexpr int format = 2;
constexpr std::string_view format_label = "stockcas/";
constexpr int hex = 16;

template <class Number>
void write(std::string& text, std::string_view label, Number number, int base = 10) {
  std::array<char, 20> digits{};
  text += label;
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number, base).ptr);
}

bool skip(std::string_view& text, std::string_view label) {
  if (!text.starts_with(label)) return false;
  text.remove_prefix(label.size());
  return true;
}

template <class Number>
bool read(std::string_view& text, std::string_view label, Number& number, int base = 10) {
  if (!skip(text, label)) return false;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return error == std::errc{};
}

CellDecision set(Cell& cell, Quantity quantity) {
  return {.changed = std::exchange(cell.quantity, quantity) != quantity};
}

CellDecision increase(Cell& cell, Quantity units) {
  if (units > std::numeric_limits<Quantity>::max() - cell.quantity) return {Reason::overflow};
  return set(cell, cell.quantity + units);
}

/// `renew` counts in a generation's low bits. The others stay for as long as the stamps do.
constexpr std::uint64_t renewals = 1 << 16;

constexpr int time_shift = 2;
constexpr std::uint64_t time_values = 1 << 14;
constexpr int identity_shift = 16;
/// A write may rest on a read that is a second old. The rest is a margin for stalls, and for clocks
/// that differ.
constexpr std::uint64_t seconds_kept = 5;

std::uint64_t time_bits(WallTime time) {
  return static_cast<std::uint64_t>(time.time_since_epoch().count()) % time_values;
}

bool is_by(const Stamp& stamp, std::uint64_t writer) {
  return stamp.writer >> identity_shift == writer >> identity_shift;
}

/// On either side of `now`.
bool is_recent(const Stamp& stamp, WallTime now) {
  const std::uint64_t age = (time_bits(now) - (stamp.writer >> time_shift)) % time_values;
  return std::min(age, time_values - age) <= seconds_kept;
}

bool starts_with_mark(std::string_view text) {
  return text.starts_with(closing_mark) || text.starts_with(asking_mark) ||
         text.starts_with(deduction_mark);
}

/// Each deduction counts as a version, so that a write which it has beaten is not sent again.
bool read_marks(std::string_view text, Cell& cell) {
  while (cell.version < std::numeric_limits<std::uint64_t>::max()) {
    if (text.empty()) return true;
    if (skip(text, closing_mark) || skip(text, asking_mark)) continue;
    Quantity units = 0;
    if (!read(text, deduction_mark, units) || units <= 0) return false;
    cell.quantity -= std::min(units, cell.quantity + cell.roll.size);
    ++cell.version;
  }
  return false;
}

bool read_roll(std::string_view& text, Roll& roll) {
  if (!text.starts_with(" roll=")) return true;
  return read(text, " roll=", roll.id, hex) && read(text, ":", roll.size) && roll.id != 0 &&
         roll.size > 0 && roll.size <= Roll::max_size;
}

}  // namespace

std::string to_text(const Cell& cell) {
  std::string text;
  text.reserve(96 + 28 * cell.stamps.size());
  write(text, format_label, format);
  write(text, " gen=", cell.generation, hex);
  write(text, " ver=", cell.version);
  write(text, " qty=", cell.quantity);
  if (cell.roll.id != 0) {
    write(text, " roll=", cell.roll.id, hex);
    write(text, ":", cell.roll.size);
  }
  write(text, " dropped=", cell.dropped);
  text += " stamps=";
  for (const Stamp& stamp : cell.stamps) {
    write(text, &stamp == cell.stamps.data() ? "" : ",", stamp.writer, hex);
    write(text, ":", stamp.version);
  }
  return text;
}

std::optional<Cell> parse_cell(std::string_view text) {
  Cell cell;
  int found_format = 0;
  if (!(read(text, format_label, found_format) && found_format >= 1 && found_format <= format &&
        read(text, " gen=", cell.generation, hex) && read(text, " ver=", cell.version) &&
        read(text, " qty=", cell.quantity) && read_roll(text, cell.roll) &&
        read(text, " dropped=", cell.dropped) && skip(text, " stamps="))) {
    return std::nullopt;
  }
  while (!text.empty() && !starts_with_mark(text)) {
    Stamp stamp;
    if (!(read(text, cell.stamps.empty() ? "" : ",", stamp.writer, hex) &&
          read(text, ":", stamp.version) && stamp.version <= cell.version &&
          cell.stamps.size() < Cell::max_stamps)) {
      return std::nullopt;
    }
    cell.stamps.push_back(stamp);
  }
  if (cell.quantity < -cell.roll.size ||
      cell.quantity > std::numeric_limits<Quantity>::max() - cell.roll.size ||
      cell.dropped > cell.version || !read_marks(text, cell)) {
    return std::nullopt;
  }
  return cell;
}

Tickets tickets_at(const Roll& roll, std::uint64_t counter) {
  const auto drawn = static_cast<Quantity>((counter - Roll::start) % Roll::several);
  if (drawn < roll.size) return {Tickets::State::open, roll.size - drawn};
  const bool remainder = drawn > roll.size && counter - Roll::start >= Roll::several;
  return {remainder ? Tickets::State::overdrawn : Tickets::State::spent};
}

Found examine(const std::optional<std::string>& stored, const Roll& roll,
              const std::optional<std::string>& stored_roll) {
  if (!stored) return {std::nullopt, Reason::not_seeded};
  std::string_view text = *stored;
  const bool asked_for_roll = text.find(asking_mark) != text.npos;
  std::optional<Cell> cell = parse_cell(text);
  // A mark alone is what Redis makes of an append to an absent key.
  if (cell ? text.find(closing_mark) != text.npos
           : text.starts_with(closing_mark) || text.starts_with(asking_mark)) {
    return {std::nullopt, Reason::not_seeded};
  }
  if (!cell) {
    int found_format = 0;
    const bool later = read(text, format_label, found_format) && found_format > format;
    return {std::nullopt, later ? Reason::misconfigured : Reason::corrupt};
  }

  Tickets tickets;
  if (cell->roll.id != 0 && cell->roll != roll) {
    tickets = {Tickets::State::unread, cell->roll.size};
  } else if (cell->roll.id != 0) {
    text = stored_roll ? *stored_roll : std::string_view();
    std::uint64_t counter = 0;
    if (!read(text, "", counter) || counter < Roll::start)
      return {std::nullopt, Reason::not_seeded};
    tickets = tickets_at(roll, counter);
    if (text.starts_with(closing_mark) && tickets.on_sale()) tickets.state = Tickets::State::closed;
  }
  return {std::move(cell), Reason::none, tickets, asked_for_roll};
}

Outcome outcome_for(Reason reason) {
  switch (reason) {
    case Reason::none: return applied();
    case Reason::misconfigured:
      return refused(reason, "the cell was written by a later release of stockcas; upgrade");
    default: return refused(reason);
  }
}

CellDecision decide(Found& found, const CellRequest& request, std::uint64_t new_generation) {
  if (!found.cell) {
    if (request.op != Op::load || found.problem == Reason::misconfigured) return {found.problem};
    found = {Cell{.generation = new_generation, .quantity = request.quantity}};
    return {.changed = true};
  }
  Cell& cell = *found.cell;
  const bool names_generation = request.op == Op::put_back || request.op == Op::renew ||
                                (request.op == Op::lower_to && request.generation != 0);
  if (names_generation && cell.generation != request.generation) return {Reason::stale_receipt};
  switch (request.op) {
    case Op::take:
      if (cell.quantity < request.quantity) return {Reason::insufficient};
      return set(cell, cell.quantity - request.quantity);
    case Op::deduct: return set(cell, cell.quantity - std::min(cell.quantity, request.quantity));
    case Op::put_back:
    case Op::restock: return increase(cell, request.quantity);
    case Op::renew:
      if (increase(cell, std::max(request.quantity, -cell.quantity)).reason != Reason::none) {
        return {Reason::overflow};
      }
      cell.generation = cell.generation / renewals * renewals + (cell.generation + 1) % renewals;
      return {.changed = true};
    case Op::raise_to: return set(cell, std::max(cell.quantity, request.quantity));
    case Op::lower_to: return set(cell, std::min(cell.quantity, request.quantity));
    case Op::load: return {Reason::already_seeded};
    case Op::peek: break;
  }
  return {};
}

std::uint64_t new_writer(std::uint64_t random) { return (random | 1) << identity_shift; }

const Stamp* find_stamp(const Cell& cell, std::uint64_t writer) {
  const auto found =
      std::ranges::find_if(cell.stamps, [&](const Stamp& stamp) { return is_by(stamp, writer); });
  return found == cell.stamps.end() ? nullptr : &*found;
}

void stamp(Cell& cell, std::uint64_t writer, WallTime now) {
  std::vector<Stamp>& stamps = cell.stamps;
  std::erase_if(stamps, [&](const Stamp& stamp) { return is_by(stamp, writer); });
  while (stamps.size() >= Cell::max_stamps ||
         (stamps.size() >= Cell::usual_stamps && !is_recent(stamps.front(), now))) {
    cell.dropped = std::max(cell.dropped, stamps.front().version);
    stamps.erase(stamps.begin());
  }
  stamps.push_back({writer | time_bits(now) << time_shift, ++cell.version});
}

bool continues(const Cell& before, const std::optional<Cell>& now) {
  return now && now->generation / renewals == before.generation / renewals;
}

Verdict judge(const Cell& sent, const std::optional<Cell>& now) {
  // The cell we wrote to is gone, and its stamps with it.
  if (!now || !continues(sent, now)) return Verdict::in_doubt;

  const Stamp* ours = find_stamp(*now, sent.stamps.back().writer);
  const bool stamped = ours != nullptr;
  if (stamped && ours->version == sent.version) return Verdict::applied;
  // Nobody has written since we read, so our write may still be on its way.
  if (now->version == sent.version - 1) return Verdict::send_again;
  // Somebody else wrote our version: had we, our stamp would still be there to say so.
  if (now->dropped < sent.version || (stamped && ours->version < sent.version)) {
    return Verdict::not_applied;
  }
  return Verdict::in_doubt;
}

}  // namespace stockcas::detail
