#include <stockcas/stock_table.hpp>

#include <algorithm>
#include <cctype>
#include <mutex>
#include <set>

#include "core/require.hpp"
#include "core/threads.hpp"
#include "ledger/layout.hpp"
#include "sql/session.hpp"

namespace stockcas::detail {
namespace {

/// The tables behind a Source. Thread-safe, because copies of a Source share it.
class SqlSource {
 public:
  using Keys = std::span<const std::string>;

  SqlSource(const TableOptions& options, const OrderTable& orders)
      : database_(database_for(options)), rows_(inspect_stock(database_, options)) {
    // The connection is closed again, so the process may still fork.
    sql::Session(database_, sql::Access::read)
        .run_with_retries(options.timeout, [&](sql::Connection& connection) {
          if (!orders.table.empty()) inspect_orders(connection, orders);
          return connection.run(rows_.select({}, Lock::no));  // a missing grant shows now
        });
  }

  std::vector<std::optional<Quantity>> stock(Keys skus) {
    StringMap<std::optional<Quantity>> found;
    read(skus, [&](sql::Connection& connection, Keys some) {
      for (const sql::Row& row : connection.run(rows_.select(some, Lock::no)).rows) {
        found[row.text(0)] = StockRows::parse(row).quantity;
      }
      return true;
    });
    std::vector<std::optional<Quantity>> figures;
    for (const std::string& sku : skus) figures.push_back(found[sku]);
    return figures;
  }

  /// An order exists if the database says that its id is equal, as the shop's own key would. So an
  /// id may be spelt otherwise in its row, like a UUID in capitals, and is then asked for alone.
  std::vector<bool> orders(Keys ids) {
    std::set<std::string> found;
    read(ids, [&](sql::Connection& connection, Keys some) {
      for (const sql::Row& row : connection.run(select_orders(some)).rows) {
        if (some.size() > 1 && std::ranges::find(some, row.text(0)) == some.end()) return false;
        found.insert(some.size() == 1 ? some.front() : row.text(0));
      }
      return true;
    });
    std::vector<bool> exist;
    for (const std::string& id : ids) exist.push_back(found.contains(id));
    return exist;
  }

  ForkGuard fork;

 private:
  /// Returns false if it cannot tell which row belongs to which key.
  using Query = std::function<bool(sql::Connection&, Keys)>;

  void inspect_orders(sql::Connection& connection, const OrderTable& orders) {
    const std::string table = "table " + in_quotes(orders.table);
    const std::vector<Column> columns = describe(connection, orders.table);
    require_option(!columns.empty(), "there is no " + table);
    const Column& id = find_column(columns, orders.id_column, table);
    const sql::Dialect& dialect = connection.dialect();
    const std::string column = dialect.quoted(id.name);
    integer_ids_ = id.integer;
    constexpr int postgres_uuid = 2950;
    uuid_ids_ = id.type_id == postgres_uuid;
    // The type is named for the same reason as in StockRows.
    orders_query_ = (id.unique ? "SELECT " : "SELECT DISTINCT ") +
                    (id.binary ? column : dialect.bytes_of(column)) + " FROM " +
                    dialect.qualified(orders.table) + " /* " +
                    std::to_string(id.type_id.value_or(0)) + " */ WHERE " + column;
    connection.run(select_orders({}));
  }

  [[nodiscard]] sql::Statement select_orders(Keys ids) const {
    std::vector<sql::Value> values;
    for (const std::string& id : ids) {
      // One id that is no UUID would fail the whole query, and a crowd may send many.
      const auto is_digit = [](unsigned char c) { return std::isxdigit(c) != 0; };
      if (uuid_ids_ && (std::ranges::count_if(id, is_digit) != 32 ||
                        id.find_first_not_of("0123456789abcdefABCDEF-{}") != id.npos)) {
        values.emplace_back();
        continue;
      }
      // MySQL would take "12abc" for 12. NULL matches nothing.
      values.push_back(integer_ids_ ? sql::or_null(parse_number<std::int64_t>(id)) : id);
    }
    return sql::Statement{orders_query_}.add(
        sql::in(database_.dialect(), std::move(values),
                integer_ids_ ? sql::Type::integer : sql::Type::column));
  }

  void read(Keys keys, const Query& query) {
    fork.enter();
    const std::lock_guard lock(mutex_);
    read_or_halve(keys, query);
  }

  /// A key that its column cannot hold fails the whole query, as "abc" does for a UUID. Halving
  /// finds that key, which has no row, and saves its neighbours.
  void read_or_halve(Keys keys, const Query& query) {
    bool understood = false;
    const auto attempt = [&](Keys some) {
      return session_.attempt([&](auto& connection) { understood = query(connection, some); });
    };
    std::optional<sql::Error> error = attempt(keys);
    if (error && error->fault == sql::Fault::lost) error = attempt(keys);  // on a new connection
    if (!error && understood) return;
    if (error && error->fault == sql::Fault::rejected) error = attempt({});  // is a key to blame?
    if (error) throw_error(error->outcome());
    if (keys.size() <= 1) return;
    read_or_halve(keys.first(keys.size() / 2), query);
    read_or_halve(keys.subspan(keys.size() / 2), query);
  }

  const sql::Database database_;
  const StockRows rows_;
  std::string orders_query_;  // up to the list of ids
  bool integer_ids_ = false;
  bool uuid_ids_ = false;

  std::mutex mutex_;
  sql::Session session_{database_, sql::Access::read};
};

}  // namespace
}  // namespace stockcas::detail

namespace stockcas {

Source sql_source(const TableOptions& stock, const OrderTable& orders) {
  using detail::SqlSource;
  const std::shared_ptr<SqlSource> tables(new SqlSource(stock, orders), detail::destroy<SqlSource>);
  Source source{.stock = [tables](SqlSource::Keys skus) { return tables->stock(skus); }};
  if (!orders.table.empty()) {
    source.orders = [tables](SqlSource::Keys ids) { return tables->orders(ids); };
  }
  return source;
}

}  // namespace stockcas
