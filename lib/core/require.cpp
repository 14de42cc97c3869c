#include "core/require.hpp"

#include <algorithm>

#include <stockcas/errors.hpp>
#include <stockcas/limits.hpp>

namespace stockcas::detail {

std::string in_quotes(std::string_view text) {
  const bool cut = text.size() > limits::id_bytes;
  return "'" + printable(text.substr(0, limits::id_bytes)) + (cut ? "...'" : "'");
}

void require_id(std::string_view what, std::string_view id) {
  if (const auto problem = id_problem(id)) {
    throw std::invalid_argument(std::string(what) + " " + in_quotes(id) + " " +
                                std::string(*problem));
  }
}

void require_quantity(std::string_view sku, Quantity quantity, Quantity least) {
  require_id("SKU", sku);
  if (quantity < least) {
    throw std::invalid_argument("the quantity of " + in_quotes(sku) + " must be at least " +
                                std::to_string(least) + ", not " + std::to_string(quantity));
  }
}

std::vector<Line> merged(std::vector<Line> lines, Quantity least, std::size_t max_lines) {
  if (lines.empty()) throw std::invalid_argument("there must be at least one line");
  if (lines.size() > max_lines) {
    throw std::invalid_argument("there must be from 1 to " + std::to_string(max_lines) +
                                " lines, not " + std::to_string(lines.size()));
  }
  for (const auto& [sku, quantity] : lines) require_quantity(sku, quantity, least);
  std::ranges::sort(lines, {}, &Line::sku);
  auto last = lines.begin();
  for (auto line = last + 1; line != lines.end(); ++line) {
    if (line->sku != last->sku) {
      std::swap(*++last, *line);
    } else if (__builtin_add_overflow(last->quantity, line->quantity, &last->quantity) ||
               last->quantity < least) {
      throw std::invalid_argument("the quantities of " + in_quotes(line->sku) +
                                  " add up to more than 64 bits");
    }
  }
  lines.erase(last + 1, lines.end());
  return lines;
}

void require_option(bool ok, std::string_view message) {
  if (!ok) throw ConfigError(std::string(message));
}

void require_timeout(std::string_view name, std::chrono::milliseconds timeout) {
  require_option(timeout.count() > 0 && timeout <= limits::timeout,
                 std::string(name) + " must be from 1 ms to " +
                     std::to_string(limits::timeout.count()) + " hours");
}

}  // namespace stockcas::detail
