#pragma once

// Making the cache follow SQL.

#include <atomic>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gate/healer.hpp"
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
/// one entry for each of the plan's decisions. No I/O.
std::vector<CellWrite> corrections(std::span<const Takes> takes, const Plan& plan);

/// Writes to the cells, in order for each SKU, and has those healed that may have drifted. Nothing
/// here blocks or reports failure, because a wrong cell can cost speed but cannot cause a wrong
/// sale or refusal. With no cache, it does nothing. Thread-safe.
class Cells {
 public:
  /// Deductions are held back for up to this long, and each SKU's are sent as one. The processes of
  /// a fleet would otherwise spend their time racing for its cell.
  static constexpr std::chrono::milliseconds longest_delay{100};

  Cells(Cache* cache, const Log& log);

  void write(const CellWrite& write);
  /// Makes the caller's next call to the cache for `sku` come after every `write` so far.
  void flush(const std::string& sku);
  /// Call this once in each `longest_delay`.
  void flush_all();
  void stop_holding_back();

  /// Creates a cell that is missing or corrupt.
  void load(const std::string& sku, Quantity in_sql);
  /// The cell may have drifted.
  void watch(const std::string& sku) {
    if (healer_) healer_->watch(sku);
  }
  /// Null if there is no cache.
  [[nodiscard]] Healer* healer() { return healer_ ? &*healer_ : nullptr; }
  [[nodiscard]] std::uint64_t cells_loaded() const { return healer_ ? healer_->cells_loaded() : 0; }

 private:
  void send(const CellWrite& write);

  Cache* const cache_;
  std::optional<Healer> healer_;

  // Held while sending, so that nobody overtakes a deduction. A callback may run inside that.
  std::recursive_mutex mutex_;
  StringMap<CellWrite> held_back_;
  std::atomic<bool> idle_{true};  // `held_back_` is empty, so a sold-out crowd needs no lock
  bool holds_back_ = true;
};

}  // namespace stockcas::detail
