// A SQLite file keeps every confirmed sale, and can be read by whoever may read the file.

#include <sqlite3.h>
#include <unistd.h>

#include <csignal>

#include <stockcas/stock_table.hpp>

#include "support/shop.hpp"

using namespace stockcas;
using namespace support;

namespace {

/// A file with 10 units of SKU A, which nothing has open. Its name needs escaping in a URI.
struct SqliteFile {
  SqliteFile() { (void)seed(sql, counter, std::vector<Line>{{"A", 10}}); }
  ~SqliteFile() { allow(0711, 0644); }

  void allow(unsigned folder_mode, unsigned file_mode) const {
    std::error_code ignored;
    std::filesystem::permissions(dir / "", std::filesystem::perms(folder_mode), ignored);
    std::filesystem::permissions(sql.database, std::filesystem::perms(file_mode), ignored);
  }

  /// In a child process. Root would be allowed everything.
  static bool give_up_root() { return geteuid() != 0 || setuid(65534) == 0; }

  TempDir dir;
  TableOptions sql{.database = dir / "50% off?#.db", .timeout = std::chrono::seconds(30)};
  CounterOptions cache = cache_options();
  Counter counter{cache};
};

/// While it lives, connections that are opened call `started` when a checkpoint is about to begin,
/// and `has_read_header` when one has read a header that another connection had changed.
struct CheckpointSpy {
  CheckpointSpy() {
    vfs.zName = "spy";
    vfs.xOpen = [](sqlite3_vfs*, const char* name, sqlite3_file* file, int flags, int* out) {
      const int code = real_vfs->xOpen(real_vfs, name, file, flags, out);
      if (code == SQLITE_OK && (flags & SQLITE_OPEN_MAIN_DB) != 0) spy_on(*file);
      return code;
    };
    sqlite3_vfs_register(&vfs, 1);
  }
  ~CheckpointSpy() { sqlite3_vfs_unregister(&vfs); }

  static void spy_on(sqlite3_file& file) {
    static const sqlite3_io_methods real = *file.pMethods;
    static const sqlite3_io_methods spying = [] {
      sqlite3_io_methods methods = real;
      methods.xShmLock = [](sqlite3_file* file, int lock, int count, int flags) {
        constexpr int checkpoint_lock = 1;
        if (lock == checkpoint_lock && started) std::exchange(started, nullptr)();
        return real.xShmLock(file, lock, count, flags);
      };
      methods.xUnfetch = [](sqlite3_file* file, sqlite3_int64 offset, void* page) {
        if (!started && has_read_header) std::exchange(has_read_header, nullptr)();
        return real.xUnfetch(file, offset, page);
      };
      return methods;
    }();
    file.pMethods = &spying;
  }

  static inline std::function<void()> started, has_read_header;
  static inline sqlite3_vfs* const real_vfs = sqlite3_vfs_find(nullptr);
  sqlite3_vfs vfs = *real_vfs;
};

}  // namespace

TEST_SUITE_BEGIN("drivers");

TEST_CASE_FIXTURE(SqliteFile, "a child is refused a SQLite file that was open at the fork") {
  const auto child_sells = [&](const std::string& path, const std::string& id) {
    return Process([&] {
             try {
               return Inventory({cache, {.database = path}}).sell({id, {{"A", 1}}}).applied() ? 0
                                                                                              : 1;
             } catch (const ConfigError& error) {
               return contains(error.what(), "fork") ? 2 : 1;
             }
           })
        .wait();
  };
  std::filesystem::create_symlink(sql.database, dir / "link.db");
  {
    Inventory inventory({cache, sql});
    CHECK(child_sells(sql.database, "before the first call") == 0);
    REQUIRE(inventory.sell({"parent", {{"A", 1}}}).applied());
    CHECK(child_sells(sql.database, "while it is open") == 2);
    CHECK(child_sells(dir / "link.db", "under another name") == 2);
  }
  CHECK(child_sells(sql.database, "after it was closed") == 0);
  CHECK(StockTable(sql).peek("A").available() == 7);
}

TEST_CASE_FIXTURE(SqliteFile, "no sale is lost when a write restarts the log during a checkpoint") {
  sqlite3* handle = nullptr;
  REQUIRE(sqlite3_open(sql.database.c_str(), &handle) == SQLITE_OK);
  std::unique_ptr<sqlite3, decltype(&sqlite3_close)> other(handle, sqlite3_close);
  const auto other_runs = [&](const char* script) {
    return sqlite3_exec(other.get(), script, nullptr, nullptr, nullptr) == SQLITE_OK;
  };
  // The log is made so long that our next commit ends in a checkpoint.
  REQUIRE(other_runs("PRAGMA wal_autocheckpoint = 0; CREATE TABLE filler AS SELECT zeroblob(5e6)"));
  {
    const CheckpointSpy spy;
    sql.connections = 1;
    StockTable table(sql);
    CheckpointSpy::started = [&] {
      other_runs("INSERT INTO filler VALUES (1); PRAGMA wal_checkpoint");
    };
    CheckpointSpy::has_read_header = [&] { other_runs("INSERT INTO filler VALUES (2)"); };
    CHECK(table.take("A", 1).applied());
    CHECK(!std::exchange(CheckpointSpy::started, nullptr));
    CheckpointSpy::has_read_header = nullptr;

    CHECK(table.take("A", 1).applied());
    CHECK(other_runs("INSERT INTO filler VALUES (zeroblob(6e6))"));
  }
  other.reset();
  CHECK(StockTable(sql).peek("A").available() == 8);
}

TEST_CASE_FIXTURE(SqliteFile, "a SQLite log does not grow without end") {
  sql.connections = 1;
  StockTable table(sql);
  REQUIRE(table.take("A", 1).applied());
  const sql::Database database(sql.database, std::chrono::seconds(30));
  const auto connection = connect(database, sql::Access::write);
  connection->run({"CREATE TABLE filler (bytes)"});
  for (int i = 0; i < 12; ++i) connection->run({"INSERT INTO filler VALUES (zeroblob(1e6))"});
  CHECK(std::filesystem::file_size(sql.database + "-wal") < 6'000'000);
}

TEST_CASE_FIXTURE(SqliteFile, "show and audit need only the right to read a SQLite file") {
  const auto reader_sees = [&] {
    return Process([&] {
             if (!give_up_root()) return 100;
             Counter own(cache);
             Quantity shown = 0;
             show(sql, own, {}, [&](const StockLevel& level) { shown = level.sql.value_or(0); });
             int audited = 0;
             AuditOptions options;
             options.on_item = [&](const AuditItem&) { ++audited; };
             (void)audit(sql, own, options);
             return audited == 1 ? static_cast<int>(shown) : 101;
           })
        .wait();
  };
  for (const unsigned folder_mode : {0555U, 0777U}) {
    allow(folder_mode, 0444);
    CHECK(reader_sees() == 10);
    // The file's owner could not write to a log that the reader had left behind.
    CHECK(!std::filesystem::exists(sql.database + "-wal"));
  }

  // A seller that has died leaves its last sale in the log alone.
  allow(0711, 0644);
  Process([&] {
    StockTable table(sql);
    return table.take("A", 1).applied() ? raise(SIGKILL) : 1;
  }).wait();
  allow(0555, 0444);
  CHECK(reader_sees() == 9);
}

TEST_CASE_FIXTURE(SqliteFile, "one who may only read a SQLite file gets past a shop's confirm") {
  REQUIRE(Inventory({.sql = sql}).hold({"1", {{"A", 1}}}, std::chrono::hours(1)).applied());
  const std::string confirm = Inventory({.sql = sql}).confirm_sql().at(0);
  const stockcas::sql::Database file(sql.database, sql.timeout);
  REQUIRE(connect(file, stockcas::sql::Access::write)->run({confirm, {"1"}}).changed == 1);
  allow(0555, 0444);
  Process reader([&] {
    return give_up_root() ? static_cast<int>(Inventory({.sql = sql}).history("A").size()) : 100;
  });
  CHECK(reader.wait() == 1);
}

TEST_CASE_FIXTURE(SqliteFile, "one who may only read a SQLite file sees a sale that starts later") {
  const TempDir signals;
  std::filesystem::permissions(signals / "", std::filesystem::perms::all);
  allow(0555, 0444);
  Process reader([&] {
    if (!give_up_root()) return 100;
    StockTable table(sql);
    if (table.peek("A").available() != 10) return 101;
    write_file(signals / "read", "");
    eventually([&] { return std::filesystem::exists(signals / "sold"); });
    return static_cast<int>(table.peek("A").available().value_or(102));
  });
  REQUIRE(
      eventually([&] { return !reader.running() || std::filesystem::exists(signals / "read"); }));
  allow(0755, 0644);
  StockTable table(sql);
  REQUIRE(table.take("A", 1).applied());
  write_file(signals / "sold", "");
  CHECK(reader.wait() == 9);
}

TEST_SUITE_END();
