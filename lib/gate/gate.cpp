#include <stockcas/gate.hpp>

#include <algorithm>

#include "core/require.hpp"
#include "gate/gatekeeper.hpp"

namespace stockcas {

Admission::Admission() = default;
Admission::Admission(const Outcome& outcome, std::optional<Quantity> available)
    : StockResult(outcome, available) {}
Admission::Admission(Admission&& other) noexcept = default;
Admission::~Admission() { put_back(); }

Admission& Admission::operator=(Admission&& other) noexcept {
  if (this == &other) return *this;
  put_back();
  sku_ = std::move(other.sku_);
  replay_ = other.replay_;
  gate_ = std::move(other.gate_);
  items_.swap(other.items_);
  StockResult::operator=(std::move(other));
  return *this;
}

void Admission::sold() { items_.clear(); }

void Admission::sold_out(std::string_view sku) {
  if (items_.empty()) return;
  const auto item =
      std::ranges::find_if(items_, [&](const auto& each) { return each.line.sku == sku; });
  if (item == items_.end()) {
    throw std::invalid_argument("the cart has no line for " + detail::in_quotes(sku));
  }
  if (const auto gate = gate_.lock(); gate && !gate->fork.inherited()) gate->correct(*item);
  put_back();
}

void Admission::put_back() noexcept {
  if (items_.empty()) return;
  try {
    // In a forked child, the units are still the parent's.
    if (const auto gate = gate_.lock(); gate && !gate->fork.inherited()) gate->put_back(items_);
  } catch (const std::bad_alloc&) {
    // The healer finds them, as it does the units of a process that was killed.
  }
  items_.clear();
}

struct Gate::Impl {
  ~Impl() { keeper->stop(); }

  const std::shared_ptr<detail::Gatekeeper> keeper;
  detail::ForkGuard& fork = keeper->fork;
};

void Gate::Close::operator()(Impl* impl) const { detail::destroy(impl); }

Gate::Gate(GateOptions options) {
  detail::require_option(options.source.stock != nullptr, "the gate's source has no `stock`");
  detail::require_timeout("patience", options.patience);
  impl_.reset(new Impl{std::make_shared<detail::Gatekeeper>(std::move(options))});
}

Admission Gate::admit(std::vector<Line> cart, std::string_view order_id, CallOptions call) {
  return detail::usable(impl_).keeper->admit(std::move(cart), order_id, call);
}

Admission Gate::admit(std::vector<Line> cart, CallOptions call) {
  return admit(std::move(cart), {}, call);
}

void Gate::async_admit(std::vector<Line> cart, std::string_view order_id, CallOptions call,
                       std::function<void(Admission)> done) {
  detail::require_callback(done);
  detail::usable(impl_).keeper->async_admit(std::move(cart), order_id, call, std::move(done));
}

std::vector<StockResult> Gate::peek_many(const std::vector<std::string>& skus, CallOptions call) {
  for (const std::string& sku : skus) detail::require_id("SKU", sku);
  return detail::usable(impl_).keeper->peek_many(skus, call);
}

StockResult Gate::refresh(std::string_view sku, CallOptions call) {
  detail::require_id("SKU", sku);
  return detail::usable(impl_).keeper->refresh(std::string(sku), call);
}

Outcome Gate::ping(CallOptions call) { return detail::usable(impl_).keeper->ping(call); }

GateStats Gate::stats() const { return detail::readable(impl_).keeper->stats(); }

}  // namespace stockcas
