#include <stockcas/stock_table.hpp>

#include <algorithm>
#include <cctype>
#include <mutex>

#include "core/outcomes.hpp"
#include "core/require.hpp"
#include "core/threads.hpp"
#include "ledger/layout.hpp"

namespace stockcas {
namespace {

using Keys = std::span<const std::string>;

/// The tables behind a Source. Thread-safe, because copies of a Source share it.
class SqlSource {
 public:
  SqlSource(const TableOptions& options, const OrderTable& orders)
      : database_(detail::database_for(options)), rows_(detail::inspect_stock(database_, options)) {
    detail::with_connection(options, sql::Access::read, [&](sql::Connection& connection) {
      if (!orders.table.empty()) inspect_orders(connection, orders);
      return connection.run(rows_.select({}, detail::Lock::no));  // a missing grant shows now
    });
  }

  std::vector<std::optional<Quantity>> stock(Keys skus) {
    return read<std::optional<Quantity>>(skus, [&](auto& connection, Keys some, auto& found) {
      for (const auto& [sku, row] : rows_.read(connection, some)) found[sku] = row.quantity;
    });
  }

  /// An order exists if the database says that its id is equal, as the shop's own key would. So an
  /// id may be spelt otherwise in its row, like a UUID in capitals, and is then asked for alone.
  std::vector<bool> orders(Keys ids) {
    return read<bool>(ids, [&](auto& connection, Keys some, auto& found) {
      for (const sql::Row& row : connection.run(select_orders(some)).rows) {
        if (some.size() > 1 && std::ranges::find(some, row.text(0)) == some.end()) {
          throw sql::Error(sql::Fault::rejected, "a row matches one of several ids");
        }
        found[some.size() == 1 ? some.front() : row.text(0)] = true;
      }
    });
  }

  detail::ForkGuard fork;

 private:
  void inspect_orders(sql::Connection& connection, const OrderTable& orders) {
    const std::string table = "table " + detail::in_quotes(orders.table);
    const std::vector<detail::Column> columns = detail::describe(connection, orders.table);
    detail::require_option(!columns.empty(), "there is no " + table);
    id_ = detail::find_column(columns, orders.id_column, table);
    const sql::Dialect& dialect = connection.dialect();
    const std::string column = dialect.quoted(id_.name);
    // The type is named for the same reason as in StockRows.
    orders_query_ = (id_.unique ? "SELECT " : "SELECT DISTINCT ") +
                    (id_.binary ? column : dialect.bytes_of(column)) + " FROM " +
                    dialect.qualified(orders.table) + " /* " +
                    std::to_string(id_.type_id.value_or(0)) + " */ WHERE " + column;
    connection.run(select_orders({}));
  }

  /// NULL, which matches nothing, for an id that the column plainly cannot hold.
  [[nodiscard]] sql::Value as_value(const std::string& id) const {
    // MySQL would take "12abc" for 12.
    if (id_.integer) return sql::or_null(detail::parse_number<std::int64_t>(id));
    // One id that is no UUID would fail the whole query, and a crowd may send many.
    constexpr int postgres_uuid = 2950;
    const auto digits =
        std::ranges::count_if(id, [](unsigned char c) { return std::isxdigit(c) != 0; });
    const bool uuid = digits == 32 && id.find_first_not_of("0123456789abcdefABCDEF-{}") == id.npos;
    return uuid || id_.type_id != postgres_uuid ? id : sql::Value();
  }

  [[nodiscard]] sql::Statement select_orders(Keys ids) const {
    std::vector<sql::Value> values;
    for (const std::string& id : ids) values.push_back(as_value(id));
    const sql::Type type = id_.integer ? sql::Type::integer : sql::Type::column;
    return sql::Statement{orders_query_}.add(sql::in(database_.dialect(), std::move(values), type));
  }

  /// An answer for each key, from those that `query(connection, keys, found)` puts into `found`.
  template <class Answer, class Query>
  std::vector<Answer> read(Keys keys, Query query) {
    fork.enter();
    const std::lock_guard lock(mutex_);
    detail::StringMap<Answer> found;
    const auto error = detail::read_or_halve(
        session_, keys, [&](auto& connection, Keys some) { query(connection, some, found); });
    if (error) detail::throw_error(error->outcome());
    std::vector<Answer> answers;
    for (const std::string& key : keys) answers.push_back(found[key]);
    return answers;
  }

  const sql::Database database_;
  const detail::StockRows rows_;
  detail::Column id_;
  std::string orders_query_;  // up to the list of ids

  std::mutex mutex_;
  sql::Session session_{database_, sql::Access::read};
};

}  // namespace

// This is mostly called inside the braces of GateOptions. An exception there makes a program built
// with GCC 12 destroy the earlier members twice, so it is kept for the gate to throw.
Source sql_source(const TableOptions& stock, const OrderTable& orders) try {
  const std::shared_ptr<SqlSource> tables(new SqlSource(stock, orders), detail::destroy<SqlSource>);
  Source source{.stock = [tables](Keys skus) { return tables->stock(skus); }};
  if (!orders.table.empty()) source.orders = [tables](Keys ids) { return tables->orders(ids); };
  return source;
} catch (...) {
  return {.failure = std::current_exception()};
}

}  // namespace stockcas
