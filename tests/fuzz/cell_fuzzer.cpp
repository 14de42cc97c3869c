#include <cstdint>
#include <cstdlib>

#include "counter/cell.hpp"

using namespace stockcas::detail;

// Whatever is read as a cell can be written again, and then reads the same.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string text(data, data + size);
  std::optional<Cell> cell = examine(text).cell;
  if (!cell) return 0;
  if (cell->quantity < -cell->roll.size || parse_cell(to_text(*cell)) != cell) std::abort();
  stamp(*cell, new_writer(1), WallTime());
  if (cell->stamps.size() > Cell::max_stamps || judge(*cell, cell) != Verdict::applied)
    std::abort();
  return 0;
}
