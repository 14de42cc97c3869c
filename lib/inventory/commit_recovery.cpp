// What a commit worker does when a transaction fails, so that only the calls to blame suffer.

#include <algorithm>

#include "core/log.hpp"
#include "core/require.hpp"
#include "inventory/commit_worker.hpp"

namespace stockcas::detail {

void CommitWorker::recover(Calls& batch, const sql::Error& error) {
  switch (error.fault) {
    case sql::Fault::unknown:
      // The rerun waits for the row lock, and so for the lost commit, and finds what it wrote.
      log(shared_.log, LogLevel::warning,
          std::string("a commit got no answer, and is being run again: ") + error.what());
      for (const std::size_t i : Members(batch).indexes) batch.doubt(i);
      return batch.retry(error.outcome());
    case sql::Fault::busy:
      ++shared_.lock_timeouts;
      find_locked_rows(scope_of(batch));
      return batch.retry(error.outcome());
    case sql::Fault::rejected:
    case sql::Fault::overflow:
    case sql::Fault::duplicate: return isolate(batch, error);
    default:
      if (error.transient()) return batch.retry(error.outcome());
      return fail_only(batch, Members(batch).indexes, error.outcome());
  }
}

/// The database has refused the transaction, and one command may be to blame.
void CommitWorker::isolate(Calls& batch, const sql::Error& error) {
  const Members members(batch);
  if (error.fault == sql::Fault::rejected) shared_.skus.distrust_strangers();
  if (members.indexes.size() != 1) return halve(batch, members.indexes);

  // Another process may have inserted the same id, and the next attempt will see it. A duplicate
  // key that comes back every time is in some other table, where a trigger has written.
  const bool duplicate = error.fault == sql::Fault::duplicate;
  if (duplicate && ++batch[members.indexes.front()].duplicate_keys < 3) {
    return batch.retry(error.outcome());
  }

  // Any of its SKUs may be the cause. Those that go on to sell are cleared, which leaves that one.
  const Deadline now = Clock::now();
  std::vector<std::string> suspects = scope_of(batch).skus;
  const auto is_clear = [&](const auto& sku) { return shared_.skus.get(sku).suspect_until <= now; };
  if (!std::ranges::all_of(suspects, is_clear)) std::erase_if(suspects, is_clear);
  for (const std::string& sku : suspects) {
    shared_.skus.update(
        sku, [&](SkuState& state) { state.suspect_until = now + std::chrono::seconds(5); });
  }
  fail_only(batch, members.indexes,
            duplicate ? refused(Reason::rejected, error.what()) : error.outcome());
}

/// After a lock timeout, marks the rows that are locked, so that only their commands wait.
void CommitWorker::find_locked_rows(const Scope& scope) {
  std::string names;
  session_.attempt([&](sql::Connection& connection) {
    const StringMap<Quantity> free = ledger_.stock(connection, scope.skus, Lock::if_free);
    for (const auto& row : ledger_.stock(connection, scope.skus)) {
      if (free.contains(row.first)) continue;
      shared_.skus.update(row.first, [&](SkuState& state) {
        state.locked = true;
        state.available = row.second;
      });
      if (names.size() < 200) names += (names.empty() ? "" : ", ") + in_quotes(row.first);
    }
  });
  log(shared_.log, LogLevel::warning,
      names.empty()
          ? "sales are waiting for a lock that another transaction holds"
          : "sales of " + names + " are waiting for a row lock that another transaction holds");
}

// The calls in a blocked lane take no locks while they wait. A cart that did would hold up its
// other SKUs too.
void CommitWorker::poll_locked_row(Calls& batch) {
  const std::string& sku = batch.key().sku;
  const SkuState before = shared_.skus.get(sku);
  bool stuck = before.locked;
  if (stuck) {
    const auto error = session_.attempt([&](sql::Connection& connection) {
      // A row that a fleet keeps busy may never be seen free, but its quantity moves.
      const StringMap<Quantity> stock = ledger_.stock(connection, {&sku, 1});
      stuck = stock.contains(sku) && stock.at(sku) == before.available &&
              !ledger_.stock(connection, {&sku, 1}, Lock::if_free).contains(sku);
    });
    if (error) return sql::report(*error, batch);
  }
  if (stuck) {
    const std::string cause = "another transaction holds the row of " + in_quotes(sku);
    return batch.poll(refused(Reason::contended, cause), std::chrono::milliseconds(25));
  }

  if (before.locked) {
    shared_.skus.update(sku, [](SkuState& state) { state.locked = false; });
    log(shared_.log, LogLevel::info, "the row of " + in_quotes(sku) + " is free again");
  }
  for (std::size_t i = 0; i < batch.size(); ++i) move_on(batch, i);
}

void CommitWorker::poll_locked_orders(Calls& batch) {
  std::set<std::string> busy;
  const auto error = session_.attempt([&](sql::Connection& connection) {
    busy = ledger_.busy_orders(connection, scope_of(batch).order_ids);
  });
  if (error) return sql::report(*error, batch);
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (!busy.contains(batch[i].command->order_id)) move_on(batch, i);
  }
  if (busy.empty()) return;
  batch.poll(refused(Reason::contended, "another transaction holds the order's row"),
             std::chrono::milliseconds(10));
}

void CommitWorker::move_on(Calls& batch, std::size_t i) const {
  const Command& command = *batch[i].command;
  batch.move(i, commit_lane(command, shared_.skus.get(command.lines), Clock::now()));
}

}  // namespace stockcas::detail
