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
  std::string columns{};  // for a file: a sentence that says which columns were read
};

/// Prints what there is to say about the file's rows. Throws std::invalid_argument if the stock
/// cannot be used.
StockInput read_stock_input(const Arguments& arguments);

}  // namespace stockctl
