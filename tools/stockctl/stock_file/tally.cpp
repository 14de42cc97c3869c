#include "stockctl/stock_file/tally.hpp"

#include <functional>
#include <limits>
#include <string>

#include "stockctl/stock_file/stock_file.hpp"

namespace stockctl {

static_assert(max_file_bytes < std::numeric_limits<std::uint32_t>::max(),
              "lines and positions are kept in 32 bits");

Tally::Entry Tally::find_or_add(std::string_view sku, std::size_t line) {
  if (2 * stock_.size() >= slots_.size()) {
    slots_.assign(4 * stock_.size() + 16, 0);
    for (std::uint32_t i = 0; i < stock_.size(); ++i) slot_for(stock_[i].sku) = i + 1;
  }
  std::uint32_t& slot = slot_for(sku);
  if (slot == 0) {
    stock_.push_back({std::string(sku), 0});
    first_lines_.push_back(static_cast<std::uint32_t>(line));
    slot = static_cast<std::uint32_t>(stock_.size());
  }
  return {stock_[slot - 1].quantity, first_lines_[slot - 1]};
}

std::uint32_t& Tally::slot_for(std::string_view sku) {
  for (std::size_t i = std::hash<std::string_view>()(sku);; ++i) {
    std::uint32_t& slot = slots_[i % slots_.size()];
    if (slot == 0 || stock_[slot - 1].sku == sku) return slot;
  }
}

}  // namespace stockctl
