#include "counter/known_cells.hpp"

#include <doctest/doctest.h>

using namespace stockcas::detail;

TEST_CASE("remembered cells are bounded, and the least recently used go first") {
  KnownCells cells("stock:");
  const auto busy = cells.recall("busy");
  const std::weak_ptr<KnownCell> idle = cells.recall("idle");
  CHECK(busy->key == "stock:busy");
  for (std::size_t i = 0; i < KnownCells::max_cells - 1; ++i) {
    CHECK(!idle.expired());
    cells.recall(std::to_string(i));
    if (i % 1000 == 0) CHECK(cells.recall("busy") == busy);
  }
  CHECK(idle.expired());
}
