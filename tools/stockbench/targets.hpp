#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "measure.hpp"

namespace stockbench {

enum class Metric { sales, answers, p99, sold, statements };
enum class Bound { at_least, at_most, under, exactly };

[[nodiscard]] std::string_view to_string(Metric metric);
[[nodiscard]] std::string_view to_string(Bound bound);

/// What the library aims for: a scheme's metric, divided by that of a peer if one is named.
struct Target {
  std::string_view load;
  Metric metric;
  std::string_view scheme;
  std::string_view peer;
  Bound bound;
  double goal;
};

struct Verdict {
  Target target;
  double value = 0;
  bool met = false;
};

/// Judges each target whose rows are all there.
std::vector<Verdict> judge(std::span<const Row> rows);

}  // namespace stockbench
