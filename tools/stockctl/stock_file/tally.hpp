#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include <stockcas/ids.hpp>

namespace stockctl {

/// Units for each distinct SKU, in order of first appearance.
class Tally {
 public:
  struct Entry {
    stockcas::Quantity& units;
    std::size_t first_line;
  };

  /// The SKU's entry, valid until the next call. A new one has no units and starts at `line`.
  Entry find_or_add(std::string_view sku, std::size_t line);

  [[nodiscard]] std::vector<stockcas::Line> release() && { return std::move(stock_); }

 private:
  std::uint32_t& slot_for(std::string_view sku);

  std::vector<stockcas::Line> stock_;
  std::vector<std::uint32_t> first_lines_;
  // A hash table of positions in stock_, from 1. A std::unordered_map would hold every SKU again,
  // and more than double the memory that a large file needs.
  std::vector<std::uint32_t> slots_;
};

}  // namespace stockctl
