#include "stockctl/stock_file/stock_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <unordered_set>
#include <utility>

#include "stockctl/stock_file/header.hpp"
#include "stockctl/stock_file/rows.hpp"
#include "stockctl/stock_file/tally.hpp"
#include "stockctl/stock_file/text.hpp"
#include "stockctl/stock_file/values.hpp"

namespace stockctl {
namespace {

bool looks_like_stock(const Row& row, const Header& header) {
  return row.filled_width() <= header.row.cells.size() && !row.value(header.sku_column).empty() &&
         !parse_quantity_cell(row.value(header.quantity_column), header.delimiter).problem;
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

/// What the rows of a comma-separated file, taken together, say about a comma in a quantity.
struct Commas {
  bool decimal = false;    // some quantity has a decimal comma, so "5,000" may be 5
  bool may_split = false;  // the next column is not one of numbers, so 1,200 may be one value
};

Commas survey_commas(std::string_view text, const Header& header) {
  Commas commas;
  if (header.delimiter != ',') return commas;
  const std::size_t next_column = header.quantity_column + 1;
  bool numbers = false;
  bool others = false;
  RowReader rows(text, header.delimiter);
  while (const Row* row = rows.next()) {
    if (row->line <= header.row.line) continue;
    const std::string_view quantity = row->value(header.quantity_column);
    const std::string_view next = row->value(next_column);
    commas.decimal |= has_decimal_comma(quantity);
    // The rows in doubt are no evidence, so a column of nothing but three-digit prices passes.
    if (numbers || may_be_split_number(quantity, next)) continue;
    numbers = is_number(next);
    others = others || (looks_like_stock(*row, header) && !is_total(row->value(header.sku_column)));
  }
  commas.may_split = others && !numbers && next_column != header.sku_column;
  return commas;
}

/// Decides what becomes of each row.
class Collector {
 public:
  Collector(const Header& header, Commas commas, const StockFileOptions& options)
      : header_(header),
        commas_(commas),
        options_(options),
        header_names_(header.row.filled_width()) {}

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
    file_.sku_header = stockcas::printable(header_.row.value(header_.sku_column));
    file_.quantity_header = stockcas::printable(header_.row.value(header_.quantity_column));
    return std::move(file_);
  }

 private:
  void add_below_header(const Row& row) {
    const std::string_view sku = row.value(header_.sku_column);
    const std::string_view cell = row.value(header_.quantity_column);
    const std::string_view next = row.value(header_.quantity_column + 1);
    const auto [units, problem] = parse_quantity_cell(cell, header_.delimiter, commas_.decimal);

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
    } else if (commas_.may_split && may_be_split_number(cell, next)) {
      refuse(row, fmt::format("quantity '{0},{1}' of {2} is ambiguous: its comma may separate "
                              "thousands or fields; write {0}{1} or {0}.0,{1}",
                              cell, next, quote(sku)));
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
  const Commas commas_;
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
  Collector collector(header, survey_commas(text, header), options);
  RowReader rows(text, header.delimiter);
  while (const Row* row = rows.next()) collector.add(*row);
  return std::move(collector).finish();
}

}  // namespace stockctl
