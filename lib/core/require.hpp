#pragma once

// Checks on arguments and options.

#include <chrono>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/ids.hpp>
#include <stockcas/limits.hpp>

namespace stockcas::detail {

/// `text` in quotes for a message: printable, and cut short if it is long.
std::string in_quotes(std::string_view text);

/// These throw std::invalid_argument. `what` names the id: "SKU", "order id".
void require_id(std::string_view what, std::string_view id);
void require_quantity(std::string_view sku, Quantity quantity, Quantity least = 1);
/// Checks the lines, and returns them sorted by SKU, with repeats added up.
std::vector<Line> merged(std::vector<Line> lines, Quantity least = 1,
                         std::size_t max_lines = limits::cart_lines);
template <class Callback>
void require_callback(const Callback& done) {
  if (!done) throw std::invalid_argument("the callback is empty");
}

/// Throws ConfigError with `message` unless the option is `ok`.
void require_option(bool ok, std::string_view message);
void require_timeout(std::string_view name, std::chrono::milliseconds timeout);

}  // namespace stockcas::detail
