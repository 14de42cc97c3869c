#pragma once

#include <chrono>
#include <cstddef>

#include <stockcas/errors.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

struct PruneOptions {
  /// Report what would be deleted, and change nothing.
  bool dry_run = false;
  /// Also forget the ids of the pruned orders that were placed before that time, and those of their
  /// amends and refunds. Such an id is new again, and a repeat of its order would be sold a second
  /// time. So choose a time before which no retry can arrive.
  bool forget_ids = false;
};

struct PruneReport {
  std::size_t orders = 0;     ///< Pruned, or that would be.
  std::size_t movements = 0;  ///< Of those orders.
  // Orders that are old enough, but stay.
  std::size_t kept_for_limits = 0;  ///< A per-buyer limit counts them.
  std::size_t kept_for_events = 0;  ///< They have events that are not yet acknowledged.
  std::size_t forgotten_ids = 0;    ///< Of orders, with `forget_ids`.
};

/// Deletes the movements and the buyer of each order that is sold or has ended, and last changed
/// before `before`. Holds stay. So do the units that `show` and `audit` report as held and sold.
///
/// A pruned order keeps its id and its state, so no id is ever applied again. It has no lines, and
/// a repeat or a refund of it is `too_old`. One that had expired counts as cancelled.
///
/// Works in small transactions, and is safe during a sale. Throws an Error; calling it again goes
/// on with what is left.
PruneReport prune(const TableOptions& sql, std::chrono::system_clock::time_point before,
                  const PruneOptions& options = {});

}  // namespace stockcas
