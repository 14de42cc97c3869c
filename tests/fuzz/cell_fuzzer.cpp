#include <cstdint>
#include <cstdlib>

#include "counter/src/cell.hpp"

using namespace stockcas::detail;

// Whatever is read as a cell can be written again, and then reads the same.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::optional<Cell> cell = examine(std::string(data, data + size)).cell;
  if (!cell) return 0;
  if (cell->quantity < 0 || parse_cell(to_text(*cell)) != cell) std::abort();
  stamp(*cell, 1);
  if (cell->stamps.size() > Cell::max_stamps || judge(*cell, cell) != Verdict::applied)
    std::abort();
  return 0;
}
