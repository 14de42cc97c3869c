// The changes that are made to a database while it sells: upgrade and enable_events.

#include <stockcas/schema.hpp>

#include <algorithm>
#include <thread>

#include "core/require.hpp"
#include "ledger/schema.hpp"
#include "ledger/survey.hpp"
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

/// Runs `work(Connection&)` in a transaction that needs a table lock. After a wait for that lock
/// has timed out, the sales that queued behind it get as long again to themselves before the next
/// attempt.
template <class Work>
void transact(const TableOptions& options, Work work) {
  const sql::Database database = database_for(options);
  sql::Session(database, sql::Access::write)
      .run_with_retries(options.timeout, [&](auto& connection) {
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

/// A transaction as `transact` runs it, for a DBA.
std::string printed_transaction(const sql::Dialect& dialect, const ddl::Script& body) {
  return ddl::to_text({{std::string(dialect.begin)}}) + ddl::to_text(short_lock_wait(dialect)) +
         ddl::to_text(body) + ddl::to_text({sql::commit()});
}

/// Creates the tables that schema 2 added. On PostgreSQL, it also lets each role that can read or
/// add orders do as much with them.
ddl::Script new_tables(const sql::Dialect& dialect, const TableOptions& options) {
  ddl::Script script = ddl::create_tables(dialect, options, 1);
  if (&dialect != &sql::postgres_dialect) return script;
  const OrderTables tables(dialect, options.table_prefix);
  const std::string added =
      tables.settings + ", " + tables.events + ", " + tables.counts + ", " + tables.totals;
  // The owner of the orders table is among the grantees, in case another role runs this.
  const std::string body =
      "DECLARE g record; BEGIN FOR g IN\n"
      "  SELECT CASE a.privilege_type WHEN 'SELECT' THEN 'SELECT' ELSE 'INSERT, UPDATE, DELETE' "
      "END AS rights,\n"
      "    CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee\n"
      "  FROM pg_class c, aclexplode(COALESCE(c.relacl, acldefault('r', c.relowner))) a\n"
      "  WHERE c.oid = to_regclass(" +
      ddl::literal(dialect, tables.orders) +
      ") AND a.privilege_type IN ('SELECT', 'INSERT')\n"
      "LOOP EXECUTE format('GRANT %s ON %s TO %s', g.rights,\n  " +
      ddl::literal(dialect, added) + ", g.grantee); END LOOP; END";
  std::string tag = "$grants";
  while (body.find(tag) != std::string::npos) tag += '_';
  script.push_back({"DO " + tag + "$ " + body + " " + tag + "$"});
  return script;
}

/// SQLite and MySQL refuse to repeat this.
sql::Statement add_note_column(const sql::Dialect& dialect, const TableOptions& options) {
  sql::Statement alter{"ALTER TABLE " + OrderTables(dialect, options.table_prefix).adjustments};
  alter.append(" ADD COLUMN ");
  if (&dialect == &sql::postgres_dialect) alter.append("IF NOT EXISTS ");
  if (&dialect == &sql::mysql_dialect) alter.append("/*M! IF NOT EXISTS */ ");  // MariaDB reads it
  return alter.append("note TEXT");
}

/// A program uses the new tables as soon as the version changes. So on MySQL, each account that was
/// granted the orders table by name must have been granted those too. We leave that to the DBA,
/// because a GRANT there can create an account.
void require_grants_on_new_tables(sql::Connection& connection, const std::string& prefix) {
  if (&connection.dialect() != &sql::mysql_dialect) return;
  const std::size_t dot = prefix.find('.');
  const sql::Value schema = dot == prefix.npos ? sql::Value() : prefix.substr(0, dot);
  sql::Statement query{
      "SELECT grantee FROM information_schema.table_privileges"
      " WHERE table_schema = COALESCE(?, DATABASE()) AND table_name IN ",
      {schema}};
  std::vector<std::string> tables = ddl::table_names(prefix, 1);
  std::string added;
  for (const std::string& table : tables) added.append(added.empty() ? "" : ", ").append(table);
  tables.push_back(bare_prefix(prefix) + "orders");
  query.append_list(tables).append(
      " GROUP BY grantee HAVING MAX(table_name = ?) = 1 AND COUNT(DISTINCT table_name) < " +
          std::to_string(tables.size()),
      {tables.back()});
  std::string accounts;
  for (const sql::Row& row : connection.run(query).rows) {
    accounts.append(accounts.empty() ? "" : ", ").append(row.text(0));
  }
  if (accounts.empty()) return;
  throw sql::Error(sql::Fault::misconfigured,
                   "the new tables are made, but not yet in use; GRANT SELECT, INSERT, UPDATE, "
                   "DELETE (or to a reader, SELECT) on each of " +
                       added + " to " + accounts + ", and upgrade again");
}

/// Release 1.0 let the order tables be used with our stock table and a user's alike. Recording the
/// wrong one would lock the shop out, so ours is not presumed if the history does not add up to it.
void require_history_fits_our_table(sql::Connection& connection, const TableOptions& options) {
  refuse_forgotten_table(connection, options);
  if (!ddl::has_other_tables(connection, options.table_prefix)) return;
  const std::string ours = stock_table_name(options);
  const OrderTables tables(connection.dialect(), options.table_prefix);
  const sql::Result unexplained = connection.run(
      {"SELECT h.sku FROM (SELECT m.sku, MIN(m.id) AS first_id, SUM(" + std::string(stock_change) +
       ") AS net FROM " + tables.movements + " m GROUP BY m.sku) h JOIN " + tables.movements +
       " f ON f.id = h.first_id LEFT JOIN " + connection.dialect().qualified(ours) +
       " s ON s.sku = h.sku WHERE s.sku IS NULL"
       " OR s.available <> COALESCE(f.balance - f.delta, 0) + h.net LIMIT 1"});
  if (unexplained.rows.empty()) return;
  throw sql::Error(sql::Fault::misconfigured,
                   "the orders of " + in_quotes(unexplained.rows.front().text(0)) +
                       " do not add up to the stock in " + in_quotes(ours) +
                       ", so they may have been sold from another table; say which table to "
                       "keep selling from with --table, even if it is that one");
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
  transact(options, [&](sql::Connection& connection) {
    // Our table may have been named only to say that it is the right one.
    if (same_stock(connection, options, {.table_prefix = options.table_prefix}))
      options.table.clear();
    for (const auto& create : new_tables(connection.dialect(), options)) connection.run(create);
  });
  transact(options, [&](sql::Connection& connection) {
    const std::vector<Column> columns = describe(connection, options.table_prefix + "adjustments");
    if (std::ranges::count(columns, "note", &Column::name) > 0) return;
    connection.run(add_note_column(connection.dialect(), options));
  });
  transact(options, [&](sql::Connection& connection) {
    require_grants_on_new_tables(connection, options.table_prefix);
    connection.run(ddl::mark_complete(connection.dialect(), options, 1));
  });
}

}  // namespace
}  // namespace detail

bool upgrade(const TableOptions& options) {
  detail::require_usable_table(options);
  const sql::Database database = detail::patient_database(options);
  sql::Session session(database, sql::Access::create);
  const bool needed = session.run_with_retries(options.timeout, [&](sql::Connection& connection) {
    if (detail::read_schema_version(connection, options) != 1) return false;
    if (options.table.empty()) detail::require_history_fits_our_table(connection, options);
    return true;
  });
  if (needed) detail::migrate(options);
  const bool created = init(options);  // which notices if another upgrade recorded another table
  return session.run_with_retries(options.timeout, [&](sql::Connection& connection) {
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
         step({detail::add_note_column(dialect, options)}) +
         (&dialect == &sql::mysql_dialect ? reminder : "") +
         step(ddl::mark_complete(dialect, options, 1));
}

bool enable_events(const TableOptions& options) {
  const sql::Database database = detail::database_for(options);
  const auto read = [&](auto& connection) {
    return detail::read_layout_with_orders(connection, options).events;
  };
  const bool was_on =
      sql::Session(database, sql::Access::read).run_with_retries(options.timeout, read);
  // The waits are repeated even if the flag was on, since an earlier call may have failed in them.
  for (const auto& step : detail::event_steps(database.dialect(), options)) {
    detail::transact(options, [&](sql::Connection& connection) { connection.run(step); });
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
