#include "stockctl/stock_file/survey.hpp"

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

}  // namespace stockctl
