#pragma once

#include <chrono>
#include <cstddef>

#include <stockcas/errors.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

struct PruneOptions {
  /// Report what would be deleted, and change nothing.
  bool dry_run = false;
};

struct PruneReport {
  std::size_t orders = 0;     ///< Deleted, or that would be.
  std::size_t movements = 0;  ///< Of those orders.
  // Orders that are old enough, but stay.
  std::size_t kept_for_limits = 0;  ///< A per-buyer limit counts them.
  std::size_t kept_for_events = 0;  ///< They have events that are not yet acknowledged.
};

/// Deletes the orders that are sold or have ended, and last changed before `before`, with their
/// movements. Holds stay. So do the units that `show` and `audit` report as held and sold.
///
/// A pruned id is new again: a repeat of that order would be sold a second time, and it can no
/// longer be refunded. So choose a time before which no retry, payment or refund can arrive.
///
/// Works in small transactions, and is safe during a sale. Needs schema 2. Throws an Error; calling
/// it again goes on with what is left.
PruneReport prune(const TableOptions& sql, std::chrono::system_clock::time_point before,
                  const PruneOptions& options = {});

}  // namespace stockcas
