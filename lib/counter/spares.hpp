#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include <stockcas/counter.hpp>

#include "core/clock.hpp"
#include "core/text.hpp"

namespace stockcas::detail {

/// Units that were taken from a cell ahead of any call.
struct SpareUnits {
  Quantity units = 0;
  std::uint64_t generation = 0;
};

/// The spare units of one server's SKUs, for `CounterOptions::take_ahead`. Thread-safe.
///
/// Every write for a SKU gives back what is left of its last block, and may take a new one. So a
/// process never holds more than one block of a SKU, and its own refusals count all of its units.
class Spares {
 public:
  /// How long a block is sold from.
  static constexpr std::chrono::milliseconds life{80};

  /// Asks for a write that gives the SKU's units back, and calls `done` when it is over.
  using GiveBack =
      std::function<void(const std::string& sku, std::function<void(TakeResult)> done)>;

  Spares(Quantity most, GiveBack give_back) : most_(most), give_back_(std::move(give_back)) {}
  ~Spares() { stop(); }
  Spares(const Spares&) = delete;
  Spares& operator=(const Spares&) = delete;

  [[nodiscard]] bool enabled() const { return most_ > 0; }

  /// Answers a take from spare units, if there are enough and it has time left. If `counted`, it
  /// enters `stats`.
  std::optional<TakeResult> take(std::string_view sku, Quantity quantity, CallTimes times,
                                 bool counted);

  // For the worker that has the SKU's lane.

  /// Removes the SKU's units for a write. They are lost unless one of `restore` and `wrote`
  /// follows.
  SpareUnits withdraw(const std::string& sku);
  /// The write did not happen.
  void restore(const std::string& sku, SpareUnits spare);
  /// How many units to take ahead from a cell that has `left`.
  Quantity block_size(const std::string& sku, Quantity left);
  /// A write landed that sold `sold` units, took `block`, and left `left` in the cell.
  void wrote(const std::string& sku, SpareUnits block, Quantity sold, Quantity left);

  /// Gives every unit back, and takes no more. For the owner's thread only.
  void stop();
  [[nodiscard]] Stats stats() const;

 private:
  struct Block {
    SpareUnits spare{};
    Deadline taken_at{};
    Quantity left_in_cell = 0;
    Quantity sold = 0;                 // by the write that took the block, and from the block
    std::optional<Quantity> wanted{};  // the next block, once this one has failed a take
    bool writing = false;              // a write has the units, or may be fetching the next block
    bool giving_back = false;
  };

  void watch_ages();
  void ask_to_give_back(const std::string& sku);

  const Quantity most_;
  const GiveBack give_back_;

  mutable std::mutex mutex_;
  StringMap<Block> blocks_;
  Stats stats_;
  bool watching_ = false;
  bool stopping_ = false;
  std::condition_variable changed_;
  std::thread watcher_;
};

}  // namespace stockcas::detail
