#pragma once

#include <vector>

#include "report.hpp"
#include "settings.hpp"

namespace stockbench {

/// Runs the load's schemes in turn, round after round, so that a noisy minute falls on them all.
/// Each run has stock of its own, which is removed again. Throws if a run cannot be made.
///
/// Rates, quantiles and conflicts are medians over the rounds, the worst wait is the maximum, and
/// counts are sums. `oversold` counts sales for which no unit left the store. `lost` counts units
/// that left it with no sale, and no call in doubt.
std::vector<Row> measure(const Load& load, const Settings& settings);

}  // namespace stockbench
