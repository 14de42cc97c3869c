#include "inventory/maintenance.hpp"

#include <algorithm>

#include "core/backoff.hpp"
#include "core/require.hpp"
#include "core/threads.hpp"
#include "ledger/survey.hpp"

namespace stockcas::detail {

/// Also the pause between two pages of a backlog, which leaves most of SQL's time for sales.
constexpr std::chrono::milliseconds tick_length{50};

void Maintenance::tick(sql::Session& session, unsigned number) {
  const auto every = [&](Clock::duration period) {
    return number % (period / tick_length) == 0 && !closed_;
  };
  if (every(Cells::longest_delay)) cells_.flush_all();
  if (every(Healer::interval) && cells_.healer() != nullptr) heal(session, *cells_.healer());
  if (every(tick_length)) holds_.sweep(session);
  if (every(std::chrono::seconds(1))) {
    // The margin is for the last confirms, and for a database whose clock is behind ours.
    const Time a_while_ago = std::chrono::system_clock::now() - std::chrono::seconds(10);
    confirms_due_ = a_while_ago < holds_live_until_.load();
  }
  if (every(tick_length) && std::exchange(confirms_due_, false)) {
    session.attempt(
        [&](sql::Connection& db) { confirms_due_ = ledger_.complete_confirms(db, Lock::if_free); });
  }
  if (every(tick_length) && Clock::now() >= next_roll_) roll_due_totals();
}

void Maintenance::heal(sql::Session& session, Healer& healer) {
  const Healer::Round round = healer.next_round();
  if (round.skus.empty()) return;
  StringMap<StockRow> rows;
  const auto read = [&](auto& db, Skus some) { rows.merge(ledger_.rows().read(db, some)); };
  if (read_or_halve(session, round.skus, read)) return;
  std::vector<std::optional<Quantity>> stock;
  for (const std::string& sku : round.skus) {
    cells_.flush(sku);
    stock.push_back(rows[sku].quantity);
  }
  healer.compare(round, stock);
}

void Maintenance::check(const std::string& sku, Deadline now) {
  start();
  cells_.healer()->check(sku, std::chrono::seconds(10), now);
}

void Maintenance::saw(const Changes& committed, const Snapshot& after) {
  const std::lock_guard lock(mutex_);
  // Now and then, a SKU's new movements are added to its stored totals, so that `show` never has
  // many to add up. One in so many is picked at random, however short each process's life is.
  constexpr std::size_t one_in = 4096;
  for (auto i = random_bits() % one_in; i < committed.movements.size(); i += one_in) {
    due_totals_.insert(committed.movements[i].sku);
  }
  for (const auto& [id, order] : after.orders) {
    if (order.expires_at > holds_live_until_.load()) holds_live_until_ = *order.expires_at;
  }
}

void Maintenance::roll_due_totals() {
  std::unique_lock lock(mutex_);
  const std::vector<std::string> skus(due_totals_.begin(), due_totals_.end());
  due_totals_.clear();
  lock.unlock();
  if (skus.empty()) return;
  next_roll_ = Clock::now() + std::chrono::seconds(5);
  // This connection is closed again, so that a fleet does not keep one more open for each process.
  sql::Session(ledger_.database(), sql::Access::write).attempt([&](sql::Connection& connection) {
    roll_totals(connection, ledger_.tables(), skus);
  });
}

void Maintenance::start() {
  const std::lock_guard lock(mutex_);
  try {
    if (!closed_ && !thread_.joinable()) thread_ = start_thread([this] { run(); });
  } catch (const std::system_error& error) {
    // Calls can be served meanwhile, and the next worker or peek tries again.
  }
}

void Maintenance::run() {
  sql::Session session(ledger_.database(), sql::Access::read);
  for (unsigned number = 1;; ++number) {
    std::unique_lock lock(mutex_);
    if (closing_.wait_for(lock, tick_length, [this] { return closed_.load(); })) return;
    lock.unlock();
    try {
      tick(session, number);
    } catch (const std::exception&) {
      // Memory has run out, or a driver refuses to start. The calls report that, and we go on.
      continue;
    }
  }
}

void Maintenance::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  closing_.notify_one();
}

void Maintenance::stop() {
  close();
  if (thread_.joinable()) thread_.join();
}

/// Whether a search for overdue holds has found as many as it reads at once.
static bool is_full(std::span<const OrderSku> page) {
  std::set<std::string_view> ids;
  for (const OrderSku& line : page) ids.insert(line.order_id);
  return ids.size() >= max_commands;
}

// Holds are indexed only by their expiry, so a search for one SKU's would walk through the whole
// pile of another's. Only the SKUs that are known to be in the pile make that search.
Snapshot OverdueHolds::read_with_overdue(sql::Connection& connection, Scope scope) {
  scope.overdue_except = stuck();
  while (true) {
    std::vector<std::string> piled;
    std::unique_lock lock(mutex_);
    std::ranges::copy_if(scope.skus, std::back_inserter(piled),
                         [&](const std::string& sku) { return piled_.contains(sku); });
    const Time since = scope.overdue_since.emplace(piled_until_);
    lock.unlock();

    std::vector<OrderSku> overdue;
    while (!piled.empty()) {
      const std::vector<OrderSku> page = ledger_.overdue(connection, scope.overdue_except, piled);
      overdue.insert(overdue.end(), page.begin(), page.end());
      if (!is_full(page)) break;
      for (const OrderSku& line : page) std::erase(piled, line.sku);  // it may hide the others'
    }
    Snapshot snapshot = ledger_.read(connection, scope);
    if (!is_full(snapshot.overdue)) {
      std::erase_if(snapshot.overdue, [&](const OrderSku& line) {
        return !std::ranges::binary_search(scope.skus, line.sku);
      });
      snapshot.overdue.insert(snapshot.overdue.end(), overdue.begin(), overdue.end());
      return snapshot;
    }

    const std::vector<std::string> more = ledger_.overdue_skus(connection, since, snapshot.now);
    lock.lock();
    if (piled_until_ < since) continue;  // the earlier pile has been forgotten meanwhile
    piled_.insert(more.begin(), more.end());
    piled_until_ = std::max(piled_until_, snapshot.now + std::chrono::milliseconds(1));
    sweeping_ = true;
  }
}

std::set<std::string> OverdueHolds::release(std::span<const OrderSku> overdue) {
  std::set<std::string> returning;
  std::vector<std::string> fresh;
  for (const auto& [order_id, sku] : overdue) {
    returning.insert(sku);
    const std::lock_guard lock(mutex_);
    if (stuck_until_.contains(order_id)) continue;
    if (releasing_.insert(order_id).second) fresh.push_back(order_id);
  }
  for (const std::string& id : fresh) {
    expire_(id, [this, id](const Answer& answer) { released(id, answer); });
  }
  return returning;
}

std::vector<std::string> OverdueHolds::stuck() {
  const std::lock_guard lock(mutex_);
  std::erase_if(stuck_until_,
                [now = Clock::now()](const auto& entry) { return entry.second < now; });
  return keys_of(stuck_until_);
}

void OverdueHolds::released(const std::string& order_id, const Answer& answer) {
  using namespace std::chrono_literals;
  // A shop is confirming the hold, or else the stock table will not take its units back.
  const bool confirming = answer.reason() == Reason::contended && answer.state();
  const bool refused = !answer.applied() && !answer.retryable();
  {
    const std::lock_guard lock(mutex_);
    releasing_.erase(order_id);
    if (confirming || refused) stuck_until_[order_id] = Clock::now() + (refused ? 10s : 250ms);
  }
  if (!refused) return;
  log(log_, LogLevel::warning,
      "cannot release the hold " + in_quotes(order_id) + ": " +
          std::string(to_string(answer.reason())) + " " + answer.detail());
}

void OverdueHolds::sweep(sql::Session& session) {
  std::unique_lock lock(mutex_);
  sweeping_ |= ledger_.take_backlog_notice();
  if (!sweeping_ || releasing_.size() > max_commands / 2) return;  // the last page is pending
  lock.unlock();
  std::vector<OrderSku> page;
  session.attempt(
      [&](sql::Connection& connection) { page = ledger_.overdue(connection, stuck()); });
  release(page);
  if (is_full(page)) return;
  lock.lock();
  sweeping_ = false;
  piled_.clear();
  piled_until_ = {};
}

}  // namespace stockcas::detail
