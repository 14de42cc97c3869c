#pragma once

#include <span>
#include <string>
#include <vector>

#include <stockcas/seed.hpp>

namespace stockcas::detail {

struct RowChange {
  SeedAction action = SeedAction::created;
  std::optional<Quantity> before{};
};

struct SeededRows {
  std::vector<RowChange> changes;  // one for each line of the stock
  std::vector<std::string> held;   // if there are any, nothing was written
  std::vector<std::string> had_orders{};
};

/// The SQL half of `seed`: one transaction, or under `dry_run` only reads.
/// REQUIRES: `stock` is sorted by SKU.
SeededRows seed_rows(const TableOptions& table, std::span<const Line> stock,
                     const SeedOptions& options);

}  // namespace stockcas::detail
