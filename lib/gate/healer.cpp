#include "gate/healer.hpp"

#include "core/require.hpp"
#include "core/threads.hpp"
#include "counter/receipts.hpp"

namespace stockcas::detail {

/// Bounds the size of a round. Routine checks get only half, so they never crowd out a real doubt.
constexpr std::size_t max_watches = 2000;
constexpr std::size_t max_checked = 50'000;
/// A SKU that other processes keep busy never quite agrees with SQL. They are watching it too.
constexpr std::chrono::minutes longest_watch{1};

void Healer::watch(const std::string& sku) {
  const std::lock_guard lock(mutex_);
  if (watches_.size() < max_watches || watches_.contains(sku)) watches_[sku].asked = Clock::now();
}

void Healer::check(const std::string& sku, Clock::duration period, Deadline now) {
  const std::unique_lock lock = lock_briefly(mutex_);
  const auto last = checked_.find(sku);
  if (last != checked_.end() && now < last->second + period) return;
  if (due_.size() >= max_checked) return;
  if (checked_.size() >= max_checked) checked_.clear();  // which only brings some checks forward
  checked_[sku] = now;
  due_.push_back(sku);
}

Healer::Round Healer::next_round() {
  const std::lock_guard lock(mutex_);
  Round round{{}, Clock::now()};
  if (peeks_out_ > 0) return round;  // rounds must not pile up before a slow cache
  const Deadline too_old = round.began - patience_ - longest_watch;
  std::erase_if(watches_, [&](const auto& entry) { return entry.second.asked < too_old; });
  for (; !due_.empty() && watches_.size() < max_watches / 2; due_.pop_front()) {
    watches_[due_.front()].asked = round.began;
  }
  for (const auto& [sku, watch] : watches_) round.skus.push_back(sku);
  return round;
}

void Healer::compare(const Round& round, std::span<const std::optional<Quantity>> stock) {
  for (std::size_t i = 0; i < round.skus.size(); ++i) {
    ++peeks_out_;
    cache_.submit(round.skus[i], {Op::peek}, cache_.times(),
                  std::bind_front(&Healer::sampled, this, round.skus[i], round.began, stock[i]));
  }
}

void Healer::forget_unread() {
  const std::lock_guard lock(mutex_);
  std::erase_if(watches_, [](const auto& entry) { return entry.second.opened == Deadline(); });
}

void Healer::load(const std::string& sku, Quantity in_sql) {
  cache_.submit(sku, {Op::load, std::max<Quantity>(in_sql, 0)}, cache_.times(),
                [this](const TakeResult& result) { cells_loaded_ += result.applied(); });
}

void Healer::sampled(const std::string& sku, Deadline began, std::optional<Quantity> row,
                     const TakeResult& read) {
  --peeks_out_;
  const bool absent = read.reason() == Reason::not_seeded || read.reason() == Reason::corrupt;
  if (absent && row) return load(sku, *row);
  if (!absent && !read.applied()) return;
  const Quantity sql = std::max<Quantity>(row.value_or(0), 0);
  const Quantity cell = read.available().value_or(0);
  const std::uint64_t generation = Receipts::generation(read);

  std::unique_lock lock(mutex_);
  const auto found = watches_.find(sku);
  if (found == watches_.end()) return;
  Watch& watch = found->second;
  if (cell == sql && watch.asked <= began) return void(watches_.erase(found));
  if (sql < watch.window.sql.low) watch.sql_fell = began;
  watch.window.see(sql, cell);
  const Quantity units = watch.generation == generation ? drift(watch.window) : 0;
  if (units == 0) {  // this window shows nothing, so the sample opens the next
    watch = {watch.asked, {}, Clock::now(), generation};
    watch.window.see(sql, cell);
  }
  const bool draining = cell == 0 && began < watch.sql_fell + patience_;
  if (units == 0 || began < watch.opened + std::max(patience_, draining * queue_patience_)) return;
  lock.unlock();

  // Every process may have found the same drift. The first to write changes the generation, which
  // stops the others, and voids the receipts of the units that the correction has made up for.
  cache_.submit(sku, {Op::renew, units, generation}, cache_.times(),
                [this, sku, units](const TakeResult& result) {
                  if (!result.applied()) return;
                  ++cells_corrected_;
                  log(log_, LogLevel::info,
                      "the cache had " + std::to_string(units > 0 ? units : -units) +
                          (units > 0 ? " too few of " : " too many of ") + in_quotes(sku) +
                          "; corrected it from SQL");
                });
}

}  // namespace stockcas::detail
