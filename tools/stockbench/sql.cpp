#include "sql.hpp"

#include <libpq-fe.h>
#include <mysql.h>
#include <sqlite3.h>

#include <cstdlib>
#include <map>
#include <stdexcept>

#include "schemes.hpp"

namespace stockbench {
namespace {

template <auto release>
struct Release {
  void operator()(auto* handle) const { release(handle); }
};
template <class Handle, auto release>
using Owned = std::unique_ptr<Handle, Release<release>>;

[[noreturn]] void sql_failed(const std::string& driver, const std::string& message) {
  throw std::runtime_error(driver + ": " + message.substr(0, message.find('\n')));
}

class Postgres final : public Sql {
 public:
  explicit Postgres(const std::string& url) : db_(PQconnectdb(url.c_str())) {
    // libpq's complaint about a malformed URL may quote its password.
    const Owned<PQconninfoOption, PQconninfoFree> parsed(PQconninfoParse(url.c_str(), nullptr));
    if (!parsed) sql_failed("PostgreSQL", "the URL is not valid");
    if (PQstatus(db_.get()) != CONNECTION_OK) sql_failed("PostgreSQL", PQerrorMessage(db_.get()));
    const auto ignore = [](void*, const char*) {};
    PQsetNoticeProcessor(db_.get(), ignore, nullptr);
  }

  std::vector<std::int64_t> query(const std::string& text) override {
    const Result result = check(PQexec(db_.get(), text.c_str()));
    std::vector<std::int64_t> numbers;
    for (int row = 0; row < PQntuples(result.get()); ++row) {
      numbers.push_back(std::atoll(PQgetvalue(result.get(), row, 0)));
    }
    return numbers;
  }

  std::int64_t execute(const std::string& text, const Values& values) override {
    const auto [entry, added] = names_.try_emplace(text, "s" + std::to_string(names_.size()));
    const char* name = entry->second.c_str();
    if (added) check(PQprepare(db_.get(), name, text.c_str(), 0, nullptr));
    std::vector<const char*> texts;
    for (const std::string& value : values) texts.push_back(value.c_str());
    const Result result = check(PQexecPrepared(db_.get(), name, static_cast<int>(texts.size()),
                                               texts.data(), nullptr, nullptr, 0));
    PGresult* rows = result.get();
    return std::atoll(PQntuples(rows) > 0 ? PQgetvalue(rows, 0, 0) : PQcmdTuples(rows));
  }

 private:
  using Result = Owned<PGresult, PQclear>;

  Result check(PGresult* raw) {
    Result result(raw);
    const ExecStatusType status = PQresultStatus(raw);
    if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK) return result;
    sql_failed("PostgreSQL", PQerrorMessage(db_.get()));
  }

  Owned<PGconn, PQfinish> db_;
  std::map<std::string, std::string> names_;
};

class Mariadb final : public Sql {
 public:
  explicit Mariadb(stockcas::detail::Url at) {
    [[maybe_unused]] static const int once = mysql_library_init(0, nullptr, nullptr);
    db_.reset(mysql_init(nullptr));
    if (!db_) throw std::bad_alloc();
    const auto given = [](const std::string& text) {
      return text.empty() ? nullptr : text.c_str();
    };
    const std::string socket = at.query["socket"], password = at.password.value_or("");
    // Connector/C would take "localhost" to mean its default socket, whatever the port.
    const unsigned tcp = MYSQL_PROTOCOL_TCP;
    if (socket.empty() && !at.host.empty()) mysql_options(db_.get(), MYSQL_OPT_PROTOCOL, &tcp);
    mysql_options(db_.get(), MYSQL_READ_DEFAULT_GROUP, "stockcas");
    if (mysql_real_connect(db_.get(), given(at.host), given(at.user), given(password),
                           given(at.path), *at.port, given(socket), 0) == nullptr) {
      sql_failed("MariaDB", mysql_error(db_.get()));
    }
  }

  std::vector<std::int64_t> query(const std::string& text) override {
    if (mysql_query(db_.get(), text.c_str()) != 0) sql_failed("MariaDB", mysql_error(db_.get()));
    const Owned<MYSQL_RES, mysql_free_result> result(mysql_store_result(db_.get()));
    std::vector<std::int64_t> numbers;
    if (!result) return numbers;
    while (MYSQL_ROW row = mysql_fetch_row(result.get())) numbers.push_back(std::atoll(row[0]));
    return numbers;
  }

  std::int64_t execute(const std::string& text, const Values& values) override {
    auto& prepared = prepared_[text];
    const auto check = [&](int code) {
      if (code != 0) sql_failed("MariaDB", mysql_stmt_error(prepared.get()));
    };
    if (!prepared) {
      prepared.reset(mysql_stmt_init(db_.get()));
      check(mysql_stmt_prepare(prepared.get(), text.data(), text.size()));
    }
    std::vector<MYSQL_BIND> binds(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) {
      binds[i].buffer_type = MYSQL_TYPE_STRING;
      binds[i].buffer = const_cast<char*>(values[i].data());
      binds[i].buffer_length = values[i].size();
    }
    check(mysql_stmt_bind_param(prepared.get(), binds.data()));
    check(mysql_stmt_execute(prepared.get()));
    return static_cast<std::int64_t>(mysql_stmt_affected_rows(prepared.get()));
  }

 private:
  Owned<MYSQL, mysql_close> db_;
  std::map<std::string, Owned<MYSQL_STMT, mysql_stmt_close>> prepared_;
};

class Sqlite final : public Sql {
 public:
  explicit Sqlite(const std::string& path) {
    sqlite3* db = nullptr;
    const int code = sqlite3_open_v2(path.c_str(), &db, SQLITE_OPEN_READWRITE, nullptr);
    db_.reset(db);
    check(code);
    // SQLite's own handler sleeps for up to 100 ms at a time, which would slow the peer.
    const auto wait = [](void*, int tries) {
      return tries < patience / std::chrono::milliseconds(1) ? sqlite3_sleep(1) : 0;
    };
    sqlite3_busy_handler(db, wait, nullptr);
    query("PRAGMA synchronous = FULL");
  }

  std::vector<std::int64_t> query(const std::string& text) override { return run(text, {}); }

  std::int64_t execute(const std::string& text, const Values& values) override {
    run(text, values);
    return sqlite3_changes(db_.get());
  }

 private:
  std::vector<std::int64_t> run(const std::string& text, const Values& values) {
    auto& prepared = prepared_[text];
    sqlite3_stmt* statement = prepared.get();
    if (statement == nullptr) {
      check(sqlite3_prepare_v2(db_.get(), text.c_str(), -1, &statement, nullptr));
      prepared.reset(statement);
    }
    for (int place = 0; const std::string& value : values) {
      check(sqlite3_bind_text(statement, ++place, value.c_str(), -1, SQLITE_STATIC));
    }
    std::vector<std::int64_t> numbers;
    while (sqlite3_step(statement) == SQLITE_ROW) {
      numbers.push_back(sqlite3_column_int64(statement, 0));
    }
    check(sqlite3_reset(statement));  // It repeats the error of a step that failed.
    return numbers;
  }

  void check(int code) {
    if (code != SQLITE_OK) sql_failed("SQLite", sqlite3_errmsg(db_.get()));
  }

  Owned<sqlite3, sqlite3_close> db_;
  std::map<std::string, Owned<sqlite3_stmt, sqlite3_finalize>> prepared_;
};

}  // namespace

std::unique_ptr<Sql> connect_sql(const Site& site) {
  if (site.scheme.database == "sqlite") return std::make_unique<Sqlite>(site.database);
  if (site.scheme.database == "mariadb")
    return std::make_unique<Mariadb>(address_of(site.database));
  return std::make_unique<Postgres>(site.database);
}

}  // namespace stockbench
