// The first byte chooses the options; the rest is the file.

#include <cstdint>
#include <cstdlib>
#include <set>
#include <sstream>

#include "stockctl/stock_file/stock_file.hpp"

namespace {

void require(bool condition) {
  if (!condition) std::abort();
}

void check_message(const std::string& text) {
  require(!text.empty() && stockcas::printable(text) == text);
}

void check_notes(const std::vector<stockctl::RowNote>& notes) {
  std::size_t previous_line = 0;
  for (const auto& note : notes) {
    require(note.line > previous_line);
    previous_line = note.line;
    check_message(note.text);
  }
}

void check_file(const stockctl::StockFile& file, const stockctl::StockFileOptions& options) {
  require(!file.stock.empty() || !file.refused.empty());
  require(!options.skip_invalid || file.refused.empty());
  std::set<std::string> skus;
  for (const auto& [sku, quantity] : file.stock) {
    require(!stockcas::id_problem(sku) && skus.insert(sku).second && quantity >= 0);
  }
  check_notes(file.skipped);
  check_notes(file.refused);
  for (const auto& warning : file.warnings) check_message(warning.text);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  const auto flag = [&](int bit) { return (data[0] >> bit & 1) != 0; };
  const bool by_position = flag(6);
  const stockctl::StockFileOptions options{
      .encoding = flag(0) ? "GBK" : "UTF-8",
      .sku_header = flag(1) ? (by_position ? "1" : "a") : "",
      .quantity_header = flag(2) ? (by_position ? "2" : "b") : "",
      .sum_duplicates = flag(3),
      .skip_invalid = flag(4),
      .decimal_mark = flag(7) && flag(0) ? ',' : '\0',
      .negative_as_zero = flag(7)};
  // A ready header lets a run with no corpus reach the rows.
  std::istringstream input((flag(5) ? "sku,qty,note\n" : "") + std::string(data + 1, data + size));
  try {
    check_file(stockctl::read_stock_file(input, options), options);
  } catch (const std::invalid_argument& error) {
    check_message(error.what());
  }
  return 0;
}
