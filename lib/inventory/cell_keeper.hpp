#pragma once

#include <atomic>
#include <mutex>

#include "counter/cache.hpp"
#include "inventory/cell_writer.hpp"
#include "ledger/ledger.hpp"

namespace stockcas::detail {

/// Keeps the cells in step with SQL. Nothing here blocks or reports failure, because a wrong cell
/// can cost speed but cannot cause a wrong sale or refusal. Thread-safe.
class CellKeeper {
 public:
  static constexpr std::chrono::milliseconds sample_interval{200};

  /// `cache` is null if there is none.
  CellKeeper(const Ledger& ledger, Cache* cache, BackgroundTasks& background, Log log)
      : ledger_(ledger), cache_(cache), background_(background), log_(std::move(log)) {}

  void write(const CellWrite& write) {
    if (cache_ != nullptr) writer_.write(write);
  }
  /// Makes the caller's next call to the cache come after every `write` so far.
  void flush(const std::string& sku) { writer_.flush(sku); }
  /// The cell may have drifted. Samples it against SQL, and mends it, until the two are at rest
  /// and agree.
  void watch(const std::string& sku);

  [[nodiscard]] std::uint64_t cells_loaded() const { return cells_loaded_; }

 private:
  struct Watch {
    std::optional<Sample> last_sample;
    Deadline asked_at;
  };

  void send(const CellWrite& write);
  void schedule_round(Clock::duration delay);
  void sample_all(sql::Session& session);
  void sampled(const std::string& sku, const Sample& sample);

  const Ledger& ledger_;
  Cache* const cache_;
  BackgroundTasks& background_;
  const Log log_;
  std::atomic<std::uint64_t> cells_loaded_{0};
  CellWriter writer_{background_, [this](const CellWrite& write) { send(write); }};

  std::mutex mutex_;
  StringMap<Watch> watches_;
  bool round_scheduled_ = false;
};

}  // namespace stockcas::detail
