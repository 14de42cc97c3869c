// The changes that are made to a database while it sells: upgrade and enable_events.

#include <stockcas/schema.hpp>

#include <thread>

#include "ledger/ddl.hpp"
#include "ledger/layout.hpp"
#include "ledger/migration_checks.hpp"
#include "ledger/recorded.hpp"
#include "ledger/summary.hpp"
#include "ledger/tables.hpp"
#include "ledger/totals.hpp"
#include "sql/session.hpp"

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
    return session_.run_with_retries(options_.timeout, work);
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

/// A transaction as `Migrator` runs it, for a DBA.
std::string printed_transaction(const sql::Dialect& dialect, const ddl::Script& body) {
  return ddl::to_text({{std::string(dialect.begin)}}) + ddl::to_text(short_lock_wait(dialect)) +
         ddl::to_text(body) + ddl::to_text({sql::commit()});
}

ddl::Script new_tables(const sql::Dialect& dialect, const TableOptions& options) {
  ddl::Script script = ddl::create_tables(dialect, options, 1);
  for (sql::Statement& grant : ddl::copy_grants(dialect, options))
    script.push_back(std::move(grant));
  return script;
}

/// The transactions that turn events on. The first sets the flag.
///
/// A writer that is still open then may have read the flag as off or, just before an upgrade, the
/// schema as 1. It keeps a shared lock on what it has read until it ends, so the others wait for an
/// exclusive one. SQLite needs no such wait, since it has one writer at a time.
std::vector<ddl::Script> event_steps(const sql::Dialect& dialect, const TableOptions& options) {
  const OrderTables tables(dialect, options.table_prefix);
  std::vector<ddl::Script> steps{ddl::Script{{"UPDATE " + tables.settings + " SET events = 1"}}};
  for (const std::string& table : {tables.schema, tables.settings}) {
    if (&dialect == &sql::postgres_dialect) {
      steps.push_back({{"LOCK TABLE " + table + " IN ACCESS EXCLUSIVE MODE"}});
    } else if (&dialect == &sql::mysql_dialect) {
      steps.push_back({{"LOCK TABLES " + table + " WRITE"}, {"UNLOCK TABLES"}});
    }
  }
  return steps;
}

/// Gives each SKU with a long history its checkpoint, so that `show` is quick from the start.
void roll_long_histories(sql::Connection& connection, const OrderTables& tables) {
  const sql::Statement query{"SELECT sku FROM " + tables.movements +
                             " GROUP BY sku HAVING COUNT(*) >= 1000"};
  for (const sql::Row& row : connection.run(query).rows)
    roll_totals(connection, tables, {&row.text(0), 1});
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
    for (const auto& create : new_tables(connection.dialect(), options)) connection.run(create);
  });
  migrator.transact([&](sql::Connection& connection) {
    if (ddl::lacks_note_column(connection, options)) {
      connection.run(ddl::add_note_column(connection.dialect(), options));
    }
  });
  migrator.transact([&](sql::Connection& connection) {
    require_grants_on_new_tables(connection, options.table_prefix);
    connection.run(ddl::mark_complete(connection.dialect(), options, 1));
  });
}

}  // namespace
}  // namespace detail

bool upgrade(const TableOptions& options) {
  const bool created = init(options);  // which refuses a forgotten or wrong table
  const sql::Database database = detail::patient_database(options);
  sql::Session session(database, sql::Access::write);
  const bool needed = session.run_with_retries(options.timeout, [&](sql::Connection& connection) {
    const detail::Layout layout = detail::read_layout(connection, options);
    if (layout.version == detail::latest_schema) return false;
    if (options.table.empty()) detail::require_history_fits_our_table(connection, layout);
    return true;
  });
  if (needed) detail::migrate(options);
  return session.run_with_retries(options.timeout, [&](sql::Connection& connection) {
    detail::read_layout(connection, options);  // another upgrade may have recorded another table
    detail::roll_long_histories(connection, {connection.dialect(), options.table_prefix});
    return created || needed;
  });
}

std::string upgrade_sql(const TableOptions& options) {
  namespace ddl = detail::ddl;
  const sql::Dialect& dialect = detail::database_for(options).dialect();
  const auto step = [&](const ddl::Script& body) {
    return detail::printed_transaction(dialect, body);
  };
  const char* reminder =
      "/* First, grant the new tables to each account that was granted the orders table by name. "
      "*/\n";
  return step(detail::new_tables(dialect, options)) +
         step({ddl::add_note_column(dialect, options)}) +
         (&dialect == &sql::mysql_dialect ? reminder : "") +
         step(ddl::mark_complete(dialect, options, 1));
}

bool enable_events(const TableOptions& options) {
  detail::Migrator migrator(options);
  const bool was_on = migrator.run([&](sql::Connection& connection) {
    const detail::Layout layout = detail::read_layout(connection, options);
    detail::require_latest_schema(layout.version);
    return layout.events;
  });
  // The waits are repeated even if the flag was on, since an earlier call may have failed in them.
  for (const auto& step : detail::event_steps(detail::database_for(options).dialect(), options)) {
    migrator.transact([&](sql::Connection& connection) { connection.run(step); });
  }
  return !was_on;
}

std::string events_sql(const TableOptions& options) {
  const sql::Dialect& dialect = detail::database_for(options).dialect();
  std::string text;
  for (const auto& step : detail::event_steps(dialect, options))
    text += detail::printed_transaction(dialect, step);
  return text;
}

}  // namespace stockcas
