#include "faults/client.hpp"

#include <libpq-fe.h>
#include <mysql.h>
#include <sqlite3.h>

#include <cstdlib>
#include <thread>

#include "support/servers.hpp"

namespace faults {
namespace {

template <class Handle, class Result>
auto owned(Handle* handle, Result (*release)(Handle*)) {
  return std::unique_ptr<Handle, Result (*)(Handle*)>(handle, release);
}

class SqliteClient final : public Client {
 public:
  explicit SqliteClient(const std::string& path) {
    sqlite3* handle = nullptr;
    const int code = sqlite3_open(path.c_str(), &handle);
    db_.reset(handle);
    if (code != SQLITE_OK) throw Error(sqlite3_errstr(code));
    // SQLite's own handler sleeps ever longer, and would seldom get a turn beside the library.
    const auto wait = [](void*, int tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      return static_cast<int>(tries < 2000);
    };
    sqlite3_busy_handler(handle, wait, nullptr);
    run("PRAGMA wal_autocheckpoint=0", nullptr);  // as docs/production.md asks of other writers
  }

  Reply run(const std::string& sql, const char* parameter) override {
    sqlite3_stmt* handle = nullptr;
    int code = sqlite3_prepare_v2(db_.get(), sql.c_str(), -1, &handle, nullptr);
    const auto statement = owned(handle, sqlite3_finalize);
    if (code == SQLITE_OK && parameter != nullptr)
      sqlite3_bind_text(handle, 1, parameter, -1, nullptr);
    while (code == SQLITE_OK || code == SQLITE_ROW) code = sqlite3_step(handle);
    if (code != SQLITE_DONE) throw Error(sqlite3_errmsg(db_.get()));
    return {sqlite3_changes(db_.get())};
  }

 private:
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> db_{nullptr, sqlite3_close};
};

class PostgresClient final : public Client {
 public:
  explicit PostgresClient(const std::string& url) : db_(PQconnectdb(url.c_str()), PQfinish) {
    if (PQstatus(db_.get()) != CONNECTION_OK) throw Error(PQerrorMessage(db_.get()));
    PQsetNoticeProcessor(
        db_.get(), [](void*, const char*) {}, nullptr);
  }

  Reply run(const std::string& sql, const char* parameter) override {
    const auto result = owned(PQexecParams(db_.get(), sql.c_str(), parameter != nullptr ? 1 : 0,
                                           nullptr, &parameter, nullptr, nullptr, 0),
                              PQclear);
    const ExecStatusType status = PQresultStatus(result.get());
    if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK) {
      throw Error(PQerrorMessage(db_.get()));
    }
    return {std::atoll(PQcmdTuples(result.get()))};
  }

 private:
  std::unique_ptr<PGconn, void (*)(PGconn*)> db_;
};

class MysqlClient final : public Client {
 public:
  explicit MysqlClient(const std::string& url) {
    const auto [host, port] = support::host_and_port(url);
    const std::string database = url.substr(url.rfind('/') + 1);
    const my_bool off = 0;  // or newer drivers would insist on TLS
    mysql_options(db_.get(), MYSQL_OPT_SSL_VERIFY_SERVER_CERT, &off);
    mysql_options(db_.get(), MYSQL_OPT_SSL_ENFORCE, &off);
    if (mysql_real_connect(db_.get(), host.c_str(), "root", "", database.c_str(),
                           static_cast<unsigned>(std::stoi(port)), nullptr, 0) == nullptr) {
      throw Error(mysql_error(db_.get()));
    }
  }

  Reply run(const std::string& sql, const char* parameter) override {
    std::string text = sql;
    if (parameter != nullptr) text.replace(text.find('?'), 1, "'" + std::string(parameter) + "'");
    if (mysql_query(db_.get(), text.c_str()) != 0) throw Error(mysql_error(db_.get()));
    const auto result = owned(mysql_store_result(db_.get()), mysql_free_result);
    Reply reply{static_cast<std::int64_t>(mysql_affected_rows(db_.get()))};
    MYSQL_ROW row = result ? mysql_fetch_row(result.get()) : nullptr;
    for (unsigned i = 0; row != nullptr && i < mysql_num_fields(result.get()); ++i) {
      if (row[i] != nullptr)
        reply.first_row[mysql_fetch_field_direct(result.get(), i)->name] = row[i];
    }
    return reply;
  }

 private:
  std::unique_ptr<MYSQL, void (*)(MYSQL*)> db_{mysql_init(nullptr), mysql_close};
};

}  // namespace

std::unique_ptr<Client> Client::connect(const std::string& location) {
  if (location.starts_with("postgresql://")) return std::make_unique<PostgresClient>(location);
  if (location.starts_with("mysql://")) return std::make_unique<MysqlClient>(location);
  return std::make_unique<SqliteClient>(location);
}

}  // namespace faults
