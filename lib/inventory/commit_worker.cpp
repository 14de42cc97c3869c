#include "inventory/commit_worker.hpp"

#include <algorithm>
#include <cassert>
#include <thread>

#include "core/outcomes.hpp"

namespace stockcas::detail {
namespace {

bool takes_part(const CommitRequest& request) { return !request.belongs_in && !request.refusal; }

/// Whether `scope` has all that is needed to change `order`.
bool covers(const Scope& scope, const Command& command, const StoredOrder& order) {
  Scope needed;
  add_to_scope(needed, command, &order);
  sort_scope(needed);
  return std::ranges::includes(scope.skus, needed.skus) &&
         std::ranges::includes(scope.purchases, needed.purchases);
}

}  // namespace

CommitWorker::Members::Members(Calls& batch) {
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (!takes_part(batch[i])) continue;
    indexes.push_back(i);
    commands.push_back(batch[i].command.get());
  }
}

Scope CommitWorker::scope_of(Calls& batch) {
  Scope scope;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const CommitRequest& request = batch[i];
    if (takes_part(request))
      add_to_scope(scope, *request.command, request.order ? &*request.order : nullptr);
  }
  sort_scope(scope);
  return scope;
}

void CommitWorker::serve(Calls& batch) {
  if (batch.key().kind == Lane::Kind::blocked) {
    return batch.key().sku.empty() ? poll_locked_orders(batch) : poll_locked_row(batch);
  }
  const bool in_shared_lane = batch.key() == Lane();
  if (in_shared_lane) wait_for_returning_callers(batch);
  const Deadline began = Clock::now();
  if (const auto error = transact(batch)) recover(batch, *error);
  if (in_shared_lane) shared_.last = {Clock::now(), Clock::now() - began, batch.size()};

  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (auto lane = std::exchange(batch[i].belongs_in, {})) batch.move(i, std::move(*lane));
    if (auto refusal = std::exchange(batch[i].refusal, {})) {
      batch.answer(i, std::move(*refusal)).set_aside = true;
    }
  }
}

/// In a crowd, the threads that were just answered come straight back with their next orders.
/// Starting without them would split the process into two groups that take turns, and so double the
/// transactions. The wait is a small share of what a transaction takes.
void CommitWorker::wait_for_returning_callers(Calls& batch) const {
  using namespace std::chrono_literals;
  const auto& [ended, took, calls] = shared_.last;
  if (calls > 24) return;  // a large batch has shared its costs well enough
  const Deadline give_up = ended + std::min<Clock::duration>(took / 8, 2ms);
  while (batch.size() < max_commands && Clock::now() < give_up) {
    std::size_t returned = 0;
    for (std::size_t i = 0; i < batch.size(); ++i) returned += batch[i].asked_at > ended;
    if (returned >= calls) return;
    std::this_thread::sleep_for(20us);
    batch.gather();
  }
}

std::optional<sql::Error> CommitWorker::transact(Calls& batch) {
  if (auto error = look_up_orders(batch)) return error;
  set_aside(batch);
  if (Members(batch).indexes.empty()) return std::nullopt;

  if (shared_.batches_until_next_guess > 0) {
    --shared_.batches_until_next_guess;
  } else if (ledger_.can_commit_optimistically()) {
    bool committed = false;
    auto error = session_.attempt(
        [&](sql::Connection& connection) { committed = commit_optimistically(batch, connection); });
    if (committed) return std::nullopt;
    // Any other error may only mean a wrong guess. If not, the locked transaction meets it again.
    using enum sql::Fault;
    if (error && (error->fault == unknown || error->fault == busy || error->fault == unavailable)) {
      return error;
    }
  }
  return session_.attempt([&](sql::Connection& connection) {
    if (batch[0].command->action == Action::count && !batch[0].books) read_books(batch, connection);
    commit_under_lock(batch, connection);
  });
}

/// This can take seconds, so it is done before any row is locked.
void CommitWorker::read_books(Calls& batch, sql::Connection& connection) {
  assert(batch.size() == 1);
  const Command& count = *batch[0].command;
  const Scope scope = scope_of(batch);
  Snapshot stored = ledger_.read(connection, scope);
  stored.books.moment = count.begun.value_or(stored.now);
  // The caller's clock may be a little ahead of the database's.
  const Time moment = std::min(counted_moment(stored, count), stored.now);
  batch[0].books = ledger_.read_books(connection, scope.skus, moment, stored.pruned_before);
}

/// A command on an existing order does not say which rows to lock.
std::optional<sql::Error> CommitWorker::look_up_orders(Calls& batch) {
  std::vector<std::string> ids;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    CommitRequest& request = batch[i];
    if (!request.command->changes_order() || request.order) continue;
    const std::lock_guard lock(shared_.own_holds_mutex);
    if (auto own = shared_.own_holds.extract(request.command->order_id)) {
      request.order = std::move(own.mapped());
    } else {
      ids.push_back(request.command->order_id);
    }
  }
  if (ids.empty()) return std::nullopt;
  return session_.attempt([&](sql::Connection& connection) {
    const StringMap<StoredOrder> orders = ledger_.orders(connection, ids);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const auto found = orders.find(batch[i].command->order_id);
      if (found != orders.end()) batch[i].order = found->second;
    }
  });
}

/// Leaves out the calls that would hold the others up, or whose SKU sold out while they waited.
void CommitWorker::set_aside(Calls& batch) {
  for (std::size_t i = 0; i < batch.size(); ++i) {
    CommitRequest& request = batch[i];
    const Command& command = *request.command;
    const std::vector<SkuState> states = shared_.skus.get(command.lines);
    if (!batch.doubted(i)) request.refusal = known_refusal(command, states, request.asked_at);
    if (request.refusal) continue;

    const auto wait_for = [&](const std::string& sku) {
      request.belongs_in = Lane{.kind = Lane::Kind::blocked, .sku = sku};
    };
    for (std::size_t line = 0; line < states.size(); ++line) {
      if (states[line].locked) wait_for(command.lines[line].sku);
    }
    if (!request.order) continue;
    for (const OrderLine& line : request.order->lines) {
      if (shared_.skus.get(line.sku).locked) wait_for(line.sku);
    }
  }
}

/// False if no guess could be made. Throws if it was wrong.
bool CommitWorker::commit_optimistically(Calls& batch, sql::Connection& connection) {
  // Once it has been sent, nothing can call this transaction back. So it checks the clock, and
  // writes nothing after the first of its callers may have been answered.
  const auto try_guess = [&](const Members& members, const Scope& scope,
                             Deadline give_up) -> std::optional<Guess> {
    const auto earliest = ledger_.clock_at(Clock::now());
    const auto latest = ledger_.clock_at(give_up - std::chrono::milliseconds(1));
    if (!earliest || !latest) return std::nullopt;
    Snapshot likely{.now = *earliest, .settings = ledger_.settings()};
    for (const std::string& sku : scope.skus) {
      const SkuState state = shared_.skus.get(sku);
      if (state.row == SkuState::Row::absent) return std::nullopt;
      likely.stock.emplace(sku, state.available);
      if (state.rules != Rules()) likely.rules.emplace(sku, state.rules);
    }
    for (const std::size_t i : members.indexes) {
      if (const auto& order = batch[i].order) likely.orders.emplace(order->id, *order);
    }
    return guess(std::move(likely), *latest, members.commands);
  };

  const Members members(batch);
  const Scope scope = scope_of(batch);
  Deadline give_up = Clock::now() + ledger_.database().lock_timeout();
  for (const std::size_t i : members.indexes) {
    if (batch.doubted(i)) return false;  // it has to find out what its last commit did
    give_up = std::min(give_up, batch.deadline(i));
  }
  std::optional<Guess> guessed = try_guess(members, scope, give_up);
  if (!guessed) return false;
  const std::size_t size = batch.size();
  batch.seal();
  if (batch.size() != size) return false;  // a call ran out of time meanwhile

  for (const std::size_t i : members.indexes) batch[i].may_land_until = give_up;
  // Counted as wrong until it has succeeded, since a wrong guess ends in an exception.
  shared_.batches_until_next_guess = (1 << std::min(shared_.wrong_guesses++, 6)) - 1;
  const Snapshot found = ledger_.commit_if(connection, guessed->assumptions, guessed->plan.changes);
  shared_.wrong_guesses = 0;
  shared_.batches_until_next_guess = 0;
  ++shared_.optimistic_commits;
  std::vector<std::string> skus;
  for (const auto& [sku, quantity] : found.stock) skus.push_back(sku);
  // It has only checked some of the remembered rules, so they are no fresher than they were.
  finish(batch, members, skus, as_committed(std::move(*guessed), found), Deadline());
  return true;
}

void CommitWorker::commit_under_lock(Calls& batch, sql::Connection& connection) {
  Scope scope = scope_of(batch);
  for (const Purchase& purchase : scope.purchases) {
    scope.likely_rules.try_emplace(purchase.sku, shared_.skus.get(purchase.sku).rules);
  }
  const Deadline began = Clock::now();
  Snapshot snapshot = ledger_.lock_and_read(connection, scope);
  take_in_orders(batch, scope, snapshot);
  if (batch[0].books) {
    snapshot.books = *batch[0].books;
    ledger_.update_books(connection, scope.skus, snapshot.books);
  }
  if (batch[0].command->rehearsal) {
    Plan plan = decide(std::move(snapshot), Members(batch).commands);
    ledger_.rehearse(connection, plan.changes);
    batch.answer(0, std::move(plan.decisions.front()));
    return;
  }
  // A refund's movements and event must follow those of the order's confirm.
  const auto lacks_confirm = [&](const Command* command) {
    const auto order = snapshot.orders.find(command->order_id);
    return command->action == Action::refund && order != snapshot.orders.end() &&
           order->second.stub;
  };
  if (std::ranges::any_of(Members(batch).commands, lacks_confirm)) {
    connection.rollback();
    while (ledger_.complete_confirms(connection)) continue;
    return;  // the calls are tried again
  }

  batch.seal();
  const Members members(batch);
  const bool has_standby = snapshot.has_standby;
  Plan plan = decide(std::move(snapshot), members.commands);
  if (std::ranges::any_of(plan.decisions, &Decision::writes) ||
      (has_standby && std::ranges::any_of(plan.decisions, &Decision::reports_earlier_write))) {
    ledger_.commit(connection, plan.changes);
  } else {
    connection.rollback();
  }
  finish(batch, members, scope.skus, std::move(plan), began);
}

/// Leaves out the calls whose order somebody else has locked. Throws if an order turns out to need
/// more than `scope`.
void CommitWorker::take_in_orders(Calls& batch, const Scope& scope, const Snapshot& snapshot) {
  bool covered = true;
  for (const std::size_t i : Members(batch).indexes) {
    const Command& command = *batch[i].command;
    const auto found = snapshot.orders.find(command.order_id);
    if (found == snapshot.orders.end()) continue;
    const StoredOrder& order = found->second;
    const bool overdue = order.expires_at && order.expires_at <= snapshot.now;
    if (!command.changes_order() && !overdue) continue;

    if (!snapshot.busy_orders.contains(order.id)) {
      if (covers(scope, command, order)) continue;
      batch[i].order = order;
      covered = false;
    } else if (command.action == Action::expire && !batch.doubted(i)) {
      // Buyers may be waiting for this answer.
      batch[i].refusal = Decision{.reason = Reason::contended, .state = order.state};
    } else {
      batch[i].belongs_in = Lane{Lane::Kind::blocked};
    }
  }
  if (!covered) {
    throw sql::Error(sql::Fault::race, "an order changed between the look-up and the lock");
  }
}

/// Takes in what the transaction has shown, brings the cache up to date, and answers.
void CommitWorker::finish(Calls& batch, const Members& members, std::span<const std::string> skus,
                          Plan plan, Deadline read_at) {
  const Deadline now = Clock::now();
  shared_.skus.saw(skus, plan.after, read_at, now);

  std::vector<Takes> takes;
  std::vector<bool> is_final;
  bool may_have_drifted = false;
  for (std::size_t n = 0; n < members.indexes.size(); ++n) {
    const std::size_t i = members.indexes[n];
    const Decision& decision = plan.decisions[n];
    // A lost optimistic commit may still be on its way, so a refusal is not yet the last word.
    is_final.push_back(!batch.doubted(i) || now > batch[i].may_land_until || decision.state);
    takes.push_back({members.commands[n], {}, batch.doubted(i)});
    if (is_final.back()) takes.back().undo = batch[i].undo;
    // Units that were long on their way may have been taken for a leak, and put back.
    const bool slow = !batch[i].undo.empty() && now > batch[i].asked_at + Healer::interval;
    may_have_drifted |= slow || batch.doubted(i);
  }
  for (const CellWrite& write : corrections(takes, plan)) shared_.cells.write(write);
  if (may_have_drifted) {
    for (const std::string& sku : skus) shared_.cells.watch(sku);
  }
  if (batch.key().kind == Lane::Kind::isolated) {
    for (const auto& [sku, delta] : plan.changes.stock_deltas()) {
      shared_.skus.update(sku, [](SkuState& state) { state.suspect_until = {}; });
    }
  }
  remember_holds(plan);
  shared_.maintenance.saw(plan.changes.movements);

  for (std::size_t n = 0; n < members.indexes.size(); ++n) {
    Decision& decision = plan.decisions[n];
    shared_.skus.saw(decision);
    if (decision.reason == Reason::closed) {
      shared_.skus.update(decision.sku, [](SkuState& state) { state.closed_under_lock = true; });
    }
    if (decision.reason == Reason::not_seeded) shared_.skus.distrust_strangers();
    if (decision.change == OrderChange::expire) ++shared_.holds_expired;
    if (is_final[n]) {
      batch.answer(members.indexes[n], std::move(decision));
    } else {
      batch.postpone(std::chrono::milliseconds(10));
    }
  }
}

void CommitWorker::remember_holds(Plan& plan) {
  constexpr std::size_t capacity = 20'000;
  const std::lock_guard lock(shared_.own_holds_mutex);
  for (auto& [id, order] : plan.after.orders) {
    if (order.state != OrderState::held || plan.after.busy_orders.contains(id)) continue;
    if (shared_.own_holds.size() >= capacity) shared_.own_holds.clear();
    shared_.own_holds.insert_or_assign(id, std::move(order));
  }
}

}  // namespace stockcas::detail
