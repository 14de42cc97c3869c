#pragma once

// The definitions of our tables, as the statements that `init` and `upgrade` run or print. Each may
// be repeated.

#include <string>
#include <vector>

#include "ledger/layout.hpp"

namespace stockcas::detail {

/// Refuses a stock table that could not be sold from, before it is recorded. Throws an Error.
void require_usable_table(const TableOptions& options);

namespace ddl {

using Script = std::vector<sql::Statement>;

/// Creates the tables that came after schema `since`. From 0, that includes our stock table unless
/// `options` names another.
Script create_tables(const sql::Dialect& dialect, const TableOptions& options, int since);
/// The bare names of those tables, ours for stock included.
std::vector<std::string> table_names(const std::string& prefix, int since);
/// Whether the database holds any table but those. One of them could be a stock table.
bool has_other_tables(sql::Connection& connection, const std::string& prefix);

/// Records the stock table, and then the latest version, if the database is at schema `from`. This
/// comes last, because MySQL commits each CREATE by itself: the version says that all are there.
Script mark_complete(const sql::Dialect& dialect, const TableOptions& options, int from);

/// A string literal, for a script that is printed and so cannot bind its values.
std::string literal(const sql::Dialect& dialect, std::string_view text);
std::string to_text(const Script& script);

}  // namespace ddl
}  // namespace stockcas::detail
