#include "stockctl/stock_file/stock_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <unordered_set>
#include <utility>

#include "stockctl/stock_file/header.hpp"
#include "stockctl/stock_file/rows.hpp"
#include "stockctl/stock_file/survey.hpp"
#include "stockctl/stock_file/text.hpp"
#include "stockctl/stock_file/values.hpp"

namespace stockctl {
namespace {

/// Units for each distinct SKU, in order of first appearance.
class Tally {
 public:
  struct Entry {
    stockcas::Quantity& units;
    std::size_t first_line;
  };

  /// The SKU's entry, valid until the next call. A new one has no units and starts at `line`.
  Entry find_or_add(std::string_view sku, std::size_t line) {
    if (2 * stock_.size() >= slots_.size()) {
      slots_.assign(4 * stock_.size() + 16, 0);
      for (std::uint32_t i = 0; i < stock_.size(); ++i) slot_for(stock_[i].sku) = i + 1;
    }
    std::uint32_t& slot = slot_for(sku);
    if (slot == 0) {
      stock_.push_back({std::string(sku), 0});
      first_lines_.push_back(static_cast<std::uint32_t>(line));
      slot = static_cast<std::uint32_t>(stock_.size());
    }
    return {stock_[slot - 1].quantity, first_lines_[slot - 1]};
  }

  [[nodiscard]] std::vector<stockcas::Line> release() && { return std::move(stock_); }

 private:
  static_assert(max_file_bytes < UINT32_MAX, "lines and positions are kept in 32 bits");

  std::uint32_t& slot_for(std::string_view sku) {
    for (std::size_t i = std::hash<std::string_view>()(sku);; ++i) {
      std::uint32_t& slot = slots_[i % slots_.size()];
      if (slot == 0 || stock_[slot - 1].sku == sku) return slot;
    }
  }

  std::vector<stockcas::Line> stock_;
  std::vector<std::uint32_t> first_lines_;
  // A hash table of positions in stock_, from 1. A std::unordered_map would hold every SKU again,
  // and more than double the memory that a large file needs.
  std::vector<std::uint32_t> slots_;
};

/// Rows of one kind. The first few get a note, and the last note says how many there are.
class Kind {
 public:
  Kind(std::vector<RowNote>& notes, std::size_t shown) : notes_(notes), shown_(shown) {}

  void add(const Row& row, std::string text) {
    if (++rows_ > shown_) return;
    last_ = notes_.size();
    notes_.push_back({row.line, std::move(text)});
  }

  void finish() {
    if (rows_ > shown_) notes_[last_].text += fmt::format(" ({} rows are like this)", rows_);
  }

 private:
  std::vector<RowNote>& notes_;
  std::size_t shown_, rows_ = 0, last_ = 0;
};

/// Decides what becomes of each row.
class Collector {
 public:
  Collector(std::string_view text, const Header& header, const StockFileOptions& options)
      : header_(header),
        options_(options),
        notation_(survey_notation(text, header, options)),
        totals_(find_totals(text, header, notation_.mark)) {}

  void add(const Row& row) {
    if (row.line > header_.row.line) {
      add_below_header(row);
    } else if (row.line < header_.row.line && looks_like_stock(row)) {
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
    for (stockcas::Line& line : file_.stock) {
      line.quantity = std::max<stockcas::Quantity>(line.quantity, 0);
    }
    for (Kind* kind : {&headers_, &footers_, &nameless_, &untracked_, &invalid_, &sums_,
                       &maybe_sums_, &lists_, &splits_, &negatives_})
      kind->finish();
    file_.sku_header = header_.label(header_.sku_column);
    file_.quantity_header = header_.label(header_.quantity_column);
    return std::move(file_);
  }

 private:
  [[nodiscard]] bool looks_like_stock(const Row& row) const {
    return row.filled_width() <= header_.row.cells.size() &&
           !row.value(header_.sku_column).empty() &&
           !parse_quantity_cell(header_.quantity(row), notation_.mark).problem;
  }

  // A stray quote that a later one happens to close (6") is valid CSV, but it turns the rows
  // between the two into the text of one cell.
  [[nodiscard]] bool swallows_rows(const Row& row) const {
    if (row.last_line == row.line) return false;
    const auto is_stock = [&](const Row& part) { return looks_like_stock(part); };
    return std::ranges::count_if(split_at_line_breaks(row, header_.delimiter), is_stock) > 1;
  }

  // An unquoted delimiter (1,200) moves the later cells to the right. The cell that it pushes out
  // may be empty, so an empty extra cell is harmless only if the file has just two columns.
  [[nodiscard]] bool overflows(const Row& row) const {
    return row.filled_width() > header_.width ||
           (row.cells.size() > header_.row.cells.size() && header_.width > 2);
  }

  void add_below_header(const Row& row) {
    const std::string_view sku = row.value(header_.sku_column);
    const std::string_view cell = header_.quantity(row);
    const std::string_view next = row.value(header_.quantity_column + 1);
    const auto [units, problem] = parse_quantity_cell(cell, notation_.mark);
    const auto split = header_.may_split(row) ? notation_.split : Notation::Split::no;
    const auto found = totals_.find(row.line);
    const auto total = found == totals_.end() ? Total::no : found->second;

    if (swallows_rows(row)) {
      refuse(row, fmt::format("a quote runs on to line {} and encloses what look like rows; remove "
                              "the quote or the line breaks",
                              row.last_line));
    } else if (problem && repeats_header(row, header_, options_)) {
      headers_.add(row, "the row repeats the header");
    } else if (is_total(sku)) {
      footers_.add(row, fmt::format("{} is a total, not a SKU", quote(sku)));
    } else if (total == Total::certain) {
      sums_.add(row, fmt::format("{} is left out as a total: it adds up other rows, and does not "
                                 "look like them; if it is a SKU, make it the second row",
                                 quote(sku)));
    } else if (overflows(row)) {
      refuse(row,
             fmt::format("the row {} has {} fields, but the header names {}; put quotes around a "
                         "value that contains {}, or name every column",
                         quote(fmt::to_string(fmt::join(row.cells, {&header_.delimiter, 1}))),
                         row.cells.size(), header_.width, quote({&header_.delimiter, 1})));
    } else if (sku.empty()) {
      nameless_.add(row, "the row has no SKU");
    } else if (problem && tracks_no_stock(cell)) {
      untracked_.add(row, fmt::format("{} tracks no stock (its quantity is {})", quote(sku),
                                      cell.empty() ? "blank" : quote(cell)));
    } else if (const auto bad_sku = sku_problem(sku)) {
      refuse(row, fmt::format("SKU {} {}", quote(sku), *bad_sku));
    } else if (problem) {
      refuse(row, fmt::format("quantity {} of {} {}", quote(cell), quote(sku), *problem));
    } else if (units < 0 && !options_.negative_as_zero) {
      refuse(row, fmt::format("quantity {} of {} is negative; --negative-as-zero reads it as 0",
                              quote(cell), quote(sku)));
    } else if (split == Notation::Split::likely) {
      refuse(row, fmt::format("quantity {} of {} is ambiguous: its comma may separate thousands "
                              "or fields; remove the comma, or give --decimal-mark , if no comma "
                              "separates thousands",
                              quote(fmt::format("{},{}", cell, next)), quote(sku)));
    } else if (total == Total::likely) {
      refuse(row, fmt::format("{} may be a total, since it adds up other rows; remove it or, "
                              "if it is a SKU, make it the second row",
                              quote(sku)));
    } else {
      count(row, sku, units);
      if (sku.find(',') != sku.npos) {
        lists_.add(row, quote(sku) +
                            " is read as one SKU; if it is a list, give each SKU a row of its own");
      }
      if (split == Notation::Split::possible) {
        splits_.add(
            row,
            fmt::format("the quantity of {} is read as {}; if {} is one number, remove its comma",
                        quote(sku), units, quote(fmt::format("{},{}", cell, next))));
      }
      if (total == Total::possible) {
        maybe_sums_.add(row, quote(sku) + " is read as a SKU; if it is a total, remove it");
      }
      if (units < 0) negatives_.add(row, fmt::format("{} is oversold by {}", quote(sku), -units));
    }
  }

  void count(const Row& row, std::string_view sku, stockcas::Quantity units) {
    const Tally::Entry entry = tally_.find_or_add(sku, row.line);
    stockcas::Quantity sum = 0;
    if (entry.first_line != row.line && !options_.sum_duplicates) {
      refuse(row, fmt::format("SKU {} is also on line {}; keep one row, or add them up with "
                              "--sum-duplicates",
                              quote(sku), entry.first_line));
    } else if (__builtin_add_overflow(entry.units, units, &sum)) {
      refuse(row, fmt::format("the sum for {}, from line {} on, is too large", quote(sku),
                              entry.first_line));
    } else {
      entry.units = sum;
    }
  }

  void refuse(const Row& row, std::string text) {
    if (options_.skip_invalid) {
      if (const std::string_view sku = row.value(header_.sku_column); !sku.empty()) {
        spoiled_.emplace(sku);
        text += fmt::format(" (every row of {} is left out)", quote(sku));
      }
      return invalid_.add(row, std::move(text));
    }
    if (file_.refused.size() == max_refusals) {
      throw std::invalid_argument(fmt::format("more than {} rows cannot be used; {}", max_refusals,
                                              describe(file_.refused.front())));
    }
    file_.refused.push_back({row.line, std::move(text)});
  }

  static std::string describe(const RowNote& note) {
    return fmt::format("line {}: {}", note.line, note.text);
  }

  const Header& header_;
  const StockFileOptions& options_;
  const Notation notation_;
  const std::map<std::size_t, Total> totals_;
  Tally tally_;
  std::unordered_set<std::string> spoiled_;
  StockFile file_;
  Kind headers_{file_.skipped, 5}, footers_{file_.skipped, 5}, nameless_{file_.skipped, 5},
      untracked_{file_.skipped, 5}, invalid_{file_.skipped, 20};
  Kind sums_{file_.warnings, 1}, maybe_sums_{file_.warnings, 1}, lists_{file_.warnings, 1},
      splits_{file_.warnings, 1}, negatives_{file_.warnings, 1};
};

}  // namespace

StockFile read_stock_file(std::istream& input, const StockFileOptions& options) {
  const std::string text = read_text(input, options.encoding);
  const Header header = find_header(text, options);
  Collector collector(text, header, options);
  RowReader rows(text, header.delimiter);
  while (const Row* row = rows.next()) collector.add(*row);
  return std::move(collector).finish();
}

}  // namespace stockctl
