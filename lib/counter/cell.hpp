#pragma once

// The stored form of one SKU's stock, and every decision about it. No I/O.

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
/// The top 48 bits of `writer` say who. Release 1.0 fills the rest with random bits, the lowest
/// always set. Here that bit is clear, the next asks for the stamp to be kept, and the other 14 are
/// the time in seconds. A wrong clock can cause doubt, but never a wrong answer.
struct Stamp {
  std::uint64_t writer = 0;
  std::uint64_t version = 0;

  bool operator==(const Stamp&) const = default;
};

/// stockcas/1 gen=9f3c5a ver=7 qty=493 dropped=0 stamps=c41d:5,7be2:7
struct Cell {
  static constexpr std::size_t max_stamps = 16;

  std::uint64_t generation = 0;  // random; tells this cell from one that replaced it
  std::uint64_t version = 0;
  Quantity quantity = 0;
  std::uint64_t dropped = 0;    // the highest version pushed off `stamps`
  std::vector<Stamp> stamps{};  // oldest first

  bool operator==(const Cell&) const = default;
};

std::string to_text(const Cell& cell);
std::optional<Cell> parse_cell(std::string_view text);

/// What a read found under a key.
struct Found {
  std::optional<Cell> cell;
  /// Without a cell: `not_seeded`, `corrupt`, or `misconfigured` for one in a later format.
  Reason problem = Reason::none;
};
Found examine(const std::optional<std::string>& stored);

/// The outcome for `reason`, with words for the problems that `examine` reports.
Outcome outcome_for(Reason reason);

/// `deduct` is a take that stops at zero instead of being refused. `give_back` is a peek that has
/// the process's spare units written back. `renew` adds a signed quantity, stopping at zero, and
/// gives the cell a new generation, which voids every receipt.
enum class Op { take, deduct, put_back, restock, peek, load, raise_to, lower_to, renew, give_back };

struct CellRequest {
  Op op = Op::peek;
  Quantity quantity = 0;
  std::uint64_t generation = 0;  // put_back and renew: the one that the cell must still have
};

struct CellDecision {
  Reason reason = Reason::none;
  bool changed = false;
};

/// Applies one request to `found`. A `load` that creates the cell gives it `new_generation`.
CellDecision decide(Found& found, const CellRequest& request, std::uint64_t new_generation);

/// A writer's id, made from random bits.
std::uint64_t new_writer(std::uint64_t random);
/// Null if the cell has none of this writer's.
const Stamp* find_stamp(const Cell& cell, std::uint64_t writer);

/// Makes `cell` the next version, written by `writer`.
///
/// A full cell drops its oldest stamp, except that those written to a quiet cell are kept for a few
/// seconds. Their writers can then tell what became of their next writes, even if a crowd arrives.
void stamp(Cell& cell, std::uint64_t writer, WallTime now);
/// Whether the writer's stamp is being kept, and its next one would be too.
bool keeps_stamp(const Cell& cell, std::uint64_t writer, WallTime now);
/// Whether so many write the cell that any other stamp may be dropped within a round trip.
bool is_crowded(const Cell& cell, WallTime now);

enum class Verdict { applied, not_applied, in_doubt, send_again };

/// The lost-reply rule: what became of `sent`, a stamped cell whose write got no answer, given the
/// cell that is stored `now`.
Verdict judge(const Cell& sent, const std::optional<Cell>& now);

}  // namespace stockcas::detail
