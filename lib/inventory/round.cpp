// Which calls take part in a round, and what becomes of them when it fails.

#include <algorithm>

#include "core/require.hpp"
#include "inventory/stages.hpp"

namespace stockcas::detail {
namespace {

using namespace std::chrono_literals;

/// Sends each half of the calls to a lane of its own. Repeating that after each rejection ends with
/// the one call that is to blame alone.
void halve(const Round& round, std::span<const std::size_t> calls) {
  const Lane first = Lane::fresh();
  const Lane second = Lane::fresh();
  for (std::size_t n = 0; n < calls.size(); ++n) {
    round.send_to(calls[n], n < calls.size() / 2 ? first : second);
  }
}

/// Any of a rejected call's SKUs may be the cause. Those that go on to sell are cleared, which
/// leaves that one.
void suspect(SkuStates& states, std::vector<std::string> skus) {
  const Deadline now = Clock::now();
  const auto is_clear = [&](const auto& sku) { return states.get(sku).suspect_until <= now; };
  if (!std::ranges::all_of(skus, is_clear)) std::erase_if(skus, is_clear);
  for (const std::string& sku : skus) {
    states.update(sku, [&](SkuState& state) { state.suspect_until = now + 5s; });
  }
}

/// Those of the rows that somebody else has locked.
StringMap<StockRow> locked_rows(const Ledger& ledger, sql::Connection& connection, Skus skus) {
  StringMap<StockRow> rows = ledger.rows().read(connection, skus);
  for (const auto& row : ledger.rows().read(connection, skus, Lock::if_free)) rows.erase(row.first);
  return rows;
}

/// After a lock timeout, marks the rows that are locked, so that only their commands wait.
void mark_locked_rows(const Round& round) {
  std::string names;
  round.session.attempt([&](sql::Connection& connection) {
    for (const auto& row : locked_rows(round.context.ledger, connection, round.scope().skus)) {
      round.context.skus.update(row.first,
                                [&](SkuState& state) { state.locked_at = row.second.quantity; });
      if (names.size() < 200) names += (names.empty() ? "" : ", ") + in_quotes(row.first);
    }
  });
  log(round.context.log, LogLevel::warning,
      names.empty()
          ? "sales are waiting for a lock that another transaction holds"
          : "sales of " + names + " are waiting for a row lock that another transaction holds");
}

/// Whether a row that was marked as locked still is. If not, it loses the mark.
bool is_stuck(StageContext& context, sql::Connection& connection, const std::string& sku) {
  const std::optional<Quantity> locked_at = context.skus.get(sku).locked_at;
  if (!locked_at) return false;
  // A row that a fleet keeps busy may never be seen free, but its quantity moves.
  if (locked_rows(context.ledger, connection, {&sku, 1})[sku].quantity == locked_at) return true;
  context.skus.update(sku, [](SkuState& state) { state.locked_at.reset(); });
  log(context.log, LogLevel::info, "the row of " + in_quotes(sku) + " is free again");
  return false;
}

}  // namespace

std::vector<std::size_t> Round::members() const {
  std::vector<std::size_t> members;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (!batch[i].sits_out) members.push_back(i);
  }
  return members;
}

std::vector<const Command*> Round::commands() const {
  std::vector<const Command*> commands;
  for (const std::size_t i : members()) commands.push_back(batch[i].command.get());
  return commands;
}

Scope Round::scope() const {
  Scope scope;
  for (const std::size_t i : members())
    add_to_scope(scope, *batch[i].command, batch[i].order.get());
  sort_scope(scope);
  return scope;
}

void Round::refuse(std::size_t i, Decision refusal) const {
  batch[i].sits_out = true;
  batch.answer(i, std::move(refusal));
}

void Round::send_to(std::size_t i, Lane lane) const {
  batch[i].sits_out = true;
  batch.move(i, std::move(lane));
}

void Round::recover(const sql::Error& error) const {
  using enum sql::Fault;
  const std::vector<std::size_t> calls = members();
  const Outcome failure = error.outcome();
  bool is_final = !error.transient();
  if (error.fault == unknown) {
    // The rerun waits for the row lock, and so for the lost commit, and finds what it wrote.
    log(context.log, LogLevel::warning,
        std::string("a commit got no answer, and is being run again: ") + error.what());
    for (const std::size_t i : calls) batch.doubt(i);
    is_final = false;
  } else if (error.fault == busy) {
    ++context.lock_timeouts;
    mark_locked_rows(*this);
  } else if (error.fault == rejected || error.fault == overflow || error.fault == duplicate) {
    // The database has refused the statements, and one command may be to blame.
    if (error.fault == rejected) context.skus.distrust_strangers();
    if (calls.size() != 1) return halve(*this, calls);
    // Another process may have inserted the same id, and the next attempt will see it. A duplicate
    // key that comes back every time is in some other table, where a trigger has written.
    if (error.fault == duplicate && ++batch[calls.front()].duplicate_keys < 3) {
      return batch.retry(refused(Reason::contended, error.what()));
    }
    suspect(context.skus, scope().skus);
  }
  for (const std::size_t i : calls) {
    if (is_final && !batch.doubted(i)) batch.answer(i, failure);
  }
  batch.retry(failure);
}

// The calls in a blocked lane take no locks while they wait. A cart that did would hold up its
// other SKUs too.
void Round::poll_blocked() const {
  const std::string& sku = batch.key().sku;
  bool stuck = false;
  std::set<std::string> busy_orders;
  const auto error = session.attempt([&](sql::Connection& connection) {
    stuck = is_stuck(context, connection, sku);
    if (sku.empty()) busy_orders = context.ledger.busy_orders(connection, scope().order_ids);
  });
  if (error) return recover(*error);
  for (std::size_t i = 0; i < batch.size() && !stuck; ++i) {
    const Command& command = *batch[i].command;
    if (busy_orders.contains(command.order_id)) continue;
    send_to(i, commit_lane(command, context.skus.get(command.lines), Clock::now()));
  }
  if (!stuck && busy_orders.empty()) return;
  const std::string row = stuck ? "the row of " + in_quotes(sku) : "the order's row";
  batch.poll(refused(Reason::contended, "another transaction holds " + row), stuck ? 25ms : 10ms);
}

}  // namespace stockcas::detail
