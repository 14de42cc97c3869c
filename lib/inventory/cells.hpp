#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "gate/healer.hpp"
#include "inventory/steps.hpp"

namespace stockcas::detail {

/// Makes the cache follow SQL. It sends each SKU's calls in order, but for appended deductions, and
/// has those cells healed that may have drifted. Nothing here blocks or reports failure, because a
/// wrong cell can cost speed but cannot cause a wrong sale or refusal. With no cache, it does
/// nothing. Thread-safe.
class Cells {
 public:
  /// Small deductions are held back for up to this long, and each SKU's are sent as one. The
  /// processes of a fleet would otherwise spend their time racing for its cell.
  static constexpr std::chrono::milliseconds longest_delay{100};

  /// `skus` says what SQL last showed.
  Cells(Cache* cache, const SkuStates& skus, const Log& log);

  /// Moves the cell by as much as its row has just moved.
  void add(const std::string& sku, Quantity delta);
  /// Sends `request` now, after all that is held back for the SKU.
  void write(const std::string& sku, CellRequest request);
  /// Brings the cell down to what SQL last showed.
  void lower(const std::string& sku);
  /// For a SKU that has just been given a row.
  void create(const std::string& sku);
  /// SQL has just contradicted the cell, whose answer had the reason `cell`.
  void mend(const std::string& sku, Reason cell);
  /// These cells may have drifted.
  void watch(std::span<const Line> lines);

  /// Makes the caller's next call to the cache for `sku` come after every `add` so far. Only a
  /// deduction that `flush_all` has just appended may still be on its way.
  void flush(const std::string& sku);
  /// Call this once in each `longest_delay`.
  void flush_all();
  void stop_holding_back();

  /// Null if there is no cache.
  [[nodiscard]] Healer* healer() { return healer_ ? &*healer_ : nullptr; }
  [[nodiscard]] std::uint64_t cells_loaded() const { return healer_ ? healer_->cells_loaded() : 0; }

 private:
  void send(const std::string& sku, CellRequest request);

  Cache* const cache_;
  const SkuStates& skus_;
  std::optional<Healer> healer_;

  // Held while sending, so that nobody overtakes a deduction. A callback may run inside that.
  std::recursive_mutex mutex_;
  StringMap<Quantity> held_back_;
  std::atomic<bool> idle_{true};  // `held_back_` is empty, so a sold-out crowd needs no lock
  bool holds_back_ = true;
  std::atomic<Deadline> read_all_until_{};  // no deduction is appended until then
};

}  // namespace stockcas::detail
