#pragma once

// What has to be written to the cache so that it follows SQL. No I/O.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "counter/cell.hpp"
#include "inventory/decide.hpp"

namespace stockcas::detail {

struct CellWrite {
  std::string sku;
  CellRequest request;
  /// For a deduction: what SQL has left. A cell that ends up above it has missed one.
  std::optional<Quantity> left_in_sql{};
};

/// What one command of a transaction has already done to the cache.
struct Takes {
  const Command* command = nullptr;
  /// The put-backs that would undo its takes from the cache.
  std::span<const CellWrite> undo{};
  /// An earlier commit of it got no answer.
  bool rerun = false;
};

/// The writes for a transaction that has ended, in the order in which to send them. `takes` has
/// one entry for each of the plan's decisions.
std::vector<CellWrite> corrections(std::span<const Takes> takes, const Plan& plan);

/// One look at a SKU, in SQL and then in the cache. A field is empty if the row or cell is missing.
struct Sample {
  std::optional<Quantity> sql;
  std::optional<Quantity> cell;

  bool operator==(const Sample&) const = default;
  [[nodiscard]] bool agrees() const;
};

/// The write that mends a cell, if two samples in a row show that it has drifted. A difference that
/// is still changing may be only orders in flight, and is left alone.
std::optional<CellRequest> repair(const std::optional<Sample>& before, const Sample& now);

}  // namespace stockcas::detail
