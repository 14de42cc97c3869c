#include <errmsg.h>
#include <mysql.h>
#include <mysqld_error.h>
#include <poll.h>

#include <array>
#include <new>

#include "core/src/require.hpp"
#include "core/src/url.hpp"
#include "sql/src/connection.hpp"

namespace stockcas::sql {
namespace {

using MysqlHandle = std::unique_ptr<MYSQL_STMT, decltype(&mysql_stmt_close)>;

Fault classify(unsigned code, std::string_view state, bool commits) {
  switch (code) {
    case ER_DUP_ENTRY: return Fault::duplicate;
    case ER_LOCK_DEADLOCK:
    case ER_CHECKREAD: return Fault::race;
    case ER_LOCK_WAIT_TIMEOUT: return Fault::busy;
    case ER_RECORD_FILE_FULL:
    case ER_OPTION_PREVENTS_STATEMENT: return Fault::unavailable;
    case ER_TABLEACCESS_DENIED_ERROR: return Fault::denied;
    case ER_NO_DB_ERROR: return Fault::misconfigured;
    case ER_NO_DEFAULT_FOR_FIELD:
    case ER_CANT_AGGREGATE_2COLLATIONS:
    case ER_CANT_AGGREGATE_3COLLATIONS:
    case ER_CANT_AGGREGATE_NCOLLATIONS:
    case ER_TRUNCATED_WRONG_VALUE_FOR_FIELD:
    case 3819:                          // MySQL's code for a failed CHECK
    case 3988: return Fault::rejected;  // and for text that a column's character set lacks
    default: break;
  }
  if (state == "25006") return Fault::unavailable;  // read-only
  if (state == "22003") return Fault::overflow;
  if (state.starts_with("22") || state.starts_with("23") || state.starts_with("45")) {
    return Fault::rejected;
  }
  if (state.starts_with("42")) return Fault::misconfigured;
  return commits ? Fault::unknown : Fault::lost;
}

unsigned whole_seconds(std::chrono::milliseconds time) {
  return static_cast<unsigned>(std::chrono::ceil<std::chrono::seconds>(time).count());
}

const char* or_default(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

class Mysql final : public Connection {
 public:
  explicit Mysql(const Database& database) : Connection(database) {
    detail::Url url = detail::parse_url(database.location());
    const std::string socket = url.query["socket"];
    detail::require_option(url.query.size() == 1,
                           "a MySQL URL takes only ?socket=; put other options in ~/.my.cnf");

    [[maybe_unused]] static const int once = mysql_library_init(0, nullptr, nullptr);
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
    const unsigned tcp =
        MYSQL_PROTOCOL_TCP;  // or "localhost" would mean the socket, whatever the port
    if (url.port && socket.empty()) mysql_options(db(), MYSQL_OPT_PROTOCOL, &tcp);
    mysql_options(db(), MYSQL_READ_DEFAULT_GROUP, "stockcas");
    if (mysql_real_connect(db(), or_default(url.host), or_default(url.user),
                           url.password ? url.password->c_str() : nullptr, or_default(url.path),
                           url.port.value_or(0), or_default(socket),
                           CLIENT_FOUND_ROWS) == nullptr) {
      throw Error(Fault::unavailable, std::string("MySQL: ") + mysql_error(db()));
    }
    // An option file may have turned it on, and it would go on outside our transaction.
    mysql_options(db(), MYSQL_OPT_RECONNECT, &off);

    // MySQL cannot time out a silent transaction, only a silent connection.
    const std::string idle = mariadb_connection(db()) ? "idle_transaction_timeout" : "wait_timeout";
    execute_one({"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"});
    execute_one(
        {"SET NAMES utf8mb4, autocommit = 1, "
         "sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
         "innodb_lock_wait_timeout = " +
         std::to_string(lock_wait) + ", " + idle + " = " + std::to_string(wait)});
  }

  void rollback() override { run({"ROLLBACK"}); }

  [[nodiscard]] bool stale() const override {
    return wait_for_socket(mysql_get_socket(db()), POLLIN, {});
  }

 private:
  [[nodiscard]] MYSQL* db() const { return db_.get(); }

  [[noreturn]] static void fail(MYSQL_STMT* handle, bool commits = false) {
    throw Error(classify(mysql_stmt_errno(handle), mysql_stmt_sqlstate(handle), commits),
                std::string("MySQL: ") + mysql_stmt_error(handle));
  }

  MYSQL_STMT* prepare(const Statement& statement) {
    if (const auto found = prepared_.handles.find(statement.text);
        found != prepared_.handles.end()) {
      return found->second.get();
    }
    if (prepared_.full()) prepared_ = {};
    MysqlHandle handle(mysql_stmt_init(db()), mysql_stmt_close);
    if (!handle) throw std::bad_alloc();
    if (mysql_stmt_prepare(handle.get(), statement.text.data(), statement.text.size()) != 0) {
      fail(handle.get());
    }
    return prepared_.add(statement, std::move(handle)).get();
  }

  static std::vector<MYSQL_BIND> bind(const std::vector<Value>& values) {
    std::vector<MYSQL_BIND> binds(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      binds[i].buffer_type = MYSQL_TYPE_NULL;
      if (const auto* number = std::get_if<std::int64_t>(&values[i])) {
        binds[i].buffer_type = MYSQL_TYPE_LONGLONG;
        binds[i].buffer = const_cast<std::int64_t*>(number);
      } else if (const auto* text = std::get_if<std::string>(&values[i])) {
        binds[i].buffer_type = MYSQL_TYPE_STRING;
        binds[i].buffer = const_cast<char*>(text->data());
        binds[i].buffer_length = text->size();
      }
    }
    return binds;
  }

  static std::vector<Row> fetch(MYSQL_STMT* handle) {
    struct Field {
      std::array<char, 256> text;
      unsigned long length;
      my_bool null;
    };
    std::vector<Field> fields(mysql_stmt_field_count(handle));
    std::vector<MYSQL_BIND> binds(fields.size());
    for (std::size_t i = 0; i < fields.size(); ++i) {
      binds[i].buffer_type = MYSQL_TYPE_STRING;
      binds[i].buffer = fields[i].text.data();
      binds[i].buffer_length = fields[i].text.size();
      binds[i].length = &fields[i].length;
      binds[i].is_null = &fields[i].null;
    }
    // Stored first: an unbuffered fetch loses the code of an error, such as a lock timeout's.
    if (mysql_stmt_store_result(handle) != 0) fail(handle);
    if (mysql_stmt_bind_result(handle, binds.data()) != 0) fail(handle);

    std::vector<Row> rows;
    for (int code = 0; (code = mysql_stmt_fetch(handle)) != MYSQL_NO_DATA;) {
      if (code != 0 && code != MYSQL_DATA_TRUNCATED) fail(handle);
      Row& row = rows.emplace_back();
      row.fields.resize(fields.size());
      for (unsigned i = 0; i < fields.size(); ++i) {
        if (fields[i].null != 0) continue;
        if (fields[i].length <= fields[i].text.size()) {
          row.fields[i].emplace(fields[i].text.data(), fields[i].length);
          continue;
        }
        MYSQL_BIND whole = binds[i];
        whole.buffer = row.fields[i].emplace(fields[i].length, '\0').data();
        whole.buffer_length = fields[i].length;
        if (mysql_stmt_fetch_column(handle, &whole, i, 0) != 0) fail(handle);
      }
    }
    return rows;
  }

  Result execute_one(const Statement& statement) {
    // BEGIN and some others cannot be prepared.
    if (statement.values.empty() && !statement.text.starts_with("SELECT")) {
      if (mysql_real_query(db(), statement.text.data(), statement.text.size()) != 0) {
        throw Error(classify(mysql_errno(db()), mysql_sqlstate(db()), statement.commits),
                    std::string("MySQL: ") + mysql_error(db()));
      }
      return {{}, mysql_affected_rows(db())};
    }
    MYSQL_STMT* handle = prepare(statement);
    std::vector<MYSQL_BIND> binds = bind(statement.values);
    if (mysql_stmt_bind_param(handle, binds.data()) != 0) fail(handle);
    if (mysql_stmt_execute(handle) != 0) fail(handle, statement.commits);
    if (mysql_stmt_field_count(handle) > 0) return {fetch(handle), 0};
    return {{}, mysql_stmt_affected_rows(handle)};
  }

  std::vector<Result> execute(std::span<const Statement> statements) override {
    std::vector<Result> results;
    for (const Statement& statement : statements) results.push_back(execute_one(statement));
    return results;
  }

  std::unique_ptr<MYSQL, decltype(&mysql_close)> db_{nullptr, mysql_close};
  Prepared<MysqlHandle> prepared_;
};

}  // namespace

std::unique_ptr<Connection> connect_mysql(const Database& database) {
  return std::make_unique<Mysql>(database);
}

}  // namespace stockcas::sql
