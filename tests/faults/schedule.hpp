#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "faults/stage.hpp"

namespace faults {

struct Goal {
  std::uint64_t applied = 0;  // calls, so that a slow machine makes the run longer, not thinner
  std::size_t faults = 0;
};

/// Spreads faults over the sale until both goals are met, and each kind that suits the database has
/// struck. Leaves the servers and buyers running, and the caretaker stopped. Returns how many
/// faults of each kind were seen to strike.
std::map<std::string, std::size_t> inflict(Stage& stage, std::uint64_t seed, const Goal& goal);

}  // namespace faults
