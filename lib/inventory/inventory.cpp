#include <stockcas/inventory.hpp>

#include <limits>
#include <set>

#include "core/outcomes.hpp"
#include "core/require.hpp"
#include "core/threads.hpp"
#include "inventory/checkout.hpp"
#include "sql/pool.hpp"

namespace stockcas {

using namespace detail;
using std::chrono::milliseconds;

// From the arguments of a call to its command. These throw std::invalid_argument.
namespace {

void require_argument(bool ok, const char* message) {
  if (!ok) throw std::invalid_argument(message);
}

milliseconds checked_ttl(milliseconds ttl) {
  static_assert(limits::hold_ttl.count() == 366, "the message below states the limit");
  require_argument(ttl.count() > 0 && ttl <= limits::hold_ttl,
                   "a hold lasts from 1 ms to 366 days");
  return ttl;
}

std::string checked_id(std::string_view what, std::string_view id) {
  require_id(what, id);
  return std::string(id);
}

Command order_command(Action action, std::string_view order_id) {
  return {action, checked_id("order id", order_id)};
}

Command sell_command(Order order) {
  require_id("order id", order.id);
  if (!order.buyer.empty()) require_id("buyer", order.buyer);
  return {.action = Action::sell,
          .order_id = std::move(order.id),
          .buyer = std::move(order.buyer),
          .lines = merged(std::move(order.lines)),
          .first_attempt = order.first_attempt};
}

Command hold_command(Order order, milliseconds ttl) {
  Command command = sell_command(std::move(order));
  command.action = Action::hold;
  command.ttl = checked_ttl(ttl);
  return command;
}

Command amend_command(std::string_view order_id, std::string_view amend_id,
                      std::vector<Line> lines) {
  return {.action = Action::amend,
          .order_id = checked_id("order id", order_id),
          .adjustment_id = checked_id("amend id", amend_id),
          .lines = merged(std::move(lines))};
}

Command extend_command(std::string_view order_id, milliseconds ttl) {
  return {.action = Action::extend,
          .order_id = checked_id("order id", order_id),
          .ttl = checked_ttl(ttl)};
}

Command refund_command(std::string_view order_id, Restock restock) {
  return {.action = Action::refund,
          .order_id = checked_id("order id", order_id),
          .write_off = restock == Restock::no};
}

Command refund_command(std::string_view order_id, std::string_view refund_id,
                       std::vector<Line> lines, Restock restock) {
  Command command = refund_command(order_id, restock);
  command.adjustment_id = checked_id("refund id", refund_id);
  command.lines = merged(std::move(lines));
  return command;
}

Command restock_command(std::string_view id, std::vector<Line> lines, std::size_t max_lines) {
  return {.action = Action::restock,
          .adjustment_id = checked_id("restock id", id),
          .lines = merged(std::move(lines), 1, max_lines)};
}

}  // namespace

struct Inventory::Impl {
  explicit Impl(InventoryOptions all)
      : options(std::move(all.sql)),
        cache(all.cache.servers.empty() ? nullptr : std::make_unique<Cache>(std::move(all.cache))) {
  }

  [[nodiscard]] Deadline deadline(const CallOptions& call) const {
    return CallTimes(call, options.timeout).deadline;
  }

  CountResult run_in_parts(Command whole, const CallOptions& call) {
    return detail::run_in_parts(std::move(whole),
                                [&](Command part) { return checkout.run(std::move(part), call); });
  }

  /// Returns `query(ledger, connection, arguments...)`, or throws. A query may outlive its call, so
  /// it gets copies of the arguments.
  template <class Query, class... Arguments>
  auto look_up(const CallOptions& call, Query query, Arguments... arguments) {
    auto [outcome, value] = lookups.read(
        [=, this](sql::Connection& db) { return std::invoke(query, ledger, db, arguments...); },
        deadline(call));
    if (!outcome.applied()) throw_error(outcome);
    return std::move(value);
  }

  ForkGuard fork;
  const TableOptions options;
  const std::unique_ptr<Cache> cache;
  const Ledger ledger{options};
  Checkout checkout{ledger, cache.get(), options};
  sql::Pool lookups{ledger.database(), sql::Access::read, options};
  sql::Pool acknowledgements{ledger.database(), sql::Access::write, options};
};

Inventory::Inventory(InventoryOptions options)
    : impl_(new Impl(std::move(options)), destroy<Impl>) {}

Outcome Inventory::ping(CallOptions call) {
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);
  Outcome sql = impl.checkout.ping(deadline);
  return sql.applied() && impl.cache ? impl.cache->ping(deadline) : sql;
}

// Orders.

OrderResult Inventory::sell(Order order, CallOptions call) {
  return usable(impl_).checkout.run(sell_command(std::move(order)), call);
}

void Inventory::async_sell(Order order, CallOptions call, Callback done) {
  usable(impl_).checkout.submit(sell_command(std::move(order)), call, std::move(done));
}

OrderResult Inventory::hold(Order order, milliseconds ttl, CallOptions call) {
  return usable(impl_).checkout.run(hold_command(std::move(order), ttl), call);
}

void Inventory::async_hold(Order order, milliseconds ttl, CallOptions call, Callback done) {
  usable(impl_).checkout.submit(hold_command(std::move(order), ttl), call, std::move(done));
}

OrderResult Inventory::amend(std::string_view order_id, std::string_view amend_id,
                             std::vector<Line> lines, CallOptions call) {
  return usable(impl_).checkout.run(amend_command(order_id, amend_id, std::move(lines)), call);
}

void Inventory::async_amend(std::string_view order_id, std::string_view amend_id,
                            std::vector<Line> lines, CallOptions call, Callback done) {
  usable(impl_).checkout.submit(amend_command(order_id, amend_id, std::move(lines)), call,
                                std::move(done));
}

OrderResult Inventory::extend(std::string_view order_id, milliseconds ttl, CallOptions call) {
  return usable(impl_).checkout.run(extend_command(order_id, ttl), call);
}

void Inventory::async_extend(std::string_view order_id, milliseconds ttl, CallOptions call,
                             Callback done) {
  usable(impl_).checkout.submit(extend_command(order_id, ttl), call, std::move(done));
}

OrderResult Inventory::confirm(std::string_view order_id, CallOptions call) {
  return usable(impl_).checkout.run(order_command(Action::confirm, order_id), call);
}

void Inventory::async_confirm(std::string_view order_id, CallOptions call, Callback done) {
  usable(impl_).checkout.submit(order_command(Action::confirm, order_id), call, std::move(done));
}

std::vector<std::string> Inventory::confirm_sql() const {
  return readable(impl_).ledger.confirm_sql();
}

OrderResult Inventory::confirm_late(std::string_view order_id, CallOptions call) {
  return usable(impl_).checkout.run(order_command(Action::confirm_late, order_id), call);
}

void Inventory::async_confirm_late(std::string_view order_id, CallOptions call, Callback done) {
  usable(impl_).checkout.submit(order_command(Action::confirm_late, order_id), call,
                                std::move(done));
}

OrderResult Inventory::cancel(std::string_view order_id, CallOptions call) {
  return usable(impl_).checkout.run(order_command(Action::cancel, order_id), call);
}

void Inventory::async_cancel(std::string_view order_id, CallOptions call, Callback done) {
  usable(impl_).checkout.submit(order_command(Action::cancel, order_id), call, std::move(done));
}

OrderResult Inventory::refund(std::string_view order_id, CallOptions call, Restock restock) {
  return usable(impl_).checkout.run(refund_command(order_id, restock), call);
}

void Inventory::async_refund(std::string_view order_id, CallOptions call, Callback done,
                             Restock restock) {
  usable(impl_).checkout.submit(refund_command(order_id, restock), call, std::move(done));
}

OrderResult Inventory::refund(std::string_view order_id, std::string_view refund_id,
                              std::vector<Line> lines, CallOptions call, Restock restock) {
  return usable(impl_).checkout.run(refund_command(order_id, refund_id, std::move(lines), restock),
                                    call);
}

void Inventory::async_refund(std::string_view order_id, std::string_view refund_id,
                             std::vector<Line> lines, CallOptions call, Callback done,
                             Restock restock) {
  usable(impl_).checkout.submit(refund_command(order_id, refund_id, std::move(lines), restock),
                                call, std::move(done));
}

ExpireResult Inventory::expire(CallOptions call) {
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);
  std::vector<std::string> released;
  std::vector<std::string> stuck;  // being confirmed, or the stock table refuses their units
  Outcome worst = applied();
  for (bool failing = false; !failing;) {
    const auto [outcome, overdue] =
        impl.lookups.read([&ledger = impl.ledger,
                           stuck](auto& connection) { return ledger.overdue(connection, stuck); },
                          deadline);
    if (!outcome.applied()) worst = outcome;
    if (overdue.empty()) break;
    std::set<std::string> distinct;
    for (const OrderSku& line : overdue) distinct.insert(line.order_id);
    const std::vector<std::string> ids(distinct.begin(), distinct.end());

    const std::vector<Answer> answers = wait_for_all<Answer>(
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
  static_assert(limits::note_bytes == 1024, "the message below states the limit");
  require_argument(note.size() <= limits::note_bytes && printable(note) == note,
                   "a note is at most 1024 bytes of UTF-8, with no control characters");
  require_argument(std::ranges::count(changes, 0, &Line::quantity) == 0, "a change cannot be 0");
  Command command{.action = Action::adjust,
                  .adjustment_id = checked_id("adjust id", adjust_id),
                  .lines = merged(std::move(changes), -std::numeric_limits<Quantity>::max()),
                  .note = std::string(note),
                  .create = create == Create::yes};
  return usable(impl_).checkout.run(std::move(command), call);
}

OrderResult Inventory::restock(std::string_view restock_id, std::vector<Line> lines,
                               CallOptions call) {
  return usable(impl_).checkout.run(
      restock_command(restock_id, std::move(lines), limits::cart_lines), call);
}

OrderResult Inventory::restock_many(std::string_view restock_id, std::vector<Line> lines,
                                    CallOptions call) {
  return usable(impl_).run_in_parts(restock_command(restock_id, std::move(lines), SIZE_MAX), call);
}

CountResult Inventory::count(std::string_view count_id, std::vector<Line> on_hand,
                             std::optional<Time> as_of, CallOptions call, DryRun dry_run) {
  Impl& impl = usable(impl_);
  if (as_of) as_of = std::chrono::floor<milliseconds>(*as_of);
  Command command{.action = Action::count,
                  .adjustment_id = checked_id("count id", count_id),
                  .lines = merged(std::move(on_hand), 0, SIZE_MAX),
                  .as_of = as_of,
                  .dry_run = dry_run == DryRun::yes};
  // A moment may come from either clock, so it is in the future only if both say so.
  constexpr std::chrono::seconds leeway{5};
  if (as_of >= std::chrono::system_clock::now() + leeway) {
    const auto [outcome, now] = impl.lookups.read(read_clock, impl.deadline(call));
    if (!outcome.applied()) return {OrderResult(outcome), {}};
    require_argument(as_of < now + leeway, "a count cannot be for a moment in the future");
  }
  return impl.run_in_parts(std::move(command), call);
}

Outcome Inventory::set_rules(std::string_view sku, const Rules& rules, CallOptions call) {
  require_argument(rules.per_buyer.value_or(1) > 0, "the per-buyer limit must be at least 1");
  require_argument(!rules.opens || !rules.closes || rules.opens < rules.closes,
                   "a sale must open before it closes");
  Command command{.action = Action::set_rules, .lines = {{checked_id("SKU", sku)}}, .rules = rules};
  for (std::optional<Time>* time : {&command.rules.opens, &command.rules.closes}) {
    if (*time) *time = std::chrono::floor<milliseconds>(**time);  // as it will be stored
  }
  return usable(impl_).checkout.run(std::move(command), call);
}

StockResult Inventory::peek(std::string_view sku, CallOptions call) {
  return std::move(peek_many({std::string(sku)}, call).front());
}

std::vector<StockResult> Inventory::peek_many(const std::vector<std::string>& skus,
                                              CallOptions call) {
  for (const std::string& sku : skus) require_id("SKU", sku);
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);
  return wait_for_all<StockResult>(
      skus.size(), [&](std::size_t i, auto done) { impl.checkout.peek(skus[i], deadline, done); });
}

void Inventory::async_peek_many(const std::vector<std::string>& skus, CallOptions call,
                                std::function<void(std::vector<StockResult>)> done) {
  for (const std::string& sku : skus) require_id("SKU", sku);
  require_callback(done);
  Impl& impl = usable(impl_);
  const Deadline deadline = impl.deadline(call);

  // Each peek holds the results, and the last one to let go of them delivers them.
  using Results = std::vector<StockResult>;
  const std::shared_ptr<Results> results(
      new Results(skus.size(), StockResult(refused(Reason::unavailable))),
      [done = std::move(done), log = impl.options.log](Results* all) {
        const std::unique_ptr<Results> owner(all);
        deliver_inline(done, std::move(*all), log);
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
  if (!filter.buyer.empty()) require_id("buyer", filter.buyer);
  if (!filter.sku.empty()) require_id("SKU", filter.sku);
  if (!filter.after.empty()) require_id("order id", filter.after);
  return usable(impl_).look_up(call, &Ledger::list_orders, filter);
}

Rules Inventory::rules(std::string_view sku, CallOptions call) {
  return usable(impl_).look_up(
      call, [key = checked_id("SKU", sku)](const auto& ledger, auto& connection) {
        return read_rules(connection, ledger.tables(), {&key, 1})[key];
      });
}

Time Inventory::now(CallOptions call) {
  return usable(impl_).look_up(
      call, [](const auto& ledger, auto& connection) { return ledger.read(connection, {}).now; });
}

std::vector<Movement> Inventory::history(std::string_view sku, HistoryOptions options,
                                         CallOptions call) {
  return usable(impl_).look_up(call, &Ledger::history, checked_id("SKU", sku), options.after,
                               options.limit);
}

std::vector<Event> Inventory::events(std::size_t limit, CallOptions call) {
  return usable(impl_).look_up(call, &Ledger::events, limit);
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
        return StockResult(applied());
      },
      impl.deadline(call));
}

PruneReport Inventory::prune(Time before, const PruneOptions& options) {
  require_may_block();
  return stockcas::prune(readable(impl_).options, before, options);
}

InventoryStats Inventory::stats() const { return readable(impl_).checkout.stats(); }

}  // namespace stockcas
