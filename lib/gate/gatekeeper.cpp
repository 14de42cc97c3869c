#include "gate/gatekeeper.hpp"

#include <algorithm>
#include <limits>
#include <thread>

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

CartItem::State state_after_take(const CartItem& item, Reason reason) {
  switch (reason) {
    case Reason::none: return CartItem::taken;
    case Reason::insufficient: return CartItem::empty;
    case Reason::not_seeded:
    case Reason::corrupt: return item.loaded ? CartItem::uncached : CartItem::missing;
    case Reason::unavailable: return CartItem::uncached;
    // A call that waits is bound to run short of time, which says nothing against the cache.
    default: return item.state == CartItem::empty ? CartItem::empty : CartItem::uncached;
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
  Call(Gatekeeper& gate, CallTimes times) : gate(gate), times(times) { ++gate.live_calls_; }
  ~Call() {
    if (done) {  // a step threw, which only a lack of memory can cause
      Admission failure(out_of_memory());
      gate.count(failure, *this);
      call_guarded(done, std::move(failure), gate.cache_.options().log);
    }
    --gate.live_calls_;
  }

  [[nodiscard]] bool has(CartItem::State state) const {
    return std::ranges::find(items, state, &CartItem::state) != items.end();
  }

  Gatekeeper& gate;
  const CallTimes times;
  std::vector<CartItem> items;
  std::string order_id;
  std::atomic<std::size_t> takes_out{0};
  bool waited = false;
  std::function<void(Admission)> done;
  Recipient recipient = Recipient::library;
};

struct Gatekeeper::Beat final : Metronome::Worker {
  void serve(Metronome::Calls& calls) override {
    for (std::size_t i = 0; i < calls.size(); ++i) calls.answer(i, applied());
    calls.postpone(waiting_retry);
  }
};

Gatekeeper::Gatekeeper(GateOptions options)
    : cache_(std::move(options.cache)),
      healer_(cache_, options.patience, cache_.options().log),
      source_(std::move(options.source), cache_.options().timeout, cache_.options().log),
      metronome_({.max_pending = std::numeric_limits<std::size_t>::max()},
                 [] { return std::make_unique<Beat>(); }),
      intake_(cache_.options().max_pending) {}

void Gatekeeper::admit(std::vector<Line> cart, std::string_view order_id,
                       const CallOptions& options, std::function<void(Admission)> done,
                       Recipient recipient) {
  keep_healing();
  const auto call = std::make_shared<Call>(*this, times(options));
  call->order_id = order_id;
  call->items.reserve(cart.size());
  for (Line& line : cart) {
    healer_.check(line.sku, selling_check, call->times.made);
    // A crowd that is known to be too late does not even reach the cache.
    const bool gone = source_.rules_out(line, call->times.made - freshness);
    call->items.push_back({std::move(line), gone ? CartItem::empty : CartItem::wanted});
  }

  std::unique_lock lock = lock_briefly(mutex_);
  const std::optional<Reason> full = intake_.admit();
  lock.unlock();
  call->done = std::move(done);
  call->recipient = recipient;
  try {
    if (full) return hand_over(call, Admission(refused(*full)));
    call->has(CartItem::empty) ? consult(call) : take(call);
  } catch (const std::bad_alloc&) {
    // The call's destructor answers it.
  }
}

/// Takes all the lines at once. A call that has waited first tries only those it waited for.
void Gatekeeper::take(const CallPtr& call) {
  const CartItem::State next = call->has(CartItem::empty) ? CartItem::empty : CartItem::wanted;
  const Deadline now = Clock::now();
  call->takes_out = 1;  // this loop's own, so that the call cannot move on beneath it
  for (CartItem& item : call->items) {
    if (item.state != next) continue;
    ++call->takes_out;
    cache_.submit(item.line.sku, {Op::take, item.line.quantity},
                  {now, halfway(now, call->times.deadline)},
                  [call, &item](const TakeResult& result) {
                    item.state = state_after_take(item, result.reason());
                    item.generation = Receipts::generation(result);
                    if (--call->takes_out == 0) call->gate.after_takes(call);
                  });
  }
  if (--call->takes_out == 0) after_takes(call);
}

void Gatekeeper::after_takes(const CallPtr& call) {
  if (call->has(CartItem::empty)) {
    put_back(call->items);  // two carts must never wait for each other's units
    return consult(call);
  }
  if (call->has(CartItem::wanted)) return take(call);
  if (call->has(CartItem::missing) || call->has(CartItem::uncached)) return consult(call);
  answer(call, Admission(applied()));
}

/// Asks the source about the lines that the cache did not admit.
void Gatekeeper::consult(const CallPtr& call) {
  const Deadline now = Clock::now();
  if (now >= call->times.deadline && !call->waited) {
    return answer(call, Admission(refused(Reason::timed_out)));
  }
  // A cell is loaded only from a new figure, because it goes on from there for everybody.
  Deadline since = call->times.made;
  if (!call->has(CartItem::missing)) since -= freshness;
  if (call->waited) since = std::max(since, now - waiting_freshness);

  Question question{{}, since, call->order_id};
  std::vector<CartItem*> items;
  for (CartItem& item : call->items) {
    if (item.state == CartItem::wanted || item.state == CartItem::taken) continue;
    question.lines.push_back(item.line);
    items.push_back(&item);
  }
  source_.ask(std::move(question), call->times.deadline,
              [call, items = std::move(items)](const Reading& reading) {
                call->gate.after_reading(call, items, reading);
              });
}

void Gatekeeper::after_reading(const CallPtr& call, std::span<CartItem* const> items,
                               const Reading& reading) {
  if (!reading.applied()) return give_up(call, reading);
  if (reading.order_exists) {
    Admission replay(applied());
    replay.replay_ = true;
    return answer(call, std::move(replay));
  }
  for (std::size_t i = 0; i < items.size(); ++i) {
    const std::optional<Quantity> stock = reading.stock[i];
    if (covers(stock, items[i]->line)) continue;
    Admission refusal(refused(stock ? Reason::insufficient : Reason::not_seeded), stock);
    refusal.sku_ = items[i]->line.sku;
    return answer(call, std::move(refusal));
  }

  // The source has enough of everything.
  for (std::size_t i = 0; i < items.size(); ++i) {
    CartItem& item = *items[i];
    if (item.state == CartItem::empty) healer_.watch(item.line.sku);  // the units may have leaked
    if (item.state != CartItem::missing) continue;
    healer_.load(item.line.sku, reading.stock[i].value_or(0));
    item.state = CartItem::wanted;
    item.loaded = true;
  }
  if (call->has(CartItem::empty)) return wait(call);
  if (call->has(CartItem::wanted)) return take(call);
  answer(call, Admission(applied()));
}

/// Other buyers have the units. They will buy them or put them back, or else the healer will.
void Gatekeeper::wait(const CallPtr& call) {
  call->waited = true;
  metronome_.submit(0, {}, call->times.deadline, [call](const Outcome& beat) {
    if (beat.applied()) return call->gate.take(call);
    call->gate.give_up(call, beat);
  });
}

/// Answers a call for which the source could not be read, or that cannot wait any longer.
void Gatekeeper::give_up(const CallPtr& call, const Outcome& cause) {
  const bool outlasted = call->waited && cause.reason() == Reason::timed_out;
  answer(call, Admission(outlasted ? refused(Reason::contended) : source_failure(cause)));
}

void Gatekeeper::answer(const CallPtr& call, Admission admission) {
  if (!admission.applied() || admission.replay()) {
    put_back(call->items);
    call->items.clear();
  }
  count(admission, *call);
  admission.items_ = std::move(call->items);
  if (!admission.items_.empty()) admission.gate_ = weak_from_this();
  hand_over(call, std::move(admission));
}

void Gatekeeper::count(const Admission& admission, const Call& call) {
  const Clock::duration latency = Clock::now() - call.times.made;
  const std::unique_lock lock = lock_briefly(mutex_);
  intake_.answered(admission, latency);
  replays_ += admission.replay();
  uncached_ += call.has(CartItem::uncached);
}

void Gatekeeper::hand_over(const CallPtr& call, Admission admission) {
  auto done = std::exchange(call->done, nullptr);
  if (call->recipient == Recipient::library) return done(std::move(admission));
  // A user's callback may be put off. It keeps the call alive, so that `stop` waits for it.
  const auto kept = std::make_shared<Admission>(std::move(admission));
  run_inline([call, kept, done = std::move(done)] {
    deliver([call, done](Admission answer) { done(std::move(answer)); }, std::move(*kept),
            call->gate.cache_.options().log);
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
                if (reading.applied()) healer_.compare(round, reading.stock);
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
  // The calls under way may still have units to put back, so the cache stays open for them.
  const Deadline cutoff = Clock::now() + shutdown_grace;
  while (live_calls_ > 0 && Clock::now() < cutoff) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  source_.stop();
  cache_.stop();
}

}  // namespace stockcas::detail
