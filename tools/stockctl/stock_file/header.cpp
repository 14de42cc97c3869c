#include "stockctl/stock_file/header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <stdexcept>

#include "stockctl/stock_file/text.hpp"

namespace stockctl {
namespace {

constexpr std::size_t header_lines = 100;  // how far down a header may be

// All names are folded(). docs/stock-files.md lists them.
// clang-format off
constexpr auto sku_names = std::to_array<std::string_view>({
    "sku", "skucode", "skuid", "itemsku", "productsku", "sellersku", "variantsku",
    "code", "itemcode", "productcode", "stockcode", "itemno", "itemnumber", "partnumber",
    "编码", "sku编码", "商品编码", "商品编号", "商家编码", "产品编码", "物料编码", "货号"});
constexpr auto quantity_names = std::to_array<std::string_view>({
    "quantity", "qty", "count", "account", "units",
    "stock", "instock", "stocklevel", "stockqty", "stockquantity",
    "available", "availableqty", "availablequantity", "availablestock", "qtyavailable",
    "availabletosell", "qtyavail", "freestock",
    "quantityavailable", "onhand", "qtyonhand", "quantityonhand",
    "inventory", "inventoryqty", "inventoryquantity", "variantinventoryqty",
    "数量", "库存", "库存数", "库存量", "库存数量", "可用数", "可用数量", "可用库存", "可售库存",
    "可用量", "可售数", "可售数量"});
// Those of quantity_names that often mean something else: a ledger, a pack size, yes or no.
constexpr auto weak_names = std::to_array<std::string_view>({
    "account", "units", "count", "instock"});
constexpr auto quantity_hints = std::to_array<std::string_view>({
    "qty", "quantity", "stock", "avail", "库存", "数量"});
// Only remarks that leave the meaning alone: "Qty (reserved)" and "Stock (cases)" are not stock.
constexpr auto remarks = std::to_array<std::string_view>({
    "", "noteditable", "pcs", "units", "each", "ea", "件", "个"});
// clang-format on

using Columns = std::vector<std::size_t>;

template <typename Predicate>
Columns columns_where(const Row& row, Predicate matches) {
  Columns columns;
  for (std::size_t column = 0; column < row.cells.size(); ++column) {
    if (matches(row.value(column))) columns.push_back(column);
  }
  return columns;
}

bool is_among(std::string_view key, std::span<const std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) {
    return key.starts_with(name) &&
           std::ranges::find(remarks, key.substr(name.size())) != remarks.end();
  });
}

Columns columns_named(const Row& row, std::string_view chosen,
                      std::span<const std::string_view> usual) {
  if (chosen.empty()) {
    return columns_where(row, [&](auto name) { return is_among(folded(name), usual); });
  }
  // The exact spelling comes first, so that an option can tell "Qty" from "QTY".
  Columns exact = columns_where(row, [&](auto name) { return name == chosen; });
  const std::string key = folded(chosen);
  if (!exact.empty() || key.empty()) return exact;
  return columns_where(row, [&](auto name) { return folded(name) == key; });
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
  Candidate found{row, delimiter, columns_named(row, options.sku_header, sku_names),
                  columns_named(row, options.quantity_header, quantity_names)};
  // A column that an option has claimed is no candidate for the other part.
  if (!options.sku_header.empty()) {
    for (const auto column : found.skus) std::erase(found.quantities, column);
  } else {
    for (const auto column : found.quantities) std::erase(found.skus, column);
  }
  return found;
}

/// The columns that may hold the quantity. A weak name does not win over one that hints at stock.
Columns quantity_choices(const Candidate& header, const StockFileOptions& options) {
  const auto is_weak = [](auto name) { return is_among(folded(name), weak_names); };
  if (!options.quantity_header.empty() || header.quantities.size() != 1 ||
      !is_weak(header.row.value(header.quantities.front()))) {
    return header.quantities;
  }
  Columns choices = columns_where(header.row, [&](auto name) {
    const auto in_name = [key = folded(name)](auto hint) { return key.find(hint) != key.npos; };
    return is_weak(name) || std::ranges::any_of(quantity_hints, in_name);
  });
  for (const auto column : header.skus) std::erase(choices, column);  // "Stock code"
  return choices;
}

bool is_better(const Candidate& a, const Candidate& b) {
  if (a.kinds_found() != b.kinds_found()) return a.kinds_found() > b.kinds_found();
  // Short of a header, the widest row makes the most helpful message.
  if (a.kinds_found() == 2) return a.row.line < b.row.line;
  return a.row.filled_width() > b.row.filled_width();
}

std::string_view possible_delimiters(std::string_view text) {
  const std::string_view first_line = text.substr(0, text.find_first_of("\r\n"));
  const bool declared = first_line.size() == 5 && first_line.starts_with("sep=");  // Excel's way
  return declared ? first_line.substr(4) : ",;\t";
}

Candidate best_candidate(std::string_view text, const StockFileOptions& options) {
  Candidate best;
  const std::string_view delimiters = possible_delimiters(text);
  std::size_t failures = 0;
  for (const char delimiter : delimiters) {
    try {
      RowReader rows(text, delimiter);
      for (const Row* row = rows.next(); row && row->line <= header_lines; row = rows.next()) {
        if (auto next = candidate(*row, delimiter, options); is_better(next, best)) {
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

std::string list_of(const Row& row, const Columns& columns) {
  constexpr std::size_t most = 20;
  std::string list;
  for (const auto column : std::span(columns).first(std::min(columns.size(), most))) {
    list += (list.empty() ? "" : ", ") + quote(row.value(column));
  }
  return columns.size() > most ? list + ", ..." : list;
}

std::string list_of(const Row& row) {
  return list_of(row, columns_where(row, [](auto name) { return !name.empty(); }));
}

std::size_t only_column(const Row& row, const Columns& columns, std::string_view kind,
                        std::string_view option, std::string_view chosen) {
  if (columns.size() == 1) return columns.front();
  if (columns.empty()) {
    throw std::invalid_argument(
        fmt::format("line {}: no {} column{} among {}; name it with {}", row.line, kind,
                    chosen.empty() ? "" : " " + quote(chosen), list_of(row), option));
  }
  const bool same_name = row.value(columns[0]) == row.value(columns[1]);
  throw std::invalid_argument(fmt::format(
      "line {}: the {} could be in any of {}; {}choose one with {}", row.line, kind,
      list_of(row, columns), same_name ? "give them different names and " : "", option));
}

}  // namespace

Header find_header(std::string_view text, const StockFileOptions& options) {
  const Candidate best = best_candidate(text, options);
  if (best.row.cells.empty()) {
    throw std::invalid_argument(
        fmt::format("the file is empty, or its first {} lines are; it needs a header such as "
                    "'sku,quantity' and a row for each SKU",
                    header_lines));
  }
  if (best.kinds_found() == 0) {
    throw std::invalid_argument(fmt::format(
        "no header found (line {} has {}); add a first line such as 'sku,quantity', or name the "
        "columns with --sku-header and --quantity-header",
        best.row.line, list_of(best.row)));
  }
  return {best.row, best.delimiter,
          only_column(best.row, best.skus, "SKU", "--sku-header", options.sku_header),
          only_column(best.row, quantity_choices(best, options), "quantity", "--quantity-header",
                      options.quantity_header)};
}

bool repeats_header(const Row& row, const Header& header, const StockFileOptions& options) {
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
