#pragma once

#include <cstddef>
#include <cstdint>

#include "faults/stage.hpp"

namespace faults {

struct Goal {
  std::uint64_t applied =
      0;  // by the inventory, so a slow machine makes the run longer, not thinner
  std::uint64_t operations = 0;
  std::size_t faults = 0;
};

/// Spreads faults over the sale until every goal is met, and each kind that suits the database has
/// struck. Leaves the caretaker stopped, and all else running. Returns how many
/// faults of each kind were seen to strike.
Counts inflict(Stage& stage, std::uint64_t seed, const Goal& goal);

}  // namespace faults
