#pragma once

#include <memory>
#include <span>
#include <vector>

#include <stockcas/counter.hpp>

#include "core/clock.hpp"
#include "core/threads.hpp"
#include "counter/cell.hpp"

namespace stockcas::detail {

enum class BulkOp { peek, load, deduct, erase, ping };

/// Routes calls to the cache servers. Each server has its own queue and workers, so one that hangs
/// holds up no other. Counter, Gate and Inventory are built on this, and check the arguments.
class Cache {
 public:
  /// Throws ConfigError.
  explicit Cache(CounterOptions options);
  ~Cache();

  [[nodiscard]] const CounterOptions& options() const { return options_; }
  [[nodiscard]] CallTimes times(const CallOptions& call = {}) const {
    return {call, options_.timeout};
  }

  /// Requests for one SKU are decided in the order they are submitted.
  void submit(std::string_view sku, const CellRequest& request, CallTimes times,
              std::function<void(TakeResult)>&& done, Recipient recipient = Recipient::library);
  /// Counts and answers a call that needs no server.
  void answer_now(TakeResult&& result, std::function<void(TakeResult)>&& done, Recipient recipient);

  /// Blocks. One result for each SKU, which counts as one call; `quantities` is for a load.
  std::vector<StockResult> run(BulkOp op, std::span<const std::string> skus, Deadline deadline,
                               std::span<const Quantity> quantities = {});
  Outcome ping(Deadline deadline);

  /// Not on Redis, where an append creates an absent key, and an ACL may forbid it.
  [[nodiscard]] bool can_append(std::string_view sku) const;
  /// `Op::deduct` for a fraction of the cost, since no cell is read. It does not block, and later
  /// calls may overtake it. Each line counts as one call, and `unsure` is given those that may not
  /// have arrived.
  void append_deductions(std::vector<Line> lines,
                         const std::function<void(std::span<const Line>)>& unsure);

  /// Refuses new calls, and gives the pending ones `shutdown_grace`. Does not wait for them.
  void close();
  /// Closes, and waits until every call has been answered.
  void stop();

  [[nodiscard]] Stats stats() const;

 private:
  struct Node;

  const CounterOptions options_;
  std::vector<std::uint64_t> name_hashes_;
  std::vector<std::unique_ptr<Node>> nodes_;
};

}  // namespace stockcas::detail
