#pragma once

#include <atomic>
#include <mutex>

#include "counter/src/cache.hpp"
#include "inventory/src/background_tasks.hpp"
#include "inventory/src/corrections.hpp"
#include "ledger/src/ledger.hpp"

namespace stockcas::detail {

/// Keeps the cells in step with SQL. Nothing here blocks or reports failure, because a wrong cell
/// can cost speed but cannot cause a wrong sale or refusal. Thread-safe.
class CellKeeper {
 public:
  static constexpr std::chrono::milliseconds sample_interval{200};

  /// `cache` is null if there is none.
  CellKeeper(const Ledger& ledger, Cache* cache, BackgroundTasks& background, Log log)
      : ledger_(ledger), cache_(cache), background_(background), log_(std::move(log)) {}

  /// Sends a correction. A busy SKU's deductions are held back for a moment and sent as one,
  /// because the processes of a fleet would otherwise spend their time racing for its cell.
  void write(const CellWrite& write);
  /// Sends what is held back for `sku`, so that the caller's next call to the cache sees it.
  void flush(const std::string& sku);
  /// The cell may have drifted. Samples it against SQL, and mends it, until the two are at rest
  /// and agree.
  void watch(const std::string& sku);

  [[nodiscard]] std::uint64_t cells_loaded() const { return cells_loaded_; }

 private:
  struct Watch {
    std::optional<Sample> last_sample;
    Deadline asked_at;
  };

  void schedule_flush();
  void flush_all(bool again);
  void send(const CellWrite& write);
  void schedule_round(Clock::duration delay);
  void sample_all(sql::Session& session);
  void sampled(const std::string& sku, const Sample& sample);

  const Ledger& ledger_;
  Cache* const cache_;
  BackgroundTasks& background_;
  const Log log_;
  std::atomic<std::uint64_t> cells_loaded_{0};

  // Held while sending, so that nobody overtakes a deduction. A callback may run inside that.
  std::recursive_mutex held_back_mutex_;
  StringMap<Quantity> held_back_;  // has an entry for each SKU with a recent deduction

  std::mutex mutex_;
  StringMap<Watch> watches_;
  bool round_scheduled_ = false;
};

}  // namespace stockcas::detail
