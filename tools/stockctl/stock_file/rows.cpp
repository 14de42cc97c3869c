#include "stockctl/stock_file/rows.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <new>
#include <stdexcept>

#include "stockctl/stock_file/stock_file.hpp"
#include "stockctl/stock_file/text.hpp"

namespace stockctl {
namespace {

constexpr std::size_t piece_bytes = 16'384;  // parsed between two checks of the limits

// Without strictness, libcsv reads on past a misplaced quote and takes later rows for text.
constexpr unsigned char strict = CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL;

bool is_line_break(char c) { return c == '\n' || c == '\r'; }

}  // namespace

std::string_view Row::value(std::size_t column) const {
  return column < cells.size() ? cell_value(cells[column]) : std::string_view();
}

std::size_t Row::filled_width() const {
  std::size_t width = cells.size();
  while (width > 0 && value(width - 1).empty()) --width;
  return width;
}

RowReader::RowReader(std::string_view text, char delimiter) : unread_(text) {
  csv_init(&parser_, strict);
  csv_set_delim(&parser_, static_cast<unsigned char>(delimiter));
  csv_set_blk_size(&parser_, piece_bytes);
  // By default a tab is padding, which would lose empty cells.
  if (delimiter == '\t') csv_set_space_func(&parser_, [](unsigned char c) { return +(c == ' '); });
}

RowReader::~RowReader() { csv_free(&parser_); }

const Row* RowReader::next() {
  while (!unread_.empty()) {
    read_row();
    if (row_.filled_width() > 0) return &row_;
  }
  return nullptr;
}

// libcsv does not count lines, so it is given at most one at a time.
void RowReader::read_row() {
  row_.line = line_;
  row_.cells.clear();
  row_.text = unread_;
  row_ended_ = false;
  while (!row_ended_ && !unread_.empty()) {
    row_.last_line = line_;
    std::string_view piece = unread_.substr(0, piece_bytes);
    const auto line_break = std::ranges::find_if(piece, is_line_break);
    if (line_break != piece.end()) {
      piece = {piece.begin(), line_break + 1};
      ++line_;
    }
    parse(piece);
    check_limits();
    unread_.remove_prefix(piece.size());
    if (piece.ends_with('\r') && unread_.starts_with('\n')) unread_.remove_prefix(1);
  }
  row_.text.remove_suffix(unread_.size());
  if (!row_ended_ && csv_fini(&parser_, end_cell, end_row, this) != 0) {
    fail("a quote is never closed; close it or remove it");
  }
  check_limits();
}

void RowReader::parse(std::string_view piece) {
  while (true) {
    piece.remove_prefix(csv_parse(&parser_, piece.data(), piece.size(), end_cell, end_row, this));
    if (piece.empty()) return;
    if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
    if (parser_.quoted != 0) {
      fail("a quote is not closed at the end of its field; close it, or write it twice (\"\")");
    }
    // A quote inside an unquoted cell (6" nail, ="00417") opens nothing, so let it through.
    csv_set_opts(&parser_, CSV_REPALL_NL);
    piece.remove_prefix(csv_parse(&parser_, piece.data(), 1, end_cell, end_row, this));
    csv_set_opts(&parser_, strict);
  }
}

void RowReader::check_limits() const {
  // The unfinished cell may still lose its closing quote.
  if (longest_cell_ > max_field_bytes || parser_.entry_pos > max_field_bytes + 1) {
    fail(fmt::format("a field is longer than {} MiB; look for a quote that is not closed",
                     max_field_bytes >> 20));
  }
  if (row_.cells.size() > max_columns) {
    fail(fmt::format("the row has more than {} fields; export fewer columns", max_columns));
  }
}

void RowReader::fail(std::string_view problem) const {
  throw std::invalid_argument(fmt::format("line {}: {}", row_.line, problem));
}

void RowReader::end_cell(void* data, std::size_t size, void* reader) {
  auto& self = *static_cast<RowReader*>(reader);
  self.row_.cells.emplace_back(static_cast<const char*>(data), size);
  self.longest_cell_ = std::max(self.longest_cell_, size);
}

void RowReader::end_row(int /*terminator*/, void* reader) {
  static_cast<RowReader*>(reader)->row_ended_ = true;
}

std::vector<Row> split_at_line_breaks(const Row& row, char delimiter) {
  std::vector<Row> rows(1);
  for (const std::string& cell : row.cells) {
    const bool broken = std::ranges::any_of(cell, is_line_break);
    rows.back().cells.emplace_back();
    for (const char c : cell) {
      if (is_line_break(c)) {
        rows.push_back({.cells = {""}});
      } else if (broken && c == delimiter) {
        rows.back().cells.emplace_back();
      } else {
        rows.back().cells.back() += c;
      }
    }
  }
  return rows;
}

}  // namespace stockctl
