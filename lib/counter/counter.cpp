#include <stockcas/counter.hpp>

#include <mutex>

#include "counter/take_ahead.hpp"

namespace stockcas {

using detail::BulkOp;
using detail::CellRequest;
using detail::Op;
using detail::Recipient;
using detail::require_id;
using detail::require_quantity;
using detail::usable;

std::shared_ptr<std::atomic<bool>> detail::SharedFlag::share() const {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (!flag_) flag_ = std::make_shared<std::atomic<bool>>();
  return flag_;
}

const Receipt& TakeResult::receipt() const {
  if (receipt_.quantity() == 0) throw std::logic_error("only an applied take has a receipt");
  return receipt_;
}

struct Counter::Impl {
  explicit Impl(CounterOptions options) : cache(std::move(options)) {
    detail::require_option(cache.options().take_ahead >= 0, "take_ahead must not be negative");
  }

  void submit(std::string_view sku, const CellRequest& request, const CallOptions& call,
              std::function<void(TakeResult)>&& done, Recipient recipient) {
    const detail::CallTimes times = cache.times(call);
    if (ahead && request.op == Op::take) {
      return ahead->take(sku, request.quantity, times, std::move(done), recipient);
    }
    if (ahead) ahead->give_back(sku);
    cache.submit(sku, request, times, std::move(done), recipient);
  }

  /// `least` is the smallest quantity that makes sense for the request.
  TakeResult run(std::string_view sku, const CellRequest& request, Quantity least,
                 const CallOptions& call) {
    require_quantity(sku, request.quantity, least);
    return detail::wait_for<TakeResult>(
        [&](auto done) { submit(sku, request, call, done, Recipient::library); });
  }

  void put_back(const Receipt& receipt, const CallOptions& call,
                std::function<void(StockResult)> done, Recipient recipient) {
    const CellRequest request = detail::Receipts::undo(receipt);
    const auto used = detail::Receipts::used(receipt);
    if (used->exchange(true)) {
      const Outcome again = detail::refused(Reason::stale_receipt, "it has been put back already");
      return cache.answer_now(TakeResult(again), std::move(done), recipient);
    }
    const auto finished = [used, done = std::move(done)](const TakeResult& result) {
      if (result.effect() == Effect::not_applied) *used = false;  // so it can be tried again
      done(result);
    };
    submit(receipt.sku(), request, call, finished, recipient);
  }

  detail::ForkGuard fork;
  detail::Cache cache;
  const std::unique_ptr<detail::TakeAhead> ahead = cache.options().take_ahead > 0
                                                       ? std::make_unique<detail::TakeAhead>(cache)
                                                       : nullptr;
};

detail::Cache& detail::cache_of(Counter& counter) { return usable(counter.impl_).cache; }

Counter::Counter(CounterOptions options) : impl_(new Impl(std::move(options)), detail::destroy) {}

TakeResult Counter::take(std::string_view sku, Quantity quantity, CallOptions call) {
  return usable(impl_).run(sku, {Op::take, quantity}, 1, call);
}

StockResult Counter::put_back(const Receipt& receipt, CallOptions call) {
  Impl& impl = usable(impl_);
  return detail::wait_for<StockResult>(
      [&](auto done) { impl.put_back(receipt, call, done, Recipient::library); });
}

void Counter::async_take(std::string_view sku, Quantity quantity, CallOptions call,
                         std::function<void(TakeResult)> done) {
  require_quantity(sku, quantity);
  detail::require_callback(done);
  usable(impl_).submit(sku, {Op::take, quantity}, call, std::move(done), Recipient::user);
}

void Counter::async_put_back(const Receipt& receipt, CallOptions call,
                             std::function<void(StockResult)> done) {
  detail::require_callback(done);
  usable(impl_).put_back(receipt, call, std::move(done), Recipient::user);
}

StockResult Counter::peek(std::string_view sku, CallOptions call) {
  return usable(impl_).run(sku, {Op::peek}, 0, call);
}

StockResult Counter::load(std::string_view sku, Quantity quantity, CallOptions call) {
  return usable(impl_).run(sku, {Op::load, quantity}, 0, call);
}

StockResult Counter::restock(std::string_view sku, Quantity quantity, CallOptions call) {
  return usable(impl_).run(sku, {Op::restock, quantity}, 1, call);
}

StockResult Counter::raise_to(std::string_view sku, Quantity quantity, CallOptions call) {
  return usable(impl_).run(sku, {Op::raise_to, quantity}, 0, call);
}

StockResult Counter::lower_to(std::string_view sku, Quantity quantity, CallOptions call) {
  return usable(impl_).run(sku, {Op::lower_to, quantity}, 0, call);
}

Outcome Counter::erase(std::string_view sku, CallOptions call) {
  require_id("SKU", sku);
  Impl& impl = usable(impl_);
  if (impl.ahead) impl.ahead->give_back(sku);
  return impl.cache
      .run(BulkOp::erase, std::vector{std::string(sku)}, impl.cache.times(call).deadline)
      .front();
}

std::vector<StockResult> Counter::peek_many(const std::vector<std::string>& skus,
                                            CallOptions call) {
  for (const std::string& sku : skus) require_id("SKU", sku);
  Impl& impl = usable(impl_);
  return impl.cache.run(BulkOp::peek, skus, impl.cache.times(call).deadline);
}

std::vector<StockResult> Counter::load_many(const std::vector<Line>& stock, CallOptions call) {
  std::vector<std::string> skus;
  std::vector<Quantity> quantities;
  for (const auto& [sku, quantity] : stock) {
    require_quantity(sku, quantity, 0);
    skus.emplace_back(sku);
    quantities.push_back(quantity);
  }
  Impl& impl = usable(impl_);
  return impl.cache.run(BulkOp::load, skus, impl.cache.times(call).deadline, quantities);
}

Outcome Counter::ping(CallOptions call) {
  Impl& impl = usable(impl_);
  return impl.cache.ping(impl.cache.times(call).deadline);
}

Stats Counter::stats() const {
  const Impl& impl = detail::readable(impl_);
  Stats total = impl.cache.stats();
  if (impl.ahead) detail::add(total, impl.ahead->stats());
  return total;
}

}  // namespace stockcas
