#include <stockcas/counter.hpp>

#include "core/clock.hpp"
#include "core/require.hpp"
#include "core/threads.hpp"
#include "counter/bulk.hpp"
#include "counter/cache.hpp"
#include "counter/receipts.hpp"

namespace stockcas {

using detail::BulkOp;
using detail::CellRequest;
using detail::Op;
using detail::require_id;
using detail::require_quantity;
using detail::usable;

const Receipt& TakeResult::receipt() const {
  if (receipt_.quantity() == 0) throw std::logic_error("only an applied take has a receipt");
  return receipt_;
}

struct Counter::Impl {
  explicit Impl(CounterOptions options) : cache(std::move(options)) {}

  [[nodiscard]] detail::Deadline deadline(const CallOptions& call) const {
    return detail::deadline_for(call, cache.options().timeout);
  }

  [[nodiscard]] detail::CallTimes times(const CallOptions& call) const {
    return {call, cache.options().timeout};
  }

  TakeResult run(std::string_view sku, const CellRequest& request, const CallOptions& call) {
    return detail::wait_for<TakeResult>(
        [&](auto done) { cache.submit(sku, request, times(call), done); });
  }

  detail::ForkGuard fork;
  detail::Cache cache;
};

detail::Cache& detail::cache_of(Counter& counter) { return usable(counter.impl_).cache; }

void Counter::Close::operator()(Impl* impl) const { detail::destroy(impl); }

Counter::Counter(CounterOptions options) : impl_(new Impl(std::move(options))) {}

TakeResult Counter::take(std::string_view sku, Quantity quantity, CallOptions call) {
  require_quantity(sku, quantity);
  return usable(impl_).run(sku, {Op::take, quantity}, call);
}

StockResult Counter::put_back(const Receipt& receipt, CallOptions call) {
  return usable(impl_).run(receipt.sku(), detail::Receipts::undo(receipt), call);
}

void Counter::async_take(std::string_view sku, Quantity quantity, CallOptions call,
                         std::function<void(TakeResult)> done) {
  require_quantity(sku, quantity);
  detail::require_callback(done);
  Impl& impl = usable(impl_);
  impl.cache.submit(sku, {Op::take, quantity}, impl.times(call), std::move(done));
}

void Counter::async_put_back(const Receipt& receipt, CallOptions call,
                             std::function<void(StockResult)> done) {
  detail::require_callback(done);
  Impl& impl = usable(impl_);
  impl.cache.submit(receipt.sku(), detail::Receipts::undo(receipt), impl.times(call),
                    std::move(done));
}

StockResult Counter::peek(std::string_view sku, CallOptions call) {
  require_id("SKU", sku);
  return usable(impl_).run(sku, {Op::peek}, call);
}

StockResult Counter::load(std::string_view sku, Quantity quantity, CallOptions call) {
  require_quantity(sku, quantity, 0);
  return usable(impl_).run(sku, {Op::load, quantity}, call);
}

StockResult Counter::restock(std::string_view sku, Quantity quantity, CallOptions call) {
  require_quantity(sku, quantity);
  return usable(impl_).run(sku, {Op::restock, quantity}, call);
}

StockResult Counter::raise_to(std::string_view sku, Quantity quantity, CallOptions call) {
  require_quantity(sku, quantity, 0);
  return usable(impl_).run(sku, {Op::raise_to, quantity}, call);
}

StockResult Counter::lower_to(std::string_view sku, Quantity quantity, CallOptions call) {
  require_quantity(sku, quantity, 0);
  return usable(impl_).run(sku, {Op::lower_to, quantity}, call);
}

Outcome Counter::erase(std::string_view sku, CallOptions call) {
  require_id("SKU", sku);
  Impl& impl = usable(impl_);
  return impl.cache.run(BulkOp::erase, {&sku, 1}, {}, impl.deadline(call)).front();
}

std::vector<StockResult> Counter::peek_many(const std::vector<std::string>& skus,
                                            CallOptions call) {
  const std::vector<std::string_view> views(skus.begin(), skus.end());
  for (const std::string_view sku : views) require_id("SKU", sku);
  Impl& impl = usable(impl_);
  return impl.cache.run(BulkOp::peek, views, {}, impl.deadline(call));
}

std::vector<StockResult> Counter::load_many(const std::vector<Line>& stock, CallOptions call) {
  std::vector<std::string_view> skus;
  std::vector<Quantity> quantities;
  for (const auto& [sku, quantity] : stock) {
    require_quantity(sku, quantity, 0);
    skus.emplace_back(sku);
    quantities.push_back(quantity);
  }
  Impl& impl = usable(impl_);
  return impl.cache.run(BulkOp::load, skus, quantities, impl.deadline(call));
}

Outcome Counter::ping(CallOptions call) {
  Impl& impl = usable(impl_);
  return impl.cache.ping(impl.deadline(call));
}

Stats Counter::stats() const { return detail::readable(impl_).cache.stats(); }

}  // namespace stockcas
