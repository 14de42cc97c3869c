#include "counter/cell.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "core/outcomes.hpp"
#include "core/text.hpp"

namespace stockcas::detail {
namespace {

constexpr int format = 1;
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

constexpr std::uint64_t from_release_1_0 = 1;
constexpr std::uint64_t to_be_kept = 2;
constexpr int time_shift = 2;
constexpr std::uint64_t time_values = 1 << 14;
constexpr int identity_shift = 16;
/// A kept stamp is relied on for 2 s. The rest is a margin for stalls, and for clocks that differ.
constexpr std::uint64_t seconds_kept = 5;

std::uint64_t time_bits(WallTime time) {
  return static_cast<std::uint64_t>(time.time_since_epoch().count()) % time_values;
}

bool is_from_1_0(const Stamp& stamp) { return (stamp.writer & from_release_1_0) != 0; }

bool is_by(const Stamp& stamp, std::uint64_t writer) {
  return stamp.writer >> identity_shift == writer >> identity_shift;
}

/// Whether the stamp's time is within `seconds` of `now`, on either side.
bool is_within(const Stamp& stamp, std::uint64_t seconds, WallTime now) {
  const std::uint64_t age = (time_bits(now) - (stamp.writer >> time_shift)) % time_values;
  return !is_from_1_0(stamp) && std::min(age, time_values - age) <= seconds;
}

bool is_kept(const Stamp& stamp, std::uint64_t seconds, WallTime now) {
  return (stamp.writer & to_be_kept) != 0 && is_within(stamp, seconds, now);
}

/// At most one other process has written lately. That bounds the stamps being kept to two.
bool is_quiet(const Cell& cell, std::uint64_t writer, WallTime now) {
  return std::ranges::count_if(cell.stamps, [&](const Stamp& stamp) {
           return !is_by(stamp, writer) && is_within(stamp, seconds_kept, now);
         }) <= 1;
}

}  // namespace

std::string to_text(const Cell& cell) {
  std::string text;
  text.reserve(96 + 28 * cell.stamps.size());
  write(text, format_label, format);
  write(text, " gen=", cell.generation, hex);
  write(text, " ver=", cell.version);
  write(text, " qty=", cell.quantity);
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
  if (!(read(text, format_label, found_format) && found_format == format &&
        read(text, " gen=", cell.generation, hex) && read(text, " ver=", cell.version) &&
        read(text, " qty=", cell.quantity) && read(text, " dropped=", cell.dropped) &&
        skip(text, " stamps="))) {
    return std::nullopt;
  }
  while (!text.empty()) {
    Stamp stamp;
    if (!(read(text, cell.stamps.empty() ? "" : ",", stamp.writer, hex) &&
          read(text, ":", stamp.version) && stamp.version <= cell.version &&
          cell.stamps.size() < Cell::max_stamps)) {
      return std::nullopt;
    }
    cell.stamps.push_back(stamp);
  }
  if (cell.quantity < 0 || cell.dropped > cell.version ||
      cell.version == std::numeric_limits<std::uint64_t>::max()) {
    return std::nullopt;
  }
  return cell;
}

Found examine(const std::optional<std::string>& stored) {
  if (!stored) return {std::nullopt, Reason::not_seeded};
  if (auto cell = parse_cell(*stored)) return {std::move(cell), Reason::none};
  std::string_view text = *stored;
  int found_format = 0;
  const bool later = read(text, format_label, found_format) && found_format > format;
  return {std::nullopt, later ? Reason::misconfigured : Reason::corrupt};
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
  switch (request.op) {
    case Op::take:
      if (cell.quantity < request.quantity) return {Reason::insufficient};
      return set(cell, cell.quantity - request.quantity);
    case Op::deduct: return set(cell, cell.quantity - std::min(cell.quantity, request.quantity));
    case Op::put_back:
      if (cell.generation != request.generation) return {Reason::stale_receipt};
      return increase(cell, request.quantity);
    case Op::renew:
      if (cell.generation != request.generation) return {Reason::stale_receipt};
      if (request.quantity > std::numeric_limits<Quantity>::max() - cell.quantity) {
        return {Reason::overflow};
      }
      cell.quantity = std::max<Quantity>(cell.quantity + request.quantity, 0);
      cell.generation = new_generation;
      return {.changed = true};
    case Op::restock: return increase(cell, request.quantity);
    case Op::raise_to: return set(cell, std::max(cell.quantity, request.quantity));
    case Op::lower_to: return set(cell, std::min(cell.quantity, request.quantity));
    case Op::load: return {Reason::already_seeded};
    case Op::peek:
    case Op::give_back: break;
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
  const std::uint64_t keep = is_quiet(cell, writer, now) ? to_be_kept : 0;
  std::erase_if(cell.stamps, [&](const Stamp& stamp) { return is_by(stamp, writer); });
  if (cell.stamps.size() == Cell::max_stamps) {
    const auto dropped =
        std::find_if_not(cell.stamps.begin(), cell.stamps.end() - 1,
                         [&](const Stamp& stamp) { return is_kept(stamp, seconds_kept, now); });
    cell.dropped = std::max(cell.dropped, dropped->version);
    cell.stamps.erase(dropped);
  }
  cell.stamps.push_back({writer | time_bits(now) << time_shift | keep, ++cell.version});
}

bool keeps_stamp(const Cell& cell, std::uint64_t writer, WallTime now) {
  const Stamp* ours = find_stamp(cell, writer);
  return ours != nullptr && is_kept(*ours, 2, now) && is_quiet(cell, writer, now);
}

bool is_crowded(const Cell& cell, WallTime now) {
  constexpr std::ptrdiff_t crowd = Cell::max_stamps * 3 / 4;
  // Release 1.0 keeps nobody's stamp, and does not say when it wrote. It counts while it writes
  // last.
  const bool beside_1_0 = !cell.stamps.empty() && is_from_1_0(cell.stamps.back());
  return std::ranges::count_if(cell.stamps, [&](const Stamp& stamp) {
           return is_within(stamp, 1, now) || (beside_1_0 && is_from_1_0(stamp));
         }) >= crowd;
}

Verdict judge(const Cell& sent, const std::optional<Cell>& now) {
  // The cell we wrote to is gone, and its stamps with it.
  if (!now || now->generation != sent.generation) return Verdict::in_doubt;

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
