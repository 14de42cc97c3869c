#include "stockctl/stock_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <unordered_set>
#include <utility>

#include "stockctl/stock_file_header.hpp"
#include "stockctl/stock_file_rows.hpp"
#include "stockctl/stock_file_tally.hpp"
#include "stockctl/stock_file_text.hpp"
#include "stockctl/stock_file_values.hpp"

namespace stockctl {
namespace {

// A note is far larger than the shortest row, so the file's size does not bound their memory.
constexpr std::size_t max_notes = 2'000'000;

bool looks_like_stock(const Row& row, const Header& header) {
  return row.filled_width() <= header.row.cells.size() && !row.value(header.sku_column).empty() &&
         !parse_quantity(row.value(header.quantity_column), header.delimiter).problem;
}

// A stray quote that a later one happens to close (6") is valid CSV, yet takes whole rows for text.
bool swallows_rows(const Row& row, const Header& header) {
  if (row.last_line == row.line) return false;
  const auto is_stock = [&](const Row& part) { return looks_like_stock(part, header); };
  return std::ranges::count_if(split_at_line_breaks(row, header.delimiter), is_stock) > 1;
}

// An unquoted delimiter (1,200) moves the later cells right. The one pushed out may be empty, so an
// empty surplus is harmless only where there is no third column.
bool overflows(const Row& row, std::size_t header_cells, std::size_t header_names) {
  return row.filled_width() > header_names || (row.cells.size() > header_cells && header_names > 2);
}

/// Decides what becomes of each row.
class Collector {
 public:
  Collector(const Header& header, const StockFileOptions& options)
      : header_(header), options_(options), header_names_(header.row.filled_width()) {}

  void add(const Row& row) {
    if (row.line > header_.row.line) {
      add_below_header(row);
    } else if (row.line < header_.row.line && looks_like_stock(row, header_)) {
      // Sorting a sheet can move its header down among the rows.
      refuse(row, fmt::format("the row looks like stock, but is above the header on line {}; move "
                              "it or remove it",
                              header_.row.line));
    }
  }

  StockFile finish() && {
    // The remaining rows of a SKU that has a bad one would give only part of its stock.
    file_.stock = std::move(tally_).release();
    std::erase_if(file_.stock, [&](const auto& line) { return spoiled_.contains(line.sku); });
    if (file_.stock.empty() && file_.refused.empty()) {
      throw std::invalid_argument(file_.skipped.empty() ? "the file has no rows below its header"
                                                        : "the file has no usable rows; " +
                                                              describe(file_.skipped.front()));
    }
    return std::move(file_);
  }

 private:
  void add_below_header(const Row& row) {
    const std::string_view sku = row.value(header_.sku_column);
    const std::string_view cell = row.value(header_.quantity_column);
    const auto [units, problem] = parse_quantity(cell, header_.delimiter);

    if (swallows_rows(row, header_)) {
      refuse(row, fmt::format("a quote runs on to line {} and encloses what look like rows; remove "
                              "the quote or the line breaks",
                              row.last_line));
    } else if (problem && repeats_header(row, header_, options_)) {
      skip(row, "the row repeats the header");
    } else if (is_total(sku)) {
      skip(row, fmt::format("{} is a total, not a SKU", quote(sku)));
    } else if (overflows(row, header_.row.cells.size(), header_names_)) {
      refuse(row,
             fmt::format("the row {} has {} fields, but the header names {}; put quotes around a "
                         "value that contains {}, or name every column",
                         quote(fmt::to_string(fmt::join(row.cells, {&header_.delimiter, 1}))),
                         row.cells.size(), header_names_, quote({&header_.delimiter, 1})));
    } else if (sku.empty()) {
      skip(row, "the row has no SKU");
    } else if (problem && tracks_no_stock(cell)) {
      skip(row, fmt::format("{} tracks no stock (its quantity is {})", quote(sku),
                            cell.empty() ? "blank" : quote(cell)));
    } else if (const auto bad_sku = sku_problem(sku)) {
      refuse(row, fmt::format("SKU {} {}", quote(sku), *bad_sku));
    } else if (problem) {
      refuse(row, fmt::format("quantity {} of {} {}", quote(cell), quote(sku), *problem));
    } else {
      count(row, sku, units);
    }
  }

  void count(const Row& row, std::string_view sku, stockcas::Quantity units) {
    const Tally::Entry entry = tally_.find_or_add(sku, row.line);
    if (entry.first_line != row.line && !options_.sum_duplicates) {
      refuse(row, fmt::format("SKU {} is also on line {}; keep one row, or add them up with "
                              "--sum-duplicates",
                              quote(sku), entry.first_line));
    } else if (units > std::numeric_limits<stockcas::Quantity>::max() - entry.units) {
      refuse(row, fmt::format("the sum for {}, from line {} on, is too large", quote(sku),
                              entry.first_line));
    } else {
      entry.units += units;
    }
  }

  void skip(const Row& row, std::string text) { note(file_.skipped, row, std::move(text)); }

  void refuse(const Row& row, std::string text) {
    if (!options_.skip_invalid) return note(file_.refused, row, std::move(text));
    if (const std::string_view sku = row.value(header_.sku_column); !sku.empty()) {
      spoiled_.emplace(sku);
      text += fmt::format(" (every row of {} is left out)", quote(sku));
    }
    skip(row, std::move(text));
  }

  static void note(std::vector<RowNote>& notes, const Row& row, std::string text) {
    if (notes.size() == max_notes) {
      throw std::invalid_argument(
          fmt::format("more than {} rows cannot be used; {}", max_notes, describe(notes.front())));
    }
    notes.push_back({row.line, std::move(text)});
  }

  static std::string describe(const RowNote& note) {
    return fmt::format("line {}: {}", note.line, note.text);
  }

  const Header& header_;
  const StockFileOptions& options_;
  const std::size_t header_names_;
  Tally tally_;
  std::unordered_set<std::string> spoiled_;
  StockFile file_;
};

}  // namespace

StockFile read_stock_file(std::istream& input, const StockFileOptions& options) {
  const std::string text = read_text(input, options.encoding);
  const Header header = find_header(text, options);
  Collector collector(header, options);
  RowReader rows(text, header.delimiter);
  while (const Row* row = rows.next()) collector.add(*row);
  return std::move(collector).finish();
}

}  // namespace stockctl
