#include "inventory/src/checkout.hpp"

#include <algorithm>
#include <limits>
#include <thread>

#include "core/src/clock.hpp"
#include "core/src/outcomes.hpp"
#include "core/src/tally.hpp"
#include "counter/src/receipts.hpp"

namespace stockcas::detail {

/// Only one step of a call runs at a time.
struct Checkout::Call {
  SharedCommand command;
  bool first_attempt = false;
  Deadline deadline;
  Callback done;

  Deadline admit_by{};
  std::vector<Receipt> receipts{};  // for the first so many lines
  bool missed = false;              // a cell was missing or corrupt
  bool probed = false;              // SQL has said that it could serve the order
};

namespace {

BatcherOptions sql_queue(const TableOptions& options, std::size_t workers) {
  BatcherOptions queue = queue_options(options);
  queue.workers = workers;
  queue.max_batch = max_commands;
  queue.max_pending = std::numeric_limits<std::size_t>::max();  // `submit` keeps the bound
  return queue;
}

}  // namespace

Checkout::Checkout(const Ledger& ledger, Cache* cache, const TableOptions& options)
    : cache_(cache),
      options_(options),
      closed_(options.io_timeout),
      healer_(ledger, cache, options,
              [this](const std::string& order_id, Callback done) {
                submit({Action::expire, order_id}, false, Clock::now() + options_.timeout,
                       std::move(done));
              }),
      probes_(sql_queue(options, 1),
              [this, &ledger] { return std::make_unique<ProbeWorker>(ledger, healer_); }),
      commits_(sql_queue(options, options.connections), [this, &ledger] {
        return std::make_unique<CommitWorker>(ledger, busy_, options_.log);
      }) {}

Checkout::~Checkout() {
  // Calls pass from queue to queue, so let them finish before any queue stops.
  const Deadline cutoff = Clock::now() + shutdown_grace;
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  while (stats().calls.pending > 0 && Clock::now() < cutoff) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  commits_.close();
  probes_.stop();
  commits_.stop();
  healer_.stop();
  if (cache_ != nullptr) cache_->stop();
}

void Checkout::submit(Command command, bool first_attempt, Deadline deadline, Callback done) {
  {
    std::unique_lock lock(mutex_);
    // The orders that fill the queue may be waiting for this very hold to be released.
    const bool full =
        stats_.calls.pending >= options_.max_pending && command.action != Action::expire;
    if (closing_ || full) {
      const Outcome refusal = refused(closing_ ? Reason::shutting_down : Reason::overloaded);
      count(stats_.calls, refusal);
      lock.unlock();
      return run_inline([log = options_.log, refusal, done = std::move(done)] {
        deliver(done, OrderResult(refusal), log);
      });
    }
    ++stats_.calls.pending;
  }
  const auto call = std::make_shared<Call>(Call{std::make_shared<Command>(std::move(command)),
                                                first_attempt, deadline, std::move(done)});
  if (!call->command->places_order()) return commit(call);
  const auto is_screened = [this](const Line& line) { return screened_.contains(line.sku); };
  std::ranges::any_of(call->command->lines, is_screened) ? probe(call) : admit(call);
}

void Checkout::admit(const SharedCall& call) {
  if (cache_ == nullptr) return call->probed ? commit(call) : probe(call);
  call->admit_by = cache_deadline(call->deadline);
  take_next_line(call);
}

// One line at a time, in the order of the SKUs, so that two carts never each get half.
void Checkout::take_next_line(const SharedCall& call) {
  const std::vector<Line>& lines = call->command->lines;
  if (call->receipts.size() == lines.size()) return commit(call);
  const Line& line = lines[call->receipts.size()];
  cache_->submit(line.sku, {Op::take, line.quantity}, call->admit_by,
                 [this, call](const TakeResult& result) { on_take(call, result); });
}

void Checkout::on_take(const SharedCall& call, const TakeResult& result) {
  if (result.applied()) {
    call->receipts.push_back(result.receipt());
    return take_next_line(call);
  }
  const std::string& sku = call->command->lines[call->receipts.size()].sku;
  const Reason reason = result.reason();
  put_back(*call);
  if (reason == Reason::insufficient) healer_.suspect(sku, result.available().value_or(0));

  if (call->probed) return commit(call);
  if (call->first_attempt && (reason == Reason::insufficient ||
                              (reason == Reason::not_seeded && unknown_.contains(sku)))) {
    return finish(*call, Decision{.reason = reason, .sku = sku}.result());
  }
  if (reason == Reason::not_seeded || reason == Reason::corrupt) call->missed = true;
  probe(call);
}

void Checkout::probe(const SharedCall& call) {
  probes_.submit("", call->command, call->deadline,
                 [this, call](const ProbeResult& result) { on_probe(call, result); });
}

void Checkout::on_probe(const SharedCall& call, const ProbeResult& result) {
  if (!result.applied()) return finish(*call, OrderResult(result));
  if (call->missed) {
    for (const Line& stock : result.stock) healer_.load(stock);
  }
  call->probed = true;
  if (!result.answer) return admit(call);

  // This may be the retry of an order placed just before closing, whose commit only a lock can see.
  if (result.just_closed && !call->first_attempt && !closed_.contains(result.answer->sku)) {
    return commit(call);
  }
  remember(*result.answer);
  finish(*call, result.answer->result());
}

void Checkout::commit(const SharedCall& call) {
  const auto next = [this, call](const CommitResult& result) { on_commit(call, result); };
  if (Clock::now() >= call->deadline) return commits_.refuse(refused(Reason::timed_out), next);
  commits_.submit("", call->command, call->deadline, next);
}

void Checkout::on_commit(const SharedCall& call, const CommitResult& result) {
  if (!result.applied()) {
    // In doubt, the units stay out of the cache: the healer raises the cell if they were not sold.
    if (result.effect() == Effect::not_applied) put_back(*call);
    return finish(*call, OrderResult(result));
  }

  const Decision& decision = result.decision;
  const bool took = decision.reason == Reason::none && (!decision.replay || result.rerun);
  const bool admitted = !call->receipts.empty();
  if (!took) put_back(*call);
  for (const Movement& movement : decision.movements) {
    if (!movement.balance) continue;
    if (movement.delta > 0) healer_.correct(movement.sku, {Op::restock, movement.delta});
    if (movement.delta < 0 && !admitted) {
      healer_.correct(movement.sku, {Op::lower_to, *movement.balance});
    }
  }

  if (decision.reason == Reason::closed) closed_.add(decision.sku);
  if (call->command->places_order()) remember(decision);
  if (admitted &&
      (decision.reason == Reason::insufficient || decision.reason == Reason::not_seeded)) {
    const Quantity left = std::max<Quantity>(decision.available.value_or(0), 0);
    healer_.correct(decision.sku, {Op::lower_to, left});
  }
  // Only a probe looks for overdue holds, so only a probe can say "sold out".
  if (decision.reason == Reason::insufficient) return probe(call);
  if (!decision.movements.empty() && decision.movements.front().kind == MovementKind::expire) {
    const std::lock_guard lock(mutex_);
    ++stats_.holds_expired;
  }
  finish(*call, decision.result());
}

void Checkout::put_back(Call& call) {
  for (const Receipt& receipt : std::exchange(call.receipts, {})) {
    healer_.correct(receipt.sku(), Receipts::undo(receipt));
  }
}

void Checkout::remember(const Decision& decision) {
  if (decision.sku.empty()) return;
  if (decision.reason == Reason::not_seeded) {
    unknown_.add(decision.sku);
  } else if (decision.reason == Reason::insufficient) {
    screened_.remove(decision.sku);  // sold out: the cache refuses more cheaply than a probe
  } else {
    screened_.add(decision.sku);
  }
}

void Checkout::finish(Call& call, OrderResult result) {
  {
    const std::lock_guard lock(mutex_);
    count(stats_.calls, result);
    stats_.replays += result.replay();
    --stats_.calls.pending;
  }
  deliver(call.done, std::move(result), options_.log);
}

InventoryStats Checkout::stats() const {
  std::unique_lock lock(mutex_);
  InventoryStats stats = stats_;
  lock.unlock();
  if (cache_ != nullptr) stats.cache = cache_->stats();
  stats.probes = probes_.stats();
  stats.commits = commits_.stats();
  stats.cells_loaded = healer_.cells_loaded();
  return stats;
}

}  // namespace stockcas::detail
