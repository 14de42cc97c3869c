#pragma once

#include <span>
#include <vector>

#include "core/src/batcher.hpp"
#include "counter/src/link.hpp"

namespace stockcas::detail {

enum class BulkOp { peek, load, erase, ping };

struct BulkRequest {
  BulkOp op = BulkOp::peek;
  std::vector<std::string> keys{};
  std::vector<Quantity> quantities{};  // load: one for each key
};

struct BulkResult : Outcome {
  explicit BulkResult(Outcome outcome) : Outcome(std::move(outcome)) {}
  std::vector<StockResult> each;  // an applied peek or load: one for each key
};

using BulkBatcher = Batcher<BulkRequest, BulkResult>;

/// The calls that need no cas, one at a time, on a connection that no sale waits for.
class BulkWorker final : public BulkBatcher::Worker {
 public:
  explicit BulkWorker(Server& server) : server_(server), link_(server) {}

  void serve(Batch<BulkRequest, BulkResult>& batch) override;

 private:
  Server& server_;
  Link link_;
};

}  // namespace stockcas::detail
