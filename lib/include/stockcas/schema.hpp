#pragma once

#include <string>

#include <stockcas/errors.hpp>
#include <stockcas/table_options.hpp>

namespace stockcas {

/// Creates the tables that Inventory needs and, unless `options.table` names your own, the stock
/// table. Safe to repeat; returns false if all were there. It refuses schema 1. Throws an Error.
///
/// A new database records its stock table and columns, so later callers need not name them. Naming
/// another table here changes the record only while nothing has been stocked or sold, or once the
/// recorded table or column has been renamed or dropped.
bool init(const TableOptions& options);

/// The SQL that `init` runs, for a DBA to run instead. Contacts nothing.
[[nodiscard]] std::string schema_sql(const TableOptions& options);

/// Migrates a database that release 1.0 set up to schema 2, and records the stock table that
/// `options` names. Stop every program of release 1.0 first. A database with no order tables gets
/// them as from `init`. Returns false if it had schema 2 already.
///
/// On PostgreSQL, roles get the rights to the new tables that they have to the orders. On MySQL it
/// stops short of the last step until accounts with grants on single tables have been given those.
///
/// Programs of release 1.1 can sell meanwhile: it waits only briefly for a lock, and tries again
/// for up to `options.timeout`. Throws an Error; calling it again goes on from where it stopped.
bool upgrade(const TableOptions& options);

/// The SQL that `upgrade` runs, for a DBA to run instead. Contacts nothing.
[[nodiscard]] std::string upgrade_sql(const TableOptions& options);

/// Turns the event outbox on, for every process. Each change of an order that commits after this
/// returns has an event. Returns false if it was on already. Throws an Error, and
/// must then be called again before that promise holds.
bool enable_events(const TableOptions& options);

/// The SQL that `enable_events` runs, for a DBA to run instead. Contacts nothing.
[[nodiscard]] std::string events_sql(const TableOptions& options);

}  // namespace stockcas
