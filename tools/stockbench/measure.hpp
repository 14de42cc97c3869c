#pragma once

#include <cstdint>
#include <vector>

#include "loads.hpp"
#include "schemes.hpp"
#include "settings.hpp"

namespace stockbench {

/// One scheme under one load, over one round or several.
struct Row {
  const Load* load = nullptr;
  const Scheme* scheme = nullptr;
  std::size_t rounds = 1;

  // Medians. An answer is "sold" or "insufficient".
  double sales_per_second = 0;
  double answers_per_second = 0;
  double p50_us = 0;
  double p99_us = 0;
  double conflicts_per_sale = 0;

  double worst_us = 0;

  // Sums.
  std::int64_t sold = 0;
  std::int64_t insufficient = 0;
  std::int64_t failed = 0;
  std::int64_t oversold = 0;  ///< Sales for which no unit left the store.
  std::int64_t lost = 0;      ///< Units that left the store with no sale, and no call in doubt.
  std::int64_t sql_statements = 0;  ///< Counted only by Inventory.

  /// It miscounted, and its scheme has no excuse.
  [[nodiscard]] bool wrong() const;
};

/// Runs the load's schemes in turn, round after round, so that a noisy minute falls on them all.
/// Each run has stock of its own, which is removed again. Throws if a run cannot be made.
std::vector<Row> measure(const Load& load, const Settings& settings);

}  // namespace stockbench
