#include "stockctl/stock_file/header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>
#include <stdexcept>

#include "stockctl/stock_file/names.hpp"
#include "stockctl/stock_file/text.hpp"
#include "stockctl/stock_file/values.hpp"

namespace stockctl {
namespace {

constexpr std::size_t header_lines = 100;  // how far down a header may be
constexpr std::size_t sample_rows = 20;    // below the header, to see what its columns hold
constexpr std::size_t names_shown = 300;

using Columns = std::vector<std::size_t>;
using NameTest = bool (*)(std::string_view);

template <typename Predicate>
Columns columns_where(const Row& row, Predicate matches) {
  Columns columns;
  for (std::size_t column = 0; column < row.cells.size(); ++column) {
    if (matches(row.value(column))) columns.push_back(column);
  }
  return columns;
}

/// The column that an option such as "--sku-header 1" gives by its position.
std::optional<std::size_t> position_in(std::string_view option) {
  std::size_t position = 0;
  const char* end = option.data() + option.size();
  if (std::from_chars(option.data(), end, position).ptr != end || position == 0) return {};
  return position - 1;
}

bool both_by_position(const StockFileOptions& options) {
  return position_in(options.sku_header) && position_in(options.quantity_header);
}

Columns columns_named(const Row& row, std::string_view chosen, NameTest is_usual) {
  if (chosen.empty()) return columns_where(row, is_usual);
  // The exact spelling comes first, so that an option can tell "Qty" from "QTY".
  Columns found = columns_where(row, [&](auto name) { return name == chosen; });
  if (const std::string key = folded(chosen); found.empty() && !key.empty()) {
    found = columns_where(row, [&](auto name) { return folded(name) == key; });
  }
  const auto position = position_in(chosen);
  if (found.empty() && position && *position < row.cells.size()) found = {*position};
  return found;
}

/// A row that may be the header.
struct Candidate {
  Row row;
  char delimiter = ',';
  Columns skus;
  Columns quantities;

  [[nodiscard]] int kinds_found() const { return !skus.empty() + !quantities.empty(); }
};

Candidate candidate(const Row& row, char delimiter, const StockFileOptions& options) {
  Candidate found{row, delimiter, {}, {}};
  const auto sku = position_in(options.sku_header);
  const auto quantity = position_in(options.quantity_header);
  if (sku && quantity) {
    // No name marks the header, so the first row that fills the quantity column starts the table.
    if (*sku < row.cells.size()) found.skus = {*sku};
    if (!row.value(*quantity).empty()) found.quantities = {*quantity};
  } else {
    found.skus = columns_named(row, options.sku_header, names_sku);
    found.quantities = columns_named(row, options.quantity_header, names_quantity);
    if (found.quantities.empty() && options.quantity_header.empty()) {
      found.quantities = columns_where(row, describes_stock);
    }
  }
  // A column that an option has claimed is no candidate for the other part.
  if (!options.sku_header.empty()) {
    for (const auto column : found.skus) std::erase(found.quantities, column);
    return found;
  }
  for (const auto column : found.quantities) std::erase(found.skus, column);
  if (std::ranges::any_of(found.skus, [&](auto at) { return mentions_sku(row.value(at)); })) {
    std::erase_if(found.skus, [&](auto at) { return yields_to_sku(row.value(at)); });
  }
  return found;
}

bool holds_number(std::string_view cell) { return is_number(without_unit(cell)); }

/// Two rows of a header as one. A cell that was merged downwards is empty in the lower row.
Row stacked(const Row& upper, Row lower) {
  const auto is_known = [](std::string_view name) {
    return names_sku(name) || names_quantity(name) || describes_stock(name);
  };
  lower.cells.resize(std::max(lower.cells.size(), upper.cells.size()));
  for (std::size_t column = 0; column < lower.cells.size(); ++column) {
    const std::string_view above = upper.value(column), below = lower.value(column);
    std::string both = fmt::format("{} {}", above, below);
    if (below.empty() || (is_known(below) ? mentions_other_stock(above) : is_known(both))) {
      lower.cells[column] = std::move(both);
    }
  }
  return lower;
}

/// Whether `row` goes on with the header, and names a column that it left without a name. Then a
/// name such as "Stock" may stand over several columns.
bool continues(const Candidate& header, const Row& row) {
  if (header.kinds_found() < 2 || !row.value(header.skus.front()).empty()) return false;
  const std::string_view below = row.value(header.quantities.front());
  const Columns named = columns_where(row, [](auto name) { return !name.empty(); });
  return columns_where(row, holds_number).empty() && (below.empty() || !tracks_no_stock(below)) &&
         std::ranges::any_of(named, [&](auto at) { return header.row.value(at).empty(); });
}

/// The columns that may hold the SKU. "Item number" does not win over "Custom label (SKU)".
Columns sku_choices(const Candidate& header, const StockFileOptions& options) {
  if (!options.sku_header.empty() || header.skus.size() != 1 ||
      mentions_sku(header.row.value(header.skus.front()))) {
    return header.skus;
  }
  Columns choices =
      columns_where(header.row, [](auto name) { return names_sku(name) || mentions_sku(name); });
  for (const auto column : header.quantities) std::erase(choices, column);
  return choices;
}

/// The columns that may hold the quantity. "Units" does not win over "Closing stock", nor
/// "Account" over any column that has numbers in `sample` and may be a ledger's balance.
Columns quantity_choices(const Candidate& header, std::span<const Row> sample,
                         const StockFileOptions& options) {
  if (!options.quantity_header.empty() || header.quantities.size() != 1 ||
      !is_weak_quantity_name(header.row.value(header.quantities.front()))) {
    return header.quantities;
  }
  const bool account = folded(header.row.value(header.quantities.front())) == "account";
  Columns choices;
  for (std::size_t column = 0; column < header.row.cells.size(); ++column) {
    const std::string_view name = header.row.value(column);
    const auto has_number = [&](const Row& row) { return holds_number(row.value(column)); };
    if (names_quantity(name) || mentions_quantity(name) ||
        (account && !name.empty() && !names_other_figure(name) &&
         std::ranges::any_of(sample, has_number))) {
      choices.push_back(column);
    }
  }
  for (const auto column : header.skus) std::erase(choices, column);  // "Stock code"
  return choices;
}

bool is_better(const Candidate& a, const Candidate& b) {
  if (a.kinds_found() != b.kinds_found()) return a.kinds_found() > b.kinds_found();
  // Short of a header, the widest row makes the most helpful message.
  if (a.kinds_found() == 2) return a.row.line < b.row.line;
  return a.row.filled_width() > b.row.filled_width();
}

/// Of several that give a header on the same line, the first wins.
std::string_view possible_delimiters(std::string_view text, const StockFileOptions& options) {
  const std::string_view first_line = text.substr(0, text.find_first_of("\r\n"));
  if (first_line.size() == 5 && first_line.starts_with("sep=")) return first_line.substr(4);
  // With no names to go by, commas come last: they would also split the row "LAMP;40,00".
  return both_by_position(options) ? "\t;," : ",;\t";
}

/// With `tall`, each row of names is stacked on those above it.
Candidate best_candidate(std::string_view text, const StockFileOptions& options, bool tall) {
  Candidate best;
  const std::string_view delimiters = possible_delimiters(text, options);
  std::size_t failures = 0;
  for (const char delimiter : delimiters) {
    try {
      RowReader rows(text, delimiter);
      Row stack;
      for (const Row* row = rows.next(); row && row->line <= header_lines; row = rows.next()) {
        if (tall) {
          const bool title = row->filled_width() == 1 && mentions_quantity(row->value(0));
          stack =
              title || !columns_where(*row, holds_number).empty() ? Row() : stacked(stack, *row);
        }
        if (auto next = candidate(tall ? stack : *row, delimiter, options); is_better(next, best)) {
          best = std::move(next);
        }
        if (best.kinds_found() == 2 && best.row.line <= row->line) break;
      }
    } catch (const std::invalid_argument&) {
      // Good quoting looks broken under the wrong delimiter, but not under all of them.
      if (++failures == delimiters.size() && best.row.filled_width() < 2) throw;
    }
  }
  return best;
}

std::vector<Row> rows_below(const Candidate& header, std::string_view text) {
  std::vector<Row> sample;
  RowReader rows(text, header.delimiter);
  for (const Row* row; sample.size() < sample_rows && (row = rows.next());) {
    if (row->line > header.row.line) sample.push_back(*row);
  }
  return sample;
}

std::string list_of(const Row& row, const Columns& columns) {
  std::string list;
  for (const auto column : columns) list += (list.empty() ? "" : ", ") + quote(row.value(column));
  return list;
}

/// The row's names for a message. In a wide row the likely ones come first.
std::string names_in(const Row& row, NameTest is_likely) {
  Columns named = columns_where(row, [](auto name) { return !name.empty(); });
  if (named.size() > 12) {
    std::stable_partition(named.begin(), named.end(),
                          [&](auto at) { return is_likely(row.value(at)); });
  }
  const std::size_t others = named.size() - std::min(named.size(), names_shown);
  named.resize(named.size() - others);
  return list_of(row, named) + (others > 0 ? fmt::format(" and {} more", others) : "");
}

/// One of the two columns that a file needs.
struct Wanted {
  std::string_view kind;
  std::string_view option;
  std::string_view chosen;
  NameTest is_likely;
};

std::size_t only_column(const Row& row, const Columns& columns, const Wanted& wanted) {
  if (columns.size() == 1) return columns.front();
  if (columns.empty()) {
    throw std::invalid_argument(
        fmt::format("line {}: no {} column{} among {}; give its name, or its position from 1, "
                    "with {}",
                    row.line, wanted.kind, wanted.chosen.empty() ? "" : " " + quote(wanted.chosen),
                    names_in(row, wanted.is_likely), wanted.option));
  }
  const bool same_name = row.value(columns[0]) == row.value(columns[1]);
  throw std::invalid_argument(
      fmt::format("line {}: the {} could be in any of {}; choose one with {}{}", row.line,
                  wanted.kind, list_of(row, columns), wanted.option,
                  same_name ? fmt::format(" {} or {}", columns[0] + 1, columns[1] + 1) : ""));
}

}  // namespace

std::string_view Header::quantity(const Row& stock) const {
  return without_unit(stock.value(quantity_column));
}

bool Header::may_split(const Row& stock) const {
  const std::size_t next = quantity_column + 1;
  const std::string_view left = stock.value(quantity_column), right = stock.value(next);
  // If the SKU comes next, a split would have pushed it on. Quotes or a space rule one out too.
  return delimiter == ',' && may_be_split_number(left, right) &&
         (next != sku_column || !stock.value(next + 1).empty()) &&
         stock.text.find(fmt::format("{},{}", left, right)) != std::string_view::npos;
}

std::string Header::label(std::size_t column) const {
  const std::string_view name = row.value(column);
  return name.empty() ? std::to_string(column + 1) : stockcas::printable(name);
}

Header find_header(std::string_view text, const StockFileOptions& options) {
  Candidate best = best_candidate(text, options, false);
  if (best.kinds_found() < 2) {
    if (auto tall = best_candidate(text, options, true);
        tall.kinds_found() > 0 && !is_better(best, tall))
      best = std::move(tall);
  }
  const std::vector<Row> sample =
      best.kinds_found() < 2 ? std::vector<Row>() : rows_below(best, text);
  for (const Row& row : sample) {
    if (!continues(best, row)) break;
    best = candidate(stacked(best.row, row), best.delimiter, options);
  }
  if (best.row.cells.empty()) {
    throw std::invalid_argument(
        fmt::format("the file is empty, or its first {} lines are; it needs a header such as "
                    "'sku,quantity' and a row for each SKU",
                    header_lines));
  }
  if (best.kinds_found() == 0) {
    const auto is_likely = [](std::string_view name) {
      return mentions_code(name) || mentions_quantity(name);
    };
    throw std::invalid_argument(fmt::format(
        "no header found (line {} has {}); give the columns' names, or their positions from 1, "
        "with --sku-header and --quantity-header",
        best.row.line, names_in(best.row, is_likely)));
  }
  Header header{
      best.row, best.delimiter,
      only_column(best.row, sku_choices(best, options),
                  {"SKU", "--sku-header", options.sku_header, mentions_code}),
      only_column(best.row, quantity_choices(best, sample, options),
                  {"quantity", "--quantity-header", options.quantity_header, mentions_quantity})};
  header.width =
      std::max({best.row.filled_width(), header.sku_column + 1, header.quantity_column + 1});
  if (both_by_position(options) && starts_like_number(best.row.value(header.quantity_column))) {
    // The table starts with stock, so an empty row above the file stands in for its header.
    header.width = best.row.cells.size();
    header.row = {.cells = std::vector<std::string>(header.width)};
  }
  return header;
}

bool repeats_header(const Row& row, const Header& header, const StockFileOptions& options) {
  if (both_by_position(options)) return row.cells == header.row.cells;
  const Candidate other = candidate(row, header.delimiter, options);
  if (other.kinds_found() < 2) return false;
  if (other.skus == Columns{header.sku_column} &&
      other.quantities == Columns{header.quantity_column}) {
    return true;
  }
  throw std::invalid_argument(
      fmt::format("line {}: a second header has other columns than line {}; split the file there",
                  row.line, header.row.line));
}

}  // namespace stockctl
