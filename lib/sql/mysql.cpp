#include <errmsg.h>
#include <mysql.h>
#include <mysqld_error.h>
#include <poll.h>

#include <algorithm>
#include <cassert>

#include "core/require.hpp"
#include "core/url.hpp"
#include "sql/connection.hpp"
#include "sql/mysql_login.hpp"

namespace stockcas::sql {
namespace {

/// The server's memory use grows with a script's length times its number of statements, so a long
/// run is sent in pieces of about this size.
constexpr std::size_t max_script_bytes = 1 << 20;

/// The settings that stop writes, and those that make commits wait for a replica. Which of them
/// exist depends on the server's make, version and plugins.
constexpr const char* list_role_settings =
    "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('read_only', 'innodb_read_only', "
    "'transaction_read_only', 'tx_read_only', 'rpl_semi_sync_source_enabled', "
    "'rpl_semi_sync_master_enabled')";

/// Notes whether commits wait for a replica, and fails with a subquery of two rows if the server is
/// read-only. `settings` are the rows of `list_role_settings`.
Statement role_check(const std::vector<Row>& settings) {
  std::string standby = "0";
  // MariaDB, and MySQL before it had ALTER DATABASE ... READ ONLY, skip the comment.
  std::string read_only =
      "0 /*!80022 OR EXISTS (SELECT 1 FROM information_schema.schemata_extensions "
      "WHERE schema_name = DATABASE() AND options LIKE '%READ ONLY=1%') */";
  for (const Row& setting : settings) {
    // Newer MariaDB servers give `read_only` as a word.
    (setting.text(0).starts_with("rpl") ? standby : read_only) +=
        " OR CONCAT(@@GLOBAL." + setting.text(0) + ") NOT IN ('0', 'OFF')";
  }
  return {"SET @stockcas_standby = (SELECT " + standby + " UNION ALL SELECT 0 FROM DUAL WHERE " +
          read_only + ")"};
}

bool connection_is_gone(unsigned code, std::string_view state) {
  constexpr unsigned mysql_idle_timeout = 4031;
  const bool client_error = (code >= CR_MIN_ERROR && code <= CR_MAX_ERROR) ||
                            (code >= CER_MIN_ERROR && code <= CER_MAX_ERROR);
  return client_error || state.starts_with("08") || code == ER_CONNECTION_KILLED ||
         code == mysql_idle_timeout;
}

/// For an error that a live server reported. `commits` is that of the statement that failed.
Fault classify(unsigned code, std::string_view state, bool commits) {
  switch (code) {
    case ER_DUP_FIELDNAME:  // two upgrades raced, and MySQL has no ADD COLUMN IF NOT EXISTS
    case ER_DUP_ENTRY: return Fault::duplicate;
    case ER_SUBQUERY_NO_1_ROW:  // how a script stops itself when what it assumed is not so
    case ER_LOCK_DEADLOCK:
    case ER_CHECKREAD: return Fault::race;
    case ER_LOCK_WAIT_TIMEOUT: return Fault::busy;
    case ER_RECORD_FILE_FULL:
    case ER_USER_LIMIT_REACHED: return Fault::unavailable;
    case 3989:  // ALTER DATABASE ... READ ONLY
    case ER_CANT_EXECUTE_IN_READ_ONLY_TRANSACTION:
    case ER_READ_ONLY_MODE:
    case ER_OPTION_PREVENTS_STATEMENT: return Fault::read_only;
    case ER_TABLEACCESS_DENIED_ERROR: return Fault::denied;
    case ER_BINLOG_STMT_MODE_AND_ROW_ENGINE:  // binlog_format=STATEMENT
    case ER_BINLOG_ROW_MODE_AND_STMT_ENGINE:
    case ER_BINLOG_UNSAFE_AND_STMT_ENGINE:
    case ER_CANT_UPDATE_USED_TABLE_IN_SF_OR_TRG:
    case ER_NO_SUCH_USER:  // the definer of a trigger
    case ER_NO_DB_ERROR: return Fault::misconfigured;
    case ER_NO_DEFAULT_FOR_FIELD:
    case ER_CANT_AGGREGATE_2COLLATIONS:
    case ER_CANT_AGGREGATE_3COLLATIONS:
    case ER_CANT_AGGREGATE_NCOLLATIONS:
    case ER_TRUNCATED_WRONG_VALUE_FOR_FIELD:
    case 3819:  // MySQL's code for a failed CHECK
    case 3854:  // and its two for text that a column's character set lacks
    case 3988: return Fault::rejected;
    default: break;
  }
  if (state == "22003") return Fault::overflow;
  if (state.starts_with("22") || state.starts_with("23") || state.starts_with("45")) {
    return Fault::rejected;
  }
  if (state.starts_with("42")) return Fault::misconfigured;
  // An error that we do not know may have struck after the commit, as a failed binlog write does.
  return commits ? Fault::unknown : Fault::unavailable;
}

/// Splits "mysql://user@a:1,b:2/db" into one URL for each host. Throws ConfigError.
std::vector<detail::Url> url_of_each_host(std::string_view location) {
  const std::size_t authority = location.find("//") + 2;
  const std::size_t end = std::min(location.find_first_of("/?", authority), location.size());
  const std::size_t first = std::max(authority, location.substr(0, end).rfind('@') + 1);
  std::string_view hosts = location.substr(first, end - first);
  detail::require_option(
      !hosts.starts_with(',') && !hosts.ends_with(',') && hosts.find(",,") == hosts.npos,
      "the MySQL URL has an empty host in its list");
  std::vector<detail::Url> urls;
  do {
    std::string one(location.substr(0, first));
    urls.push_back(
        detail::parse_url(one.append(detail::cut(hosts, ',')).append(location.substr(end))));
  } while (!hosts.empty());
  return urls;
}

/// Sends each run as one multi-statement text query. That is the protocol's only way to run several
/// statements in a round trip and stop at the first error. It also uses none of the server's
/// prepared statements, of which all applications together may have only so many.
class Mysql final : public Connection {
 public:
  Mysql(const Database& database, const detail::Url& url) : Connection(database) {
    const unsigned lock_wait = whole_seconds(database.lock_timeout());
    const unsigned wait = std::max(whole_seconds(database.io_timeout()), lock_wait + 1);
    db_ = log_in(url, database.io_timeout(), wait);
    // Escaping is safe only if client and server agree on the character set, and an option file or
    // the server's own settings may have chosen another.
    if (mysql_set_character_set(db(), "utf8mb4") != 0) fail({});

    // MySQL cannot time out a silent transaction, only a silent connection.
    const std::string idle = mariadb_connection(db()) ? "idle_transaction_timeout" : "wait_timeout";
    const Script setup{
        {"SELECT @@max_allowed_packet"},
        {"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"},
        {"SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
         "innodb_lock_wait_timeout = " +
         std::to_string(lock_wait) + ", " + idle + " = " + std::to_string(wait)},
        {list_role_settings}};
    const std::vector<Result> server = execute(setup);
    // A packet also holds the command's own byte, and must stay below the limit.
    max_query_bytes_ = static_cast<std::size_t>(server[0].rows.at(0).number(0).value_or(0)) - 2;
    role_check_ = role_check(server.back().rows);
    try {
      execute({&role_check_, 1});
    } catch (const Error& error) {
      if (error.fault != Fault::read_only) throw;
      read_only_ = true;
    }
  }

  void rollback() override { run({"ROLLBACK"}); }

  [[nodiscard]] bool stale() const override {
    return broken_ || wait_for_socket(mysql_get_socket(db()), POLLIN, {});
  }

 private:
  [[nodiscard]] MYSQL* db() const { return db_.get(); }

  [[noreturn]] void fail(const Statement& statement) {
    const unsigned code = mysql_errno(db());
    const std::string_view state = mysql_sqlstate(db());
    if (&statement == &role_check_ && code == ER_SUBQUERY_NO_1_ROW) refuse_as_read_only();
    // A plugin whose setting the role check reads may have been removed. A new login sees that.
    broken_ = connection_is_gone(code, state) || code == ER_UNKNOWN_SYSTEM_VARIABLE;
    throw Error(broken_ ? Fault::lost : classify(code, state, statement.commits),
                std::string("MySQL: ") + mysql_error(db()));
  }

  [[noreturn]] static void refuse_as_read_only() {
    throw Error(Fault::read_only, "MySQL: the server is read-only");
  }

  /// REQUIRES: the connection's character set is utf8mb4 on both sides, as the constructor left it.
  [[nodiscard]] std::string literal(const Value& value) const {
    if (const auto* number = std::get_if<std::int64_t>(&value)) return std::to_string(*number);
    const auto* text = std::get_if<std::string>(&value);
    if (text == nullptr) return "NULL";
    assert(mysql_character_set_name(db()) == std::string_view("utf8mb4"));
    std::string escaped(2 * text->size() + 1, '\0');
    escaped.resize(mysql_real_escape_string(db(), escaped.data(), text->data(), text->size()));
    return "'" + escaped + "'";
  }

  Result read_result(const Statement& statement) {
    if (mysql_field_count(db()) == 0) return {{}, mysql_affected_rows(db())};
    const std::unique_ptr<MYSQL_RES, decltype(&mysql_free_result)> set(mysql_store_result(db()),
                                                                       mysql_free_result);
    if (!set) fail(statement);
    Result result;
    while (MYSQL_ROW values = mysql_fetch_row(set.get())) {
      const unsigned long* lengths = mysql_fetch_lengths(set.get());
      auto& fields = result.rows.emplace_back().fields;
      fields.resize(mysql_num_fields(set.get()));
      for (std::size_t i = 0; i < fields.size(); ++i) {
        if (values[i] != nullptr) fields[i].emplace(values[i], lengths[i]);
      }
    }
    return result;
  }

  std::vector<Result> execute(std::span<const Statement> statements) override {
    // The server would let a user with SUPER write, and no primary would ever see it. For the same
    // reason the role check goes first, where it stops the script.
    if (read_only_ && std::ranges::any_of(statements, &Statement::commits)) refuse_as_read_only();
    const bool check_role = role_check_due();
    std::vector<const Statement*> all;
    if (check_role) all.push_back(&role_check_);
    for (const Statement& statement : statements) all.push_back(&statement);

    std::vector<Result> results;
    std::string script;
    const auto send_up_to = [&](std::size_t end) {
      int status = mysql_real_query(db(), script.data(), script.size());
      for (; results.size() < end; status = mysql_next_result(db())) {
        if (status != 0) fail(*all[results.size()]);
        results.push_back(read_result(*all[results.size()]));
      }
      assert(status == -1 && "a Statement holds one statement");
      script.clear();
    };
    const std::size_t limit = std::min(max_script_bytes, max_query_bytes_);
    for (std::size_t i = 0; i < all.size(); ++i) {
      const std::string query =
          all[i]->filled([&](auto n) { return literal(all[i]->values.at(n)); });
      // The server would hang up on it, which would look like a lost connection.
      if (query.size() > max_query_bytes_) {
        throw Error(Fault::rejected, "MySQL: a statement of " + std::to_string(query.size()) +
                                         " bytes does not fit the server's max_allowed_packet");
      }
      if (!script.empty() && script.size() + 1 + query.size() > limit) send_up_to(i);
      script.append(script.empty() ? "" : ";").append(query);
    }
    send_up_to(all.size());
    if (check_role) results.erase(results.begin());
    return results;
  }

  MysqlHandle db_{nullptr, mysql_close};
  std::size_t max_query_bytes_ = max_script_bytes;
  Statement role_check_;
};

}  // namespace

std::unique_ptr<Connection> connect_mysql(const Database& database) {
  std::unique_ptr<Connection> replica;
  std::optional<Error> failure;
  for (const detail::Url& url : url_of_each_host(database.location())) {
    try {
      auto connection = std::make_unique<Mysql>(database, url);
      if (!connection->read_only()) return connection;
      if (!replica) replica = std::move(connection);
    } catch (const Error& error) {
      failure =
          failure ? Error(error.fault, std::string(failure->what()) + "; " + error.what()) : error;
    }
  }
  if (!replica && failure) throw Error(*failure);
  return replica;
}

}  // namespace stockcas::sql
