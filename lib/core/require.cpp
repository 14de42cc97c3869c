#include "core/require.hpp"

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

void require_option(bool ok, std::string_view message) {
  if (!ok) throw ConfigError(std::string(message));
}

void require_timeout(std::string_view name, std::chrono::milliseconds timeout) {
  require_option(timeout.count() > 0 && timeout <= limits::timeout,
                 std::string(name) + " must be from 1 ms to " +
                     std::to_string(limits::timeout.count()) + " hours");
}

}  // namespace stockcas::detail
