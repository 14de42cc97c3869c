#include "inventory/src/healer.hpp"

#include "core/src/clock.hpp"
#include "core/src/log.hpp"
#include "core/src/outcomes.hpp"
#include "core/src/require.hpp"
#include "sql/src/session.hpp"

namespace stockcas::detail {

class Healer::Worker final : public Batcher<Check, Outcome>::Worker {
 public:
  explicit Worker(Healer& healer)
      : healer_(healer), session_(healer.ledger_.database(), sql::Access::read) {}

  void serve(Batch<Check, Outcome>& batch) override {
    std::vector<std::string> skus;
    bool any_new = false;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      skus.push_back(batch[i].sku);
      any_new |= batch[i].readings == 0;
    }
    StringMap<Quantity> stock;
    const auto error = session_.attempt([&](sql::Connection& connection) {
      // The stock first: what the holds give back reaches the cell by itself.
      stock = healer_.ledger_.stock(connection, skus);
      if (!any_new) return;  // later readings only follow the stock
      healer_.release(healer_.ledger_.overdue_on_each(connection, skus));
      // Each look for overdue holds walks past those of other SKUs, so a backlog is worked off.
      const std::vector<OrderSku> oldest = healer_.ledger_.overdue(connection, {});
      if (oldest.size() >= max_commands) healer_.release(oldest);
    });
    if (error) return batch.fail(error->outcome());

    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (advance(batch[i], stock[batch[i].sku])) {
        batch.postpone(std::chrono::milliseconds(200));
      } else {
        batch.answer(i, applied());
      }
    }
  }

 private:
  /// Acts on one reading of SQL. True if the check wants another.
  bool advance(Check& check, Quantity reading) {
    const Quantity before = std::exchange(check.last_reading, reading);
    ++check.readings;
    // A gap may be only orders on their way to SQL. What is left after they land has leaked.
    if (check.readings <= 2 && reading <= check.cached) return false;
    if (check.readings == 2) raise(check.sku, std::min(reading, before));
    // If they were slow to land, the cell was raised too far, so it follows SQL down for a second.
    if (check.readings > 2 && reading < before) {
      healer_.correct(check.sku, {Op::lower_to, std::max<Quantity>(reading, 0)});
    }
    return check.readings < 7;
  }

  void raise(const std::string& sku, Quantity quantity) {
    healer_.correct(sku, {Op::raise_to, quantity});
    log(healer_.options_.log, LogLevel::info,
        "the cache hid stock of " + in_quotes(sku) + "; raising it to " + std::to_string(quantity));
  }

  Healer& healer_;
  sql::Session session_;
};

Healer::Healer(const Ledger& ledger, Cache* cache, const TableOptions& options, Expire expire)
    : ledger_(ledger),
      cache_(cache),
      options_(options),
      expire_(std::move(expire)),
      checks_({.max_pending = 4096, .max_batch = max_commands},
              [this] { return std::make_unique<Worker>(*this); }) {}

void Healer::correct(std::string_view sku, const CellRequest& request) {
  if (cache_ == nullptr) return;
  cache_->submit(sku, request, Clock::now() + cache_->options().timeout,
                 [this, op = request.op](const TakeResult& result) {
                   if (op == Op::load && result.applied()) ++cells_loaded_;
                 });
}

void Healer::load(const Line& stock) {
  correct(stock.sku, {Op::load, std::max<Quantity>(stock.quantity, 0)});
}

void Healer::suspect(const std::string& sku, Quantity cached) {
  if (!checked_.add_if_absent(sku)) return;
  checks_.submit("", {sku, cached}, Clock::now() + options_.timeout, [](const Outcome&) {});
}

std::set<std::string_view> Healer::release(std::span<const OrderSku> overdue) {
  std::set<std::string_view> returning;
  for (const OrderSku& line : overdue) {
    if (stuck_.contains(line.order_id)) continue;
    returning.insert(line.sku);
    if (!releasing_.add_if_absent(line.order_id)) continue;
    expire_(line.order_id, [this, id = line.order_id](const OrderResult& result) {
      if (result.reason() != Reason::rejected && result.reason() != Reason::overflow) return;
      stuck_.add(id);
      log(options_.log, LogLevel::warning,
          "cannot release the hold " + in_quotes(id) + ": " +
              std::string(to_string(result.reason())) + " " + result.detail());
    });
  }
  return returning;
}

}  // namespace stockcas::detail
