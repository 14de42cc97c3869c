#include <stockcas/inventory.hpp>

#include <algorithm>
#include <future>
#include <limits>
#include <stdexcept>

#include "core/src/clock.hpp"
#include "core/src/outcomes.hpp"
#include "core/src/require.hpp"
#include "inventory/src/checkout.hpp"
#include "sql/src/pool.hpp"

namespace stockcas {
namespace {

using detail::Action;
using detail::Command;
using detail::Deadline;
using detail::usable;
using std::chrono::milliseconds;

void require(bool ok, const std::string& message) {
  if (!ok) throw std::invalid_argument(message);
}

std::string checked(std::string_view what, std::string_view id) {
  detail::require_id(what, id);
  return std::string(id);
}

milliseconds checked(milliseconds ttl) {
  require(ttl.count() > 0 && ttl <= limits::hold_ttl,
          "a hold lasts from 1 ms to " + std::to_string(limits::hold_ttl.count()) + " days");
  return ttl;
}

/// Sorted by SKU, with repeats added up.
std::vector<Line> merged(std::vector<Line> lines) {
  if (lines.empty() || lines.size() > limits::cart_lines) {
    throw std::invalid_argument("there must be from 1 to " + std::to_string(limits::cart_lines) +
                                " lines, not " + std::to_string(lines.size()));
  }
  std::ranges::sort(lines, {}, &Line::sku);
  std::vector<Line> sums;
  for (Line& line : lines) {
    detail::require_quantity(line.sku, line.quantity);
    if (sums.empty() || sums.back().sku != line.sku) {
      sums.push_back(std::move(line));
      continue;
    }
    require(line.quantity <= std::numeric_limits<Quantity>::max() - sums.back().quantity,
            "the quantities of " + detail::in_quotes(line.sku) + " add up to more than 64 bits");
    sums.back().quantity += line.quantity;
  }
  return sums;
}

Command placing(Action action, Order& order, milliseconds ttl = {}) {
  return {.action = action,
          .order_id = checked("order id", order.id),
          .buyer = order.buyer.empty() ? "" : checked("buyer", order.buyer),
          .lines = merged(std::move(order.lines)),
          .ttl = ttl};
}

}  // namespace

struct Inventory::Impl {
  explicit Impl(InventoryOptions all)
      : options(std::move(all.sql)),
        cache(all.cache.servers.empty() ? nullptr
                                        : std::make_unique<detail::Cache>(std::move(all.cache))) {}

  [[nodiscard]] Deadline deadline(const CallOptions& call) const {
    return detail::deadline_for(call, options.timeout);
  }

  OrderResult run(Command command, const CallOptions& call, bool first_attempt = false) {
    return detail::wait_for<OrderResult>([&](auto done) {
      checkout.submit(std::move(command), first_attempt, deadline(call), done);
    });
  }

  /// Expires each order, and adds to `released` those that were still held.
  Outcome expire(const std::set<std::string>& order_ids, Deadline until,
                 std::vector<std::string>& released) {
    std::vector<std::pair<std::string, std::future<OrderResult>>> started;
    for (const std::string& id : order_ids) {
      const auto promise = std::make_shared<std::promise<OrderResult>>();
      started.emplace_back(id, promise->get_future());
      checkout.submit({Action::expire, id}, false, until,
                      [promise](OrderResult result) { promise->set_value(std::move(result)); });
    }
    Outcome worst = detail::applied();
    for (auto& [id, future] : started) {
      const OrderResult result = future.get();
      if (result.applied() && !result.replay()) released.push_back(id);
      if (!result.applied() && worst.effect() != Effect::in_doubt) worst = result;
    }
    return worst;
  }

  detail::ForkGuard fork;
  const TableOptions options;
  const std::unique_ptr<detail::Cache> cache;
  const detail::Ledger ledger{options};
  detail::Checkout checkout{ledger, cache.get(), options};
  sql::Pool lookups{ledger.database(), sql::Access::read, detail::queue_options(options)};
};

void Inventory::Close::operator()(Impl* impl) const {
  if (!impl->fork.inherited()) delete impl;
}

Inventory::Inventory(InventoryOptions options) : impl_(new Impl(std::move(options))) {}

OrderResult Inventory::sell(Order order, CallOptions call) {
  return usable(impl_).run(placing(Action::sell, order), call, order.first_attempt);
}

OrderResult Inventory::hold(Order order, milliseconds ttl, CallOptions call) {
  return usable(impl_).run(placing(Action::hold, order, checked(ttl)), call, order.first_attempt);
}

void Inventory::async_sell(Order order, CallOptions call, std::function<void(OrderResult)> done) {
  detail::require_callback(done);
  Impl& impl = usable(impl_);
  impl.checkout.submit(placing(Action::sell, order), order.first_attempt, impl.deadline(call),
                       std::move(done));
}

void Inventory::async_hold(Order order, milliseconds ttl, CallOptions call,
                           std::function<void(OrderResult)> done) {
  detail::require_callback(done);
  Impl& impl = usable(impl_);
  impl.checkout.submit(placing(Action::hold, order, checked(ttl)), order.first_attempt,
                       impl.deadline(call), std::move(done));
}

OrderResult Inventory::confirm(std::string_view order_id, CallOptions call) {
  return usable(impl_).run({Action::confirm, checked("order id", order_id)}, call);
}

OrderResult Inventory::extend(std::string_view order_id, milliseconds ttl, CallOptions call) {
  return usable(impl_).run(
      {.action = Action::extend, .order_id = checked("order id", order_id), .ttl = checked(ttl)},
      call);
}

OrderResult Inventory::cancel(std::string_view order_id, CallOptions call) {
  return usable(impl_).run({Action::cancel, checked("order id", order_id)}, call);
}

ExpireResult Inventory::expire(CallOptions call) {
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);
  std::vector<std::string> released;
  while (true) {
    const auto [outcome, overdue] = impl.lookups.read(
        [&ledger = impl.ledger](auto& connection) { return ledger.overdue(connection, {}); },
        deadline);
    if (overdue.empty()) return {outcome, std::move(released)};
    std::set<std::string> order_ids;
    for (const auto& line : overdue) order_ids.insert(line.order_id);
    const Outcome expired = impl.expire(order_ids, deadline, released);
    if (!expired.applied()) return {expired, std::move(released)};
  }
}

OrderResult Inventory::refund(std::string_view order_id, CallOptions call) {
  return usable(impl_).run({Action::refund, checked("order id", order_id)}, call);
}

OrderResult Inventory::refund(std::string_view order_id, std::string_view refund_id,
                              std::vector<Line> lines, CallOptions call) {
  return usable(impl_).run({.action = Action::refund,
                            .order_id = checked("order id", order_id),
                            .adjustment_id = checked("refund id", refund_id),
                            .lines = merged(std::move(lines))},
                           call);
}

OrderResult Inventory::restock(std::string_view restock_id, std::vector<Line> lines,
                               CallOptions call) {
  return usable(impl_).run({.action = Action::restock,
                            .adjustment_id = checked("restock id", restock_id),
                            .lines = merged(std::move(lines))},
                           call);
}

Outcome Inventory::set_rules(std::string_view sku, const Rules& rules, CallOptions call) {
  require(rules.per_buyer.value_or(1) > 0, "the per-buyer limit must be at least 1");
  require(!rules.opens || !rules.closes || rules.opens < rules.closes,
          "a sale must open before it closes");
  return usable(impl_).run(
      {.action = Action::set_rules, .lines = {{checked("SKU", sku)}}, .rules = rules}, call);
}

StockResult Inventory::peek(std::string_view sku, CallOptions call) {
  const std::string key = checked("SKU", sku);
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);
  if (impl.cache) {
    StockResult cached = detail::wait_for<TakeResult>([&](auto done) {
      impl.cache->submit(sku, {detail::Op::peek}, detail::cache_deadline(deadline), done);
    });
    if (cached.available() == 0) impl.checkout.healer().suspect(key, 0);
    if (cached.applied()) return cached;
  }

  StockResult not_seeded(detail::refused(Reason::not_seeded));
  if (impl.cache && impl.checkout.unknown_skus().contains(sku)) return not_seeded;
  const auto [outcome, stock] = impl.lookups.read(
      [&ledger = impl.ledger, key](auto& connection) {
        return ledger.stock(connection, {&key, 1});
      },
      deadline);
  if (!outcome.applied()) return StockResult(outcome);
  const auto row = stock.find(sku);
  if (row == stock.end()) {
    impl.checkout.unknown_skus().add(sku);
    return not_seeded;
  }
  impl.checkout.healer().load({key, row->second});
  return StockResult(outcome, std::max<Quantity>(row->second, 0));
}

std::optional<OrderRecord> Inventory::order(std::string_view order_id, CallOptions call) {
  Impl& impl = usable(impl_);
  return impl.lookups.read_or_throw([&ledger = impl.ledger, id = checked("order id", order_id)](
                                        auto& connection) { return ledger.order(connection, id); },
                                    impl.deadline(call));
}

Rules Inventory::rules(std::string_view sku, CallOptions call) {
  Impl& impl = usable(impl_);
  return impl.lookups.read_or_throw([&ledger = impl.ledger, key = checked("SKU", sku)](
                                        auto& connection) { return ledger.rules(connection, key); },
                                    impl.deadline(call));
}

std::vector<Movement> Inventory::history(std::string_view sku, HistoryOptions options,
                                         CallOptions call) {
  Impl& impl = usable(impl_);
  return impl.lookups.read_or_throw(
      [&ledger = impl.ledger, key = checked("SKU", sku), options](auto& connection) {
        return ledger.history(connection, key, options);
      },
      impl.deadline(call));
}

InventoryStats Inventory::stats() const {
  const Impl& impl = detail::readable(impl_);
  InventoryStats stats = impl.checkout.stats();
  stats.sql_statements = impl.ledger.database().statements();
  return stats;
}

}  // namespace stockcas
