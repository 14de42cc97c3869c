#pragma once

// The stock that seed, restock and count take: a CSV file, standard input, or SKU=QTY pairs.

#include <string>
#include <vector>

#include <stockcas/ids.hpp>

#include "stockctl/commands.hpp"

namespace stockctl {

struct StockInput {
  std::vector<stockcas::Line> lines;
  bool from_file = false;
};

/// Prints which columns were read, and any notes on rows. Throws std::invalid_argument if the stock
/// cannot be used.
StockInput read_stock_input(const Arguments& arguments);

}  // namespace stockctl
