#pragma once

#include <atomic>
#include <mutex>

#include "core/text.hpp"
#include "inventory/background_tasks.hpp"
#include "inventory/corrections.hpp"

namespace stockcas::detail {

/// Passes writes on to `send`, in order for each SKU. A busy SKU's deductions are held back for a
/// moment and sent as one, because the processes of a fleet would otherwise spend their time racing
/// for its cell. Thread-safe.
class CellWriter {
 public:
  CellWriter(BackgroundTasks& background, std::function<void(const CellWrite&)> send)
      : background_(background), send_(std::move(send)) {}

  void write(const CellWrite& write);
  /// Sends what is held back for `sku`, so that the caller's next call to the cache sees it.
  void flush(const std::string& sku);

 private:
  void schedule_flush();
  void flush_all(bool again);

  BackgroundTasks& background_;
  const std::function<void(const CellWrite&)> send_;

  // Held while sending, so that nobody overtakes a deduction. A callback may run inside that.
  std::recursive_mutex mutex_;
  StringMap<Quantity> held_back_;  // has an entry for each SKU with a recent deduction
  std::atomic<bool> idle_{true};   // `held_back_` is empty, so a sold-out crowd needs no lock
};

}  // namespace stockcas::detail
