#pragma once

// Deciding without a lock, for the optimistic transaction. No I/O.

#include <optional>

#include "inventory/decide.hpp"

namespace stockcas::detail {

/// Stock is plentiful while this many units would be left. Then no order is about to be refused, so
/// it needs neither the cache's admission nor a look at the locked row.
inline constexpr Quantity plenty = 64;

struct Guess {
  Plan plan;
  Assumptions assumptions;
};

/// Decides `commands` on what was last seen, and lists what must still be true under the locks.
/// Gives nothing unless all are sells, holds, confirms and cancels that would simply succeed.
/// `likely.now` is the earliest that the transaction can run, and `latest` the last moment that it
/// may.
std::optional<Guess> guess(Snapshot likely, Time latest, Commands commands);

/// The plan as it was carried out, given the clock and the stock that the transaction `found`.
Plan as_committed(Guess guess, const Snapshot& found);

}  // namespace stockcas::detail
