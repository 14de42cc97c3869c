#include "inventory/checkout.hpp"

#include <limits>
#include <thread>

#include "core/outcomes.hpp"
#include "core/threads.hpp"
#include "counter/receipts.hpp"

namespace stockcas::detail {
namespace {

DispatcherOptions stage_options(const TableOptions& options, std::size_t workers,
                                std::size_t max_batch) {
  // `admit` bounds the orders. The room on top of that is for peeks and releases.
  const std::size_t most = std::numeric_limits<std::size_t>::max() - limits::pending_calls;
  return {.workers = workers,
          .max_pending = std::min(options.max_pending, most) + limits::pending_calls,
          .max_batch = max_batch,
          .backoff = options.backoff,
          .log = options.log};
}

/// The cache's share of a call's time. The rest is kept for SQL, in case it hangs.
CallTimes cache_share(CallTimes call) {
  return {call.made, call.made + (call.deadline - call.made) / 4};
}

Answer answer_of(CommitResult result) {
  return result.decided() ? Answer(std::move(result.decision)) : Answer(Outcome(result));
}

StockResult stock_in(const Decision& peeked) {
  if (peeked.reason == Reason::not_seeded) return StockResult(refused(peeked.reason));
  return StockResult(applied(), std::max<Quantity>(peeked.available.value_or(0), 0));
}

/// Inside a callback, the answer is delivered later, perhaps after the checkout is gone.
void answer_inline(Log log, Answer answer, Checkout::Callback done) {
  run_inline([log = std::move(log), answer = std::move(answer), done = std::move(done)]() mutable {
    deliver(done, std::move(answer), log);
  });
}

}  // namespace

/// Only one step of a call runs at a time.
struct Checkout::Call {
  Call(Checkout& checkout, Command&& command, CallTimes times)
      : checkout(checkout),
        command(std::make_shared<Command>(std::move(command))),
        asked_at(times.made),
        deadline(times.deadline) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// A step that runs out of memory drops its call before handing it on. It is answered here.
  ~Call() {
    if (done) checkout.finish(*this, Answer(Outcome(effect_if_dropped, Reason::unavailable)));
  }

  Checkout& checkout;
  const SharedCommand command;
  const Deadline asked_at;
  const Deadline deadline;
  Callback done;
  bool caller_waits = false;
  Effect effect_if_dropped = Effect::not_applied;

  LinesToTake to_take;
  std::vector<CellWrite> undo;    // one put-back for each line taken so far
  const Line* refused = nullptr;  // by the cache,
  Reason cell = Reason::none;     // for this reason
};

Checkout::Checkout(const Ledger& ledger, Cache* cache, const TableOptions& options)
    : cache_(cache),
      options_(options),
      intake_(options.max_pending),
      cells_(cache, options.log),
      holds_(ledger, options.log,
             [this](const std::string& order_id, auto done) {
               expire(order_id, Clock::now() + options_.timeout, std::move(done));
             }),
      maintenance_(ledger, cells_, holds_),
      commit_context_{ledger, skus_, cells_, maintenance_, options.log},
      probes_(stage_options(options, 2, ProbeWorker::max_batch),
              [this, &ledger] {
                maintenance_.start();
                return std::make_unique<ProbeWorker>(ledger, skus_, holds_);
              }),
      commits_(stage_options(options, options.connections, max_commands), [this] {
        maintenance_.start();
        return std::make_unique<CommitWorker>(commit_context_);
      }) {}

Checkout::~Checkout() {
  {
    const std::lock_guard lock(mutex_);
    intake_.close();
  }
  // Calls pass from stage to stage, so let them finish before any stage stops.
  wait_for_pending_calls(Clock::now() + shutdown_grace);
  // Each stage may be waiting for a server that hangs. All are closed before any is joined, so that
  // none begins such a wait after another has ended its own.
  maintenance_.close();
  probes_.close();
  commits_.close();
  cells_.stop_holding_back();
  if (cache_ != nullptr) cache_->close();
  probes_.stop();
  commits_.stop();
  maintenance_.stop();
  if (cache_ != nullptr) cache_->stop();
  wait_for_pending_calls(Deadline::max());  // a caller may still be on a step of its own
}

void Checkout::wait_for_pending_calls(Deadline cutoff) const {
  while (stats().calls.pending > 0 && Clock::now() < cutoff) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Answer Checkout::run(Command&& command, CallTimes times) {
  return wait_for<Answer>([&](auto done) {
    const auto call = std::make_shared<Call>(*this, std::move(command), times);
    call->caller_waits = true;
    admit(call, done);
  });
}

void Checkout::submit(Command&& command, CallTimes times, Callback&& done) {
  admit(std::make_shared<Call>(*this, std::move(command), times), std::move(done));
}

void Checkout::admit(const SharedCall& call, Callback&& done) {
  std::unique_lock lock(mutex_);
  const std::optional<Reason> refusal = intake_.admit();
  lock.unlock();
  if (refusal) return answer_inline(options_.log, Answer(refused(*refusal)), std::move(done));
  call->done = std::move(done);
  try_to_allocate([&] { start(call); });  // if that fails, the call's destructor answers it
}

void Checkout::start(const SharedCall& call) {
  const Command& command = *call->command;
  const std::vector<SkuState> states = skus_.get(command.lines);
  if (auto refusal = known_closed(command, states, call->asked_at - probe_lifetime)) {
    Log log = options_.log;  // once the call is counted, the destructor no longer waits for it
    Answer answer(std::move(*refusal));
    count(*call, answer);
    return answer_inline(std::move(log), std::move(answer), std::exchange(call->done, nullptr));
  }
  switch (first_step(command, states, cache_ != nullptr, call->asked_at)) {
    case Step::commit: return commit(call);
    case Step::probe: return probe(call);
    case Step::take: call->to_take = lines_to_take(command, states); return take_next_line(call);
  }
}

void Checkout::take_next_line(const SharedCall& call) {
  if (call->to_take.left.none()) return commit(call);
  const Line& line = call->command->lines[call->to_take.next];
  cells_.flush(line.sku);
  const bool is_first = call->undo.empty();  // so this is still the caller's thread
  CallTimes times = cache_share({call->asked_at, call->deadline});
  if (!is_first) times.made = Clock::now();
  const auto take = [&](auto done) {
    cache_->submit(line.sku, {Op::take, line.quantity}, times, std::move(done));
  };
  // One worker answers a whole sold-out crowd, so a caller that waits anyway takes the next step
  // on its own thread.
  if (is_first && call->caller_waits && call->to_take.starts_short) {
    return on_take(call, wait_for<TakeResult>(take));
  }
  take([this, call](const TakeResult& result) { on_take(call, result); });
}

void Checkout::on_take(const SharedCall& call, const TakeResult& result) {
  const Line& line = call->command->lines[call->to_take.next];
  if (result.applied()) {
    // The cell has units, so whatever a probe has said about their being gone is out of date.
    skus_.update(line.sku, [](SkuState& state) { state.verified_at = {}; });
    call->undo.push_back({line.sku, Receipts::undo(result.receipt())});
    call->to_take.advance();
    return take_next_line(call);
  }
  put_back(*call);
  if (result.effect() == Effect::in_doubt) cells_.watch(line.sku);

  // The cell alone proves nothing, because its units may be with orders that are about to fail. It
  // takes a recent probe that has refused for the same reason.
  auto refusal =
      known_short(*call->command, line, skus_.get(line.sku), call->asked_at - probe_lifetime);
  if (refusal && refusal->reason == result.reason())
    return finish(*call, Answer(std::move(*refusal)));
  call->refused = &line;
  call->cell = result.reason();
  probe(call);
}

void Checkout::submit_probe(const SharedCommand& command, Deadline deadline,
                            std::function<void(ProbeResult)> done) {
  probes_.submit(probe_lane(skus_.get(command->lines)), {command, Clock::now()}, deadline,
                 std::move(done));
}

void Checkout::probe(const SharedCall& call) {
  submit_probe(call->command, call->deadline,
               [this, call](const ProbeResult& result) { on_probe(call, result); });
}

void Checkout::on_probe(const SharedCall& call, const ProbeResult& result) {
  if (!result.was_read()) return finish(*call, Answer(Outcome(result)));
  // The cell was wrong if it was missing, or if it refused an order that SQL can serve.
  const Line* refused_line = std::exchange(call->refused, nullptr);
  if (refused_line != nullptr && (call->cell != Reason::insufficient || !result.answer)) {
    mend_cell(refused_line->sku, call->cell);
  }
  if (refused_line == nullptr && result.answer && result.answer->reason == Reason::insufficient) {
    cells_.watch(result.answer->sku);  // the cell has not been asked, and may be too high
  }
  if (result.answer) return finish(*call, Answer(*result.answer));
  commit(call);
}

void Checkout::commit(const SharedCall& call) {
  const Command& command = *call->command;
  call->effect_if_dropped = Effect::in_doubt;
  commits_.submit(commit_lane(command, skus_.get(command.lines), call->asked_at),
                  {call->command, call->asked_at, call->undo}, call->deadline,
                  [this, call](CommitResult result) { on_commit(call, std::move(result)); });
}

void Checkout::on_commit(const SharedCall& call, CommitResult result) {
  if (result.effect() == Effect::not_applied || result.set_aside) put_back(*call);
  if (result.effect() == Effect::in_doubt) {
    for (const Line& line : call->command->lines) cells_.watch(line.sku);
  }
  call->undo.clear();
  if (result.decision.reason != Reason::insufficient)
    return finish(*call, answer_of(std::move(result)));

  // A transaction does not look for overdue holds, so only a probe can say "sold out".
  call->effect_if_dropped = Effect::not_applied;
  if (!call->command->places_order()) return await_stock(call, std::move(result.decision));
  const auto refusal =
      known_refusal(*call->command, skus_.get(call->command->lines), call->asked_at);
  if (refusal) return finish(*call, Answer(*refusal));
  probe(call);
}

/// Commits the call again if the units that it lacked turn up. Otherwise `refusal` stands.
void Checkout::await_stock(const SharedCall& call, Decision refusal) {
  const auto wanted = std::make_shared<Command>(
      Command{.action = Action::await_stock, .lines = {{refusal.sku, refusal.needed}}});
  submit_probe(wanted, call->deadline,
               [this, call, refusal = std::move(refusal)](const ProbeResult& result) {
                 if (!result.answer) return finish(*call, Answer(Outcome(result)));
                 if (result.answer->reason == Reason::none) return commit(call);
                 finish(*call, Answer(refusal));
               });
}

void Checkout::put_back(Call& call) {
  for (const CellWrite& write : std::exchange(call.undo, {})) cells_.write(write);
}

void Checkout::mend_cell(const std::string& sku, Reason cell) {
  const SkuState state = skus_.get(sku);
  if (state.row != SkuState::Row::present) return;
  if (cell == Reason::not_seeded || cell == Reason::corrupt) cells_.load(sku, state.available);
  cells_.watch(sku);
}

void Checkout::count(const Call& call, const Answer& answer) {
  const Clock::duration latency = Clock::now() - call.asked_at;
  const std::lock_guard lock(mutex_);
  intake_.answered(answer, latency);
  replays_ += answer.replay();
}

void Checkout::finish(Call& call, Answer&& answer) {
  count(call, answer);
  const Callback done = std::exchange(call.done, nullptr);
  // The destructor does not join a caller's thread, so from here on that must not touch `this`.
  if (call.caller_waits) return done(std::move(answer));
  deliver(done, std::move(answer), options_.log);
}

void Checkout::expire(const std::string& order_id, Deadline deadline, Callback done) {
  commits_.submit(
      Lane{Lane::Kind::expiry}, {std::make_shared<Command>(Command{Action::expire, order_id})},
      deadline,
      [done = std::move(done)](CommitResult result) { done(answer_of(std::move(result))); });
}

void Checkout::peek(const std::string& sku, Deadline deadline,
                    std::function<void(StockResult)> done) {
  const auto command =
      std::make_shared<Command>(Command{.action = Action::peek, .lines = {{sku, 1}}});
  if (cache_ == nullptr) return peek_in_sql(command, deadline, Reason::none, std::move(done));
  cells_.flush(sku);
  cache_->submit(sku, {Op::peek}, cache_share(deadline),
                 [this, command, deadline, done = std::move(done)](const TakeResult& cell) {
                   if (cell.available() > 0) return on_peek(command, cell, deadline, done);
                   peek_in_sql(command, deadline,
                               cell.applied() ? Reason::insufficient : cell.reason(), done);
                 });
}

/// A cell can miss a sale, or be corrected over one that is under way. This process knows what SQL
/// had after its own last sale, so it does not believe a cell that has more until SQL agrees.
void Checkout::on_peek(const SharedCommand& command, const StockResult& cell, Deadline deadline,
                       std::function<void(StockResult)> done) {
  const std::string& sku = command->lines.front().sku;
  const SkuState known = skus_.get(sku);
  if (known.row != SkuState::Row::present || cell.available() <= known.available) return done(cell);
  const Deadline now = Clock::now();
  if (now < known.compared_at + Cells::longest_delay) {
    return done(StockResult(applied(), std::max<Quantity>(known.available, 0)));
  }
  submit_probe(command, cache_share(deadline).deadline,
               [this, sku, cell, now, done = std::move(done)](const ProbeResult& result) {
                 if (!result.answer) return done(cell);
                 skus_.update(sku, [&](SkuState& state) { state.compared_at = now; });
                 if (result.answer->available != cell.available()) cells_.watch(sku);
                 done(stock_in(*result.answer));
               });
}

void Checkout::peek_in_sql(const SharedCommand& command, Deadline deadline, Reason cell,
                           std::function<void(StockResult)> done) {
  const Line& line = command->lines.front();
  const auto known =
      known_short(*command, line, skus_.get(line.sku), Clock::now() - probe_lifetime);
  if (known && known->reason == cell) return done(stock_in(*known));

  submit_probe(command, deadline, [=, this, done = std::move(done)](const ProbeResult& result) {
    if (!result.answer) return done(StockResult(result));
    if (result.answer->reason != cell) mend_cell(command->lines.front().sku, cell);
    done(stock_in(*result.answer));
  });
}

void Checkout::ping(Deadline deadline, const std::function<void(Outcome)>& done) {
  const auto nothing = std::make_shared<Command>(Command{Action::peek});
  submit_probe(nothing, deadline, [=, this](const ProbeResult& probed) {
    if (!probed.was_read()) return done(probed);
    commits_.submit(Lane(), {nothing}, deadline, [done](const Outcome& outcome) {
      done(outcome.applied() ? outcome : refused(outcome.reason(), outcome.detail()));
    });
  });
}

InventoryStats Checkout::stats() const {
  std::unique_lock lock(mutex_);
  InventoryStats stats;
  stats.calls = intake_.stats();
  stats.replays = replays_;
  lock.unlock();
  if (cache_ != nullptr) stats.cache = cache_->stats();
  stats.probes = probes_.stats();
  stats.commits = commits_.stats();
  stats.cells_loaded = cells_.cells_loaded();
  stats.holds_expired = commit_context_.holds_expired;
  stats.optimistic_commits = commit_context_.optimistic_commits;
  stats.lock_timeouts = commit_context_.lock_timeouts;
  return stats;
}

}  // namespace stockcas::detail
