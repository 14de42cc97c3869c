#include <stockcas/stock_table.hpp>

#include <limits>

#include "core/clock.hpp"
#include "core/outcomes.hpp"
#include "core/require.hpp"
#include "ledger/layout.hpp"
#include "sql/pool.hpp"

namespace stockcas {
namespace {

using detail::applied;
using detail::Lock;
using detail::refused;
using detail::StockRow;
using detail::StockRows;
using detail::usable;

/// One try at one call, on one connection.
struct Attempt {
  const StockRows& rows;
  const Line& line;
  sql::Connection& connection;
  const std::function<void()>& before_write;

  std::optional<StockRow> read(Lock lock) {
    std::vector<sql::Statement> statements;
    if (lock == Lock::yes) statements.push_back(connection.begin());
    statements.push_back(rows.select({&line.sku, 1}, lock));
    return StockRows::by_sku(connection.run(statements).back())[line.sku];
  }

  /// Why `delta` cannot be added to the row, if it cannot.
  static std::optional<StockResult> refusal(const std::optional<StockRow>& row, Quantity delta) {
    if (!row || !row->quantity) return StockResult(refused(Reason::not_seeded));
    const Quantity quantity = *row->quantity;
    if (delta < 0 && quantity < -delta) return StockResult(refused(Reason::insufficient), quantity);
    if (delta > 0 && quantity > std::numeric_limits<Quantity>::max() - delta) {
      return StockResult(refused(Reason::overflow), quantity);
    }
    return std::nullopt;
  }

  bool take_if_current(std::optional<std::int64_t> version) {
    before_write();
    return connection.run(rows.take(line, version)).changed > 0;
  }

  StockResult take_by_state() {
    if (take_if_current(std::nullopt)) return StockResult(applied());
    if (auto refused = refusal(read(Lock::no), -line.quantity)) return *refused;
    throw sql::Error(sql::Fault::race, "stock arrived just after the UPDATE");
  }

  StockResult take_by_version() {
    const auto row = read(Lock::no);
    if (auto refused = refusal(row, -line.quantity)) return *refused;
    if (take_if_current(row->version)) return StockResult(applied());
    throw sql::Error(sql::Fault::race, "the version changed");
  }

  StockResult add_under_lock(Quantity delta) {
    const auto row = read(Lock::yes);
    if (auto refused = refusal(row, delta)) {
      connection.rollback();
      return *refused;
    }
    before_write();
    std::vector<sql::Statement> writes;
    rows.add(writes, std::vector<Line>{{line.sku, delta}});
    writes.push_back(sql::commit());
    connection.run(writes);
    return StockResult(applied(), *row->quantity + delta);
  }

  StockResult peek() {
    const auto row = read(Lock::no);
    return refusal(row, 0).value_or(StockResult(applied(), row ? row->quantity : std::nullopt));
  }
};

}  // namespace

struct StockTable::Impl {
  Impl(TableOptions table_options, Guard guard) : options(std::move(table_options)), guard(guard) {
    detail::require_option(guard != Guard::version || rows.has_version(),
                           "the version guard needs a version column");
  }

  template <class Step>
  StockResult run(Line line, const CallOptions& call, Step step) {
    return pool.run(
        [this, line = std::move(line), step](sql::Connection& connection,
                                             const auto& before_write) {
          return step(Attempt{rows, line, connection, before_write});
        },
        detail::deadline_for(call, options.timeout));
  }

  detail::ForkGuard fork;
  const TableOptions options;
  const Guard guard;
  const sql::Database database = detail::database_for(options);
  const StockRows rows = detail::inspect_stock(database, options);
  sql::Pool pool{database,
                 sql::Access::write,
                 {.workers = options.connections,
                  .max_pending = options.max_pending,
                  .backoff = options.backoff,
                  .log = options.log}};
};

void StockTable::Close::operator()(Impl* impl) const { detail::destroy(impl); }

StockTable::StockTable(TableOptions options, Guard guard)
    : impl_(new Impl(std::move(options), guard)) {}

Outcome StockTable::take(std::string_view sku, Quantity quantity, CallOptions call) {
  detail::require_quantity(sku, quantity);
  Impl& impl = usable(impl_);
  return impl.run({std::string(sku), quantity}, call, [guard = impl.guard](Attempt attempt) {
    if (guard == Guard::state) return attempt.take_by_state();
    if (guard == Guard::version) return attempt.take_by_version();
    return attempt.add_under_lock(-attempt.line.quantity);
  });
}

StockResult StockTable::restock(std::string_view sku, Quantity quantity, CallOptions call) {
  detail::require_quantity(sku, quantity);
  return usable(impl_).run({std::string(sku), quantity}, call, [quantity](Attempt attempt) {
    return attempt.add_under_lock(quantity);
  });
}

StockResult StockTable::peek(std::string_view sku, CallOptions call) {
  detail::require_id("SKU", sku);
  return usable(impl_).run({std::string(sku)}, call,
                           [](Attempt attempt) { return attempt.peek(); });
}

Stats StockTable::stats() const { return detail::readable(impl_).pool.stats(); }

}  // namespace stockcas
