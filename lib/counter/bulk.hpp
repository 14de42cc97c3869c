#pragma once

// The calls that the loop does not serve. They run one at a time, on a connection that no sale
// waits for.

#include <functional>
#include <vector>

#include "counter/cache.hpp"
#include "counter/link.hpp"

namespace stockcas::detail {

struct BulkRequest {
  BulkOp op = BulkOp::peek;
  std::vector<std::string> keys{};
  std::vector<Quantity> quantities{};  // load: one for each key
};

struct BulkResult : Outcome {
  explicit BulkResult(Outcome outcome) : Outcome(std::move(outcome)) {}
  std::vector<StockResult> each;  // an applied peek or load: one for each key
};

/// Changes no stock unless `may_write` returns true.
BulkResult run_bulk(const BulkRequest& request, Link& link, const std::function<bool()>& may_write);

}  // namespace stockcas::detail
