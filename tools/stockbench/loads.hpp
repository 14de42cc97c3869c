#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace stockbench {

/// Who buys what, and through which schemes.
struct Load {
  std::string name{};
  std::size_t processes = 1;
  std::size_t threads = 64;                ///< In each process.
  std::size_t skus = 1;                    ///< Each buyer picks one at random.
  std::int64_t stock = 1'000'000'000'000;  ///< Of each SKU. By default it never runs out.
  std::size_t in_flight = 256;             ///< For each thread of a pipelined scheme.
  std::uint64_t buyers = 0;                ///< If 0, they keep coming until the time is up.
  bool first_attempt = false;
  std::vector<std::string> schemes{};

  [[nodiscard]] std::size_t sellers() const { return processes * threads; }
};

std::span<const Load> named_loads();
/// Throws std::invalid_argument.
const Load& load_named(const std::string& name);
/// Such as "1 x 64, 1 SKU, 200 units each, 2000 buyers".
std::string describe(const Load& load);

}  // namespace stockbench
