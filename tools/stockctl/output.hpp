#pragma once

// Data goes to stdout; diagnostics and progress go to stderr. Users' text is made printable here.

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <stockcas/outcome.hpp>

#include "stockctl/commands.hpp"

namespace stockctl {

/// One field of the output. An absent value is null in JSON, and a dash in a table.
struct Value {
  Value() = default;
  Value(bool flag) : held(flag) {}
  Value(std::int64_t number) : held(number) {}
  Value(std::size_t count) : held(static_cast<std::int64_t>(count)) {}
  Value(std::string_view text) : held(std::string(text)) {}
  Value(const std::string& text) : held(text) {}
  Value(const char* text) : held(std::string(text)) {}
  Value(std::chrono::system_clock::time_point time);
  template <class T>
  Value(const std::optional<T>& maybe) : Value(maybe ? Value(*maybe) : Value()) {}

  std::variant<std::monostate, bool, std::int64_t, std::string> held;
};

inline Value unless_empty(const std::string& text) { return text.empty() ? Value() : Value(text); }

using Fields = std::vector<std::pair<std::string_view, Value>>;

void print_json(std::string_view type, const Fields& fields);
void print_line(std::string_view text);
/// The one with --json, and otherwise the other.
void print_either(const Arguments& arguments, std::string_view type, const Fields& fields,
                  std::string_view line);
/// Prints lines that a program may read. They are left exact, unless stdout is a terminal.
void print_text(std::string_view text);
void warn(std::string_view text);
/// Whether everything that was printed so far has been written.
bool flush_output();

/// Clears the terminal, if stdout is one, and prints a title.
void start_screen(std::string_view title);

/// "1 SKU", "2 SKUs".
std::string count_of(std::size_t count, std::string_view noun);
Exit exit_for(const stockcas::Outcome& outcome);

enum class Tone { plain, good, notable, bad };

/// Aligned columns in bounded memory: rows are measured and printed some thousands at a time.
class Table {
 public:
  /// `remark` heads one more column, of text. It is left out if the first rows have none.
  explicit Table(std::vector<std::string_view> headers, std::string_view remark = {});

  /// The tone colours the row, on a terminal.
  void add(const std::vector<Value>& values, Tone tone = Tone::plain);
  /// Prints the rows so far. A table with no rows prints nothing.
  void flush();

 private:
  struct Column {
    std::size_t width = 0;
    bool numeric = false;
  };
  struct Row {
    std::vector<std::string> cells;
    Tone tone;
  };

  std::vector<std::string_view> headers_;  // until they are printed
  std::string_view remark_;
  std::vector<Column> columns_;
  std::vector<Row> rows_;
};

/// A running count for work that takes a while, if stderr is a terminal.
class Progress {
 public:
  explicit Progress(std::string label);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void step();
  /// Shows the label now, before a long step that cannot be counted.
  void show() const;

 private:
  std::string label_;
  std::size_t count_ = 0;
  std::chrono::steady_clock::time_point next_;
};

/// For --watch and --follow: runs `step` again and again, until the operator interrupts it. It
/// waits out a server that is down, and stops if the output is lost or the set-up is wrong.
Exit repeat_every(std::chrono::milliseconds pause, const std::function<Exit()>& step);

}  // namespace stockctl
