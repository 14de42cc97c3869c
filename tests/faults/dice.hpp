#pragma once

#include <chrono>
#include <cstdint>
#include <iterator>
#include <random>
#include <string>

namespace faults {

/// Random choices that follow from the run's seed and the name of whoever makes them.
class Dice : public std::minstd_rand {
 public:
  Dice(std::uint64_t seed, const std::string& name)
      : std::minstd_rand(std::hash<std::string>{}(name + std::to_string(seed))) {}

  /// Both ends included.
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(*this); }
  bool percent(int chance) { return between(1, 100) <= chance; }
  std::chrono::milliseconds milliseconds(int low, int high) {
    return std::chrono::milliseconds(between(low, high));
  }
  auto& one_of(auto&& items) {
    return *std::next(items.begin(), between(0, static_cast<int>(items.size()) - 1));
  }
};

}  // namespace faults
