#include "counter/cell_memory.hpp"

#include <doctest/doctest.h>

using namespace stockcas::detail;

TEST_CASE("remembered cells are bounded, and the least recently used go first") {
  CellMemory memory("stock:");
  const Deadline now = Clock::now();
  const auto busy = memory.recall("busy", now);
  const auto idle = memory.recall("idle", now);
  CHECK(busy->key == "stock:busy");
  for (std::size_t i = 0; i < 2 * CellMemory::max_cells; ++i) {
    memory.recall(std::to_string(i), now);
    if (i % 1000 == 0) CHECK(memory.recall("busy", now) == busy);
  }
  CHECK(memory.size() == CellMemory::max_cells);
  CHECK(memory.recall("idle", now) != idle);

  memory.recall("later", now + 2 * KnownCell::token_life);
  CHECK(memory.size() < CellMemory::max_cells);
}
