#include "inventory/totals_roller.hpp"

#include "core/backoff.hpp"
#include "ledger/totals.hpp"

namespace stockcas::detail {

void TotalsRoller::saw(std::span<const Movement> committed) {
  // One movement in so many is picked at random, which works however short each process's life is.
  constexpr std::size_t movements_per_roll = 4096;
  constexpr std::chrono::seconds least_interval{5};

  std::unique_lock lock(mutex_, std::defer_lock);
  for (auto i = random_bits() % movements_per_roll; i < committed.size(); i += movements_per_roll) {
    if (!lock) lock.lock();
    due_.insert(committed[i].sku);
  }
  if (!lock || std::exchange(scheduled_, true)) return;
  const Clock::duration delay = std::max(next_roll_ - Clock::now(), Clock::duration::zero());
  next_roll_ = Clock::now() + delay + least_interval;
  lock.unlock();

  const auto roll = [this](sql::Session&) {
    std::unique_lock due_lock(mutex_);
    const std::vector<std::string> skus(due_.begin(), due_.end());
    due_.clear();
    due_lock.unlock();
    // This connection is closed again, so that a fleet does not keep one more open for each
    // process.
    sql::Session(ledger_.database(), sql::Access::write).attempt([&](sql::Connection& connection) {
      roll_totals(connection, ledger_.tables(), skus);
    });
  };
  background_.add(delay, roll, [this](bool) {
    const std::lock_guard done_lock(mutex_);
    scheduled_ = false;
  });
}

}  // namespace stockcas::detail
