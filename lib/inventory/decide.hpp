#pragma once

// Every rule about orders and stock, as a pure function from what is stored to what must be
// written.

#include <optional>
#include <span>
#include <vector>

#include "inventory/command.hpp"

namespace stockcas::detail {

using Commands = std::span<const Command* const>;

/// Stock is plentiful while this many units would be left. Then no order is about to be refused, so
/// it needs neither the cache's admission nor a look at the locked row.
inline constexpr Quantity plenty = 64;

struct Plan {
  std::vector<Decision> decisions;  // one for each command
  Changes changes;
  Snapshot after;
};

/// Decides the commands one after another: new orders first, changes of rules last, and otherwise
/// in the order given. REQUIRES: `snapshot` covers the scope of every command.
Plan decide(Snapshot snapshot, Commands commands);

/// Judges each order, `peek` or `await_stock` by itself. Gives the answer if that takes no write,
/// and nothing if it does.
std::vector<std::optional<Decision>> screen(Snapshot snapshot, Commands commands);

/// The moment that a count is for: the one that it gives, or else the one that its id was first
/// applied at, or else that of the snapshot's books.
Time counted_moment(const Snapshot& snapshot, const Command& count);

/// Decides without a lock, for a transaction that will run between `likely.now` and `latest`. Gives
/// nothing unless all are sells, holds, confirms and cancels that would simply succeed.
std::optional<Plan> guess(Snapshot likely, Time latest, Commands commands);

}  // namespace stockcas::detail
