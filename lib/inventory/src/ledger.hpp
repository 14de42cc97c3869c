#pragma once

#include <span>
#include <string>
#include <vector>

#include <stockcas/inventory.hpp>

#include "inventory/src/decide.hpp"
#include "ledger/src/layout.hpp"
#include "table/src/tables.hpp"

namespace stockcas::detail {

/// The most commands in one transaction or probe. With full carts, it keeps every statement within
/// the databases' limits on bound values.
inline constexpr std::size_t max_commands = 256;

/// The distinct SKUs on the commands' lines, and in `more`.
std::vector<std::string> skus_of(std::span<const Command* const> commands,
                                 std::vector<std::string> more = {});

/// An order, and one of its SKUs.
struct OrderSku {
  std::string order_id;
  std::string sku;
};

/// All of Inventory's SQL. Its methods throw sql::Error. Thread-safe.
class Ledger {
 public:
  /// Inspects the tables. Throws a stockcas::Error.
  explicit Ledger(const TableOptions& options);

  [[nodiscard]] const sql::Database& database() const { return database_; }

  /// Reads the stock under its row locks, in a transaction that `commit` or a rollback must end.
  StringMap<Quantity> lock(sql::Connection& connection, std::span<const std::string> skus) const;
  /// Reads what else the commands need.
  Books read(sql::Connection& connection, std::span<const Command* const> commands,
             std::span<const std::string> skus, StringMap<Quantity> stock) const;
  void commit(sql::Connection& connection, const Plan& plan) const;

  std::vector<OrderSku> lines_of(sql::Connection& connection,
                                 std::span<const std::string> order_ids) const;
  /// The lines of the holds that have been overdue longest, on these SKUs or (if none) on any.
  std::vector<OrderSku> overdue(sql::Connection& connection,
                                std::span<const std::string> skus) const;
  /// The same, with at least one hold for each of the SKUs that has any.
  std::vector<OrderSku> overdue_on_each(sql::Connection& connection,
                                        std::vector<std::string> skus) const;

  StringMap<Quantity> stock(sql::Connection& connection, std::span<const std::string> skus) const;
  std::optional<OrderRecord> order(sql::Connection& connection, const std::string& id) const;
  Rules rules(sql::Connection& connection, const std::string& sku) const;
  std::vector<Movement> history(sql::Connection& connection, const std::string& sku,
                                const HistoryOptions& options) const;

 private:
  [[nodiscard]] sql::Statement select_orders() const;
  [[nodiscard]] sql::Statement select_rules(std::span<const std::string> skus) const;
  void read_buyers(sql::Connection& connection, std::span<const Command* const> commands,
                   Books& books) const;
  void write_orders(std::vector<sql::Statement>& writes, const Plan& plan) const;
  void write_movements(std::vector<sql::Statement>& writes, const Plan& plan) const;

  sql::Database database_;
  StockRows rows_;
  OrderTables tables_;
};

}  // namespace stockcas::detail
