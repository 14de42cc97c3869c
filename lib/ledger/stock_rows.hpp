#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <stockcas/ids.hpp>
#include <stockcas/table_options.hpp>

#include "sql/connection.hpp"

namespace stockcas::detail {

using Skus = std::span<const std::string>;
using OrderIds = std::span<const std::string>;

/// SKUs in one SQL statement, and in one cache round trip.
inline constexpr std::size_t page_size = 500;

template <class Item, class Visit>
void in_pages(std::span<Item> items, Visit visit, std::size_t size = page_size) {
  for (std::size_t first = 0; first < items.size(); first += size) {
    visit(items.subspan(first, std::min(size, items.size() - first)));
  }
}

template <class Items>
std::vector<std::string> skus_of(const Items& items) {
  std::vector<std::string> skus;
  skus.reserve(items.size());
  for (const auto& item : items) skus.push_back(item.sku);
  return skus;
}

struct Column {
  std::string name;
  bool integer = false;
  bool numeric = false;
  bool binary = false;
  bool unique = false;
  bool transactional = false;
  std::optional<std::int64_t> type_id{};
};

/// Empty if there is no such table.
std::vector<Column> describe(sql::Connection& connection, const std::string& table);

/// Prefers an exact match to one in another case. Throws ConfigError, whose message names `table`.
const Column& find_column(const std::vector<Column>& columns, const std::string& name,
                          const std::string& table);

struct StockRow {
  std::string sku;
  std::optional<Quantity> quantity;  // nothing: the row tracks no stock
  std::int64_t version = 0;
};

/// `if_free` leaves out the rows that somebody else has locked, and waits for none.
enum class Lock { no, yes, if_free };
/// The end of a SELECT that takes that lock.
std::string lock_clause(const sql::Dialect& dialect, Lock lock);

/// Reads the rows of some keys. A key that its column cannot hold fails the whole query, as "abc"
/// does for a UUID. Halving finds that key, which has no row, and saves its neighbours.
std::optional<sql::Error> read_or_halve(sql::Session& session, Skus keys,
                                        const std::function<void(sql::Connection&, Skus)>& read);

/// Writes every statement on the stock table, whatever its names and types.
///
/// The database may find a row by a looser match than ours ("abc" for "ABC", "01" for 1). So match
/// the rows that come back by their bytes, and change only SKUs that were matched so.
class StockRows {
 public:
  /// Inspects the table. Throws ConfigError if it will not do, or sql::Error.
  StockRows(sql::Connection& connection, const TableOptions& options);

  [[nodiscard]] bool has_version() const { return !version_.empty(); }
  /// False for "A1" or "01" if the key is an integer.
  [[nodiscard]] bool can_hold(const std::string& sku) const { return key(sku) != sql::Value(); }

  [[nodiscard]] sql::Statement select(Skus skus, Lock lock) const;
  /// The next rows in the key's own order.
  [[nodiscard]] sql::Statement page(const std::optional<std::string>& after) const;
  /// For MySQL: a subquery for the whole units of one SKU, which is NULL if it has no row.
  [[nodiscard]] sql::Statement units_of(const std::string& sku) const;
  [[nodiscard]] static StockRow parse(const sql::Row& row);
  /// Runs `select`.
  StringMap<StockRow> read(sql::Connection& connection, Skus skus, Lock lock = Lock::no) const;

  // Writes. Each bumps the version.
  /// Commits by itself, if the SKU matches exactly, enough is left and any `version` is current.
  [[nodiscard]] sql::Statement take(const Line& line, std::optional<std::int64_t> version) const;
  void add(sql::Script& statements, std::span<const Line> deltas) const {
    update(statements, deltas, quantity_ + " + ");
  }
  /// For PostgreSQL: `add` as one statement, which gives the `sku` and new whole `units` of each
  /// row that it changes. It locks the rows in the order of their key, as `select` does.
  [[nodiscard]] sql::Statement add_returning(std::span<const Line> deltas) const;
  void overwrite(sql::Script& statements, std::span<const Line> stock) const {
    update(statements, stock, "");
  }
  void insert(sql::Script& statements, std::span<const Line> stock) const;

 private:
  /// NULL, which matches nothing, if the column cannot hold it.
  [[nodiscard]] sql::Value key(const std::string& sku) const;
  [[nodiscard]] sql::Statement key_in(Skus skus) const;
  /// Sets the quantity of each row to `base`, followed by that of its line.
  [[nodiscard]] sql::Statement update(std::span<const Line> lines, const std::string& base) const;
  void update(sql::Script& statements, std::span<const Line> lines, const std::string& base) const;

  const sql::Dialect* dialect_;
  std::string table_, sku_, quantity_, version_;  // quoted
  std::string sku_bytes_;                         // the key's exact bytes
  std::string key_placeholder_;
  std::string select_, update_;  // the beginnings of those statements
  bool own_table_;
  bool integer_key_ = false;
};

}  // namespace stockcas::detail
