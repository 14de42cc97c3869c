#include <sqlite3.h>

#include <cerrno>
#include <thread>

#include "core/backoff.hpp"
#include "core/clock.hpp"
#include "core/require.hpp"
#include "sql/driver.hpp"

namespace stockcas::sql {
namespace {

using namespace std::chrono_literals;
using SqliteHandle = std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)>;

Fault classify(int code, bool commits) {
  if (code == SQLITE_CONSTRAINT_PRIMARYKEY || code == SQLITE_CONSTRAINT_UNIQUE) {
    return Fault::duplicate;
  }
  switch (code & 0xff) {
    case SQLITE_BUSY:
    case SQLITE_LOCKED:
    case SQLITE_PROTOCOL: return Fault::busy;
    case SQLITE_CONSTRAINT:
    case SQLITE_MISMATCH:
    case SQLITE_TOOBIG: return Fault::rejected;
    case SQLITE_FULL: return Fault::unavailable;
    // A failed write leaves no whole commit record behind; a failed sync may.
    case SQLITE_IOERR:
    case SQLITE_NOMEM:
      return commits && code != SQLITE_IOERR_WRITE ? Fault::unknown : Fault::unavailable;
    default: return Fault::misconfigured;
  }
}

class Sqlite final : public Connection {
 public:
  Sqlite(const Database& database, Access access) : Connection(database) {
    sqlite3* handle = nullptr;
    const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX |
                      (access == Access::create ? SQLITE_OPEN_CREATE : 0);
    const int code = sqlite3_open_v2(database.location().c_str(), &handle, flags, nullptr);
    db_.reset(handle);
    if (code != SQLITE_OK && access != Access::create && sqlite3_system_errno(handle) == ENOENT) {
      throw Error(Fault::misconfigured, "there is no database " +
                                            detail::in_quotes(database.location()) +
                                            "; check the path, or run `stockctl init` or `seed`");
    }
    if (code != SQLITE_OK) fail();
    sqlite3_busy_handler(handle, wait_while_busy, this);
    if (access == Access::read) return;
    execute_one({"PRAGMA journal_mode = WAL"});
    execute_one({"PRAGMA synchronous = FULL"});
  }

  void rollback() override {
    if (sqlite3_get_autocommit(db_.get()) == 0) execute_one({"ROLLBACK"});
  }

  [[nodiscard]] bool stale() const override { return broken_; }

 private:
  // SQLite's own busy timeout backs off so far that one writer starves the rest.
  static int wait_while_busy(void* context, int tries) {
    Sqlite& self = *static_cast<Sqlite*>(context);
    if (tries == 0) self.give_up_ = detail::Clock::now() + self.database().lock_timeout();
    std::this_thread::sleep_for(detail::random_between(100us, 1ms));
    return detail::Clock::now() < self.give_up_ ? 1 : 0;
  }

  [[noreturn]] void fail(bool commits = false) {
    const Fault fault = classify(sqlite3_extended_errcode(db_.get()), commits);
    broken_ = fault == Fault::unknown;
    throw Error(fault, "database " + detail::in_quotes(database().location()) + ": " +
                           sqlite3_errmsg(db_.get()));
  }

  sqlite3_stmt* prepare(const Statement& statement) {
    if (const auto found = prepared_.handles.find(statement.text);
        found != prepared_.handles.end()) {
      return found->second.get();
    }
    if (prepared_.full()) prepared_ = {};
    sqlite3_stmt* handle = nullptr;
    if (sqlite3_prepare_v2(db_.get(), statement.text.c_str(), -1, &handle, nullptr) != SQLITE_OK) {
      fail();
    }
    return prepared_.add(statement, SqliteHandle(handle, sqlite3_finalize)).get();
  }

  Result execute_one(const Statement& statement) {
    sqlite3_stmt* handle = prepare(statement);
    const std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_reset)> reset(handle, sqlite3_reset);
    int index = 0;
    for (const Value& value : statement.values) {
      ++index;
      if (const auto* number = std::get_if<std::int64_t>(&value)) {
        sqlite3_bind_int64(handle, index, *number);
      } else if (const auto* text = std::get_if<std::string>(&value)) {
        sqlite3_bind_text64(handle, index, text->data(), text->size(), SQLITE_STATIC, SQLITE_UTF8);
      } else {
        sqlite3_bind_null(handle, index);
      }
    }

    Result result;
    const int columns = sqlite3_column_count(handle);
    int code = 0;
    while ((code = sqlite3_step(handle)) == SQLITE_ROW) {
      auto& fields = result.rows.emplace_back().fields;
      fields.resize(static_cast<std::size_t>(columns));
      for (int i = 0; i < columns; ++i) {
        if (const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(handle, i))) {
          fields[i].emplace(text, sqlite3_column_bytes(handle, i));
        }
      }
    }
    if (code != SQLITE_DONE) fail(statement.commits);
    result.changed = static_cast<std::uint64_t>(sqlite3_changes(db_.get()));
    return result;
  }

  std::vector<Result> execute(std::span<const Statement> statements) override {
    std::vector<Result> results;
    for (const Statement& statement : statements) results.push_back(execute_one(statement));
    return results;
  }

  std::unique_ptr<sqlite3, decltype(&sqlite3_close)> db_{nullptr, sqlite3_close};
  Prepared<SqliteHandle> prepared_;
  detail::Deadline give_up_;
  bool broken_ = false;
};

}  // namespace

std::unique_ptr<Connection> connect_sqlite(const Database& database, Access access) {
  return std::make_unique<Sqlite>(database, access);
}

}  // namespace stockcas::sql
