#pragma once

#include <mutex>
#include <set>

#include "inventory/background_tasks.hpp"
#include "ledger/ledger.hpp"

namespace stockcas::detail {

/// Now and then adds a SKU's new movements to its stored totals, so that `show` never has many to
/// add up. It is done apart from the sales, which would otherwise each pay for it. Thread-safe.
class TotalsRoller {
 public:
  TotalsRoller(const Ledger& ledger, BackgroundTasks& background)
      : ledger_(ledger), background_(background) {}

  void saw(std::span<const Movement> committed);

 private:
  const Ledger& ledger_;
  BackgroundTasks& background_;

  std::mutex mutex_;
  std::set<std::string> due_;
  Deadline next_roll_{};
  bool scheduled_ = false;
};

}  // namespace stockcas::detail
