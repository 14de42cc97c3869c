#include "stockctl/stock_file/survey.hpp"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <vector>

#include "stockctl/stock_file/names.hpp"

namespace stockctl {
namespace {

/// Collects the quantities that can be read with only one decimal mark, such as 0.000 or 2,5.
class MarkEvidence {
 public:
  explicit MarkEvidence(char delimiter) : among_commas_(delimiter == ',') {}

  void add(std::string_view quantity) {
    if (among_commas_ && may_be_badly_grouped(quantity)) return;
    const DecimalMark mark = only_possible_mark(quantity);
    point_ |= mark == DecimalMark::point;
    comma_ |= mark == DecimalMark::comma;
    three_places_ |= mark == DecimalMark::comma && quantity.rfind(',') + 4 == quantity.size();
  }

  [[nodiscard]] DecimalMark verdict() const {
    if (point_) return comma_ ? DecimalMark::unknown : DecimalMark::point;
    if (!comma_) return among_commas_ ? DecimalMark::comma_groups : DecimalMark::unknown;
    // In a comma-separated file "5,000" is usually five thousand. One "2,5" puts that in doubt,
    // but only a value such as "0,750" shows that the column has three decimals.
    return among_commas_ && !three_places_ ? DecimalMark::unknown : DecimalMark::comma;
  }

 private:
  bool among_commas_;
  bool point_ = false;
  bool comma_ = false;
  bool three_places_ = false;
};

/// The kinds of character in a SKU, as bits. Capitals say nothing: codes and labels both have them.
enum Shape : std::uint8_t {
  digit = 1,
  lower_case = 2,
  non_ascii = 4,
  space = 8,
  colon = 16,
  no_sku = 32,
  joiner = 64,  // a hyphen or the like
  code_mark = digit | joiner,
};

std::uint8_t shape_of(std::string_view sku) {
  unsigned shape = sku.empty() ? no_sku : 0;
  for (const unsigned char c : sku) {
    if (c >= 'A' && c <= 'Z') continue;
    shape |= c >= 'a' && c <= 'z'   ? lower_case
             : c >= 0x80            ? non_ascii
             : c == ' '             ? space
             : c == ':'             ? colon
             : c >= '0' && c <= '9' ? digit
                                    : joiner;
  }
  return static_cast<std::uint8_t>(shape);
}

/// A row that has a quantity.
struct Figure {
  double units;  // exact up to 2^53, and sums cannot overflow
  std::uint32_t line;
  std::uint16_t filled_cells;
  std::uint8_t shape;
  bool known_total;

  [[nodiscard]] bool is_word() const { return (shape & (code_mark | no_sku)) == 0; }
};

/// Some rows, added up.
struct Sum {
  double units = 0;
  std::size_t rows = 0, terms = 0;  // A term is not zero.
  std::size_t words = 0;
  unsigned shapes = 0;
  std::uint16_t fewest_cells = UINT16_MAX;

  void add(const Figure& row) {
    units += row.units;
    terms += row.units != 0;
    if (row.shape == no_sku) return;
    ++rows;
    words += row.is_word();
    shapes |= row.shape;
    fewest_cells = std::min(fewest_cells, row.filled_cells);
  }
  [[nodiscard]] bool gives(const Figure& row) const { return rows > 0 && units == row.units; }

  /// Whether none of these rows looks like `row`.
  [[nodiscard]] bool excludes(const Figure& row) const {
    return (row.shape & ~(shapes | code_mark)) != 0 || is_sparse(row);
  }
  /// Whether it takes more than small letters or a space to tell `row` from them. A list may well
  /// have one `Phone` or `iPhone-15` among its codes.
  [[nodiscard]] bool is_label(const Figure& row) const {
    return (row.shape & joiner) == 0 &&
           ((row.shape & ~shapes & (non_ascii | colon)) != 0 || is_sparse(row));
  }
  [[nodiscard]] bool is_sparse(const Figure& row) const {
    return row.is_word() && words == 0 && row.filled_cells < fewest_cells;
  }
};

/// Finds the totals that come after their rows. The last one decides for all: it gets the verdict
/// `label` if it is clearly one, and `word` if it is only a word among codes, as a SKU may be.
std::map<std::size_t, Total> totals_after(const std::deque<Figure>& rows, Total label, Total word) {
  Sum group, stock, all;  // `all` is for when a real SKU has matched a sum by chance.
  std::vector<const Figure*> sums;
  const Figure* last = nullptr;
  bool several_terms = false;  // Two equal quantities are no evidence.
  for (const Figure& row : rows) {
    const bool has_sku = row.shape != no_sku;
    const Sum* sum = stock.gives(row) ? &stock : group.gives(row) ? &group : &all;
    if (has_sku) last = &row;
    if (row.known_total || ((row.shape == 0 || (row.shape & ~code_mark) != 0) && sum->gives(row))) {
      if (has_sku) sums.push_back(&row);
      several_terms |= has_sku && sum->gives(row) && sum->terms > 1;
      group = {};
    } else {
      group.add(row);
      stock.add(row);
    }
    if (!row.known_total) all.add(row);
  }

  // A file that has subtotals also ends with one, or with a total.
  if (sums.empty() || sums.back() != last) return {};
  const Total verdict = last->known_total || stock.is_label(*last) ? label : word;
  std::map<std::size_t, Total> totals;
  for (const Figure* row : sums) {
    const bool lone_word = row == last && row->is_word() && 2 * stock.words < stock.rows;
    if (row->known_total || !(stock.excludes(*row) || lone_word)) continue;
    const bool unsure = !several_terms || (row->shape & joiner) != 0;
    totals[row->line] = unsure ? Total::possible : verdict;
  }
  return totals;
}

}  // namespace

Notation survey_notation(std::string_view text, const Header& header,
                         const StockFileOptions& options) {
  const std::size_t next_column = header.quantity_column + 1;
  MarkEvidence marks(header.delimiter);
  bool next_has_numbers = false;
  bool next_has_others = false;
  RowReader rows(text, header.delimiter);
  while (const Row* row = rows.next()) {
    if (row->line <= header.row.line) continue;
    const std::string_view sku = row->value(header.sku_column);
    const std::string_view quantity = header.quantity(*row);
    const std::string_view next = row->value(next_column);
    marks.add(quantity);
    // A row that is itself in doubt is no evidence about the next column.
    if (next_has_numbers || header.may_split(*row)) continue;
    next_has_numbers = is_number(next);
    next_has_others = next_has_others || (!sku.empty() && is_number(quantity) && !is_total(sku));
  }

  Notation notation{.mark = marks.verdict()};
  if (options.decimal_mark == '.') notation.mark = DecimalMark::point;
  if (options.decimal_mark == ',') notation.mark = DecimalMark::comma;
  if (next_has_numbers) return notation;
  const std::string_view name = header.row.value(next_column);
  const bool for_numbers = !next_has_others &&
                           (names_other_figure(name) || mentions_quantity(name)) &&
                           next_column != header.sku_column;
  notation.split = for_numbers || options.decimal_mark == ',' ? Notation::Split::possible
                                                              : Notation::Split::likely;
  return notation;
}

std::map<std::size_t, Total> find_totals(std::string_view text, const Header& header,
                                         DecimalMark mark) {
  std::deque<Figure> figures;
  RowReader rows(text, header.delimiter);
  while (const Row* row = rows.next()) {
    const auto [units, problem] = parse_quantity_cell(header.quantity(*row), mark);
    if (row->line <= header.row.line || problem) continue;
    const std::string_view sku = row->value(header.sku_column);
    const auto filled = row->cells.size() - std::ranges::count(row->cells, "");
    figures.push_back({static_cast<double>(units), static_cast<std::uint32_t>(row->line),
                       static_cast<std::uint16_t>(filled), shape_of(sku), is_total(sku)});
  }
  if (auto totals = totals_after(figures, Total::certain, Total::likely); !totals.empty())
    return totals;
  // Few reports put totals first, but many lists start with their largest item.
  std::ranges::reverse(figures);
  return totals_after(figures, Total::likely, Total::possible);
}

}  // namespace stockctl
