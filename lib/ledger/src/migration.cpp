// The changes that are made to a database while it sells: upgrade and enable_events.

#include <stockcas/schema.hpp>

#include <thread>

#include "core/src/require.hpp"
#include "ledger/src/ddl.hpp"
#include "ledger/src/layout.hpp"
#include "ledger/src/totals.hpp"
#include "sql/src/session.hpp"
#include "table/src/recorded.hpp"
#include "table/src/tables.hpp"

namespace stockcas {
namespace detail {
namespace {

/// Limits how long a statement waits for a lock on a whole table, since sales queue up behind it
/// meanwhile. On PostgreSQL it lasts until the transaction ends. MySQL counts in whole seconds.
ddl::Script short_lock_wait(const sql::Dialect& dialect) {
  if (&dialect == &sql::postgres_dialect) return {{"SET LOCAL lock_timeout = '100ms'"}};
  if (&dialect == &sql::mysql_dialect) return {{"SET SESSION lock_wait_timeout = 1"}};
  return {};
}

/// Runs transactions that need a table lock, without holding sales up for long.
class Migrator {
 public:
  explicit Migrator(const TableOptions& options) : options_(options) {}

  template <class Work>
  auto run(Work work) {
    return session_.insist(options_.timeout, work);
  }

  /// Runs `work(Connection&)` in a transaction. After a wait for a lock has timed out, the sales
  /// that queued behind it get as long again to themselves before the next attempt.
  template <class Work>
  void transact(Work work) {
    run([&](sql::Connection& connection) {
      const Deadline start = Clock::now();
      try {
        connection.run(connection.begin());
        for (const auto& limit : short_lock_wait(connection.dialect())) connection.run(limit);
        work(connection);
        return connection.run(sql::commit());
      } catch (const sql::Error& error) {
        if (error.fault != sql::Fault::busy) throw;
        connection.rollback();
        std::this_thread::sleep_for(Clock::now() - start);
        throw sql::Error(error.fault, std::string("a long transaction is using the order tables; "
                                                  "try again when it has ended (") +
                                          error.what() + ")");
      }
    });
  }

 private:
  const TableOptions& options_;
  const sql::Database database_ = database_for(options_);
  sql::Session session_{database_, sql::Access::write};
};

/// Returns once every transaction that had read `table` has ended. Each keeps a shared lock on the
/// table until then, so it is enough to be granted an exclusive one.
void wait_for_readers(sql::Connection& connection, const std::string& table) {
  if (&connection.dialect() == &sql::postgres_dialect) {
    connection.run({"LOCK TABLE " + table + " IN ACCESS EXCLUSIVE MODE"});
  } else if (&connection.dialect() == &sql::mysql_dialect) {
    connection.run({"LOCK TABLES " + table + " WRITE"});
    connection.run({"UNLOCK TABLES"});
  }
  // SQLite has one writer at a time, and this transaction is it.
}

/// Each step is additive and may be repeated. Programs see none of them until the last.
void migrate(TableOptions options) {
  Migrator migrator(options);
  migrator.run([&](sql::Connection& connection) {
    // Our table may have been named only to say that it is the right one.
    const TableOptions ours{.table_prefix = options.table_prefix};
    if (same_stock(connection, options, ours)) options.table.clear();
    return true;
  });
  migrator.transact([&](sql::Connection& connection) {
    for (const auto& create : ddl::create_tables(connection.dialect(), options, 1))
      connection.run(create);
  });
  migrator.transact([&](sql::Connection& connection) {
    if (ddl::lacks_note_column(connection, options)) {
      connection.run(ddl::add_note_column(connection.dialect(), options));
    }
  });
  migrator.transact([&](sql::Connection& connection) {
    connection.run(ddl::mark_complete(connection.dialect(), options, 1));
  });
}

}  // namespace
}  // namespace detail

bool upgrade(const TableOptions& options) {
  const bool created = init(options);  // which refuses a forgotten or wrong table
  detail::Migrator migrator(options);
  const auto version = [&](sql::Connection& connection) {
    return detail::read_layout(connection, options).version;
  };
  if (migrator.run(version) == detail::latest_schema) return created;
  detail::migrate(options);
  migrator.run(version);  // in case another upgrade has recorded another table
  return true;
}

std::string upgrade_sql(const TableOptions& options) {
  namespace ddl = detail::ddl;
  const sql::Dialect& dialect = detail::database_for(options).dialect();
  const ddl::Script begin{{std::string(dialect.begin)}};
  const ddl::Script commit{sql::commit()};
  std::string text;
  for (const ddl::Script& step : {ddl::create_tables(dialect, options, 1),
                                  ddl::Script{ddl::add_note_column(dialect, options)},
                                  ddl::mark_complete(dialect, options, 1)}) {
    text += ddl::to_text(begin) + ddl::to_text(detail::short_lock_wait(dialect)) +
            ddl::to_text(step) + ddl::to_text(commit);
  }
  return text;
}

bool enable_events(const TableOptions& options) {
  detail::Migrator migrator(options);
  const bool was_on = migrator.run([&](sql::Connection& connection) {
    const detail::Layout layout = detail::read_layout(connection, options);
    detail::require_latest_schema(layout, "the event outbox");
    return layout.events;
  });
  const detail::OrderTables tables(detail::database_for(options).dialect(), options.table_prefix);
  migrator.transact([&](sql::Connection& connection) {
    connection.run({"UPDATE " + tables.settings + " SET events = 1"});
  });
  // A transaction that is still open may have read the flag as off or, just before an upgrade, the
  // schema as 1. This wait is repeated even if the flag was on: an earlier call may have failed
  // here.
  for (const std::string& table : {tables.schema, tables.settings}) {
    migrator.transact(
        [&](sql::Connection& connection) { detail::wait_for_readers(connection, table); });
  }
  return !was_on;
}

}  // namespace stockcas
