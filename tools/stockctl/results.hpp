#pragma once

// Calls into Inventory, and how their answers are put to the operator.

#include <functional>
#include <string>

#include <stockcas/inventory.hpp>

#include "stockctl/commands.hpp"

namespace stockctl {

/// Throws a stockcas::Error.
stockcas::Inventory open_inventory(const Arguments& arguments);

/// Prints the `result` line of --json.
void print_result(const stockcas::OrderResult& result);

/// Says on stderr why an outcome was not applied, if it was not, and gives its exit code.
Exit explain(const stockcas::Outcome& outcome, const std::string& sku = {});

/// One call that writes.
struct Change {
  std::string subject;  // what the output calls it, such as "order 1001"
  std::function<stockcas::OrderResult(stockcas::Inventory&)> call;
  std::string order_id{};  // if it acts on an order
};

/// Makes the call and reports its answer. A refusal comes with the number that matters, such as
/// the units left, the limit or the opening time.
Exit apply(const Arguments& arguments, const Change& change);

}  // namespace stockctl
