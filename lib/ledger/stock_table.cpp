#include <stockcas/stock_table.hpp>

#include <limits>

#include "core/require.hpp"
#include "ledger/layout.hpp"
#include "sql/pool.hpp"

namespace stockcas {

using detail::applied;
using detail::Lock;
using detail::refused;

struct StockTable::Impl {
  Impl(TableOptions table_options, Guard guard) : options(std::move(table_options)), guard(guard) {
    detail::require_option(guard != Guard::version || rows.has_version(),
                           "the version guard needs a version column");
  }

  /// Adds `change.quantity` to the row: less than 0 for a take, and 0 for a peek.
  StockResult run(Line change, const CallOptions& call) {
    return pool.run(
        [this, change = std::move(change)](auto& connection, const auto& before_write) {
          return attempt(connection, before_write, change);
        },
        detail::CallTimes(call, options.timeout).deadline);
  }

  StockResult attempt(sql::Connection& connection, const std::function<void()>& before_write,
                      const Line& change) const {
    const Quantity delta = change.quantity;
    const auto take_if_current = [&](std::optional<std::int64_t> version) {
      before_write();
      return connection.run(rows.take({change.sku, -delta}, version)).changed > 0;
    };
    if (delta < 0 && guard == Guard::state && take_if_current({})) return StockResult(applied());

    const bool lock = delta > 0 || (delta < 0 && guard == Guard::row_lock);
    detail::StockRow row;
    sql::Script script;
    if (lock) script.push_back(connection.begin());
    script.push_back(rows.select({&change.sku, 1}, lock ? Lock::yes : Lock::no));
    script.back().read_row = [&](const sql::Row& found) {
      if (found.text(0) == change.sku) row = detail::StockRows::parse(found);
    };
    connection.run(script);
    const std::optional<Quantity> quantity = row.quantity;  // nothing, too, if there is no row
    if (const Reason reason = why_not(quantity, delta); reason != Reason::none) {
      if (lock) connection.rollback();
      return StockResult(refused(reason), quantity);
    }
    if (delta == 0) return StockResult(applied(), quantity);

    if (!lock) {
      if (guard == Guard::version && take_if_current(row.version)) return StockResult(applied());
      throw sql::Error(sql::Fault::race, "the row changed between the read and the UPDATE");
    }
    before_write();
    sql::Script writes;
    rows.add(writes, {&change, 1});
    writes.push_back(sql::commit());
    connection.run(writes);
    return StockResult(applied(), *quantity + delta);
  }

  /// Why `delta` cannot be added to a row's quantity, if it cannot.
  static Reason why_not(std::optional<Quantity> quantity, Quantity delta) {
    if (!quantity) return Reason::not_seeded;
    if (delta < 0 && *quantity < -delta) return Reason::insufficient;
    const bool fits = delta <= 0 || *quantity <= std::numeric_limits<Quantity>::max() - delta;
    return fits ? Reason::none : Reason::overflow;
  }

  detail::ForkGuard fork;
  const TableOptions options;
  const Guard guard;
  const sql::Database database = detail::database_for(options);
  const detail::StockRows rows = detail::inspect_stock(database, options);
  sql::Pool pool{database, sql::Access::write, options};
};

StockTable::StockTable(TableOptions options, Guard guard)
    : impl_(new Impl(std::move(options), guard), detail::destroy<Impl>) {}

Outcome StockTable::take(std::string_view sku, Quantity quantity, CallOptions call) {
  detail::require_quantity(sku, quantity);
  return detail::usable(impl_).run({std::string(sku), -quantity}, call);
}

StockResult StockTable::restock(std::string_view sku, Quantity quantity, CallOptions call) {
  detail::require_quantity(sku, quantity);
  return detail::usable(impl_).run({std::string(sku), quantity}, call);
}

StockResult StockTable::peek(std::string_view sku, CallOptions call) {
  detail::require_id("SKU", sku);
  return detail::usable(impl_).run({std::string(sku), 0}, call);
}

Stats StockTable::stats() const { return detail::readable(impl_).pool.stats(); }

}  // namespace stockcas
