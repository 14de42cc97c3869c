#pragma once

// Keeps a writer from starving. Only losers back off, so a process near the cache would beat a
// distant one for ever. A writer that keeps losing therefore posts a claim under a short-lived key,
// which the others read along with the cell, and pause for. A claim is only a request: the cas
// still decides. No I/O.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/clock.hpp"
#include "counter/cell.hpp"

namespace stockcas::detail {

/// "Leave the cell alone for `pause`, unless `writer` has written since `version`."
struct Claim {
  std::uint64_t writer = 0;
  std::uint64_t version = 0;
  std::chrono::microseconds pause{};

  bool operator==(const Claim&) const = default;
};

std::string to_text(const Claim& claim);
std::optional<Claim> parse_claim(std::string_view text);

/// One process's record of its races for one cell.
class Fairness {
 public:
  /// From posting a claim to the next read: time for writes already under way to land.
  static constexpr std::chrono::microseconds notice{200};
  /// The most that one claim can hold anybody up.
  static constexpr std::chrono::milliseconds longest_pause{250};

  /// Takes note of a read of the cell, which took `round_trip`.
  void saw(const Cell& cell, Clock::duration round_trip, Deadline now);
  /// Takes note of a claim that was read with `cell`. True if `writer` must now pause for it.
  bool heed(const Claim& claim, const Cell& cell, std::uint64_t writer, Deadline now);
  [[nodiscard]] Deadline paused_until() const { return paused_until_; }

  void won();
  /// Takes note of a lost race, and returns the claim to post if it is time for one.
  std::optional<Claim> lost(std::uint64_t writer);

 private:
  std::uint64_t version_ = 0;
  Deadline seen_at_{};
  Clock::duration round_trip_{};
  std::int64_t outpaced_ = 0;  // reads in a row that showed several writes for each round trip
  int losses_ = 0;             // since the last win
  int pauses_ = 0;             // for others' claims, since the last win
  bool claiming_ = false;
  bool won_by_claim_ = false;

  Claim heeded_{};
  Deadline paused_until_{};
};

}  // namespace stockcas::detail
