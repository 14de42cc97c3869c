#pragma once

#include <csv.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace stockctl {

struct Row {
  std::size_t line = 0;       // where it starts, from 1
  std::size_t last_line = 0;  // later than `line` if it has quoted line breaks
  std::vector<std::string> cells{};
  std::string_view text{};  // as the file has it

  /// The cell_value() in a column; empty if the row ends before it.
  [[nodiscard]] std::string_view value(std::size_t column) const;
  /// The number of cells up to the last one that has a value.
  [[nodiscard]] std::size_t filled_width() const;
};

/// Splits CSV text, which must outlive it, into rows.
class RowReader {
 public:
  RowReader(std::string_view text, char delimiter);
  ~RowReader();
  RowReader(const RowReader&) = delete;
  RowReader& operator=(const RowReader&) = delete;

  /// The next row that is not empty, or null at the end. It is valid until the next call. Throws
  /// std::invalid_argument for broken quoting or an oversized row; do not read on after that.
  const Row* next();

 private:
  void read_row();
  void parse(std::string_view piece);
  void check_limits() const;
  [[noreturn]] void fail(std::string_view problem) const;
  static void end_cell(void* data, std::size_t size, void* reader);
  static void end_row(int terminator, void* reader);

  csv_parser parser_{};
  std::string_view unread_;
  std::size_t line_ = 1;
  Row row_;
  std::size_t longest_cell_ = 0;
  bool row_ended_ = false;
};

/// The rows that `row` would be if the quotes around its line breaks were ordinary characters.
std::vector<Row> split_at_line_breaks(const Row& row, char delimiter);

}  // namespace stockctl
