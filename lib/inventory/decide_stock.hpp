#pragma once

#include "inventory/decide.hpp"

namespace stockcas::detail {

/// The half of `decide` that knows stock and rules. Orders are built on it.
class StockDecider {
 protected:
  explicit StockDecider(Snapshot snapshot) : stored_(std::move(snapshot)) {}

  Decision adjust(const Command& command);
  Decision count(const Command& command);
  Decision set_rules(const Command& command);

  [[nodiscard]] Decision refuse(Reason reason, const std::string& sku, Quantity needed = 0) const;
  /// Why the signed `deltas` cannot be made, if they cannot. Units may go back to a missing row.
  [[nodiscard]] std::optional<Decision> check_stock(std::span<const Line> deltas) const;
  [[nodiscard]] std::optional<Decision> check_seeded(std::span<const Line> lines) const;
  /// The answer, if the command's adjustment id has been used.
  [[nodiscard]] std::optional<Decision> check_id(const Command& command) const;
  void use_id(const Command& command);
  /// REQUIRES: `check_stock` has passed.
  void move(MovementKind kind, const Command& command, std::span<const Line> deltas);
  /// An order that was refused could now pass an optimistic transaction's checks.
  void count_revival() { changes_.revivals = stored_.settings.revivals + 1; }

  Snapshot stored_;
  Changes changes_;
};

/// `lines`, with each quantity multiplied by `factor`.
inline std::vector<Line> times(Quantity factor, std::vector<Line> lines) {
  for (Line& line : lines) line.quantity *= factor;
  return lines;
}

}  // namespace stockcas::detail
