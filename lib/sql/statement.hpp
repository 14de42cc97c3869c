#pragma once

// What is sent to a database, and what comes back: a result or an error.

#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <stockcas/outcome.hpp>

namespace stockcas::sql {

using Value = std::variant<std::monostate, std::int64_t, std::string>;  // the first is NULL
using Rows = std::vector<std::vector<Value>>;

inline Value or_null(const std::string& text) { return text.empty() ? Value() : Value(text); }
inline Value or_null(std::optional<std::int64_t> number) {
  return number ? Value(*number) : Value();
}

struct Row {
  std::vector<std::optional<std::string>> fields;

  /// Empty for NULL.
  [[nodiscard]] const std::string& text(std::size_t column) const;
  /// The whole part, capped to 64 bits. Nothing for NULL, or for what is not a number.
  [[nodiscard]] std::optional<std::int64_t> number(std::size_t column) const;
};

using ReadRow = std::function<void(const Row&)>;

/// SQL text with a `?` for each value. Values are always bound, never pasted in.
struct Statement {
  std::string text{};
  std::vector<Value> values{};
  /// It makes a write permanent, so without an answer its effect is unknown.
  bool commits = false;
  /// Unless it changes this many rows, it is rejected, and the statements after it are not sent.
  std::optional<std::uint64_t> must_change{};
  /// Is given each of its rows, once the whole run has succeeded.
  ReadRow read_row{};

  Statement& append(std::string_view more, std::initializer_list<Value> more_values = {}) {
    text += more;
    values.insert(values.end(), more_values);
    return *this;
  }

  /// Appends a piece of SQL that has values of its own.
  Statement& add(Statement more) {
    text += more.text;
    values.insert(values.end(), std::move_iterator(more.values.begin()),
                  std::move_iterator(more.values.end()));
    return *this;
  }

  /// Appends "(?,?,?)", or "(NULL)", which matches nothing, if there are no items.
  template <class Range>
  Statement& append_list(const Range& items) {
    char separator = '(';
    for (const auto& item : items) {
      text += std::exchange(separator, ',');
      text += '?';
      values.emplace_back(item);
    }
    return append(separator == '(' ? "(NULL)" : ")");
  }

  /// The text, with each `?` outside quotes replaced by what `spell` makes of its index.
  [[nodiscard]] std::string filled(const std::function<std::string(std::size_t)>& spell) const;
};

/// Statements that share a round trip.
using Script = std::vector<Statement>;

/// `text` with `spelling` for each `special` in it.
std::string replaced(std::string_view text, char special, std::string_view spelling);

inline Statement commit() { return {.text = "COMMIT", .commits = true}; }

/// Appends multi-row INSERTs to `statements`. `into` is "table (column, ...)".
void insert(Script& statements, std::string_view into, const Rows& rows);

struct Result {
  std::vector<Row> rows;
  std::uint64_t changed = 0;  // the rows that an UPDATE matched
};

/// What a driver's error means. After all but `unknown`, the open transaction has had no effect.
enum class Fault {
  unavailable,    // cannot connect, or cannot store
  lost,           // the connection broke or went silent
  unknown,        // the same, after a statement that commits was sent
  race,           // a deadlock, or another lost race
  duplicate,      // a unique key
  busy,           // a lock was not released in time
  overflow,       // a number does not fit its column
  rejected,       // a constraint, a trigger, or a value that the column cannot hold
  denied,         // no right to a table
  misconfigured,  // no such table, not a database
  read_only,      // the server takes no writes, as after a failover
};

struct Error : std::runtime_error {
  /// Reduces `message` to one printable line.
  Error(Fault fault, std::string_view message);

  /// Running the same transaction again is safe, and may well succeed.
  [[nodiscard]] bool transient() const;
  [[nodiscard]] Outcome outcome() const;

  Fault fault;
};

}  // namespace stockcas::sql
