#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace stockcas {

/// A number of units. Stock counts those available to sell; a request asks for at least one.
using Quantity = std::int64_t;

/// Some units of one SKU.
struct Line {
  std::string sku{};
  Quantity quantity = 0;

  bool operator==(const Line&) const = default;
};

/// Why `text` cannot be a SKU or an id ("is empty", ...), or nothing if it can.
///
/// An id is 1-128 bytes of UTF-8 with no control characters and no space at either end. Ids are
/// compared byte for byte. Calls throw std::invalid_argument for a bad one, so check here first
/// whatever comes straight from a customer.
[[nodiscard]] std::optional<std::string_view> id_problem(std::string_view text);

/// `text` made safe for a terminal or a log: control characters, direction overrides such as
/// U+202E, and invalid UTF-8 become \xNN.
[[nodiscard]] std::string printable(std::string_view text);

}  // namespace stockcas
