#include <stockcas/inventory.hpp>

#include <set>

#include "core/outcomes.hpp"
#include "core/require.hpp"
#include "core/threads.hpp"
#include "inventory/checkout.hpp"
#include "sql/pool.hpp"

namespace stockcas {

using detail::Action;
using detail::Answer;
using detail::checked_id;
using detail::Command;
using detail::Deadline;
using detail::order_command;
using detail::usable;
using std::chrono::milliseconds;

struct Inventory::Impl {
  explicit Impl(InventoryOptions all)
      : options(std::move(all.sql)), cache(open_cache(std::move(all.cache))) {}

  static std::unique_ptr<detail::Cache> open_cache(CounterOptions options) {
    if (options.servers.empty()) return nullptr;
    options.take_ahead = 0;
    return std::make_unique<detail::Cache>(std::move(options));
  }

  [[nodiscard]] Deadline deadline(const CallOptions& call) const {
    return detail::deadline_for(call, options.timeout);
  }

  Answer run(Command&& command, const CallOptions& call) {
    return checkout.run(std::move(command), {call, options.timeout});
  }

  void start(Command&& command, const CallOptions& call, Callback done) {
    detail::require_callback(done);
    checkout.submit(std::move(command), {call, options.timeout}, std::move(done));
  }

  CountResult run_in_parts(Command whole, const CallOptions& call) {
    return detail::run_in_parts(std::move(whole),
                                [&](Command part) { return run(std::move(part), call); });
  }

  /// Returns `query(ledger, connection)`, or throws. A query may outlive its call, so it must own
  /// all that it uses.
  template <class Query>
  auto look_up(const CallOptions& call, Query query) {
    return lookups.read_or_throw(
        [this, query](sql::Connection& connection) { return query(ledger, connection); },
        deadline(call));
  }

  [[nodiscard]] detail::DispatcherOptions pool_options() const {
    return {.workers = options.connections,
            .max_pending = options.max_pending,
            .backoff = options.backoff,
            .log = options.log};
  }

  detail::ForkGuard fork;
  const TableOptions options;
  const std::unique_ptr<detail::Cache> cache;
  const detail::Ledger ledger{options};
  detail::Checkout checkout{ledger, cache.get(), options};
  sql::Pool lookups{ledger.database(), sql::Access::read, pool_options()};
  sql::Pool acknowledgements{ledger.database(), sql::Access::write, pool_options()};
};

void Inventory::Close::operator()(Impl* impl) const { detail::destroy(impl); }

Inventory::Inventory(InventoryOptions options) : impl_(new Impl(std::move(options))) {}

Outcome Inventory::ping(CallOptions call) {
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);
  Outcome sql = impl.checkout.ping(deadline);
  return sql.applied() && impl.cache ? impl.cache->ping(deadline) : sql;
}

// Orders.

OrderResult Inventory::sell(Order order, CallOptions call) {
  return usable(impl_).run(detail::sell_command(std::move(order)), call);
}

void Inventory::async_sell(Order order, CallOptions call, Callback done) {
  usable(impl_).start(detail::sell_command(std::move(order)), call, std::move(done));
}

OrderResult Inventory::hold(Order order, milliseconds ttl, CallOptions call) {
  return usable(impl_).run(detail::hold_command(std::move(order), ttl), call);
}

void Inventory::async_hold(Order order, milliseconds ttl, CallOptions call, Callback done) {
  usable(impl_).start(detail::hold_command(std::move(order), ttl), call, std::move(done));
}

OrderResult Inventory::amend(std::string_view order_id, std::string_view amend_id,
                             std::vector<Line> lines, CallOptions call) {
  return usable(impl_).run(detail::amend_command(order_id, amend_id, std::move(lines)), call);
}

void Inventory::async_amend(std::string_view order_id, std::string_view amend_id,
                            std::vector<Line> lines, CallOptions call, Callback done) {
  usable(impl_).start(detail::amend_command(order_id, amend_id, std::move(lines)), call,
                      std::move(done));
}

OrderResult Inventory::extend(std::string_view order_id, milliseconds ttl, CallOptions call) {
  return usable(impl_).run(detail::extend_command(order_id, ttl), call);
}

void Inventory::async_extend(std::string_view order_id, milliseconds ttl, CallOptions call,
                             Callback done) {
  usable(impl_).start(detail::extend_command(order_id, ttl), call, std::move(done));
}

OrderResult Inventory::confirm(std::string_view order_id, CallOptions call) {
  return usable(impl_).run(order_command(Action::confirm, order_id), call);
}

void Inventory::async_confirm(std::string_view order_id, CallOptions call, Callback done) {
  usable(impl_).start(order_command(Action::confirm, order_id), call, std::move(done));
}

std::vector<std::string> Inventory::confirm_sql() const {
  return detail::readable(impl_).ledger.confirm_sql();
}

OrderResult Inventory::confirm_late(std::string_view order_id, CallOptions call) {
  return usable(impl_).run(order_command(Action::confirm_late, order_id), call);
}

void Inventory::async_confirm_late(std::string_view order_id, CallOptions call, Callback done) {
  usable(impl_).start(order_command(Action::confirm_late, order_id), call, std::move(done));
}

OrderResult Inventory::cancel(std::string_view order_id, CallOptions call) {
  return usable(impl_).run(order_command(Action::cancel, order_id), call);
}

void Inventory::async_cancel(std::string_view order_id, CallOptions call, Callback done) {
  usable(impl_).start(order_command(Action::cancel, order_id), call, std::move(done));
}

OrderResult Inventory::refund(std::string_view order_id, CallOptions call, Restock restock) {
  return usable(impl_).run(detail::refund_command(order_id, restock), call);
}

void Inventory::async_refund(std::string_view order_id, CallOptions call, Callback done,
                             Restock restock) {
  usable(impl_).start(detail::refund_command(order_id, restock), call, std::move(done));
}

OrderResult Inventory::refund(std::string_view order_id, std::string_view refund_id,
                              std::vector<Line> lines, CallOptions call, Restock restock) {
  return usable(impl_).run(detail::refund_command(order_id, refund_id, std::move(lines), restock),
                           call);
}

void Inventory::async_refund(std::string_view order_id, std::string_view refund_id,
                             std::vector<Line> lines, CallOptions call, Callback done,
                             Restock restock) {
  usable(impl_).start(detail::refund_command(order_id, refund_id, std::move(lines), restock), call,
                      std::move(done));
}

ExpireResult Inventory::expire(CallOptions call) {
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);
  std::vector<std::string> released;
  std::vector<std::string> stuck;  // being confirmed, or the stock table refuses their units
  Outcome worst = detail::applied();
  for (bool failing = false; !failing;) {
    const auto [outcome, overdue] =
        impl.lookups.read([&ledger = impl.ledger,
                           stuck](auto& connection) { return ledger.overdue(connection, stuck); },
                          deadline);
    if (!outcome.applied()) worst = outcome;
    if (overdue.empty()) break;
    std::set<std::string> distinct;
    for (const detail::OrderSku& line : overdue) distinct.insert(line.order_id);
    const std::vector<std::string> ids(distinct.begin(), distinct.end());

    const std::vector<Answer> answers = detail::wait_for_all<Answer>(
        ids.size(),
        [&](std::size_t i, auto done) { impl.checkout.expire(ids[i], deadline, done); });
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (answers[i].applied() && !answers[i].replay()) released.push_back(ids[i]);
      if (answers[i].applied()) continue;
      stuck.push_back(ids[i]);
      if (answers[i].reason() == Reason::contended && answers[i].state()) continue;
      failing |= answers[i].retryable();
      if (worst.effect() != Effect::in_doubt) worst = answers[i];
    }
  }
  return {worst, std::move(released)};
}

// Stock.

OrderResult Inventory::adjust(std::string_view adjust_id, std::vector<Line> changes,
                              std::string_view note, CallOptions call, Create create) {
  return usable(impl_).run(detail::adjust_command(adjust_id, std::move(changes), note, create),
                           call);
}

OrderResult Inventory::restock(std::string_view restock_id, std::vector<Line> lines,
                               CallOptions call) {
  return usable(impl_).run(
      detail::restock_command(restock_id, std::move(lines), limits::cart_lines), call);
}

OrderResult Inventory::restock_many(std::string_view restock_id, std::vector<Line> lines,
                                    CallOptions call) {
  return usable(impl_).run_in_parts(detail::restock_command(restock_id, std::move(lines), SIZE_MAX),
                                    call);
}

CountResult Inventory::count(std::string_view count_id, std::vector<Line> on_hand,
                             std::optional<Time> as_of, CallOptions call, DryRun dry_run) {
  Impl& impl = usable(impl_);
  Command command = detail::count_command(count_id, std::move(on_hand), as_of, dry_run);
  // A moment may come from either clock, so it is in the future only if both say so.
  constexpr std::chrono::seconds leeway{5};
  if (as_of >= std::chrono::system_clock::now() + leeway) {
    const auto [outcome, now] = impl.lookups.read(
        [&ledger = impl.ledger](auto& connection) { return ledger.read(connection, {}).now; },
        impl.deadline(call));
    if (!outcome.applied()) return {OrderResult(outcome), {}};
    if (as_of >= now + leeway) {
      throw std::invalid_argument("a count cannot be for a moment in the future");
    }
  }
  return impl.run_in_parts(std::move(command), call);
}

Outcome Inventory::set_rules(std::string_view sku, const Rules& rules, CallOptions call) {
  return usable(impl_).run(detail::rules_command(sku, rules), call);
}

StockResult Inventory::peek(std::string_view sku, CallOptions call) {
  return std::move(peek_many({std::string(sku)}, call).front());
}

std::vector<StockResult> Inventory::peek_many(const std::vector<std::string>& skus,
                                              CallOptions call) {
  for (const std::string& sku : skus) detail::require_id("SKU", sku);
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);
  return detail::wait_for_all<StockResult>(
      skus.size(), [&](std::size_t i, auto done) { impl.checkout.peek(skus[i], deadline, done); });
}

void Inventory::async_peek_many(const std::vector<std::string>& skus, CallOptions call,
                                std::function<void(std::vector<StockResult>)> done) {
  for (const std::string& sku : skus) detail::require_id("SKU", sku);
  detail::require_callback(done);
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);

  // Each peek holds the results, and the last one to let go of them delivers them.
  using Results = std::vector<StockResult>;
  const std::shared_ptr<Results> results(
      new Results(skus.size(), StockResult(detail::refused(Reason::unavailable))),
      [done = std::move(done), log = impl.options.log](Results* all) {
        const std::unique_ptr<Results> owner(all);
        detail::deliver_inline(done, std::move(*all), log);
      });
  for (std::size_t i = 0; i < skus.size(); ++i) {
    impl.checkout.peek(skus[i], deadline,
                       [results, i](StockResult result) { (*results)[i] = std::move(result); });
  }
}

// Look-ups.

std::optional<OrderRecord> Inventory::order(std::string_view order_id, CallOptions call) {
  return usable(impl_).look_up(
      call, [id = checked_id("order id", order_id)](const auto& ledger, auto& connection) {
        const auto orders = ledger.orders(connection, {&id, 1});
        return orders.empty() ? std::nullopt : std::optional<OrderRecord>(orders.begin()->second);
      });
}

std::vector<OrderRecord> Inventory::orders(const OrderFilter& filter, CallOptions call) {
  if (!filter.buyer.empty()) detail::require_id("buyer", filter.buyer);
  if (!filter.sku.empty()) detail::require_id("SKU", filter.sku);
  if (!filter.after.empty()) detail::require_id("order id", filter.after);
  return usable(impl_).look_up(call, [filter](const auto& ledger, auto& connection) {
    return ledger.list_orders(connection, filter);
  });
}

Rules Inventory::rules(std::string_view sku, CallOptions call) {
  return usable(impl_).look_up(
      call, [key = checked_id("SKU", sku)](const auto& ledger, auto& connection) {
        return ledger.rules(connection, key);
      });
}

Time Inventory::now(CallOptions call) {
  return usable(impl_).look_up(
      call, [](const auto& ledger, auto& connection) { return ledger.read(connection, {}).now; });
}

std::vector<Movement> Inventory::history(std::string_view sku, HistoryOptions options,
                                         CallOptions call) {
  return usable(impl_).look_up(
      call, [key = checked_id("SKU", sku), options](const auto& ledger, auto& connection) {
        return ledger.history(connection, key, options.after, options.limit);
      });
}

std::vector<Event> Inventory::events(std::size_t limit, CallOptions call) {
  return usable(impl_).look_up(call, [limit](const auto& ledger, auto& connection) {
    return ledger.events(connection, limit);
  });
}

Outcome Inventory::acknowledge(const std::vector<Event>& events, CallOptions call) {
  Impl& impl = usable(impl_);
  std::vector<std::int64_t> ids;
  for (const Event& event : events) ids.push_back(event.id);
  return impl.acknowledgements.run(
      [&ledger = impl.ledger, ids = std::move(ids)](sql::Connection& connection,
                                                    const auto& before_write) {
        before_write();
        ledger.acknowledge(connection, ids);
        return StockResult(detail::applied());
      },
      impl.deadline(call));
}

PruneReport Inventory::prune(Time before, const PruneOptions& options) {
  detail::require_may_block();
  return stockcas::prune(detail::readable(impl_).options, before, options);
}

InventoryStats Inventory::stats() const { return detail::readable(impl_).checkout.stats(); }

}  // namespace stockcas
