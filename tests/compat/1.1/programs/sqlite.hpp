#pragma once

// Just enough of SQLite for the examples' own tables. Use whatever database library you have.

#include <sqlite3.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

class Sqlite {
 public:
  explicit Sqlite(const std::string& file) {
    sqlite3* db = nullptr;
    const int code = sqlite3_open(file.c_str(), &db);
    db_.reset(db);
    if (code != SQLITE_OK) fail();
    sqlite3_busy_timeout(db, 10'000);
  }

  /// Runs one statement, with a value for each `?`, and returns the first column of its rows.
  std::vector<std::string> run(const char* sql, const std::vector<std::string>& values = {}) {
    sqlite3_stmt* statement = nullptr;
    if (sqlite3_prepare_v2(db_.get(), sql, -1, &statement, nullptr) != SQLITE_OK) fail();
    const std::unique_ptr<sqlite3_stmt, decltype(&sqlite3_finalize)> owner(statement,
                                                                           sqlite3_finalize);
    int position = 0;
    for (const std::string& value : values) {
      sqlite3_bind_text(statement, ++position, value.c_str(), -1, SQLITE_STATIC);
    }
    std::vector<std::string> column;
    for (int code = sqlite3_step(statement); code != SQLITE_DONE; code = sqlite3_step(statement)) {
      if (code != SQLITE_ROW) fail();
      const unsigned char* text = sqlite3_column_text(statement, 0);
      column.emplace_back(text, text + sqlite3_column_bytes(statement, 0));
    }
    return column;
  }

 private:
  [[noreturn]] void fail() const { throw std::runtime_error(sqlite3_errmsg(db_.get())); }

  std::unique_ptr<sqlite3, decltype(&sqlite3_close)> db_{nullptr, sqlite3_close};
};
