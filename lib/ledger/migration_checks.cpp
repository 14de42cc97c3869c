#include "ledger/migration_checks.hpp"

#include <algorithm>
#include <set>

#include "core/require.hpp"
#include "ledger/ddl.hpp"
#include "ledger/summary.hpp"
#include "ledger/tables.hpp"

namespace stockcas::detail {
namespace {

/// Whether the database holds any table but ours. One of them could be a stock table.
bool has_other_tables(sql::Connection& connection, const std::string& prefix) {
  std::string query =
      "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'";
  if (&connection.dialect() != &sql::sqlite_dialect) {
    query = "SELECT table_name FROM information_schema.tables WHERE table_schema ";
    query += &connection.dialect() == &sql::mysql_dialect
                 ? "= DATABASE()"
                 : "NOT IN ('pg_catalog', 'information_schema')";
  }
  const std::vector<std::string> ours = ddl::table_names(prefix, 0);
  return std::ranges::any_of(connection.run({query}).rows, [&](const sql::Row& row) {
    return std::ranges::find(ours, row.text(0)) == ours.end();
  });
}

std::string comma_separated(const std::set<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

}  // namespace

void require_history_fits_our_table(sql::Connection& connection, const Layout& layout) {
  if (!has_other_tables(connection, layout.options.table_prefix)) return;
  const Summaries summaries(connection, layout);
  for (auto skus = summaries.moved_after(connection, ""); !skus.empty();
       skus = summaries.moved_after(connection, skus.back())) {
    for (const auto& [sku, summary] : summaries.read(connection, skus, CheckOrders::no)) {
      if (summary.quantity && summary.totals.external == 0) continue;
      const std::string ours = in_quotes(stock_table_name(layout.options));
      throw sql::Error(sql::Fault::misconfigured,
                       "the orders of " + in_quotes(sku) + " do not add up to the stock in " +
                           ours +
                           ", so they may have been sold from another table; say which table to "
                           "keep selling from with --table, even if it is that one");
    }
  }
}

void require_grants_on_new_tables(sql::Connection& connection, const std::string& prefix) {
  if (&connection.dialect() != &sql::mysql_dialect) return;
  const std::size_t dot = prefix.find('.');
  const sql::Value schema = dot == prefix.npos ? sql::Value() : prefix.substr(0, dot);
  const auto grantees = [&](const std::string& table) {
    const sql::Statement query{
        "SELECT DISTINCT grantee FROM information_schema.table_privileges"
        " WHERE table_schema = COALESCE(?, DATABASE()) AND table_name = ?",
        {schema, table}};
    std::set<std::string> accounts;
    for (const sql::Row& row : connection.run(query).rows) accounts.insert(row.text(0));
    return accounts;
  };
  std::set<std::string> tables;
  std::set<std::string> accounts;
  const std::set<std::string> users = grantees(ddl::bare_prefix(prefix) + "orders");
  for (const std::string& table : ddl::table_names(prefix, 1)) {
    const std::set<std::string> granted = grantees(table);
    for (const std::string& account : users) {
      if (granted.contains(account)) continue;
      tables.insert(table);
      accounts.insert(account);
    }
  }
  if (accounts.empty()) return;
  throw sql::Error(sql::Fault::misconfigured,
                   "the new tables are made, but not yet in use; GRANT SELECT, INSERT, UPDATE, "
                   "DELETE (or to a reader, SELECT) on each of " +
                       comma_separated(tables) + " to " + comma_separated(accounts) +
                       ", and upgrade again");
}

}  // namespace stockcas::detail
