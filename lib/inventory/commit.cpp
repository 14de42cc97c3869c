#include <algorithm>
#include <cassert>
#include <thread>

#include "inventory/decide.hpp"
#include "inventory/stages.hpp"

namespace stockcas::detail {
namespace {

using namespace std::chrono_literals;

// Before the transaction.

/// In a crowd, the threads that were just answered come straight back with their next orders.
/// Starting without them would split the process into two groups that take turns, and so double the
/// transactions. The wait is a small share of what a transaction takes.
void wait_for_returning_callers(Stage::Calls& batch, const StageContext::LastTransaction& last) {
  if (last.calls > 24) return;  // a large batch has shared its costs well enough
  const Deadline give_up = last.ended + std::min<Clock::duration>(last.took / 8, 2ms);
  while (batch.size() < max_commands && Clock::now() < give_up) {
    std::size_t returned = 0;
    for (std::size_t i = 0; i < batch.size(); ++i) returned += batch[i].asked_at > last.ended;
    if (returned >= last.calls) return;
    std::this_thread::sleep_for(20us);
    batch.gather();
  }
}

/// A command on an existing order does not say which rows to lock.
void look_up_orders(const Round& round, sql::Connection& connection) {
  std::vector<std::string> ids;
  StringMap<StoredOrder> orders;
  for (const std::size_t i : round.members()) {
    const Request& request = round.batch[i];
    if (!request.command->changes_order() || request.order) continue;
    const std::lock_guard lock(round.context.own_holds_mutex);
    if (!orders.insert(round.context.own_holds.extract(request.command->order_id)).inserted) {
      ids.push_back(request.command->order_id);
    }
  }
  orders.merge(round.context.ledger.orders(connection, ids));
  for (const std::size_t i : round.members()) {
    const StoredOrder* order = find_in(orders, round.batch[i].command->order_id);
    if (order != nullptr) round.batch[i].order = std::make_shared<StoredOrder>(*order);
  }
}

/// Leaves out the calls whose SKU sold out while they waited, or that would hold the others up.
void set_aside(const Round& round) {
  const SkuStates& skus = round.context.skus;
  for (const std::size_t i : round.members()) {
    const Request& request = round.batch[i];
    const Command& command = *request.command;
    const std::vector<SkuState> states = skus.get(command.lines);
    auto refusal = known_refusal(command, states, request.asked_at);
    if (refusal && !round.batch.doubted(i)) {
      round.refuse(i, std::move(*refusal));
      continue;
    }
    for (std::size_t n = 0; n < states.size(); ++n) {
      if (states[n].locked_at) round.send_to(i, {Lane::Kind::blocked, 0, command.lines[n].sku});
    }
    if (!request.order) continue;
    for (const OrderLine& line : request.order->lines) {
      if (skus.get(line.sku).locked_at) round.send_to(i, {Lane::Kind::blocked, 0, line.sku});
    }
  }
}

/// This can take seconds, so it is done before any row is locked. Each attempt reads them again,
/// as of the same moment, because a failover may have undone what the last one saw.
Books read_books(const Round& round, sql::Connection& connection) {
  assert(round.batch.size() == 1);
  const Ledger& ledger = round.context.ledger;
  const Command& count = *round.batch[0].command;
  const Scope scope = round.scope();
  while (ledger.complete_confirms(connection)) continue;
  Snapshot stored = ledger.read(connection, scope);
  stored.books.moment = count.begun.value_or(stored.now);
  // The caller's clock may be a little ahead of the database's.
  std::optional<Time>& moment = round.batch[0].books_as_of;
  if (!moment) moment = std::min(counted_moment(stored, count), stored.now);
  return ledger.read_books(connection, scope.skus, *moment, stored.pruned_before);
}

// After it.

void remember_holds(StageContext& context, Snapshot& after) {
  constexpr std::size_t capacity = 20'000;
  const std::lock_guard lock(context.own_holds_mutex);
  for (auto& [id, order] : after.orders) {
    if (order.state != OrderState::held || after.busy_orders.contains(id)) continue;
    if (context.own_holds.size() >= capacity) context.own_holds.clear();
    context.own_holds.insert_or_assign(id, std::move(order));
  }
}

/// Moves each cell by as much as its row has moved, less what the orders have taken from it.
void update_cells(const Round& round, Plan& plan) {
  std::map<std::string, Quantity> owed;
  for (Line& delta : plan.changes.stock_deltas()) owed[std::move(delta.sku)] = delta.quantity;
  auto decision = plan.decisions.begin();
  for (const std::size_t i : round.members()) {
    const Request& request = round.batch[i];
    Decision& made = *decision++;
    const bool doubted = round.batch.doubted(i);
    // Units that were long on their way may have been taken for a leak, and put back.
    const bool slow = !request.taken.empty() && Clock::now() > request.asked_at + Healer::interval;
    if (slow || doubted) round.context.cells.watch(request.command->lines);
    if (!request.command->places_order() || made.reason != Reason::none) continue;
    if (made.replay && doubted) {  // this is a rerun, which has found its own lost commit
      made.writes = true;
      for (const auto& [sku, quantity] : request.command->lines) owed[sku] -= quantity;
    }
    for (const auto& [sku, quantity] : request.taken) owed[sku] += made.writes ? quantity : 0;
  }
  for (const auto& [sku, delta] : owed) round.context.cells.add(sku, delta);
}

/// Takes in what a transaction has shown of `skus`, brings the cache up to date, and answers.
void finish(const Round& round, std::span<const std::string> skus, Plan plan, Deadline read_at) {
  StageContext& context = round.context;
  const Deadline now = Clock::now();
  context.skus.saw(skus, plan.after, read_at, now);
  if (round.batch.key().kind == Lane::Kind::isolated) {
    for (const Line& sold : plan.changes.stock_deltas()) {
      context.skus.update(sold.sku, [](SkuState& state) { state.suspect_until = {}; });
    }
  }
  update_cells(round, plan);
  for (const std::string& sku : plan.changes.new_skus) context.cells.create(sku);
  context.maintenance.saw(plan.changes, plan.after);
  remember_holds(context, plan.after);

  auto decision = plan.decisions.begin();
  for (const std::size_t i : round.members()) {
    Decision& made = *decision++;
    context.skus.saw(made);
    if (made.reason == Reason::closed) {
      context.skus.update(made.sku, [](SkuState& state) { state.closed_under_lock = true; });
    }
    if (made.reason == Reason::not_seeded) context.skus.distrust_strangers();
    if (made.change == OrderChange::expire) ++context.holds_expired;
    // A lost optimistic commit may still be on its way, so a refusal is not yet the last word.
    if (round.batch.doubted(i) && now <= round.batch[i].may_land_until && !made.state) {
      round.batch.postpone(10ms);
    } else {
      round.batch.answer(i, std::move(made));
    }
  }
}

// The optimistic transaction.

/// Decides the calls on what this process remembers, for a transaction between these times.
std::optional<Plan> guess_from_memory(const Round& round, Time earliest, Time latest) {
  const Scope scope = round.scope();
  Snapshot likely{.now = earliest, .settings = round.context.ledger.settings()};
  for (const std::string& sku : scope.skus) {
    const SkuState state = round.context.skus.get(sku);
    if (state.row != SkuState::Row::absent) likely.stock.emplace(sku, state.available);
    if (state.rules != Rules()) likely.rules.emplace(sku, state.rules);
  }
  for (const std::size_t i : round.members()) {
    if (const auto& order = round.batch[i].order) likely.orders.emplace(order->id, *order);
  }
  const std::size_t limited = likely.rules.empty() ? 0 : scope.purchases.size();
  if (std::max(scope.skus.size(), limited) > sql::max_inline_rows) return std::nullopt;
  return guess(std::move(likely), latest, round.commands());
}

/// False if the calls are left to the locked transaction: no guess could be made, or it was wrong.
bool commit_optimistically(const Round& round, sql::Connection& connection) {
  StageContext& context = round.context;
  const Ledger& ledger = context.ledger;
  if (!ledger.can_commit_optimistically()) return false;
  if (context.batches_until_next_guess > 0) {
    --context.batches_until_next_guess;
    return false;
  }
  // Once it has been sent, nothing can call this transaction back. So it checks the clock, and
  // writes nothing after the first of its callers may have been answered.
  Deadline give_up = Clock::now() + ledger.database().lock_timeout();
  for (const std::size_t i : round.members()) {
    if (round.batch.doubted(i)) return false;  // it has to find out what its last commit did
    give_up = std::min(give_up, round.batch.deadline(i));
  }
  const auto earliest = ledger.clock_at(Clock::now());
  const auto latest = ledger.clock_at(give_up - 1ms);
  if (!earliest || latest < earliest) return false;
  std::optional<Plan> plan = guess_from_memory(round, *earliest, *latest);
  if (!plan) return false;
  const std::size_t size = round.batch.size();
  round.batch.seal();
  if (round.batch.size() != size) return true;  // one ran out of time, and the rest start again

  for (const std::size_t i : round.members()) round.batch[i].may_land_until = give_up;
  if (!ledger.commit_if(connection, plan->changes, plan->after, *latest, plenty)) {
    context.batches_until_next_guess = (1 << std::min(context.wrong_guesses++, 6)) - 1;
    return false;
  }
  context.wrong_guesses = 0;
  ++context.optimistic_commits;
  for (Decision& decision : plan->decisions) {
    if (decision.expires_at) *decision.expires_at += plan->after.now - *earliest;
  }
  const std::vector<std::string> skus = keys_of(plan->after.stock);
  // It has only checked some of the remembered rules, so they are no fresher than they were.
  finish(round, skus, std::move(*plan), Deadline());
  return true;
}

// The locked transaction.

/// Leaves out the calls whose order somebody else has locked. Returns false if an order turns out
/// to need more than `scope`, or if a refund would come before the movements and the event of its
/// order's confirm.
bool take_in_orders(const Round& round, const Scope& scope, const Snapshot& snapshot) {
  bool lacks_confirm = false;
  for (const std::size_t i : round.members()) {
    const Command& command = *round.batch[i].command;
    const StoredOrder* order = find_in(snapshot.orders, command.order_id);
    if (order == nullptr) continue;
    const bool overdue = order->expires_at && order->expires_at <= snapshot.now;
    if (!command.changes_order() && !overdue) continue;

    if (!snapshot.busy_orders.contains(order->id)) {
      round.batch[i].order = std::make_shared<StoredOrder>(*order);
      lacks_confirm |= command.action == Action::refund && order->stub;
    } else if (command.action == Action::expire && !round.batch.doubted(i)) {
      // Buyers may be waiting for this answer.
      round.refuse(i, {.reason = Reason::contended, .state = order->state});
    } else {
      round.send_to(i, {Lane::Kind::blocked});
    }
  }
  const Scope needed = round.scope();
  return !lacks_confirm && std::ranges::includes(scope.skus, needed.skus) &&
         std::ranges::includes(scope.purchases, needed.purchases);
}

void commit_under_lock(const Round& round, sql::Connection& connection) {
  const Ledger& ledger = round.context.ledger;
  const Request& first = round.batch[0];  // a count or a rehearsal is alone
  std::optional<Books> books;
  if (first.command->action == Action::count) books = read_books(round, connection);
  const Scope scope = round.scope();
  const Deadline began = Clock::now();
  Snapshot snapshot = ledger.lock_and_read(connection, scope);
  if (!take_in_orders(round, scope, snapshot)) {
    connection.rollback();
    while (ledger.complete_confirms(connection)) continue;
    return;  // the calls are tried again
  }
  if (books) {
    snapshot.books = std::move(*books);
    ledger.update_books(connection, scope.skus, snapshot.books);
  }
  if (first.command->rehearsal) {
    Plan plan = decide(std::move(snapshot), round.commands());
    connection.run(ledger.statements_for(plan.changes));
    connection.rollback();
    round.batch.answer(0, std::move(plan.decisions.front()));
    return;
  }

  round.batch.seal();
  Plan plan = decide(std::move(snapshot), round.commands());
  const bool vouches = std::ranges::any_of(plan.decisions, &Decision::reports_earlier_write);
  if (std::ranges::any_of(plan.decisions, &Decision::writes) ||
      (vouches && plan.after.has_standby)) {
    ledger.commit(connection, plan.changes);
  } else {
    connection.rollback();
  }
  finish(round, scope.skus, std::move(plan), began);
}

}  // namespace

void run_commit(const Round& round) {
  Stage::Calls& batch = round.batch;
  const bool in_shared_lane = batch.key() == Lane();
  if (in_shared_lane) wait_for_returning_callers(batch, round.context.last);
  for (std::size_t i = 0; i < batch.size(); ++i) batch[i].sits_out = false;
  if (batch.key().kind == Lane::Kind::blocked) return round.poll_blocked();

  const Deadline began = Clock::now();
  const auto error = round.session.attempt([&](sql::Connection& connection) {
    look_up_orders(round, connection);
    set_aside(round);
    if (round.members().empty() || commit_optimistically(round, connection)) return;
    commit_under_lock(round, connection);
  });
  if (error) round.recover(*error);
  if (in_shared_lane) round.context.last = {Clock::now(), Clock::now() - began, batch.size()};
}

}  // namespace stockcas::detail
