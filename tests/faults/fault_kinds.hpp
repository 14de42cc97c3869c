#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "faults/dice.hpp"
#include "faults/stage.hpp"

namespace faults {

/// A fault that has begun.
struct Damage {
  bool struck = true;  // false if it missed, and so does not count
  std::chrono::milliseconds lasts{};
  std::function<void()> mend = [] {};
};

struct FaultKind {
  std::string name;
  Damage (*begin)(Stage& stage, Dice& dice);
};

// One fault from each list can be under way at the same time.
std::vector<FaultKind> cache_faults();
std::vector<FaultKind> process_faults();
std::vector<FaultKind> sql_faults(const std::string& database);

}  // namespace faults
