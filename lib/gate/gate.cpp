// The cache may admit a cart, but only the source may refuse one. A call takes these steps:
//
//     start -> take ---- every line was taken -----------------------> admitted
//               ^  '---> consult the source -- it has too few -------> refused, or a replay
//               |            |  |  '---------- the cache has failed -> admitted
//               |<-- load <--'  |              the cell is missing
//               '--- wait <-----'              the units are with other buyers
//
// A take goes through Cache::submit to its SKU's lane in a Dispatcher, whose worker runs the loop
// in counter/cas_loop.cpp and then calls back. The source is read through a SourceReader. So the
// first step runs on the caller's thread, and each later one on the thread that brought its answer.
// Only a blocking caller takes the second step itself too.

#include <stockcas/gate.hpp>

#include <algorithm>
#include <mutex>
#include <thread>

#include "core/intake.hpp"
#include "core/require.hpp"
#include "counter/receipts.hpp"
#include "gate/healer.hpp"
#include "gate/source_reader.hpp"

namespace stockcas {
namespace detail {

/// A refusal rests on a read of the source from at most this long before the call.
constexpr std::chrono::milliseconds freshness{250};
/// How often a call that waits for other buyers reads the source.
constexpr std::chrono::milliseconds waiting_freshness{100};
/// How often a cell that nobody doubts is compared with the source.
constexpr std::chrono::milliseconds selling_check{500};
constexpr std::chrono::seconds listing_check{10};

/// The cache gets half of the time that is left, so that the source can stand in if it hangs.
static Deadline halfway(Deadline now, Deadline deadline) { return now + (deadline - now) / 2; }

/// Why the source could not be read, as a caller is told.
static Outcome source_failure(const Outcome& cause) {
  if (cause.reason() != Reason::timed_out) return cause;
  return refused(Reason::unavailable, "the source did not answer in time");
}

/// An order's figure is 1 if it exists, and otherwise 0.
static std::function<Figures(SourceReader::Keys)> order_figures(const Source& source) {
  return [&source](SourceReader::Keys ids) {
    const std::vector<bool> exist = source.orders(ids);
    return Figures(exist.begin(), exist.end());
  };
}

/// One line of a cart, and what the cache has said about it.
struct CartItem : Line {
  enum State {
    wanted,    ///< The cache has yet to be asked.
    taken,     ///< We hold the units.
    empty,     ///< The cell has too few.
    missing,   ///< There is no cell.
    uncached,  ///< The cache has failed, so the source's word will do.
  };

  /// Only the source can say whether this line may be sold.
  [[nodiscard]] bool in_question() const { return state != wanted && state != taken; }

  [[nodiscard]] State after_take(Reason reason, bool cache_answers) const {
    switch (reason) {
      case Reason::none: return taken;
      case Reason::insufficient:
      case Reason::overloaded: return empty;
      case Reason::not_seeded:
      case Reason::corrupt: return loaded ? uncached : missing;
      case Reason::misconfigured:
      case Reason::unavailable: return uncached;
      // A call that waits is bound to run short of time, which says nothing against the cache. Nor
      // does a backlog, and to admit on the source's word then would let the whole crowd through.
      default: return state == empty || cache_answers ? empty : uncached;
    }
  }

  State state = wanted;
  bool loaded = false;           ///< We have already tried to create the cell.
  std::uint64_t generation = 0;  ///< Of the cell that the units were taken from.
};

/// The inside of a Gate. Its calls share it, and its admissions know it by a weak pointer.
struct GateImpl {
  /// If the write fails, the healer makes up for it once the SKU is next sold or read.
  void send(const std::string& sku, const CellRequest& request) {
    cache.submit(sku, request, cache.times(), [](const TakeResult&) {});
  }

  /// The shop's transaction has found too few for this item. That is no news for a cell that has
  /// been corrected or replaced since the take, so each write names the take's generation.
  void correct(CartItem& item) {
    // That much is known at once. The exact figure follows, and turns the next buyers away here.
    if (std::exchange(item.state, CartItem::wanted) == CartItem::taken) {
      if (item.quantity > 1) send(item.sku, {Op::put_back, item.quantity - 1, item.generation});
      send(item.sku, {Op::lower_to, item.quantity - 1, item.generation});
    }
    healer.watch(item.sku);
    stock.ask({{item.sku}, Clock::now()}, cache.times().deadline, [this, item](const Reading& sql) {
      if (!sql.applied()) return;
      send(item.sku, {Op::lower_to, sql.figures[0].value_or(0), item.generation});
    });
  }

  /// The gate's clock: a question with no keys, which is asked again on each of the reader's beats.
  /// That keeps the beat going for the calls that wait, and every few beats it starts a round of
  /// healing.
  void keep_healing() {
    if (healing || healing.exchange(true)) return;
    stock.ask({.on_the_beat = true}, Clock::now() + limits::timeout, [this](const Reading& beat) {
      healing = false;
      if (!beat.applied()) return;  // with no thread to be had, the next call tries again
      keep_healing();
      if (Clock::now() < next_round) return;
      const Healer::Round round = healer.next_round();
      next_round = round.began + Healer::interval;
      stock.ask({round.skus, round.began}, cache.times().deadline,
                [this, round](const Reading& sql) {
                  sql.applied() ? healer.compare(round, sql.figures) : healer.forget_unread();
                });
    });
  }

  Reading ask_now(SourceReader& reader, const Question& question, Deadline deadline) {
    keep_healing();
    return wait_for<Reading>([&](auto done) { reader.ask(question, deadline, done); });
  }

  const GateOptions options;
  Cache cache{options.cache};
  Healer healer{cache, options.patience, options.cache.log, 10 * options.patience};
  std::mutex turn{};  // the source's functions have a thread each, but may share a connection
  SourceReader stock{"the source of stock", options.source.stock, turn, options.cache};
  SourceReader orders{"the source of orders", order_figures(options.source), turn, options.cache};
  std::atomic<bool> healing{false};
  Deadline next_round{};                        // the beat's own
  std::atomic<std::uint64_t> cache_answers{0};  // to takes; it rises while the cache is alive
  std::atomic<std::uint64_t> replays{0}, uncached{0};
  Intake intake{options.cache.max_pending};
  ForkGuard fork{};
  std::shared_ptr<GateImpl> self{};  // the Gate's share
};

/// What a call, and then its admission, has taken. That goes back when the cart is destroyed.
struct Cart {
  // With no memory for that, the healer finds the units, as it does those of a killed process.
  ~Cart() { try_to_allocate(std::bind_front(&Cart::put_back, this)); }

  /// Null once it is gone, and in a forked child, where the units are still the parent's.
  [[nodiscard]] std::shared_ptr<GateImpl> own_gate() const {
    const std::shared_ptr<GateImpl> alive = gate.lock();
    return alive && !alive->fork.inherited() ? alive : nullptr;
  }

  void put_back() {
    for (CartItem& item : items) {
      if (item.state != CartItem::taken) continue;
      item.state = CartItem::wanted;
      if (auto to = own_gate()) to->send(item.sku, {Op::put_back, item.quantity, item.generation});
    }
  }

  std::weak_ptr<GateImpl> gate;
  std::vector<CartItem> items;
};

/// One call of `admit`. It is in one step at a time, so it needs no lock. Each step ends by
/// starting another, or by answering, and the call may then be gone.
class AdmitCall {
 public:
  AdmitCall(GateImpl& gate, std::vector<Line> cart, std::string_view id, const CallOptions& call)
      : gate_(gate.self), times_(gate.cache.times(call)), order_id_(id) {
    if (!id.empty()) require_id("order id", id);
    cart_->gate = gate_;
    for (Line& line : merged(std::move(cart))) {
      gate.healer.check(line.sku, selling_check, times_.made);
      // A crowd that is known to be too late does not even reach the cache.
      const auto known = gate.stock.recent({&line.sku, 1}, times_.made - freshness);
      const bool gone = known && known->front() < line.quantity;
      cart_->items.push_back({std::move(line), gone ? CartItem::empty : CartItem::wanted});
    }
    gate.keep_healing();
  }

  void start(std::function<void(Admission)> done) {
    if (const auto refusal = gate_->intake.admit()) return done(Admission(refused(*refusal)));
    done_ = std::move(done);
    has(CartItem::empty) ? after_takes() : take();
  }

  /// The same, blocking. One worker answers a whole crowd's takes, so the caller, who waits anyway,
  /// goes on from them on its own thread.
  Admission run() {
    require_may_block();
    if (const auto refusal = gate_->intake.admit()) return Admission(refused(*refusal));
    if (!has(CartItem::empty)) {
      Signal taken;
      caller_ = &taken;
      take();
      taken.wait();
    }
    if (std::ranges::none_of(cart_->items, &CartItem::in_question))
      return conclude(Admission(applied()));
    return wait_for<Admission>([this](auto done) {
      done_ = done;
      after_takes();
    });
  }

 private:
  /// Takes all the lines at once. A call that has waited first tries only those it waited for.
  void take() {
    const CartItem::State next = has(CartItem::empty) ? CartItem::empty : CartItem::wanted;
    const Deadline now = Clock::now();
    answers_before_ = gate_->cache_answers;
    takes_out_ = 1;  // this loop's own, so that the call cannot move on beneath it
    for (CartItem& item : cart_->items) {
      if (item.state != next) continue;
      ++takes_out_;
      const auto note = [this, &item](const TakeResult& result) {
        if (!result.retryable()) ++gate_->cache_answers;
        item.state = item.after_take(result.reason(), gate_->cache_answers != answers_before_);
        item.generation = Receipts::generation(result);
        take_ended();
      };
      gate_->cache.submit(item.sku, {Op::take, item.quantity}, {now, halfway(now, times_.deadline)},
                          note);
    }
    take_ended();
  }

  void take_ended() {
    if (--takes_out_ > 0) return;
    caller_ != nullptr ? std::exchange(caller_, nullptr)->raise() : after_takes();
  }

  void after_takes() {
    if (has(CartItem::empty)) {
      cart_->put_back();  // two carts must never wait for each other's units
    } else if (has(CartItem::wanted)) {
      return take();
    } else if (!has(CartItem::missing) && !has(CartItem::uncached)) {
      return answer(Admission(applied()));
    }
    guard([this] { consult(); });
  }

  /// Asks the source about the lines that the cache did not admit. A call that waits does so here.
  void consult() {
    const Deadline now = Clock::now();
    if (now >= times_.deadline && !waited_) return answer(Admission(refused(Reason::timed_out)));
    // A cell is loaded only from a new figure, because it goes on from there for everybody.
    Deadline since = has(CartItem::missing) ? times_.made : times_.made - freshness;
    if (waited_) since = std::max(since, now - waiting_freshness);

    Question question{.since = since, .on_the_beat = waited_};
    for (const CartItem& item : cart_->items) {
      if (item.in_question()) question.keys.push_back(item.sku);
    }
    gate_->stock.ask(std::move(question), times_.deadline, [this](const Reading& sql) {
      guard([&] { sql.applied() ? after_reading(sql.figures) : give_up(sql); });
    });
  }

  void after_reading(const Figures& figures) {
    auto figure = figures.begin();
    for (CartItem& item : cart_->items) {
      if (!item.in_question()) continue;
      const std::optional<Quantity> stock = *figure++;
      if (stock < item.quantity) return refuse(item, stock);
      if (item.state == CartItem::empty) gate_->healer.watch(item.sku);  // units may have leaked
      if (item.state == CartItem::missing) {
        gate_->healer.load(item.sku, stock.value_or(0));
        item.state = CartItem::wanted;
        item.loaded = true;
      }
    }
    // Other buyers have the units. They will buy them or put them back, or else the healer will.
    waited_ |= has(CartItem::empty);
    has(CartItem::empty) || has(CartItem::wanted) ? take() : answer(Admission(applied()));
  }

  /// Refuses the cart, unless its order exists. An order that took the last unit has committed by
  /// the time the stock shows it, so a look-up that follows the read of the stock cannot miss it.
  void refuse(CartItem& item, std::optional<Quantity> stock) {
    const auto refusal = [this, &item, stock] {
      Admission admission(refused(stock ? Reason::insufficient : Reason::not_seeded), stock);
      admission.sku_ = std::move(item.sku);
      answer(std::move(admission));
    };
    if (order_id_.empty() || !gate_->options.source.orders) return refusal();
    gate_->orders.ask({{order_id_}, Clock::now()}, times_.deadline, [=, this](const Reading& sql) {
      if (!sql.applied()) return guard([&] { give_up(sql); });
      if (sql.figures[0] == 0) return refusal();
      Admission replay(applied());
      replay.replay_ = true;
      answer(std::move(replay));
    });
  }

  /// The source could not be read, or the call cannot wait any longer.
  void give_up(const Outcome& cause) {
    const bool outlasted = waited_ && cause.reason() == Reason::timed_out;
    answer(Admission(outlasted ? refused(Reason::contended) : source_failure(cause)));
  }

  void answer(Admission admission) {
    std::exchange(done_, nullptr)(conclude(std::move(admission)));
  }

  /// Gives the units to the admission, or else puts them back.
  Admission conclude(Admission admission) {
    if (admission.applied() && !admission.replay()) {
      if (has(CartItem::uncached)) ++gate_->uncached;
      admission.cart_ = cart_;
    }
    cart_.reset();
    if (admission.replay()) ++gate_->replays;
    gate_->intake.answered(admission, Clock::now() - times_.made);
    return admission;
  }

  /// A step can throw only for lack of memory, and only before it has started the next.
  void guard(const std::function<void()>& step) {
    if (!try_to_allocate(std::cref(step))) answer(Admission(out_of_memory()));
  }

  [[nodiscard]] bool has(CartItem::State state) const {
    return std::ranges::count(cart_->items, state, &CartItem::state) > 0;
  }

  const std::shared_ptr<GateImpl> gate_;
  const CallTimes times_;
  const std::string order_id_;
  std::shared_ptr<Cart> cart_ = std::make_shared<Cart>();
  std::function<void(Admission)> done_;
  Signal* caller_ = nullptr;  // while it waits for the first takes
  std::atomic<std::size_t> takes_out_{0};
  std::uint64_t answers_before_ = 0;  // the gate's `cache_answers`, when the takes were sent
  bool waited_ = false;
};

}  // namespace detail

using namespace detail;

static void close_gate(GateImpl* gate) {
  if (gate->fork.inherited()) return;
  outside_callbacks([gate] {
    gate->intake.close();
    // Each call under way has a share. It may have units to put back, so the cache stops last.
    const Deadline cutoff = Clock::now() + shutdown_grace;
    while (gate->self.use_count() > 1 && Clock::now() < cutoff) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    gate->stock.stop();
    gate->orders.stop();
    gate->cache.stop();
    const std::shared_ptr<GateImpl> share = std::move(gate->self);
  });
}

Gate::Gate(GateOptions options) : impl_(nullptr, close_gate) {
  if (options.source.failure) std::rethrow_exception(options.source.failure);
  require_option(options.source.stock != nullptr, "the gate's source has no `stock`");
  require_timeout("patience", options.patience);
  const std::shared_ptr<GateImpl> gate(new GateImpl{std::move(options)});
  gate->self = gate;
  impl_.reset(gate.get());
}

Admission Gate::admit(std::vector<Line> cart, std::string_view order_id, CallOptions options) {
  return AdmitCall(usable(impl_), std::move(cart), order_id, options).run();
}

void Gate::async_admit(std::vector<Line> cart, std::string_view order_id, CallOptions options,
                       std::function<void(Admission)> done) {
  require_callback(done);
  const auto call = std::make_shared<AdmitCall>(usable(impl_), std::move(cart), order_id, options);
  // The callback may be put off behind other work. It keeps the call, so that closing waits for it.
  auto user = [call, done = std::move(done)](Admission admission) { done(std::move(admission)); };
  call->start([user = std::move(user), &sink = impl_->options.cache.log](Admission admission) {
    deliver_inline(user, std::move(admission), sink);
  });
}

void Admission::sold() {
  if (const auto cart = std::move(cart_)) cart->items.clear();
}

void Admission::sold_out(std::string_view sku) {
  if (!cart_) return;
  const auto item = std::ranges::find(cart_->items, sku, &CartItem::sku);
  if (item == cart_->items.end()) {
    throw std::invalid_argument("the cart has no line for " + in_quotes(sku));
  }
  if (const auto gate = cart_->own_gate()) gate->correct(*item);
  cart_.reset();
}

std::vector<StockResult> Gate::peek_many(const std::vector<std::string>& skus, CallOptions call) {
  for (const std::string& sku : skus) require_id("SKU", sku);
  GateImpl& gate = usable(impl_);
  const auto [now, deadline] = gate.cache.times(call);
  std::vector<StockResult> cells = gate.cache.run(BulkOp::peek, skus, halfway(now, deadline));

  std::vector<std::string> uncached;
  for (std::size_t i = 0; i < skus.size(); ++i) {
    const bool cached = cells[i].applied();
    gate.healer.check(skus[i], cached ? listing_check : selling_check, now);  // it loads cells too
    if (!cached) uncached.push_back(skus[i]);
  }
  const Reading reading = gate.ask_now(gate.stock, {uncached, now - freshness}, deadline);
  std::size_t next = 0;
  for (StockResult& cell : cells) {
    if (cell.applied()) continue;
    const auto stock = reading.applied() ? reading.figures[next++] : std::nullopt;
    const bool unknown = reading.applied() && !stock;
    cell = StockResult(unknown ? refused(Reason::not_seeded) : source_failure(reading), stock);
  }
  return cells;
}

StockResult Gate::refresh(std::string_view sku, CallOptions options) {
  require_id("SKU", sku);
  GateImpl& gate = usable(impl_);
  const CallTimes call = gate.cache.times(options);
  const auto run = [&](const CellRequest& request) {
    return wait_for<TakeResult>([&](auto done) { gate.cache.submit(sku, request, call, done); });
  };
  // The healer finishes the job if we cannot, and takes off the sales under way.
  gate.healer.watch(std::string(sku));
  const Reading reading = gate.ask_now(gate.stock, {{std::string(sku)}, call.made}, call.deadline);
  if (!reading.applied()) return StockResult(source_failure(reading));

  const std::optional<Quantity> stock = reading.figures[0];
  TakeResult cell = run({stock ? Op::load : Op::lower_to, stock.value_or(0)});
  if (!stock) return StockResult(refused(Reason::not_seeded));
  while (cell.available() && !cell.applied()) {  // a cell was there, or another has replaced it
    cell = run({Op::renew, *stock - cell.available().value_or(0), Receipts::generation(cell)});
  }
  return cell;
}

Outcome Gate::ping(CallOptions options) {
  GateImpl& gate = usable(impl_);
  const CallTimes call = gate.cache.times(options);
  if (Outcome cache = gate.cache.ping(call.deadline); !cache.applied()) return cache;
  const Reading stock = gate.ask_now(gate.stock, {{"0"}, call.made}, call.deadline);
  if (!stock.applied() || !gate.options.source.orders) return source_failure(stock);
  return source_failure(gate.ask_now(gate.orders, {{"0"}, call.made}, call.deadline));
}

GateStats Gate::stats() const {
  GateImpl& gate = readable(impl_);
  return {.calls = gate.intake.stats(),
          .cache = gate.cache.stats(),
          .replays = gate.replays,
          .uncached = gate.uncached,
          .stock_reads = gate.stock.reads,
          .order_reads = gate.orders.reads,
          .failed_reads = gate.stock.failed_reads + gate.orders.failed_reads,
          .cells_loaded = gate.healer.cells_loaded(),
          .cells_corrected = gate.healer.cells_corrected()};
}

}  // namespace stockcas
