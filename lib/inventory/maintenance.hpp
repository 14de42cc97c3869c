#pragma once

// The work that no caller waits for.

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <thread>

#include "inventory/cells.hpp"
#include "ledger/ledger.hpp"
#include "sql/session.hpp"

namespace stockcas::detail {

/// Whether a search for overdue holds has found as many as it reads at once.
bool is_full(std::span<const OrderSku> page);

/// Expires overdue holds when their units are needed, or when they pile up. Thread-safe.
class OverdueHolds {
 public:
  using Expire = std::function<void(const std::string& id, std::function<void(Answer&&)> done)>;

  /// The SKUs of the holds that ran out before `until`.
  struct Backlog {
    Time until{};
    std::set<std::string> skus{};
  };
  using SharedBacklog = std::shared_ptr<const Backlog>;

  OverdueHolds(const Ledger& ledger, Log log, Expire expire)
      : ledger_(ledger), log_(std::move(log)), expire_(std::move(expire)) {}

  /// Starts to expire the holds, and does not wait. Returns the SKUs that will get units back.
  std::set<std::string> release(std::span<const OrderSku> overdue);
  /// The holds that could not be released just now. A search leaves them out, to see past them.
  std::vector<std::string> stuck();

  /// Never null. It is empty unless a pile of holds is being released.
  [[nodiscard]] SharedBacklog backlog() const;
  /// Extends what is `known` of the backlog up to `now`, by the database's clock.
  SharedBacklog survey(sql::Connection& connection, const SharedBacklog& known, Time now);
  /// Releases one page of the backlog, if there is one.
  void sweep(sql::Session& session);

 private:
  void released(const std::string& order_id, const Answer& answer);

  const Ledger& ledger_;
  const Log log_;
  const Expire expire_;

  mutable std::mutex mutex_;
  std::set<std::string> releasing_;
  StringMap<Deadline> stuck_until_;
  SharedBacklog backlog_ = std::make_shared<Backlog>();
  bool sweeping_ = false;
};

/// One thread, with at most one lasting connection, that does whatever is due at each tick. It runs
/// no SQL while there is nothing to do. Thread-safe.
class Maintenance {
 public:
  Maintenance(const Ledger& ledger, Cells& cells, OverdueHolds& holds)
      : ledger_(ledger), cells_(cells), holds_(holds) {}
  ~Maintenance() { stop(); }

  /// Starts the thread if it is not running. Throws if it cannot.
  void start();
  /// Ends the ticks, and `stop` waits for the last.
  void close();
  void stop();

  /// Now and then, this has a SKU's new movements added to its stored totals, so that `show` never
  /// has many to add up.
  void saw(std::span<const Movement> committed);

 private:
  void run();
  void tick(sql::Session& session, unsigned number);
  void heal(sql::Session& session, Healer& healer);
  void roll_due_totals();

  const Ledger& ledger_;
  Cells& cells_;
  OverdueHolds& holds_;
  bool has_stubs_ = false;  // these two are the thread's own
  Deadline next_roll_{};

  std::mutex mutex_;
  std::set<std::string> due_totals_;
  std::atomic<bool> closed_{false};
  std::condition_variable closing_;
  std::thread thread_;
};

}  // namespace stockcas::detail
