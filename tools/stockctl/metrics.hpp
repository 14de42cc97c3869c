#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "stockctl/commands.hpp"

namespace stockctl {

/// Whether --prometheus was given. Throws std::invalid_argument if --json was typed too.
bool wants_metrics(const Arguments& arguments);

/// A gauge in Prometheus's text format. The format wants all the samples of a gauge together, so
/// they are kept until `print`.
class Gauge {
 public:
  /// `label` names the one label that tells the samples apart. It is empty for a single sample.
  Gauge(std::string_view name, std::string_view label, std::string_view help);

  /// An absent value gives no sample.
  Gauge& add(std::optional<std::int64_t> value, std::string_view label_value = {});
  /// Adds a time, in seconds since 1970.
  Gauge& add_time(std::optional<std::chrono::system_clock::time_point> time,
                  std::string_view label_value = {});
  void print() const;

 private:
  std::string name_;
  std::string label_;
  std::string text_;
};

}  // namespace stockctl
