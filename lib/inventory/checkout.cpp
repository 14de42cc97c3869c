#include "inventory/checkout.hpp"

#include <limits>
#include <thread>

#include "core/require.hpp"
#include "counter/receipts.hpp"

namespace stockcas::detail {
namespace {

/// One of a stage's threads, with its connection.
Stage::Worker stage_worker(StageContext& context, sql::Access access, void (*run)(const Round&)) {
  context.maintenance.start();
  const auto session = std::make_shared<sql::Session>(context.ledger.database(), access);
  return [&context, session, run](Stage::Batches one) { run({context, *session, *one.front()}); };
}

DispatcherOptions stage_options(const TableOptions& options, std::size_t workers,
                                std::size_t max_batch) {
  // `accept` bounds the orders. The room on top of that is for peeks and releases.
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

StockResult stock_in(const Decision& peeked) {
  if (peeked.reason == Reason::not_seeded) return StockResult(refused(peeked.reason));
  return StockResult(applied(), std::max<Quantity>(peeked.available.value_or(0), 0));
}

}  // namespace

/// Only one step of a call runs at a time.
struct Checkout::Call {
  Call(Checkout& checkout, Command&& command, const CallOptions& options)
      : checkout(checkout),
        command(std::make_shared<Command>(std::move(command))),
        times(options, checkout.options_.timeout) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// A step that runs out of memory drops its call before handing it on. It is answered here.
  ~Call() {
    if (done) checkout.finish(*this, Answer(Outcome(effect_if_dropped, Reason::unavailable)));
  }

  Checkout& checkout;
  const SharedCommand command;
  const CallTimes times;
  Callback done;
  bool caller_waits = false;
  Effect effect_if_dropped = Effect::not_applied;

  std::vector<const Line*> to_take;  // from the cache, starting at the back
  std::vector<Receipt> taken;
};

Checkout::Checkout(const Ledger& ledger, Cache* cache, const TableOptions& options)
    : options_(options),
      intake_(options.max_pending),
      context_{ledger, cache, options.log,
               OverdueHolds(ledger, options.log,
                            [this](const std::string& order_id, auto done) {
                              expire(order_id, Clock::now() + options_.timeout, std::move(done));
                            })},
      probes_(stage_options(options, 2, 4 * max_commands),
              [this] { return stage_worker(context_, sql::Access::read, run_probe); }),
      commits_(stage_options(options, options.connections, max_commands),
               [this] { return stage_worker(context_, sql::Access::write, run_commit); }) {}

Checkout::~Checkout() {
  intake_.close();
  // Calls pass from stage to stage, so let them finish before any stage stops.
  wait_for_pending_calls(Clock::now() + shutdown_grace);
  // Each stage may be waiting for a server that hangs. All are closed before any is joined, so that
  // none begins such a wait after another has ended its own.
  context_.maintenance.close();
  probes_.close();
  commits_.close();
  context_.cells.stop_holding_back();
  if (context_.cache != nullptr) context_.cache->close();
  probes_.stop();
  commits_.stop();
  context_.maintenance.stop();
  if (context_.cache != nullptr) context_.cache->stop();
  wait_for_pending_calls(Deadline::max());  // a caller may still be on a step of its own
}

void Checkout::wait_for_pending_calls(Deadline cutoff) const {
  while (stats().calls.pending > 0 && Clock::now() < cutoff) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Answer Checkout::run(Command&& command, const CallOptions& options) {
  const auto start_call = [&](auto done) {
    const auto call = std::make_shared<Call>(*this, std::move(command), options);
    call->caller_waits = true;
    accept(call, done);
  };
  return wait_for<Answer>(start_call, Yield::no);
}

void Checkout::submit(Command&& command, const CallOptions& options, Callback&& done) {
  require_callback(done);
  accept(std::make_shared<Call>(*this, std::move(command), options), std::move(done));
}

void Checkout::accept(const SharedCall& call, Callback&& done) {
  const std::optional<Reason> refusal = intake_.admit();
  if (refusal) return deliver_inline(done, Answer(refused(*refusal)), options_.log);
  call->done = std::move(done);
  try_to_allocate([&] { start(call); });  // if that fails, the call's destructor answers it
}

void Checkout::start(const SharedCall& call) {
  const Command& command = *call->command;
  const std::vector<SkuState> states = context_.skus.get(command.lines);
  if (auto refusal = known_closed(command, states, call->times.made - probe_lifetime)) {
    Log log = options_.log;  // once the call is counted, the destructor no longer waits for it
    Answer answer(std::move(*refusal));
    intake_.answered(answer, Clock::now() - call->times.made);
    return deliver_inline(std::exchange(call->done, nullptr), std::move(answer), log);
  }
  switch (first_step(command, states, context_.cache != nullptr, call->times.made)) {
    case Step::commit: return commit(call);
    case Step::probe: return probe(call);
    case Step::take: call->to_take = lines_to_take(command, states); return take_next_line(call);
  }
}

void Checkout::take_next_line(const SharedCall& call) {
  if (call->to_take.empty()) return commit(call);
  const Line& line = *call->to_take.back();
  context_.cells.flush(line.sku);
  const bool is_first = call->taken.empty();  // so this is still the caller's thread
  CallTimes times = cache_share(call->times);
  if (!is_first) times.made = Clock::now();
  const auto take = [&](auto done) {
    context_.cache->submit(line.sku, {Op::take, line.quantity}, times, std::move(done));
  };
  // One worker answers a whole sold-out crowd, so a caller that waits anyway takes the next step
  // on its own thread.
  if (is_first && call->caller_waits) return on_take(call, wait_for<TakeResult>(take));
  take([this, call](const TakeResult& result) { on_take(call, result); });
}

void Checkout::on_take(const SharedCall& call, const TakeResult& result) {
  const Line& line = *call->to_take.back();
  if (result.applied()) {
    // The cell has units, so whatever a probe has said about their being gone is out of date.
    context_.skus.update(line.sku, [](SkuState& state) { state.verified_at = {}; });
    call->taken.push_back(result.receipt());
    call->to_take.pop_back();
    return take_next_line(call);
  }
  put_back(*call);
  if (result.effect() == Effect::in_doubt) context_.cells.watch({&line, 1});

  // The cell alone proves nothing, because its units may be with orders that are about to fail. It
  // takes a recent probe that has refused for the same reason.
  const Deadline since = call->times.made - probe_lifetime;
  auto known = known_short(*call->command, line, context_.skus.get(line.sku), since);
  if (known && known->reason == result.reason()) return finish(*call, Answer(std::move(*known)));
  probe(call, &line, result.reason());
}

void Checkout::submit_probe(const SharedCommand& command, Deadline deadline, Callback done) {
  probes_.submit(probe_lane(context_.skus.get(command->lines)), {command, Clock::now()}, deadline,
                 std::move(done));
}

void Checkout::probe(const SharedCall& call, const Line* refused, Reason cell) {
  submit_probe(call->command, call->times.deadline, [=, this](Answer answer) {
    const bool needs_write = answer.applied() && !answer.decision;
    // The cell was wrong if it was missing, or if it refused an order that SQL can serve.
    if (refused != nullptr && (needs_write || (answer.decision && cell != Reason::insufficient))) {
      context_.cells.mend(refused->sku, cell);
    }
    // A cell that has not been asked may be too high.
    if (refused == nullptr && answer.reason() == Reason::insufficient)
      context_.cells.mend(answer.sku(), cell);
    if (needs_write) return commit(call);
    finish(*call, std::move(answer));
  });
}

void Checkout::commit(const SharedCall& call) {
  const Command& command = *call->command;
  Request request{call->command, call->times.made};
  for (const Receipt& line : call->taken) request.taken.push_back({line.sku(), line.quantity()});
  call->effect_if_dropped = Effect::in_doubt;
  commits_.submit(commit_lane(command, context_.skus.get(command.lines), call->times.made),
                  std::move(request), call->times.deadline,
                  [this, call](Answer answer) { on_commit(call, std::move(answer)); });
}

void Checkout::on_commit(const SharedCall& call, Answer answer) {
  const Command& command = *call->command;
  const bool in_doubt = answer.effect() == Effect::in_doubt;
  if (in_doubt) context_.cells.watch(command.lines);
  if (in_doubt || (answer.applied() && answer.decision->writes)) call->taken.clear();
  put_back(*call);
  if (answer.reason() == Reason::not_seeded) context_.cells.lower(answer.sku());
  if (answer.reason() != Reason::insufficient) return finish(*call, std::move(answer));
  context_.cells.lower(answer.sku());

  // A transaction does not look for overdue holds, so only a probe can say "sold out".
  call->effect_if_dropped = Effect::not_applied;
  if (command.places_order()) {
    auto known = known_refusal(command, context_.skus.get(command.lines), call->times.made);
    return known ? finish(*call, Answer(std::move(*known))) : probe(call);
  }
  // Any other command is committed again if the units that it lacked turn up.
  const Command wanted{.action = Action::await_stock,
                       .lines = {{answer.sku(), answer.decision->needed}}};
  submit_probe(std::make_shared<Command>(wanted), call->times.deadline,
               [this, call, refusal = std::move(answer)](const Answer& probed) {
                 if (probed.applied()) return commit(call);
                 finish(*call, Answer(probed.decision ? refusal : probed));
               });
}

void Checkout::put_back(Call& call) {
  for (const Receipt& receipt : std::exchange(call.taken, {})) {
    context_.cells.write(receipt.sku(), Receipts::undo(receipt));
  }
}

void Checkout::finish(Call& call, Answer&& answer) {
  if (answer.replay()) ++replays_;
  intake_.answered(answer, Clock::now() - call.times.made);
  const Callback done = std::exchange(call.done, nullptr);
  // The destructor does not join a caller's thread, so from here on that must not touch `this`.
  if (call.caller_waits) return done(std::move(answer));
  deliver(done, std::move(answer), options_.log);
}

void Checkout::expire(const std::string& order_id, Deadline deadline, Callback done) {
  const auto command = std::make_shared<Command>(Command{Action::expire, order_id});
  commits_.submit(Lane{Lane::Kind::expiry}, {command}, deadline, std::move(done));
}

void Checkout::peek(const std::string& sku, Deadline deadline,
                    const std::function<void(StockResult)>& done) {
  if (context_.cache == nullptr) return on_peek(sku, StockResult(), deadline, done);
  context_.cells.flush(sku);
  context_.cache->submit(sku, {Op::peek}, cache_share(deadline),
                         [=, this](const TakeResult& cell) { on_peek(sku, cell, deadline, done); });
}

/// An empty cell proves nothing. One that has units can have missed or be about to get a sale's
/// deduction, so it is not believed if it has more than this process last saw in SQL.
void Checkout::on_peek(const std::string& sku, const StockResult& cell, Deadline deadline,
                       const std::function<void(StockResult)>& done) {
  const Command peek{.action = Action::peek, .lines = {{sku, 1}}};
  const SkuState known = context_.skus.get(sku);
  const Deadline now = Clock::now();
  const bool has_units = cell.available() > 0;
  const Reason said = cell.applied() && !has_units ? Reason::insufficient : cell.reason();
  if (has_units) {
    context_.maintenance.check(sku, now);
    if (known.row != SkuState::Row::present || cell.available() <= known.available)
      return done(cell);
    if (now < known.compared_at + Cells::longest_delay) {
      return done(stock_in({.available = known.available}));
    }
    deadline = cache_share(deadline).deadline;  // the cell's figure will do if SQL hangs
  }
  const auto refusal = known_short(peek, peek.lines.front(), known, now - probe_lifetime);
  if (refusal && refusal->reason == said) return done(stock_in(*refusal));

  submit_probe(std::make_shared<Command>(peek), deadline, [=, this](const Answer& probed) {
    if (!probed.decision) return done(has_units ? cell : StockResult(probed));
    const StockResult in_sql = stock_in(*probed.decision);
    if (has_units) context_.skus.update(sku, [&](SkuState& state) { state.compared_at = now; });
    if (in_sql.available() != cell.available()) context_.cells.mend(sku, said);
    done(in_sql);
  });
}

Outcome Checkout::ping(Deadline deadline) {
  const auto nothing = std::make_shared<Command>(Command{Action::peek});
  for (Stage* stage : {&probes_, &commits_}) {
    const auto answer =
        wait_for<Answer>([&](auto done) { stage->submit(Lane(), {nothing}, deadline, done); });
    if (!answer.applied()) return refused(answer.reason(), answer.detail());
  }
  return applied();
}

InventoryStats Checkout::stats() const {
  InventoryStats stats;
  stats.calls = intake_.stats();
  stats.replays = replays_;
  if (context_.cache != nullptr) stats.cache = context_.cache->stats();
  stats.probes = probes_.stats();
  stats.commits = commits_.stats();
  stats.sql_statements = context_.ledger.database().statements();
  stats.cells_loaded = context_.cells.cells_loaded();
  stats.holds_expired = context_.holds_expired;
  stats.optimistic_commits = context_.optimistic_commits;
  stats.lock_timeouts = context_.lock_timeouts;
  return stats;
}

}  // namespace stockcas::detail
