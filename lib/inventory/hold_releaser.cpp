#include "inventory/hold_releaser.hpp"

#include <algorithm>

#include "core/log.hpp"
#include "core/require.hpp"

namespace stockcas::detail {

/// Between two pages of a backlog, so that most of the database's time is left for sales.
constexpr std::chrono::milliseconds sweep_pause{50};
constexpr std::chrono::seconds stuck_retry{10};

std::set<std::string> HoldReleaser::release(std::span<const OrderSku> overdue) {
  std::set<std::string> returning;
  if (overdue.empty()) return returning;
  std::vector<std::string> fresh;
  {
    const std::lock_guard lock(mutex_);

    for (const auto& [order_id, sku] : overdue) {
      returning.insert(sku);
      if (stuck_until_.contains(order_id)) continue;
      if (releasing_.insert(order_id).second) fresh.push_back(order_id);
    }
  }
  for (const std::string& id : fresh) {
    expire_(id, [this, id](const Outcome& outcome) { released(id, outcome); });
  }
  return returning;
}

std::vector<std::string> HoldReleaser::stuck() {
  const std::lock_guard lock(mutex_);
  std::erase_if(stuck_until_,
                [now = Clock::now()](const auto& entry) { return entry.second < now; });
  std::vector<std::string> ids;
  for (const auto& [id, until] : stuck_until_) ids.push_back(id);
  return ids;
}

void HoldReleaser::released(const std::string& order_id, const Outcome& outcome) {
  const bool is_stuck = !outcome.applied() && !outcome.retryable();
  {
    const std::lock_guard lock(mutex_);
    releasing_.erase(order_id);
    if (is_stuck) stuck_until_[order_id] = Clock::now() + stuck_retry;
  }
  if (!is_stuck) return;
  log(log_, LogLevel::warning,
      "cannot release the hold " + in_quotes(order_id) + ": " +
          std::string(to_string(outcome.reason())) + " " + outcome.detail());
}

Time HoldReleaser::nothing_overdue_before(std::span<const std::string> skus) const {
  const std::lock_guard lock(mutex_);
  if (!backlog_) return {};
  const Backlog& backlog = *backlog_;
  const auto in_backlog = [&](const std::string& sku) { return backlog.skus.contains(sku); };
  return std::ranges::none_of(skus, in_backlog) ? backlog.cutoff : Time();
}

void HoldReleaser::survey_backlog(sql::Connection& connection) {
  std::unique_lock lock(mutex_);
  const auto cutoff = sweeping_ && !backlog_ ? ledger_.clock_at(Clock::now()) : std::nullopt;
  if (!cutoff) return;
  lock.unlock();
  const std::vector<std::string> skus = ledger_.overdue_skus(connection, *cutoff);
  lock.lock();
  if (sweeping_) backlog_ = Backlog{*cutoff, {skus.begin(), skus.end()}};
}

void HoldReleaser::check_backlog() {
  if (!ledger_.take_backlog_notice()) return;
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(sweeping_, true)) return;
  }
  schedule_sweep({});
}

void HoldReleaser::schedule_sweep(Clock::duration delay) {
  const auto more = std::make_shared<bool>(false);
  background_.add(
      delay,
      [this, more](sql::Session& session) {
        session.attempt([&](sql::Connection& connection) { *more = sweep(connection); });
      },
      [this, more](bool ran) {
        if (ran && *more) return schedule_sweep(sweep_pause);
        const std::lock_guard lock(mutex_);
        sweeping_ = false;
        backlog_.reset();
      });
}

bool HoldReleaser::sweep(sql::Connection& connection) {
  {
    const std::lock_guard lock(mutex_);
    if (releasing_.size() > max_commands / 2) return true;  // the last page is still pending
  }
  const std::vector<OrderSku> page = ledger_.overdue(connection, stuck());
  release(page);
  return page.size() >= max_commands;
}

}  // namespace stockcas::detail
