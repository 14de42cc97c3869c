#include "inventory/cell_keeper.hpp"

#include "core/log.hpp"
#include "core/require.hpp"

namespace stockcas::detail {

constexpr std::size_t max_watches = 1000;
/// A SKU that never comes to rest is given up on. Whatever goes wrong next starts a new watch.
constexpr std::chrono::minutes longest_watch{10};

void CellKeeper::send(const CellWrite& write) {
  cache_->submit(
      write.sku, write.request, Clock::now() + cache_->options().timeout,
      [this, write](const TakeResult& result) {
        const Op op = write.request.op;
        if (op == Op::load && result.applied()) ++cells_loaded_;
        // A put-back may follow a repair that has already made up for the take, and
        // another process's deduction may follow a lowering that has counted it.
        const bool too_high = write.left_in_sql && result.available() > write.left_in_sql;
        if (!result.available() || too_high || op == Op::put_back || op == Op::lower_to) {
          watch(write.sku);
        }
      });
}

void CellKeeper::watch(const std::string& sku) {
  if (cache_ == nullptr) return;
  {
    const std::lock_guard lock(mutex_);
    if (watches_.size() >= max_watches && !watches_.contains(sku)) return;
    watches_[sku].asked_at = Clock::now();
    if (std::exchange(round_scheduled_, true)) return;
  }
  schedule_round({});
}

void CellKeeper::schedule_round(Clock::duration delay) {
  background_.add(
      delay, [this](sql::Session& session) { sample_all(session); },
      [this](bool ran) {
        std::unique_lock lock(mutex_);
        round_scheduled_ = ran && !watches_.empty();
        if (!round_scheduled_) return;
        lock.unlock();
        schedule_round(sample_interval);
      });
}

void CellKeeper::sample_all(sql::Session& session) {
  std::vector<std::string> skus;
  {
    const std::lock_guard lock(mutex_);
    const Deadline too_old = Clock::now() - longest_watch;
    std::erase_if(watches_, [&](const auto& entry) { return entry.second.asked_at < too_old; });
    for (const auto& [sku, watch] : watches_) skus.push_back(sku);
  }
  if (skus.empty()) return;

  StringMap<Quantity> stock;
  const auto error = session.attempt(
      [&](sql::Connection& connection) { stock = ledger_.stock(connection, skus); });
  if (error && error->fault == sql::Fault::rejected) {
    const std::lock_guard lock(mutex_);
    // The key column cannot hold one of the SKUs. It is among those that were never read.
    std::erase_if(watches_, [](const auto& entry) { return !entry.second.last_sample; });
  }
  if (error) return;

  for (const std::string& sku : skus) {
    const auto row = stock.find(sku);
    const auto sql = row == stock.end() ? std::nullopt : std::optional(row->second);
    flush(sku);
    cache_->submit(sku, {Op::peek}, Clock::now() + sample_interval,
                   [this, sku, sql](const TakeResult& cell) {
                     const bool was_read = cell.applied() || cell.reason() == Reason::not_seeded ||
                                           cell.reason() == Reason::corrupt;
                     if (was_read) sampled(sku, {sql, cell.available()});
                   });
  }
}

void CellKeeper::sampled(const std::string& sku, const Sample& sample) {
  std::optional<CellRequest> request;
  {
    const std::lock_guard lock(mutex_);
    const auto found = watches_.find(sku);
    if (found == watches_.end()) return;
    auto& [last_sample, asked_at] = found->second;
    request = repair(last_sample, sample);
    const bool at_rest = last_sample == sample && Clock::now() > asked_at + sample_interval;
    last_sample = sample;
    if (at_rest && sample.agrees()) watches_.erase(found);
  }
  if (!request) return;
  write({sku, *request});
  if (request->op == Op::load) return;
  log(log_, LogLevel::info,
      "the cache had " + std::to_string(sample.cell.value_or(0)) + " of " + in_quotes(sku) +
          "; setting it to " + std::to_string(request->quantity) + ", as in SQL");
}

}  // namespace stockcas::detail
