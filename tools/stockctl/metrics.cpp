#include "stockctl/metrics.hpp"

#include "stockctl/output.hpp"
#include "stockctl/values.hpp"

namespace stockctl {

bool wants_metrics(const Arguments& arguments) {
  if (!arguments.has("prometheus")) return false;
  if (arguments.typed.contains("json")) refuse("give --json or --prometheus, not both");
  return true;
}

Gauge::Gauge(std::string_view name, std::string_view label, std::string_view help)
    : name_(name),
      label_(label),
      text_(fmt::format("# HELP {0} {1}\n# TYPE {0} gauge\n", name, help)) {}

Gauge& Gauge::add(std::optional<std::int64_t> value, std::string_view label_value) {
  if (!value) return *this;
  text_ += name_;
  if (!label_.empty()) {
    text_ += "{" + label_ + "=\"";
    // A label's value is an id, which cannot hold the line break that would also need an escape.
    for (const char c : label_value) {
      if (c == '"' || c == '\\') text_ += '\\';
      text_ += c;
    }
    text_ += "\"}";
  }
  text_ += fmt::format(" {}\n", *value);
  return *this;
}

Gauge& Gauge::add_time(std::optional<std::chrono::system_clock::time_point> time,
                       std::string_view label_value) {
  return time ? add(std::chrono::system_clock::to_time_t(*time), label_value) : *this;
}

void Gauge::print() const { print_text(text_); }

}  // namespace stockctl
