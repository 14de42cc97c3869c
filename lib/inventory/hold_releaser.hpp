#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <set>

#include "inventory/background_tasks.hpp"
#include "ledger/ledger.hpp"

namespace stockcas::detail {

/// Expires overdue holds when their units are needed, or when they pile up. Nothing here blocks.
/// Thread-safe.
class HoldReleaser {
 public:
  using Expire =
      std::function<void(const std::string& order_id, std::function<void(const Outcome&)> done)>;

  HoldReleaser(const Ledger& ledger, BackgroundTasks& background, Log log, Expire expire)
      : ledger_(ledger),
        background_(background),
        log_(std::move(log)),
        expire_(std::move(expire)) {}

  /// Starts to expire the holds. Returns the SKUs that will get units back.
  std::set<std::string> release(std::span<const OrderSku> overdue);

  /// The holds that could not be released just now. A search leaves them out, to see past them.
  std::vector<std::string> stuck();

  /// Starts to work off a backlog, if the ledger has noticed one.
  void check_backlog();
  /// While there is a backlog, finds out once which SKUs are in it. This does block.
  void survey_backlog(sql::Connection& connection);
  /// No hold on `skus` ran out before this time. Holds are indexed only by their expiry, so without
  /// it, a search for one SKU's would walk through the whole backlog of another's.
  [[nodiscard]] Time nothing_overdue_before(std::span<const std::string> skus) const;

 private:
  /// The SKUs of the holds that had run out by `cutoff`.
  struct Backlog {
    Time cutoff{};
    std::set<std::string> skus{};
  };

  void schedule_sweep(Clock::duration delay);
  /// Releases one page of the backlog. True if there is more.
  bool sweep(sql::Connection& connection);
  void released(const std::string& order_id, const Outcome& outcome);

  const Ledger& ledger_;
  BackgroundTasks& background_;
  const Log log_;
  const Expire expire_;

  mutable std::mutex mutex_;
  std::set<std::string> releasing_;
  StringMap<Deadline> stuck_until_;  // holds whose units the stock table would not take back
  std::optional<Backlog> backlog_;   // surveyed during the current sweep
  bool sweeping_ = false;
};

}  // namespace stockcas::detail
