#include <pthread.h>
#include <sqlite3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <map>
#include <mutex>
#include <thread>

#include "core/backoff.hpp"
#include "core/clock.hpp"
#include "core/require.hpp"
#include "sql/connection.hpp"

namespace stockcas::sql {
namespace {

using namespace std::chrono_literals;
using SqliteDb = std::unique_ptr<sqlite3, decltype(&sqlite3_close)>;
using SqliteHandle = std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)>;

Fault classify(int code, std::string_view message, bool commits) {
  if (code == SQLITE_CONSTRAINT_PRIMARYKEY || code == SQLITE_CONSTRAINT_UNIQUE)
    return Fault::duplicate;
  if (code == SQLITE_READONLY) return Fault::denied;
  if (message.starts_with("duplicate column")) return Fault::duplicate;  // two upgrades raced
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

/// Refuses a file that was open when this process was forked. Keep the result while it is open.
///
/// A child inherits SQLite's record of the locks on such a file, but not the locks. Even a new
/// connection would go by that record, and another process would then delete the log under it.
std::shared_ptr<const int> claim(const std::string& path) {
  static std::mutex mutex;
  static int forks = 0;
  // For each open file, `forks` as it was then. A user's global object may outlive our statics.
  static auto& claims = *new std::map<std::pair<dev_t, ino_t>, std::weak_ptr<const int>>;
  const auto in_child = [] {
    ++forks;
    mutex.unlock();
  };
  [[maybe_unused]] static const int once =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, in_child);

  struct stat file {};
  stat(path.c_str(), &file);
  const std::lock_guard lock(mutex);
  std::weak_ptr<const int>& known = claims[{file.st_dev, file.st_ino}];
  std::shared_ptr<const int> claim = known.lock();
  if (!claim) known = claim = std::make_shared<int>(forks);
  if (*claim == forks) return claim;
  throw Error(Fault::misconfigured,
              "database " + detail::in_quotes(path) +
                  " was open when this process was forked, so SQLite would lose its writes; "
                  "fork before the first call, or destroy the objects that use it first");
}

/// When the file was last written, if it has no log or journal and so nobody is writing to it.
std::optional<std::filesystem::file_time_type> at_rest_since(const std::string& path) {
  for (const char* suffix : {"-wal", "-journal"}) {
    if (access((path + suffix).c_str(), F_OK) == 0) return std::nullopt;
  }
  std::error_code gone;
  return std::filesystem::last_write_time(path, gone);
}

/// Makes SQLite read the file as it lies, with no locks and no log.
std::string immutable_uri(std::string_view path) {
  return "file:" + replaced(replaced(replaced(path, '%', "%25"), '?', "%3F"), '#', "%23") +
         "?immutable=1";
}

class Sqlite final : public Connection {
 public:
  Sqlite(const Database& database, Access access) : Connection(database) {
    open(database.location(),
         SQLITE_OPEN_READWRITE | (access == Access::create ? SQLITE_OPEN_CREATE : 0));
    path_ = sqlite3_db_filename(db_.get(), "main");
    claim_ = claim(path_);
    // Even a reader creates the log. One who may not write would either fail to, or leave behind a
    // log that the file's owner cannot write to.
    if (sqlite3_db_readonly(db_.get(), "main") == 1 ||
        eaccess(std::filesystem::path(path_).parent_path().c_str(), W_OK) != 0) {
      unlocked_since_ = at_rest_since(path_);
      if (unlocked_since_) open(immutable_uri(path_), SQLITE_OPEN_READONLY | SQLITE_OPEN_URI);
    }
    sqlite3_busy_handler(db_.get(), wait_while_busy, this);
    sqlite3_wal_hook(db_.get(), checkpoint_if_due, nullptr);
    if (access == Access::read) return;
    execute_one({"PRAGMA journal_mode = WAL"});
    execute_one({"PRAGMA synchronous = FULL"});
  }

  void rollback() override {
    if (sqlite3_get_autocommit(db_.get()) == 0) execute_one({"ROLLBACK"});
  }

  [[nodiscard]] bool stale() const override { return broken_ || changed_under_us(); }

 private:
  void open(const std::string& name, int flags) {
    sqlite3* handle = nullptr;
    const int code = sqlite3_open_v2(name.c_str(), &handle, flags | SQLITE_OPEN_NOMUTEX, nullptr);
    db_.reset(handle);
    if (code == SQLITE_OK) return;
    if ((flags & SQLITE_OPEN_CREATE) != 0 || sqlite3_system_errno(handle) != ENOENT) fail();
    throw Error(Fault::misconfigured, "there is no database " + detail::in_quotes(name) +
                                          "; check the path, or run `stockctl init` or `seed`");
  }

  [[nodiscard]] bool changed_under_us() const {
    return unlocked_since_ && at_rest_since(path_) != unlocked_since_;
  }

  /// What was read without locks counts only if no writer has come meanwhile.
  void require_unchanged() const {
    if (changed_under_us()) throw Error(Fault::lost, "the database changed while it was read");
  }

  /// Takes the place of SQLite's own checkpoint after a commit, which runs beside other writers.
  /// Before SQLite 3.51.3, a write that restarts the log just then makes later commits get lost
  /// (the "WAL-reset bug"). So a second connection holds the write lock. The modes of checkpoint
  /// that take that lock themselves will not do: if it is busy, they go on without it.
  static int checkpoint_if_due(void*, sqlite3* db, const char* name, int log_pages) {
    if (log_pages < 1000) return SQLITE_OK;
    sqlite3* holder = nullptr;
    sqlite3_open_v2(sqlite3_db_filename(db, name), &holder, SQLITE_OPEN_READWRITE, nullptr);
    const SqliteDb closed_at_the_end(holder, sqlite3_close);
    if (sqlite3_exec(holder, "BEGIN IMMEDIATE", nullptr, nullptr, nullptr) == SQLITE_OK) {
      sqlite3_wal_checkpoint(db, name);
    }
    return SQLITE_OK;  // the commit stands, and the next one tries again
  }

  // SQLite's own busy timeout backs off so far that one writer starves the rest.
  static int wait_while_busy(void* context, int tries) {
    Sqlite& self = *static_cast<Sqlite*>(context);
    if (tries == 0) self.give_up_ = detail::Clock::now() + self.database_.lock_timeout();
    std::this_thread::sleep_for(detail::random_between(100us, 1ms));
    return detail::Clock::now() < self.give_up_ ? 1 : 0;
  }

  [[noreturn]] void fail(bool commits = false) {
    require_unchanged();
    const std::string message = sqlite3_errmsg(db_.get());
    const Fault fault = classify(sqlite3_extended_errcode(db_.get()), message, commits);
    broken_ = fault == Fault::unknown;
    throw Error(fault, "database " + detail::in_quotes(database_.location()) + ": " + message);
  }

  sqlite3_stmt* prepare(const std::string& text) {
    if (const auto found = prepared_.find(text); found != prepared_.end())
      return found->second.get();
    if (prepared_bytes_ > max_prepared_bytes) {
      prepared_.clear();
      prepared_bytes_ = 0;
    }
    sqlite3_stmt* handle = nullptr;
    if (sqlite3_prepare_v2(db_.get(), text.c_str(), -1, &handle, nullptr) != SQLITE_OK) fail();
    prepared_.emplace(text, SqliteHandle(handle, sqlite3_finalize));
    prepared_bytes_ += text.size();
    return handle;
  }

  Result execute_one(const Statement& statement) {
    sqlite3_stmt* handle = prepare(statement.text);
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
    require_unchanged();
    return results;
  }

  std::string path_;                  // with links resolved
  std::shared_ptr<const int> claim_;  // outlives `db_`
  std::optional<std::filesystem::file_time_type> unlocked_since_;
  SqliteDb db_{nullptr, sqlite3_close};
  detail::StringMap<SqliteHandle> prepared_;
  std::size_t prepared_bytes_ = 0;
  detail::Deadline give_up_;
};

}  // namespace

std::unique_ptr<Connection> connect_sqlite(const Database& database, Access access) {
  return std::make_unique<Sqlite>(database, access);
}

}  // namespace stockcas::sql
