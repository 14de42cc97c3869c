#include "inventory/cells.hpp"

#include <doctest/doctest.h>

using namespace stockcas;
using namespace stockcas::detail;

namespace {

using Writes = std::vector<std::pair<Op, Quantity>>;

/// An order for three units of a SKU that has ten.
struct OneOrder {
  [[nodiscard]] Writes writes() const {
    const Command* const command = &order;
    const Takes takes{command, undo, rerun};
    Writes all;
    for (const CellWrite& write : corrections({&takes, 1}, decide(stored, {&command, 1}))) {
      all.emplace_back(write.request.op, write.request.quantity);
    }
    return all;
  }
  void take_from_cache() { undo.push_back({"A", {Op::put_back, 3}}); }

  const Command order{.order_id = "1", .lines = {{"A", 3}}};
  Snapshot stored{.stock = {{"A", 10}}};
  std::vector<CellWrite> undo;
  bool rerun = false;
};

}  // namespace

TEST_CASE_FIXTURE(OneOrder, "a sale comes out of the cell exactly once") {
  SUBCASE("committed now") {}
  SUBCASE("found by the rerun of a lost commit") {
    const Command* const command = &order;
    stored = decide(stored, {&command, 1}).after;
    rerun = true;
  }
  CHECK(writes() == Writes{{Op::deduct, 3}});
  take_from_cache();
  CHECK(writes().empty());
}

TEST_CASE_FIXTURE(OneOrder, "a replay puts back what it took") {
  const Command* const command = &order;
  stored = decide(stored, {&command, 1}).after;
  take_from_cache();
  CHECK(writes() == Writes{{Op::put_back, 3}});
}

TEST_CASE_FIXTURE(OneOrder, "a cell that admitted too much is lowered after the put-back") {
  stored.stock["A"] = 2;
  take_from_cache();
  CHECK(writes() == Writes{{Op::put_back, 3}, {Op::lower_to, 2}});
}
