#pragma once

#include <string>
#include <string_view>

#include <stockcas/table_options.hpp>

#include "sql/connection.hpp"

namespace stockcas::detail {

/// The schema that `init` creates and `upgrade` migrates to. Schema 1 is that of release 1.0.
inline constexpr int latest_schema = 2;

inline constexpr std::string_view needs_upgrade =
    "this needs schema 2; once every program is on 1.1, run `stockctl init --upgrade`";
inline constexpr std::string_view needs_init =
    "the database has no tables for orders; run `stockctl init`";

/// The quoted names of the tables that Inventory keeps beside the stock.
struct OrderTables {
  OrderTables(const sql::Dialect& dialect, const std::string& prefix);

  /// Joins each order `o` to its movements `m`, or to those that meet `condition`.
  [[nodiscard]] std::string with_movements(const sql::Dialect& dialect,
                                           const std::string& condition = {},
                                           bool keep_unmatched = false) const;

  static constexpr std::string_view movement_columns =
      " (sku, kind, order_id, adjustment_id, delta, balance, created_at)";

  std::string orders, movements, adjustments, rules, schema;
  std::string settings, events, counts, totals;  // only in schema 2
  /// Follows `movements` and any alias, and makes the planner use the index on SKU and id. Empty on
  /// PostgreSQL, which takes no hints.
  std::string by_sku;
  /// The same for `orders` by buyer and `movements` by order, on MySQL only. With skewed or old
  /// statistics, its planner would read the whole table instead.
  std::string by_buyer, by_order;
};

/// What a database holds.
struct Layout {
  TableOptions options;  ///< With the recorded stock table and columns filled in.
  int version = 0;       ///< Of the schema, or 0 if there are no order tables.
  bool events = false;
};

// These throw sql::Error, and must be called outside a transaction.

/// Refuses a later schema, a stock table that the caller forgot to name, and one that the order
/// tables do not belong to. A missing grant is Fault::denied.
Layout read_layout(sql::Connection& connection, const TableOptions& options);

/// The same, for a caller that can do without the order tables. If they belong to another stock
/// table, the version is 0.
Layout read_layout_if_related(sql::Connection& connection, const TableOptions& options);

/// The same, for a user who may have rights to the stock table alone. The version is then 0 too.
Layout read_layout_if_allowed(sql::Connection& connection, const TableOptions& options);

/// Only the version. Refuses a later schema.
int read_schema_version(sql::Connection& connection, const TableOptions& options);

/// For `seed`. On schema 1, a history beside an empty stock table of ours shows that the stock is
/// in another table. Seeding ours would give the same units a second row to be sold from.
void refuse_second_stock(sql::Connection& connection, const Layout& layout);

/// Refuses an earlier schema, and names the command that helps.
void require_latest_schema(int version);

}  // namespace stockcas::detail
