// Our tables, and the changes that make them: init, upgrade and enable_events. Each runs the very
// script that is printed for a DBA, and each script may be repeated.

#include <stockcas/schema.hpp>

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "core/require.hpp"
#include "ledger/layout.hpp"
#include "ledger/survey.hpp"

namespace stockcas {
namespace detail {
namespace {

struct Table {
  const char* name;
  int schema;                // the version that added it
  std::string_view columns;  // $ is the type of an id, and # that of a key which counts up
};

/// Times are milliseconds since 1970.
constexpr std::array<Table, 10> our_tables{{
    {"stock", 1,
     "sku $ NOT NULL PRIMARY KEY, available BIGINT NOT NULL,\nversion BIGINT NOT NULL DEFAULT 0"},
    {"orders", 1,
     "id $ NOT NULL PRIMARY KEY, state VARCHAR(16) NOT NULL, buyer $,\ncreated_at BIGINT NOT NULL, "
     "expires_at BIGINT"},
    {"movements", 1,
     "id #, sku $ NOT NULL,\nkind VARCHAR(16) NOT NULL, order_id $, adjustment_id $,\n"
     "delta BIGINT NOT NULL, balance BIGINT, created_at BIGINT NOT NULL"},
    {"adjustments", 1,
     "kind VARCHAR(16) NOT NULL, id $ NOT NULL,\ncontent TEXT NOT NULL, note TEXT, PRIMARY KEY "
     "(kind, id)"},
    {"rules", 1, "sku $ NOT NULL PRIMARY KEY, per_buyer BIGINT, opens BIGINT, closes BIGINT"},
    {"schema", 1, "version BIGINT NOT NULL PRIMARY KEY"},
    // One row. The names are as in TableOptions, so an empty stock_table means ours.
    {"settings", 2,
     "id BIGINT NOT NULL PRIMARY KEY, stock_table TEXT NOT NULL, sku_column TEXT NOT NULL,\n"
     "quantity_column TEXT NOT NULL, version_column TEXT NOT NULL, events BIGINT NOT "
     "NULL,\npruned_before BIGINT"},
    {"events", 2,
     "id #, order_id $ NOT NULL,\nkind VARCHAR(16) NOT NULL, state VARCHAR(16) NOT NULL, buyer $, "
     "created_at BIGINT NOT NULL"},
    {"counts", 2, "sku $ NOT NULL PRIMARY KEY, as_of BIGINT NOT NULL"},
    // survey.hpp explains these.
    {"totals", 2,
     "sku $ NOT NULL PRIMARY KEY, through_id BIGINT NOT NULL,\nbalance BIGINT NOT NULL, ordered "
     "BIGINT NOT NULL"},
}};

struct Index {
  std::string_view table;
  const char* name;
  const char* columns;
  const char* rows = "";  // the others are never looked up
};

constexpr std::array<Index, 5> our_indexes{{
    {"orders", "orders_buyer", " (buyer, created_at)", " WHERE buyer IS NOT NULL"},
    {"orders", "orders_expiry", " (expires_at)", " WHERE expires_at IS NOT NULL"},
    {"movements", "movements_sku", " (sku, id)"},
    {"movements", "movements_order", " (order_id, sku)"},
    {"events", "events_order", " (order_id)"},
}};

/// Writes the scripts for the tables that `options` names. Each statement ends in ";\n", which no
/// name can hold. Contacts nothing.
struct Scripts {
  /// Creates the tables that came after schema `since`. From 0, that includes our stock table
  /// unless the options name another.
  [[nodiscard]] std::string create_tables(int since) const {
    std::string script;
    for (const Table& table : our_tables) {
      const bool replaced = &table == our_tables.data() && !options.table.empty();
      if (table.schema > since && !replaced) script += create(table);
    }
    return script;
  }

  [[nodiscard]] std::string create(const Table& table) const {
    const auto full = [&](const char* name) {
      return dialect.qualified(options.table_prefix + name);
    };
    const auto bare = [&](const char* name) {
      return dialect.quoted(bare_prefix(options.table_prefix) + name);
    };
    std::string serial(dialect.serial_key);
    // Without this, SQLite would give the id of an acknowledged event to the next one.
    if (sqlite && table.name == std::string_view("events")) serial += " AUTOINCREMENT";
    std::string columns =
        sql::replaced(sql::replaced(table.columns, '$', dialect.id_type), '#', serial);
    std::string indexes;
    for (const auto& [of, name, key, rows] : our_indexes) {
      if (of != table.name) continue;
      if (mysql) {  // which has no CREATE INDEX IF NOT EXISTS
        columns += ",\nINDEX " + bare(name) + key;
      } else {  // SQLite wants any schema on the index's name, and PostgreSQL on the table's
        indexes += "CREATE INDEX IF NOT EXISTS " + (sqlite ? full(name) : bare(name)) + " ON " +
                   (sqlite ? bare(table.name) : full(table.name)) + key + rows + ";\n";
      }
    }
    const char* suffix = sqlite && !table.columns.starts_with("id #") ? " WITHOUT ROWID" : "";
    if (mysql) suffix = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4";
    return "CREATE TABLE IF NOT EXISTS " + full(table.name) + " (\n  " +
           sql::replaced(columns, '\n', "\n  ") + "\n)" + suffix + ";\n" + indexes;
  }

  /// Records the stock table, and then the latest version, if the database is at schema `from`.
  /// This comes last, because MySQL commits each CREATE by itself: the version says that all are
  /// there.
  [[nodiscard]] std::string mark_complete(int from) const {
    const std::string if_at_from = " FROM (SELECT COALESCE(MAX(version), 0) AS version FROM " +
                                   tables.schema +
                                   ") AS found\n  WHERE found.version = " + std::to_string(from);
    const std::string recorded = "EXISTS (SELECT 1 FROM " + tables.settings + ")";
    std::string script =
        "INSERT INTO " + tables.settings +
        "\n  (id, stock_table, sku_column, quantity_column, version_column, events)\n  SELECT 1, ";
    for (const auto name : recorded_names) script += literal(options.*name) + ", ";
    script += "0\n " + if_at_from + " AND NOT " + recorded;
    // If an upgrade was printed without the right --table, this fails and nothing is recorded.
    const std::string stock = dialect.qualified(stock_table_name(options));
    if (from > 0) script += "\n  AND NOT EXISTS (SELECT 1 FROM " + stock + " WHERE 1 = 0)";
    return script + ";\nINSERT INTO " + tables.schema + " (version)\n  SELECT " +
           std::to_string(latest_schema) + if_at_from + " AND " + recorded + ";\n";
  }

  /// Creates the tables that schema 2 added. On PostgreSQL, it also lets each role that can read or
  /// add orders do as much with them.
  [[nodiscard]] std::string new_tables() const {
    if (!postgres) return transaction(create_tables(1));
    // The owner of the orders table is among the grantees, in case another role runs this.
    std::string body = R"(DECLARE g record; BEGIN FOR g IN
  SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END AS grantee,
    CASE a.privilege_type WHEN 'SELECT' THEN 'SELECT' ELSE 'INSERT, UPDATE, DELETE' END AS rights
  FROM pg_class c, aclexplode(COALESCE(c.relacl, acldefault('r', c.relowner))) a
  WHERE a.privilege_type IN ('SELECT', 'INSERT') AND c.oid = to_regclass()";
    body += literal(tables.orders) + ")\nLOOP EXECUTE format('GRANT %s ON %s TO %s', g.rights,\n  ";
    body += literal(tables.settings + ", " + tables.events + ", " + tables.counts + ", " +
                    tables.totals) +
            ", g.grantee); END LOOP; END";
    std::string tag = "$grants";
    while (body.find(tag) != std::string::npos) tag += '_';
    return transaction(create_tables(1) + "DO " + tag + "$ " + body + " " + tag + "$;\n");
  }

  /// SQLite and Oracle's MySQL refuse to repeat this. MariaDB reads the comment.
  [[nodiscard]] std::string add_note() const {
    const std::string add = postgres ? " ADD COLUMN IF NOT EXISTS"
                            : mysql  ? " ADD COLUMN /*M! IF NOT EXISTS */"
                                     : " ADD COLUMN";
    return transaction("ALTER TABLE " + tables.adjustments + add + " note TEXT;\n");
  }

  /// Limits how long `body` waits for a lock on a whole table, since sales queue up behind it
  /// meanwhile. MySQL counts in whole seconds.
  [[nodiscard]] std::string transaction(const std::string& body) const {
    std::string script = std::string(dialect.begin) + ";\n";
    if (postgres) script += "SET LOCAL lock_timeout = '100ms';\n";
    if (mysql) script += "SET SESSION lock_wait_timeout = 1;\n";
    return script + body + "COMMIT;\n";
  }

  /// Whether a backslash starts an escape depends on the server's settings, so a backslash is
  /// written as a function call instead.
  [[nodiscard]] std::string literal(std::string_view text) const {
    std::string quoted = "'" + sql::replaced(text, '\'', "''") + "'";
    if (sqlite || text.find('\\') == text.npos) return quoted;
    const char* backslash = mysql ? "', CHAR(92 USING utf8mb4), '" : "', CHR(92), '";
    return "CONCAT(" + sql::replaced(quoted, '\\', backslash) + ")";
  }

  const TableOptions options;
  const sql::Dialect& dialect = database_for(options).dialect();
  const OrderTables tables{dialect, options.table_prefix};
  const bool sqlite = &dialect == &sql::sqlite_dialect;
  const bool postgres = &dialect == &sql::postgres_dialect;
  const bool mysql = &dialect == &sql::mysql_dialect;
};

/// After a wait for a lock has timed out, the sales that queued behind it get as long again to
/// themselves before the next attempt.
void run(sql::Connection& connection, std::string_view script) {
  sql::Script trip;
  for (std::size_t end = 0; (end = script.find(";\n")) != script.npos;
       script.remove_prefix(end + 2)) {
    const bool commits = script.starts_with("COMMIT");
    trip.push_back({.text = std::string(script.substr(0, end)), .commits = commits});
    // Many CREATEs together could outlast `io_timeout`. No other lock is kept for a round trip.
    if (!commits && !script.starts_with("CREATE")) continue;
    const Deadline start = Clock::now();
    try {
      connection.run(std::exchange(trip, {}));
    } catch (const sql::Error& error) {
      if (error.fault != sql::Fault::busy) throw;
      connection.rollback();
      std::this_thread::sleep_for(Clock::now() - start);
      const std::string advice =
          "a long transaction is using the order tables; try again when it has ended";
      throw sql::Error(error.fault, advice + " (" + error.what() + ")");
    }
  }
}

/// Refuses a stock table that could not be sold from, before it is recorded.
void require_usable_table(const TableOptions& options) {
  const sql::Database database = database_for(options);
  if (!options.table.empty()) inspect_stock(database, options);
  const bool our_columns = options.sku_column == "sku" && options.quantity_column == "available" &&
                           version_column_name(options) == "version";
  require_option(our_columns || !options.table.empty(),
                 "column names are for a table of your own; name the table too");
}

bool has_column(sql::Connection& connection, const std::string& table, const std::string& name) {
  return std::ranges::any_of(describe(connection, table), [&](const Column& column) {
    return lower_case(column.name) == lower_case(name);
  });
}

/// Whether to record the table that is `wanted`: if it adds a version column, or is another stock
/// and leaves no units behind that could be sold from both.
bool should_record(sql::Connection& connection, const TableOptions& wanted) {
  const TableOptions recorded = read_settings(connection, wanted).options;
  if (same_stock(connection, recorded, wanted)) {
    return !wanted.version_column.empty() && wanted.version_column != version_column_name(recorded);
  }
  const std::string stock = stock_table_name(recorded);
  if (!has_column(connection, stock, recorded.sku_column)) return true;
  if (!has_column(connection, stock, recorded.quantity_column)) return true;
  const auto empty = [&](const std::string& table) {
    const sql::Statement query{"SELECT 1 FROM " + connection.dialect().qualified(table) +
                               " LIMIT 1"};
    return connection.run(query).rows.empty();
  };
  return empty(wanted.table_prefix + "movements") && empty(wanted.table_prefix + "totals") &&
         (same_table(connection, recorded, wanted) || empty(stock));
}

bool init_on(sql::Connection& connection, const TableOptions& options) {
  const Scripts scripts{options};
  const int version = read_schema_version(connection, options);
  if (version == 0) run(connection, scripts.transaction(schema_sql(options)));
  const bool record =
      version == latest_schema && !options.table.empty() && should_record(connection, options);
  if (record) {
    sql::Statement update{.text = "UPDATE " + scripts.tables.settings, .commits = true};
    update.append(" SET stock_table = ?, sku_column = ?, quantity_column = ?, version_column = ?");
    for (const auto name : recorded_names) update.values.emplace_back(options.*name);
    connection.run(update);
  }
  // This refuses schema 1 and a wrong table, also one that lost a race with another `init`.
  const bool ours = read_layout(connection, options).options.table.empty();
  const bool dropped = ours && describe(connection, stock_table_name(options)).empty();
  if (dropped) run(connection, scripts.transaction(scripts.create(our_tables.front())));
  return version == 0 || record || dropped;
}

/// A program uses the new tables as soon as the version changes. So on MySQL, each account that was
/// granted the orders table by name must have been granted those too. We leave that to the DBA,
/// because a GRANT there can create an account.
void require_grants_on_new_tables(sql::Connection& connection, const std::string& prefix) {
  sql::Statement query{R"(SELECT GROUP_CONCAT(grantee SEPARATOR ', ') FROM (
      SELECT grantee FROM information_schema.table_privileges
      WHERE table_schema = COALESCE(?, DATABASE()) AND table_name IN (?, ?, ?, ?, ?)
      GROUP BY grantee HAVING COUNT(DISTINCT table_name) < 5 AND MAX(table_name = ?) = 1) g)"};
  query.values.push_back(schema_of(prefix));
  for (const char* table : {"settings", "events", "counts", "totals", "orders", "orders"}) {
    query.values.emplace_back(bare_prefix(prefix) + table);
  }
  const std::string accounts = connection.run(query).rows.at(0).text(0);
  if (accounts.empty()) return;
  refuse_layout(
      "the new tables are made, but not yet in use; GRANT SELECT, INSERT, UPDATE, "
      "DELETE (or to a reader, SELECT) on each of " +
      added_tables(prefix) + " to " + accounts + ", and upgrade again");
}

/// Release 1.0 let the order tables be used with our stock table and a user's alike. Recording the
/// wrong one would lock the shop out, so ours is not presumed if the history does not add up to it.
void require_history_fits_our_table(sql::Connection& connection, const TableOptions& options) {
  const std::string ours = stock_table_name(options);
  if (describe(connection, ours).empty()) {
    refuse_layout("there is no table " + in_quotes(ours) + "; name your own with --table");
  }
  if (!has_other_tables(connection, options.table_prefix)) return;
  const std::string movements = Scripts{options}.tables.movements;
  const sql::Result unexplained = connection.run(
      {"SELECT h.sku FROM (SELECT m.sku, MIN(m.id) AS first_id, SUM(" + std::string(stock_change) +
       ") AS net FROM " + movements + " m GROUP BY m.sku) h JOIN " + movements +
       " f ON f.id = h.first_id LEFT JOIN " + connection.dialect().qualified(ours) +
       " s ON s.sku = h.sku WHERE s.sku IS NULL"
       " OR s.available <> COALESCE(f.balance - f.delta, 0) + h.net LIMIT 1"});
  if (unexplained.rows.empty()) return;
  refuse_layout("the orders of " + in_quotes(unexplained.rows.front().text(0)) +
                " do not add up to the stock in " + in_quotes(ours) +
                ", so they may have been sold from another table; say which table to "
                "keep selling from with --table, even if it is that one");
}

/// Each step is additive and may be repeated. Programs see none of them until the last.
void migrate(sql::Connection& connection, TableOptions options) {
  const std::string& prefix = options.table_prefix;
  // Our table may have been named only to say that it is the right one.
  if (same_stock(connection, options, {.table_prefix = prefix})) options.table.clear();
  const Scripts scripts{options};
  run(connection, scripts.new_tables());
  if (!has_column(connection, prefix + "adjustments", "note")) run(connection, scripts.add_note());
  if (scripts.mysql) require_grants_on_new_tables(connection, prefix);
  run(connection, scripts.transaction(scripts.mark_complete(1)));
}

}  // namespace

bool has_other_tables(sql::Connection& connection, const std::string& prefix) {
  const auto name = [&](const Table& table) { return bare_prefix(prefix) + table.name; };
  return std::ranges::any_of(
      connection.run({std::string(connection.dialect().tables)}).rows,
      [&](const sql::Row& row) { return std::ranges::count(our_tables, row.text(0), name) == 0; });
}

}  // namespace detail

using namespace detail;

bool init(const TableOptions& options) {
  require_usable_table(options);
  return with_connection(options, sql::Access::create,
                         [&](auto& db) { return init_on(db, options); });
}

std::string schema_sql(const TableOptions& options) {
  const Scripts scripts{options};
  return scripts.create_tables(0) + scripts.mark_complete(0);
}

bool upgrade(const TableOptions& options) {
  require_usable_table(options);
  const sql::Database database = patient_database(options);
  sql::Session patient(database, sql::Access::create);
  const bool needed = patient.run_with_retries(options.timeout, [&](sql::Connection& connection) {
    if (read_schema_version(connection, options) != 1) return false;
    if (options.table.empty()) require_history_fits_our_table(connection, options);
    return true;
  });
  const bool created = with_connection(options, sql::Access::create, [&](auto& connection) {
    if (needed) migrate(connection, options);
    return init_on(connection, options);  // which notices if another upgrade recorded another table
  });
  // Each SKU with a long history gets its checkpoint, so that `show` is quick from the start.
  const OrderTables tables(database.dialect(), options.table_prefix);
  const sql::Statement long_histories{"SELECT sku FROM " + tables.movements +
                                      " GROUP BY sku HAVING COUNT(*) >= 1000"};
  return patient.run_with_retries(options.timeout, [&](sql::Connection& connection) {
    roll_totals(connection, tables, texts_in(connection.run(long_histories)));
    return created || needed;
  });
}

std::string upgrade_sql(const TableOptions& options) {
  const Scripts scripts{options};
  const char* reminder =
      "/* First, grant the new tables to each account that has the orders table by name. */\n";
  return scripts.new_tables() + scripts.add_note() + (scripts.mysql ? reminder : "") +
         scripts.transaction(scripts.mark_complete(1));
}

bool enable_events(const TableOptions& options) {
  std::optional<bool> was_on;
  return with_connection(options, sql::Access::write, [&](sql::Connection& connection) {
    if (!was_on) was_on = read_layout_with_orders(connection, options).events;
    // The waits are repeated even if the flag was on, since an earlier call may have failed in
    // them.
    run(connection, events_sql(options));
    return !*was_on;
  });
}

// A writer that is still open when the flag is set may have read it as off or, just before an
// upgrade, the schema as 1. It keeps a shared lock on what it has read until it ends, so we then
// wait for an exclusive one. SQLite needs no such wait, since it has one writer at a time.
std::string events_sql(const TableOptions& options) {
  const Scripts scripts{options};
  std::string script =
      scripts.transaction("UPDATE " + scripts.tables.settings + " SET events = 1;\n");
  if (scripts.sqlite) return script;
  for (const std::string& table : {scripts.tables.schema, scripts.tables.settings}) {
    script +=
        scripts.transaction(scripts.mysql ? "LOCK TABLES " + table + " WRITE;\nUNLOCK TABLES;\n"
                                          : "LOCK TABLE " + table + " IN ACCESS EXCLUSIVE MODE;\n");
  }
  return script;
}

}  // namespace stockcas
