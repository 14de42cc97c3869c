#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace stockbench {

/// More units than any run can sell.
inline constexpr std::int64_t plenty = 1'000'000'000'000;

/// Who buys what, and from how far away.
struct Shape {
  std::size_t processes = 1;
  std::size_t threads = 64;     ///< In each process.
  double round_trip_ms = 0;     ///< Added between each process and each server.
  std::size_t skus = 1;         ///< Each buyer picks at random.
  std::size_t cart = 1;         ///< Each buyer takes one unit of this many SKUs.
  std::int64_t stock = plenty;  ///< Of each SKU.
  std::size_t in_flight = 256;  ///< For each thread of a pipelined scheme.
  std::uint64_t buyers = 0;     ///< If 0, they keep coming until the time is up.
  bool first_attempt = false;
  bool payments = false;  ///< A shop's own transaction has a third statement, for the payment.
  /// Each thread buys until it is refused. The rate is the sales over the time to the last one.
  bool sell_out = false;
  /// More processes, which are not timed. Each buys about five times a second.
  std::size_t neighbours = 0;
};

/// Schemes that are compared under one shape.
struct Load : Shape {
  std::string section;  ///< The heading of the table that it is printed in.
  std::string name;
  std::vector<std::string> schemes;
};

std::span<const Load> named_loads();
/// Throws std::invalid_argument.
const Load& load_named(const std::string& name);
/// Such as "4 x 16, 1 ms, 200 units, 2000 buyers".
std::string describe(const Shape& shape);

}  // namespace stockbench
