#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <stockcas/errors.hpp>
#include <stockcas/gate.hpp>
#include <stockcas/ids.hpp>
#include <stockcas/options.hpp>
#include <stockcas/outcome.hpp>
#include <stockcas/stats.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

/// Your own table of orders, in the same database as the stock.
struct OrderTable {
  std::string table{};           ///< "table" or "schema.table".
  std::string id_column = "id";  ///< It need not be unique, but give it an index.
};

/// A Gate's source: your stock table and, if you name one, your table of orders. It needs only the
/// right to read them, and keeps one connection, which it opens at the first read.
///
/// Inspects the tables. If that fails, the gate's constructor throws as StockTable's would.
[[nodiscard]] Source sql_source(const TableOptions& stock, const OrderTable& orders = {});

/// How `take` keeps two buyers from getting the same unit.
enum class Guard {
  state,     ///< One UPDATE, conditional on enough being left. The fastest.
  version,   ///< Read, then UPDATE if the version is unchanged; retried with back-off.
  row_lock,  ///< SELECT FOR UPDATE, then UPDATE.
};

/// The persisted stock, changed by one guarded transaction per call.
///
/// A write that gets no answer is reported in doubt and never repeated. For retries that are safe,
/// use Inventory. Threads, fork and bad arguments are as for Counter.
class StockTable {
 public:
  /// Inspects the table. Throws ConfigError if it is missing, lacks a column, a unique key on the
  /// SKU or transactions, and UnavailableError if the database cannot be reached.
  explicit StockTable(TableOptions options, Guard guard = Guard::state);

  /// Takes all of `quantity`, or none. No row, or a NULL quantity, is `not_seeded`.
  Outcome take(std::string_view sku, Quantity quantity, CallOptions call = {});
  /// Adds units to an existing row.
  StockResult restock(std::string_view sku, Quantity quantity, CallOptions call = {});
  /// Reads the row into `available()`, which is negative if something else oversold it.
  StockResult peek(std::string_view sku, CallOptions call = {});

  [[nodiscard]] Stats stats() const;

 private:
  struct Impl;
  std::unique_ptr<Impl, void (*)(Impl*)> impl_;
};

}  // namespace stockcas
