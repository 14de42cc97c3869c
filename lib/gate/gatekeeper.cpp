#include "gate/gatekeeper.hpp"

#include <algorithm>
#include <limits>
#include <thread>

#include "core/require.hpp"
#include "counter/receipts.hpp"

namespace stockcas::detail {
namespace {

/// A refusal rests on a read of the source from at most this long before the call.
constexpr std::chrono::milliseconds freshness{250};
/// How often a call that waits for other buyers tries the cell again, and reads the source.
constexpr std::chrono::milliseconds waiting_retry{20};
constexpr std::chrono::milliseconds waiting_freshness{100};
/// How often a cell that nobody doubts is compared with the source.
constexpr std::chrono::milliseconds selling_check{500};
constexpr std::chrono::seconds listing_check{10};

/// The cache gets half of the time that is left, so that the source can stand in if it hangs.
Deadline halfway(Deadline now, Deadline deadline) { return now + (deadline - now) / 2; }

CartItem::State state_after_take(const CartItem& item, Reason reason, bool cache_answers) {
  switch (reason) {
    case Reason::none: return CartItem::taken;
    case Reason::insufficient: return CartItem::empty;
    case Reason::not_seeded:
    case Reason::corrupt: return item.loaded ? CartItem::uncached : CartItem::missing;
    case Reason::unavailable: return CartItem::uncached;
    // A call that waits is bound to run short of time, which says nothing against the cache. Nor
    // does a backlog, and to admit on the source's word then would let the whole crowd through.
    default:
      return item.state == CartItem::empty || cache_answers ? CartItem::empty : CartItem::uncached;
  }
}

/// Why the source could not be read, as a caller is told.
Outcome source_failure(const Outcome& cause) {
  if (cause.reason() != Reason::timed_out) return refused(cause.reason(), cause.detail());
  return refused(Reason::unavailable, "the source did not answer in time");
}

}  // namespace

/// One call of `admit`. It is in one step at a time, so it needs no lock.
struct Gatekeeper::Call {
  [[nodiscard]] bool has(CartItem::State state) const {
    return std::ranges::find(items, state, &CartItem::state) != items.end();
  }

  /// Ends the call, which may be gone by the time this returns.
  void answer(Admission admission) { std::exchange(done, nullptr)(std::move(admission)); }

  /// The source could not be read, or the call cannot wait any longer.
  void give_up(const Outcome& cause) {
    const bool outlasted = waited && cause.reason() == Reason::timed_out;
    answer(Admission(outlasted ? refused(Reason::contended) : source_failure(cause)));
  }

  /// A step can throw only for lack of memory, and only before it has started the next.
  template <class Step>
  void guard(Step step) {
    if (!try_to_allocate(step)) answer(Admission(out_of_memory()));
  }

  const std::shared_ptr<Gatekeeper> gate;
  const CallTimes times;
  const std::string order_id;
  std::vector<CartItem> items{};
  std::atomic<std::size_t> takes_out{0};
  bool waited = false;
  std::uint64_t answers_before = 0;  // the gate's `cache_answers_`, when the takes were sent
  std::function<void(Admission)> done{};
  std::function<void(Admission)> callback{};  // the user's, if the call is asynchronous
};

struct Gatekeeper::Beat final : Metronome::Worker {
  void serve(Metronome::Calls& calls) override {
    for (std::size_t i = 0; i < calls.size(); ++i) calls.answer(i, applied());
    // A great crowd of waiters tries less often, so that it does not swamp the cache.
    calls.postpone(waiting_retry + std::ssize(calls) * std::chrono::microseconds(10));
  }
};

Gatekeeper::Gatekeeper(GateOptions options)
    : cache_(std::move(options.cache)),
      healer_(cache_, options.patience, cache_.options().log, 10 * options.patience),
      source_(std::move(options.source), cache_.options().timeout, cache_.options().log),
      metronome_({.max_pending = std::numeric_limits<std::size_t>::max()},
                 [] { return std::make_unique<Beat>(); }),
      intake_(cache_.options().max_pending) {}

Admission Gatekeeper::admit(std::vector<Line> cart, std::string_view order_id,
                            const CallOptions& options) {
  require_may_block();
  Call call{shared_from_this(), times(options), std::string(order_id)};
  if (const auto refusal = enter(call, std::move(cart))) return Admission(refused(*refusal));
  return leave(call, wait_for<Admission>([&](auto done) { start(call, done); }));
}

void Gatekeeper::async_admit(std::vector<Line> cart, std::string_view order_id,
                             const CallOptions& options, std::function<void(Admission)> done) {
  const std::shared_ptr<Call> call(
      new Call{shared_from_this(), times(options), std::string(order_id)});
  call->callback = std::move(done);
  // The callback may be put off behind other work. It keeps the call, so that `stop` waits for it.
  const auto hand_over = [call](Admission admission) {
    run_inline([call, kept = std::make_shared<Admission>(std::move(admission))] {
      deliver([call](Admission answer) { call->callback(std::move(answer)); }, std::move(*kept),
              call->gate->cache_.options().log);
    });
  };
  const std::optional<Reason> refusal = enter(*call, std::move(cart));
  if (refusal) return hand_over(Admission(refused(*refusal)));
  start(*call, [call, hand_over](Admission admission) {
    hand_over(call->gate->leave(*call, std::move(admission)));
  });
}

std::optional<Reason> Gatekeeper::enter(Call& call, std::vector<Line> cart) {
  if (!call.order_id.empty()) require_id("order id", call.order_id);
  for (Line& line : merged(std::move(cart))) {
    healer_.check(line.sku, selling_check, call.times.made);
    // A crowd that is known to be too late does not even reach the cache.
    const bool gone = source_.rules_out(line, call.times.made - freshness);
    call.items.push_back({std::move(line), gone ? CartItem::empty : CartItem::wanted});
  }
  keep_healing();
  const std::unique_lock lock = lock_briefly(mutex_);
  return intake_.admit();
}

Admission Gatekeeper::leave(Call& call, Admission admission) {
  const bool holds_units = admission.applied() && !admission.replay();
  const bool uncached = holds_units && call.has(CartItem::uncached);
  if (holds_units) {
    admission.items_ = std::move(call.items);
    admission.gate_ = weak_from_this();
  } else {
    put_back(call.items);
  }
  const Clock::duration latency = Clock::now() - call.times.made;
  const std::unique_lock lock = lock_briefly(mutex_);
  intake_.answered(admission, latency);
  replays_ += admission.replay();
  uncached_ += uncached;
  return admission;
}

void Gatekeeper::start(Call& call, std::function<void(Admission)> done) {
  call.done = std::move(done);
  call.has(CartItem::empty) ? after_takes(call) : take(call);
}

/// Takes all the lines at once. A call that has waited first tries only those it waited for.
void Gatekeeper::take(Call& call) {
  const CartItem::State next = call.has(CartItem::empty) ? CartItem::empty : CartItem::wanted;
  const Deadline now = Clock::now();
  call.answers_before = cache_answers_;
  call.takes_out = 1;  // this loop's own, so that the call cannot move on beneath it
  for (CartItem& item : call.items) {
    if (item.state != next) continue;
    ++call.takes_out;
    cache_.submit(item.line.sku, {Op::take, item.line.quantity},
                  {now, halfway(now, call.times.deadline)},
                  [&call, &item](const TakeResult& result) {
                    auto& answers = call.gate->cache_answers_;
                    if (!result.retryable()) ++answers;
                    item.state = state_after_take(
                        item, result.reason(),
                        answers != call.answers_before || result.reason() == Reason::overloaded);
                    item.generation = Receipts::generation(result);
                    if (--call.takes_out == 0) call.gate->after_takes(call);
                  });
  }
  if (--call.takes_out == 0) after_takes(call);
}

void Gatekeeper::after_takes(Call& call) {
  if (call.has(CartItem::empty)) {
    put_back(call.items);  // two carts must never wait for each other's units
  } else if (call.has(CartItem::wanted)) {
    return take(call);
  } else if (!call.has(CartItem::missing) && !call.has(CartItem::uncached)) {
    return call.answer(Admission(applied()));
  }
  call.guard([&] { consult(call); });
}

/// Asks the source about the lines that the cache did not admit.
void Gatekeeper::consult(Call& call) {
  const Deadline now = Clock::now();
  if (now >= call.times.deadline && !call.waited) {
    return call.answer(Admission(refused(Reason::timed_out)));
  }
  // A cell is loaded only from a new figure, because it goes on from there for everybody.
  Deadline since = call.times.made;
  if (!call.has(CartItem::missing)) since -= freshness;
  if (call.waited) since = std::max(since, now - waiting_freshness);

  Question question{{}, since, call.order_id};
  for (const CartItem& item : call.items) {
    if (item.in_question()) question.lines.push_back(item.line);
  }
  source_.ask(std::move(question), call.times.deadline, [&call](const Reading& reading) {
    call.guard([&] { call.gate->after_reading(call, reading); });
  });
}

void Gatekeeper::after_reading(Call& call, const Reading& reading) {
  if (!reading.applied()) return call.give_up(reading);
  if (reading.order_exists) {
    Admission replay(applied());
    replay.replay_ = true;
    return call.answer(std::move(replay));
  }
  auto figure = reading.stock.begin();
  for (CartItem& item : call.items) {
    if (!item.in_question()) continue;
    const std::optional<Quantity> stock = *figure++;
    if (!covers(stock, item.line)) {
      Admission refusal(refused(stock ? Reason::insufficient : Reason::not_seeded), stock);
      refusal.sku_ = item.line.sku;
      return call.answer(std::move(refusal));
    }
    if (item.state == CartItem::empty) healer_.watch(item.line.sku);  // the units may have leaked
    if (item.state == CartItem::missing) {
      healer_.load(item.line.sku, stock.value_or(0));
      item.state = CartItem::wanted;
      item.loaded = true;
    }
  }
  if (call.has(CartItem::empty)) return wait(call);
  if (call.has(CartItem::wanted)) return take(call);
  call.answer(Admission(applied()));
}

/// Other buyers have the units. They will buy them or put them back, or else the healer will.
void Gatekeeper::wait(Call& call) {
  call.waited = true;
  metronome_.submit(0, {}, call.times.deadline, [&call](const Outcome& beat) {
    if (beat.applied()) return call.gate->take(call);
    call.give_up(beat);
  });
}

void Gatekeeper::put_back(std::span<CartItem> items) {
  for (CartItem& item : items) {
    if (item.state != CartItem::taken) continue;
    item.state = CartItem::wanted;
    send(item.line.sku, {Op::put_back, item.line.quantity, item.generation});
  }
}

void Gatekeeper::correct(CartItem& item) {
  // That much is known at once. The exact figure follows, and turns the next buyers away here.
  const std::string& sku = item.line.sku;
  const Quantity at_most = item.line.quantity - 1;
  if (std::exchange(item.state, CartItem::wanted) == CartItem::taken && at_most > 0) {
    send(sku, {Op::put_back, at_most, item.generation});
  }
  send(sku, {Op::lower_to, at_most});
  healer_.watch(sku);
  const CallTimes now = times();
  source_.ask({{item.line}, now.made}, now.deadline,
              [self = shared_from_this(), sku, at_most](const Reading& reading) {
                const Quantity stock = reading.applied() ? reading.stock[0].value_or(0) : at_most;
                if (stock < at_most) self->send(sku, {Op::lower_to, stock});
              });
}

void Gatekeeper::keep_healing() {
  if (healing_ || healing_.exchange(true)) return;
  metronome_.submit(0, {}, Clock::now() + limits::timeout, [this](const Outcome& beat) {
    healing_ = false;
    if (!beat.applied()) return;  // with no thread to be had, the next call tries again
    keep_healing();
    if (Clock::now() >= next_round_) heal();
  });
}

void Gatekeeper::heal() {
  Healer::Round round = healer_.next_round();
  next_round_ = round.began + Healer::interval;
  if (round.skus.empty()) return;
  Question question{{}, round.began};
  for (const std::string& sku : round.skus) question.lines.push_back({sku});
  source_.ask(std::move(question), times().deadline,
              [this, round = std::move(round)](const Reading& reading) {
                reading.applied() ? healer_.compare(round, reading.stock) : healer_.forget_unread();
              });
}

std::vector<StockResult> Gatekeeper::peek_many(const std::vector<std::string>& skus,
                                               const CallOptions& options) {
  const auto [now, deadline] = times(options);
  const std::vector<std::string_view> views(skus.begin(), skus.end());
  std::vector<StockResult> results = cache_.run(BulkOp::peek, views, {}, halfway(now, deadline));

  Question question{{}, now - freshness};
  for (std::size_t i = 0; i < skus.size(); ++i) {
    const bool cached = results[i].applied();
    healer_.check(skus[i], cached ? listing_check : selling_check, now);  // it loads missing cells
    if (!cached) question.lines.push_back({skus[i]});
  }
  const Reading reading = read_now(std::move(question), deadline);
  auto stock = reading.stock.begin();
  for (StockResult& result : results) {
    if (result.applied()) continue;
    if (!reading.applied()) {
      result = StockResult(source_failure(reading));
    } else {
      result = StockResult(*stock ? applied() : refused(Reason::not_seeded), *stock);
      ++stock;
    }
  }
  return results;
}

StockResult Gatekeeper::refresh(const std::string& sku, const CallOptions& options) {
  const CallTimes call = times(options);
  const auto run = [&](const CellRequest& request) {
    return wait_for<TakeResult>([&](auto done) { cache_.submit(sku, request, call, done); });
  };
  healer_.watch(sku);  // it finishes the job if we cannot, and takes off the sales under way
  const Reading reading = read_now({{{sku}}, call.made}, call.deadline);
  if (!reading.applied()) return StockResult(source_failure(reading));

  const std::optional<Quantity> stock = reading.stock[0];
  if (!stock) {
    (void)run({Op::lower_to, 0});
    return StockResult(refused(Reason::not_seeded));
  }
  TakeResult cell = run({Op::load, *stock});
  while (cell.available() && !cell.applied()) {  // a cell was there, or another has replaced it
    cell = run({Op::renew, *stock - cell.available().value_or(0), Receipts::generation(cell)});
  }
  return cell;
}

Outcome Gatekeeper::ping(const CallOptions& options) {
  const auto [now, deadline] = times(options);
  if (Outcome cache = cache_.ping(deadline); !cache.applied()) return cache;
  // No stock covers this line, so the order is looked up too.
  const Line line{"0", std::numeric_limits<Quantity>::max()};
  const Reading reading = read_now({{line}, now, "0"}, deadline);
  return reading.applied() ? applied() : source_failure(reading);
}

Reading Gatekeeper::read_now(Question question, Deadline deadline) {
  keep_healing();
  return wait_for<Reading>([&](auto done) { source_.ask(std::move(question), deadline, done); });
}

/// If the write fails, the healer makes up for it once the SKU is next sold or read.
void Gatekeeper::send(const std::string& sku, const CellRequest& request) {
  cache_.submit(sku, request, times(), [](const TakeResult&) {});
}

CallTimes Gatekeeper::times(const CallOptions& options) const {
  return {options, cache_.options().timeout};
}

GateStats Gatekeeper::stats() const {
  GateStats stats{.calls = {}, .cache = cache_.stats()};
  stats.cells_loaded = healer_.cells_loaded();
  stats.cells_corrected = healer_.cells_corrected();
  source_.add_stats(stats);
  const std::lock_guard lock(mutex_);
  stats.calls = intake_.stats();
  stats.replays = replays_;
  stats.uncached = uncached_;
  return stats;
}

void Gatekeeper::stop() {
  std::unique_lock lock(mutex_);
  intake_.close();
  lock.unlock();
  metronome_.stop();
  // Each call under way shares this object. It may have units to put back, so the cache stays open.
  const Deadline cutoff = Clock::now() + shutdown_grace;
  while (weak_from_this().use_count() > 1 && Clock::now() < cutoff) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  source_.stop();
  cache_.stop();
}

}  // namespace stockcas::detail
