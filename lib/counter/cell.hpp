#pragma once

// The stored form of one SKU's stock, and every decision about it. No I/O.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/outcome.hpp>

namespace stockcas::detail {

using WallTime = std::chrono::sys_seconds;
inline WallTime wall_time() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

/// The version that a writer last wrote.
///
/// The top 48 bits of `writer` say who, and the next 14 are the time in seconds. A wrong clock can
/// cause doubt, but never a wrong answer.
struct Stamp {
  std::uint64_t writer = 0;
  std::uint64_t version = 0;

  bool operator==(const Stamp&) const = default;
};

/// Units that were moved out of a cell, for every process to draw from without a race. The roll is
/// a key of its own, whose counter says how many of its tickets have been drawn.
struct Roll {
  /// The counter starts here, so that one which Redis has created again from 0 is no roll.
  static constexpr std::uint64_t start = 1'000'000'000'000'000'000;
  /// A draw for a take of several units adds this too. Such a draw can be left with a remainder.
  static constexpr std::uint64_t several = 1'000'000'000'000;
  /// Keeps the two counts apart, even if 100,000 processes each ask for the whole roll.
  static constexpr Quantity max_size = 10'000'000;

  std::uint64_t id = 0;  // random; 0 if there is no roll
  Quantity size = 0;

  bool operator==(const Roll&) const = default;
};

/// Appended to a roll, this stops the draws: `incr` refuses what is not a number, and the count
/// stays for anybody to read. Appended to a cell, it stops the writes, and the cell is missing.
inline constexpr std::string_view closing_mark = "!";
/// Appended to a cell, this asks its next writer for a roll.
inline constexpr std::string_view asking_mark = "?";
/// Appended to a cell with a number, this deducts so many units. It needs no read, and cannot lose.
inline constexpr std::string_view deduction_mark = "-";

/// stockcas/2 gen=9f3c5a ver=7 qty=0 roll=51e0:493 dropped=0 stamps=c41d:5,7be2:7
struct Cell {
  static constexpr std::size_t usual_stamps = 16;
  static constexpr std::size_t max_stamps = 256;

  std::uint64_t generation = 0;  // random; tells this cell from one that replaced it
  std::uint64_t version = 0;
  Quantity quantity = 0;        // the stock is this, and the roll's tickets that are left
  std::uint64_t dropped = 0;    // the highest version pushed off `stamps`
  std::vector<Stamp> stamps{};  // oldest first
  Roll roll{};

  bool operator==(const Cell&) const = default;
};

std::string to_text(const Cell& cell);
/// Reads formats 1 and 2, which differ only in the roll, and applies the deductions at the end.
/// Those that only the roll's tickets can cover leave the quantity below zero.
std::optional<Cell> parse_cell(std::string_view text);

/// What is known of a cell's roll.
struct Tickets {
  enum class State {
    none,
    unread,  // only the cell was read, so `left` is the most that there can be
    open,
    spent,
    overdrawn,  // its last draw may have left a remainder, which that process is about to return
    closed,     // the process that closed it is about to move its tickets into the cell
    ours,       // one of the last three, and it falls to this process to write the cell
  };

  State state = State::none;
  Quantity left = 0;

  [[nodiscard]] bool on_sale() const { return state == State::unread || state == State::open; }
};

/// REQUIRES: `counter` is at least `Roll::start`.
Tickets tickets_at(const Roll& roll, std::uint64_t counter);

/// What a read found under a key.
struct Found {
  std::optional<Cell> cell;
  /// Without a cell: `not_seeded`, `corrupt`, or `misconfigured` for one in a later format.
  Reason problem = Reason::none;
  Tickets tickets{};
  bool asked_for_roll = false;

  [[nodiscard]] Roll roll() const { return cell ? cell->roll : Roll(); }
  [[nodiscard]] std::optional<Quantity> stock() const {
    return cell ? std::optional(std::max<Quantity>(cell->quantity + tickets.left, 0))
                : std::nullopt;
  }
};
/// `stored_roll` is what was read for `roll` just before. If the cell still names that roll, its
/// tickets are counted; and if they have been evicted, the cell is missing too.
Found examine(const std::optional<std::string>& stored, const Roll& roll = {},
              const std::optional<std::string>& stored_roll = {});

/// The outcome for `reason`, with words for the problems that `examine` reports.
Outcome outcome_for(Reason reason);

/// `deduct` is a take that stops at zero instead of being refused. `renew` adds a signed quantity,
/// stopping at zero, and gives the cell a new generation, which voids every receipt.
enum class Op { take, deduct, put_back, restock, peek, load, raise_to, lower_to, renew };

struct CellRequest {
  Op op = Op::peek;
  Quantity quantity = 0;
  /// The one that the cell must still have: for put_back, renew and, unless it is zero, lower_to.
  std::uint64_t generation = 0;
};

/// Units that we cannot put back within this time are left for a repair to find.
inline constexpr std::chrono::milliseconds put_back_patience = std::chrono::minutes(1);

struct CellDecision {
  Reason reason = Reason::none;
  bool changed = false;
};

/// Applies one request to `found`. A `load` that creates the cell gives it `new_generation`.
/// REQUIRES: the cell's quantity includes its tickets.
CellDecision decide(Found& found, const CellRequest& request, std::uint64_t new_generation);

/// A writer's id, made from random bits.
std::uint64_t new_writer(std::uint64_t random);
/// Null if the cell has none of this writer's.
const Stamp* find_stamp(const Cell& cell, std::uint64_t writer);

/// Makes `cell` the next version, written by `writer`.
///
/// Past `usual_stamps`, a cell drops only stamps that are some seconds old. So a writer can tell
/// what became of its write, even if a crowd arrives just then.
void stamp(Cell& cell, std::uint64_t writer, WallTime now);
/// Whether so many write the cell that it might have to drop a recent stamp.
inline bool is_crowded(const Cell& cell) { return cell.stamps.size() >= Cell::max_stamps / 8; }

/// Whether `now` is a later state of `before`, and not a cell that was loaded in its place.
bool continues(const Cell& before, const std::optional<Cell>& now);

/// What became of a write. `refused` is the server's word, and `judge` never gives it.
enum class Verdict { applied, not_applied, in_doubt, send_again, refused };

/// The lost-reply rule: what became of `sent`, a stamped cell whose write got no answer, given the
/// cell that is stored `now`.
Verdict judge(const Cell& sent, const std::optional<Cell>& now);

}  // namespace stockcas::detail
