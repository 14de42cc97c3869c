#pragma once

// The work that no caller waits for.

#include <condition_variable>
#include <functional>
#include <mutex>
#include <set>
#include <thread>

#include "inventory/cells.hpp"
#include "ledger/ledger.hpp"

namespace stockcas::detail {

/// Expires overdue holds when their units are needed, or when they pile up. Thread-safe.
class OverdueHolds {
 public:
  using Expire = std::function<void(const std::string& id, std::function<void(Answer)> done)>;

  OverdueHolds(const Ledger& ledger, Log log, Expire expire)
      : ledger_(ledger), log_(std::move(log)), expire_(std::move(expire)) {}

  /// Reads `scope`, with at least one overdue hold for each of its SKUs that has any.
  Snapshot read_with_overdue(sql::Connection& connection, Scope scope);
  /// Starts to expire the holds, and does not wait. Returns the SKUs that will get units back.
  std::set<std::string> release(std::span<const OrderSku> overdue);
  /// Releases one page of a pile of holds, if there is one.
  void sweep(sql::Session& session);

 private:
  /// The holds that could not be released just now. A search leaves them out, to see past them.
  std::vector<std::string> stuck();
  void released(const std::string& order_id, const Answer& answer);

  const Ledger& ledger_;
  const Log log_;
  const Expire expire_;

  std::mutex mutex_;
  std::set<std::string> releasing_;
  StringMap<Deadline> stuck_until_;
  // While a pile is being released: the SKUs of the holds that ran out before `piled_until_`.
  std::set<std::string> piled_;
  Time piled_until_{};
  bool sweeping_ = false;
};

/// One thread, with at most one lasting connection, that does whatever is due at each tick. It runs
/// no SQL while there is nothing to do. Thread-safe.
class Maintenance {
 public:
  Maintenance(const Ledger& ledger, Cells& cells, OverdueHolds& holds)
      : ledger_(ledger), cells_(cells), holds_(holds) {}
  ~Maintenance() { stop(); }

  /// Starts the thread if it is not running, and one can be had.
  void start();
  /// Ends the ticks, and `stop` waits for the last.
  void close();
  void stop();

  /// Notes the work that a transaction leaves for later.
  void saw(const Changes& committed, const Snapshot& after);
  /// The SKU is being read, so its cell is to be compared with SQL now and then.
  void check(const std::string& sku, Deadline now);

 private:
  void run();
  void tick(sql::Session& session, unsigned number);
  void heal(sql::Session& session, Healer& healer);
  void roll_due_totals();

  const Ledger& ledger_;
  Cells& cells_;
  OverdueHolds& holds_;
  bool confirms_due_ = false;  // these two are the thread's own
  Deadline next_roll_{};
  std::atomic<Time> holds_live_until_{};  // until then, a shop may confirm one of this process's

  std::mutex mutex_;
  std::set<std::string> due_totals_;
  std::atomic<bool> closed_{false};
  std::condition_variable closing_;
  std::thread thread_;
};

}  // namespace stockcas::detail
