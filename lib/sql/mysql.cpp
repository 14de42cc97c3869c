#include <errmsg.h>
#include <mysql.h>
#include <mysql/plugin_auth.h>
#include <mysqld_error.h>
#include <poll.h>

#include <algorithm>
#include <cassert>
#include <new>

#include "core/require.hpp"
#include "core/url.hpp"
#include "sql/driver.hpp"
#include "sql/mysql_login.hpp"

namespace stockcas::sql {
namespace {

using ResultSet = std::unique_ptr<MYSQL_RES, decltype(&mysql_free_result)>;

/// The server's memory use grows with a script's length times its number of statements, so a long
/// run is sent in pieces of about this size.
constexpr std::size_t max_script_bytes = 1 << 20;

/// The settings that stop writes, and those that make commits wait for a replica. Which of them
/// exist depends on the server's make, version and plugins.
constexpr const char* list_role_settings =
    "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('read_only', 'innodb_read_only', "
    "'transaction_read_only', 'tx_read_only', 'rpl_semi_sync_source_enabled', "
    "'rpl_semi_sync_master_enabled')";

/// MariaDB, and MySQL before it had ALTER DATABASE ... READ ONLY, skip the comment.
constexpr std::string_view database_is_read_only =
    "0 /*!80022 OR EXISTS (SELECT 1 FROM information_schema.schemata_extensions "
    "WHERE schema_name = DATABASE() AND options LIKE '%READ ONLY=1%') */";

bool is_client_error(unsigned code) {
  return (code >= CR_MIN_ERROR && code <= CR_MAX_ERROR) ||
         (code >= CER_MIN_ERROR && code <= CER_MAX_ERROR);
}

bool connection_is_gone(unsigned code, std::string_view state) {
  constexpr unsigned mysql_idle_timeout = 4031;
  return is_client_error(code) || state.starts_with("08") || code == ER_CONNECTION_KILLED ||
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

unsigned whole_seconds(std::chrono::milliseconds time) {
  return static_cast<unsigned>(std::chrono::ceil<std::chrono::seconds>(time).count());
}

const char* or_default(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

/// Built with GnuTLS, or in the early releases of 3.4, the connector accepts any signer unless it
/// checks the host name too.
bool connector_can_verify_ca() {
  const char* library = nullptr;
  mariadb_get_infov(nullptr, MARIADB_TLS_LIBRARY, &library);
  const unsigned long version = mysql_get_client_version();
  return library != nullptr && std::string_view(library).starts_with("OpenSSL") &&
         (version < 30400 || version >= 30410);
}

/// The settings of the login that this thread is making.
thread_local const MysqlTls* tls_of_login = nullptr;

bool lacks_tls(const MYSQL* db) { return (db->server_capabilities & CLIENT_SSL) == 0; }

/// A login plugin, because nothing else runs between the server's greeting and our first byte.
/// Without it the connector goes on in plain text, believes that it is on TLS, and so lets
/// caching_sha2_password send the password itself.
int guard_tls(MYSQL_PLUGIN_VIO* wire, MYSQL* db) {
  if (lacks_tls(db) && tls_of_login->required()) return CR_ERROR;
  // The server answers an empty password by switching to the account's own plugin.
  if (wire->write_packet(wire, nullptr, 0) != 0) return CR_ERROR;
  db->options.use_ssl = lacks_tls(db) ? 0 : 1;
  mysql_options(db, MARIADB_OPT_RESTRICTED_AUTH, or_default(tls_of_login->allowed_plugins()));
  return CR_OK;
}

bool start_connector() {
  // Debian's client_plugin.h, which has this type and these numbers, does not compile.
  static struct {
    st_mysql_client_plugin header{};
    decltype(&guard_tls) authenticate = guard_tls;
    void* hash_password = nullptr;
  } plugin;
  plugin.header.type = 2;  // authentication
  plugin.header.interface_version = 0x0101;
  plugin.header.name = MysqlTls::guard_plugin;
  MYSQL errors{};
  return mysql_library_init(0, nullptr, nullptr) == 0 &&
         mysql_client_register_plugin(&errors, &plugin.header) != nullptr;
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
  for (const auto& [name, value] : urls.front().query) {
    detail::require_option(name == "socket" || MysqlTls::is_url_option(name),
                           "a MySQL URL takes only socket, ssl-mode, ssl-ca, ssl-cert and ssl-key; "
                           "put other options in ~/.my.cnf");
  }
  return urls;
}

/// Sends each run as one multi-statement text query. That is the protocol's only way to run several
/// statements in a round trip and stop at the first error. It also uses none of the server's
/// prepared statements, of which all applications together may have only so many.
class Mysql final : public Connection {
 public:
  Mysql(const Database& database, const detail::Url& url) : Connection(database) {
    [[maybe_unused]] static const bool started = start_connector();
    db_.reset(mysql_init(nullptr));
    if (!db_) throw std::bad_alloc();
    const unsigned lock_wait = whole_seconds(database.lock_timeout());
    const unsigned wait = std::max(whole_seconds(database.io_timeout()), lock_wait + 1);
    for (const auto option :
         {MYSQL_OPT_CONNECT_TIMEOUT, MYSQL_OPT_READ_TIMEOUT, MYSQL_OPT_WRITE_TIMEOUT}) {
      mysql_options(db(), option, &wait);
    }
    const unsigned off = 0;
    mysql_options(db(), MYSQL_OPT_LOCAL_INFILE, &off);
    mysql_options(db(), MYSQL_SET_CHARSET_NAME, "utf8mb4");
    log_in(url);
    // An option file may have turned reconnecting on, which would carry on outside our transaction.
    mysql_options(db(), MYSQL_OPT_RECONNECT, &off);

    // Escaping is safe only if client and server agree on the character set, and an option file may
    // have chosen another.
    if (mysql_character_set_name(db()) != std::string_view("utf8mb4") &&
        mysql_set_character_set(db(), "utf8mb4") != 0) {
      fail(false);
    }

    // MySQL cannot time out a silent transaction, only a silent connection.
    const std::string idle = mariadb_connection(db()) ? "idle_transaction_timeout" : "wait_timeout";
    const std::vector<Statement> setup{
        {"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"},
        {"SET NAMES utf8mb4, autocommit = 1, "
         "sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
         "innodb_lock_wait_timeout = " +
         std::to_string(lock_wait) + ", " + idle + " = " + std::to_string(wait)},
        {list_role_settings}};
    learn_role(execute(setup).back().rows);
  }

  [[nodiscard]] bool read_only() const override { return read_only_; }

  void rollback() override { run({"ROLLBACK"}); }

  [[nodiscard]] bool stale() const override {
    return broken_ || wait_for_socket(mysql_get_socket(db()), POLLIN, {});
  }

 private:
  [[nodiscard]] MYSQL* db() const { return db_.get(); }

  void log_in(const detail::Url& url) {
    const auto found = url.query.find("socket");
    const std::string socket = found != url.query.end() ? found->second : "";
    // Otherwise "localhost" would mean the Unix socket, whatever the port.
    const unsigned tcp = MYSQL_PROTOCOL_TCP;
    if (url.port && socket.empty()) mysql_options(db(), MYSQL_OPT_PROTOCOL, &tcp);
    const MysqlTls tls(url.query, connector_can_verify_ca());
    mysql_options(db(), MYSQL_READ_DEFAULT_GROUP, "stockcas");
    if (tls.specified()) mysql_options(db(), MYSQL_READ_DEFAULT_FILE, tls.option_file().c_str());

    const unsigned port = url.port.value_or(0);
    HandshakeTurn turn(
        url.user + "@" + url.host + ":" + std::to_string(port) + socket + "?" + tls.fingerprint(),
        database().io_timeout());
    tls_of_login = &tls;
    const bool logged_in =
        mysql_real_connect(db(), or_default(url.host), or_default(url.user),
                           url.password ? url.password->c_str() : nullptr, or_default(url.path),
                           port, or_default(socket),
                           CLIENT_FOUND_ROWS | CLIENT_MULTI_STATEMENTS) != nullptr;
    tls_of_login = nullptr;
    if (logged_in) return;

    const bool greeted = db()->server_capabilities != 0;
    const Error error = greeted && tls.required() && lacks_tls(db())
                            ? Error(Fault::misconfigured,
                                    "MySQL: TLS was asked for, but the server does not offer it")
                            : Error(Fault::unavailable, std::string("MySQL: ") + mysql_error(db()));
    // Trouble with TLS lasts until somebody mends it. A lost connection may be over at any moment,
    // and a refusal of the server's own, such as that of a wrong password, does not lead to a ban.
    const bool over_tls =
        error.fault == Fault::misconfigured || mysql_errno(db()) == CR_SSL_CONNECTION_ERROR;
    if (greeted && over_tls) turn.failed(error);
    throw Error(error);
  }

  /// `settings` are the rows of `list_role_settings`.
  void learn_role(const std::vector<Row>& settings) {
    std::string read_only(database_is_read_only);
    std::string standby = "0";
    for (const Row& setting : settings) {
      // Newer MariaDB servers give `read_only` as a word.
      (setting.text(0).starts_with("rpl") ? standby : read_only) +=
          " OR CONCAT(@@GLOBAL." + setting.text(0) + ") NOT IN ('0', 'OFF')";
    }
    const std::string set_standby =
        "SET @stockcas_standby = ((" + standby + ") AND NOT (" + read_only + "))";
    role_check_ = set_standby +
                  ", @stockcas_primary = (SELECT 1 UNION ALL SELECT 2 FROM DUAL WHERE " +
                  read_only + ");";
    const std::vector<Statement> first{{set_standby},
                                       {"SELECT @@max_allowed_packet, " + read_only}};
    const Row server = execute(first).back().rows.at(0);
    // A packet also holds the command's own byte and perhaps the role check, and must stay below
    // the limit.
    max_query_bytes_ =
        static_cast<std::size_t>(server.number(0).value_or(0)) - 2 - role_check_.size();
    read_only_ = server.number(1) != 0;
  }

  /// `commits` is that of the statement that failed.
  [[noreturn]] void fail(bool commits) {
    const unsigned code = mysql_errno(db());
    const std::string_view state = mysql_sqlstate(db());
    // A plugin whose setting the role check reads may have been removed. A new login would see
    // that.
    broken_ = connection_is_gone(code, state) || code == ER_UNKNOWN_SYSTEM_VARIABLE;
    throw Error(broken_ ? if_broken_ : classify(code, state, commits),
                std::string("MySQL: ") + mysql_error(db()));
  }

  /// REQUIRES: the connection's character set is utf8mb4 on both sides, as the constructor left it.
  void append_literal(std::string& query, const Value& value) const {
    if (const auto* text = std::get_if<std::string>(&value)) {
      assert(mysql_character_set_name(db()) == std::string_view("utf8mb4"));
      std::string escaped(2 * text->size() + 1, '\0');
      escaped.resize(mysql_real_escape_string(db(), escaped.data(), text->data(), text->size()));
      query.append("'").append(escaped).append("'");
    } else if (const auto* number = std::get_if<std::int64_t>(&value)) {
      query += std::to_string(*number);
    } else {
      query += "NULL";
    }
  }

  [[nodiscard]] std::string render(const Statement& statement) const {
    std::string query = fill_placeholders(statement.text, [&](std::string& out, std::size_t index) {
      append_literal(out, statement.values.at(index));
    });
    // The server would hang up on it, which would look like a lost connection.
    if (query.size() > max_query_bytes_) {
      throw Error(Fault::rejected, "MySQL: a statement of " + std::to_string(query.size()) +
                                       " bytes does not fit the server's max_allowed_packet");
    }
    return query;
  }

  Result read_result(bool commits) {
    if (mysql_field_count(db()) == 0) return {{}, mysql_affected_rows(db())};
    const ResultSet set(mysql_store_result(db()), mysql_free_result);
    if (!set) fail(commits);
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

  /// One round trip. `script` is the text of `statements`.
  void exchange(std::string script, std::span<const Statement> statements,
                std::vector<Result>& results) {
    if (std::ranges::any_of(statements, &Statement::commits)) {
      // The server itself would let a user with SUPER write, and no primary would ever see it.
      if (read_only_) throw Error(Fault::read_only, "MySQL: the server is read-only");
      if_broken_ = Fault::unknown;
    }
    // The check goes first and stops the script, because a user with SUPER could write regardless.
    const bool check_role = results.empty() && role_check_due();
    if (check_role) script.insert(0, role_check_);
    int status = mysql_real_query(db(), script.data(), script.size());
    if (check_role) {
      if (status != 0 && mysql_errno(db()) == ER_SUBQUERY_NO_1_ROW) {
        throw Error(Fault::read_only, "MySQL: the server is read-only");
      }
      if (status == 0) status = mysql_next_result(db());
    }
    for (const Statement& statement : statements) {
      if (status != 0) fail(statement.commits);
      results.push_back(read_result(statement.commits));
      status = mysql_next_result(db());
    }
    assert(status == -1 && "a Statement holds one statement");
  }

  std::vector<Result> execute(std::span<const Statement> statements) override {
    if_broken_ = Fault::lost;
    const std::size_t limit = std::min(max_script_bytes, max_query_bytes_);
    std::vector<Result> results;
    std::string script;
    std::size_t first = 0;
    for (std::size_t i = 0; i < statements.size(); ++i) {
      const std::string query = render(statements[i]);
      if (i > first && script.size() + 1 + query.size() > limit) {
        exchange(std::exchange(script, {}), statements.subspan(first, i - first), results);
        first = i;
      }
      script.append(i > first ? ";" : "").append(query);
    }
    exchange(std::move(script), statements.subspan(first), results);
    return results;
  }

  std::unique_ptr<MYSQL, decltype(&mysql_close)> db_{nullptr, mysql_close};
  std::size_t max_query_bytes_ = max_script_bytes;
  std::string role_check_;
  bool read_only_ = false;
  bool broken_ = false;
  Fault if_broken_ = Fault::lost;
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
