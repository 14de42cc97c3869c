#include "inventory/src/commit_worker.hpp"

#include <algorithm>
#include <numeric>

#include "core/src/log.hpp"
#include "core/src/outcomes.hpp"

namespace stockcas::detail {
namespace {

/// The indexes of `commands`, in the order in which to decide them: new orders first.
///
/// A probe takes no lock, and refuses a retry on what is committed. So no order may rest on units
/// or an allowance that its own transaction gives back: its retry could be told "sold out" while
/// the commit is still on its way.
std::vector<std::size_t> turns_of(const std::vector<const Command*>& commands, const Books& books) {
  std::vector<std::size_t> turns(commands.size());
  std::iota(turns.begin(), turns.end(), 0);
  std::stable_partition(turns.begin(), turns.end(), [&](std::size_t i) {
    return commands[i]->places_order() && !books.orders.contains(commands[i]->order_id);
  });
  return turns;
}

}  // namespace

void CommitWorker::serve(Calls& batch) {
  turns_.clear();
  const auto error =
      session_.attempt([&](sql::Connection& connection) { transact(batch, connection); });
  if (error) return recover(batch, *error);
  for (std::size_t turn = 0; turn < turns_.size(); ++turn) {
    const std::size_t i = turns_[turn];
    CommitResult result(applied());
    result.decision = std::move(decisions_[turn]);
    result.rerun = batch.doubted(i);
    batch.answer(i, std::move(result));
  }
}

/// While somebody sits on a row, its commands wait in a lane of their own. True if any were moved.
bool CommitWorker::divert(Calls& batch) {
  bool moved = false;
  for (std::size_t i = 0; i < batch.size() && !batch.key().starts_with("sku "); ++i) {
    const std::string sku = first_sku(*batch[i]);
    if (!busy_.contains(sku)) continue;
    batch.move(i, "sku " + sku);
    moved = true;
  }
  return moved;
}

void CommitWorker::transact(Calls& batch, sql::Connection& connection) {
  // A command on an existing order does not say which rows to lock, so look first.
  const std::vector<const Command*> commands = commands_of(batch);
  std::vector<std::string> order_ids;
  for (const Command* command : commands) {
    if (!command->places_order() && !command->order_id.empty())
      order_ids.push_back(command->order_id);
  }
  known_lines_ = ledger_.lines_of(connection, order_ids);
  if (divert(batch)) return;
  std::vector<std::string> skus;
  for (const OrderSku& line : known_lines_) skus.push_back(line.sku);
  skus = skus_of(commands, std::move(skus));

  StringMap<Quantity> stock = ledger_.lock(connection, skus);
  // While other processes had the lock, more orders for the same rows have queued up.
  const auto is_locked = [&](const auto& line) {
    return std::ranges::binary_search(skus, line.sku);
  };
  batch.gather_if([&](const SharedCommand& command) {
    return command->places_order() && std::ranges::all_of(command->lines, is_locked);
  });
  Books books = ledger_.read(connection, commands_of(batch), skus, std::move(stock));
  for (const std::string& id : order_ids) {
    const auto order = books.orders.find(id);
    if (order != books.orders.end() && !std::ranges::all_of(order->second.lines, is_locked)) {
      throw sql::Error(sql::Fault::race, "an order arrived between the look and the lock");
    }
  }

  batch.seal();
  turns_ = turns_of(commands_of(batch), books);
  std::vector<const Command*> in_turn;
  in_turn.reserve(turns_.size());
  for (const std::size_t i : turns_) in_turn.push_back(batch[i].get());
  Plan plan = decide(std::move(books), in_turn);
  if (std::ranges::any_of(plan.decisions, &Decision::writes)) {
    ledger_.commit(connection, plan);
  } else {
    connection.rollback();
  }
  decisions_ = std::move(plan.decisions);
}

void CommitWorker::recover(Calls& batch, const sql::Error& error) {
  using enum sql::Fault;
  const Outcome failure = error.outcome();
  if (error.fault == unknown) {
    // The rerun waits for the row lock, and so for the lost commit, and finds what it wrote.
    log(log_, LogLevel::warning,
        "a commit got no answer, and is being run again: " + failure.detail());
    for (std::size_t i = 0; i < batch.size(); ++i) batch.doubt(i);
    return batch.retry(failure.reason());
  }

  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (error.fault == busy) {
      busy_.add(first_sku(*batch[i]));
    } else if (batch.size() > 1 &&
               (error.fault == rejected || error.fault == overflow || error.fault == duplicate)) {
      // One command may be to blame: halve the batch until it is alone.
      batch.move(i, batch.key() + (i < batch.size() / 2 ? "<" : ">"));
    } else if (!error.transient()) {
      return batch.fail(failure);
    }
  }
  if (error.transient()) batch.retry(failure.reason());
}

std::string CommitWorker::first_sku(const Command& command) const {
  if (!command.lines.empty()) return command.lines.front().sku;
  const auto line = std::ranges::find(known_lines_, command.order_id, &OrderSku::order_id);
  return line == known_lines_.end() ? "" : line->sku;
}

}  // namespace stockcas::detail
