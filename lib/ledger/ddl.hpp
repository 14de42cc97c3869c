#pragma once

// The definitions of our tables, as the statements that `init` and `upgrade` run or print. Each may
// be repeated unless it says otherwise.

#include <string>
#include <vector>

#include <stockcas/table_options.hpp>

#include "sql/connection.hpp"

namespace stockcas::detail::ddl {

using Script = std::vector<sql::Statement>;

/// Creates the tables that came after schema `since`. From 0, that includes our stock table unless
/// `options` names another.
Script create_tables(const sql::Dialect& dialect, const TableOptions& options, int since);

/// The prefix without its schema, as the names of indexes and the catalogue have it.
inline std::string bare_prefix(const std::string& prefix) {
  return prefix.substr(prefix.find('.') + 1);
}
/// The bare names of those tables, ours for stock included.
std::vector<std::string> table_names(const std::string& prefix, int since);

/// On PostgreSQL, lets each role that can read or add orders do as much with the tables of
/// schema 2. On the others, nothing.
Script copy_grants(const sql::Dialect& dialect, const TableOptions& options);

/// Gives the adjustments table of schema 1 its `note`. SQLite and MySQL refuse to repeat it.
sql::Statement add_note_column(const sql::Dialect& dialect, const TableOptions& options);
bool lacks_note_column(sql::Connection& connection, const TableOptions& options);

/// Records the stock table, and then the latest version, if the database is at schema `from`. This
/// comes last, because MySQL commits each CREATE by itself: the version says that all are there.
Script mark_complete(const sql::Dialect& dialect, const TableOptions& options, int from);

/// Replaces the stock table on record.
sql::Statement record_table(const sql::Dialect& dialect, const TableOptions& options);

std::string to_text(const Script& script);

}  // namespace stockcas::detail::ddl
