#include "gate/healer.hpp"

#include <deque>
#include <random>

#include <doctest/doctest.h>

using namespace stockcas;
using namespace stockcas::detail;

namespace {

Quantity drift_of(std::initializer_list<std::pair<Quantity, Quantity>> sql_and_cell) {
  Window window;
  for (const auto& [sql, cell] : sql_and_cell) window.see(sql, cell);
  return drift(window);
}

}  // namespace

TEST_CASE("drift is the space between the values of SQL and those of the cell") {
  CHECK(drift_of({{10, 7}, {10, 7}}) == 3);
  CHECK(drift_of({{0, 43}, {0, 40}}) == -40);
  CHECK(drift_of({{1000, 500}, {900, 400}}) == 400);
  CHECK(drift_of({{10, 7}, {7, 4}}) == 0);
  CHECK(drift_of({{0, 0}, {10, 0}}) == 0);
  CHECK(drift_of({{-5, 0}}) == 0);
  constexpr Quantity most = std::numeric_limits<Quantity>::max();
  CHECK(drift_of({{-most, most}}) == -most);
}

TEST_CASE("drift never overshoots, whatever sales are under way") {
  std::mt19937 random(1);
  int found = 0;
  for (int round = 0; round < 2000; ++round) {
    const Quantity leaked = static_cast<Quantity>(random() % 5) * 100 - 200;
    Quantity sql = 100'000;
    Quantity cell = sql - leaked;
    std::deque<Quantity> under_way(1 + random() % 10);  // each sale takes this many steps
    Window window;
    for (int step = 0; step < 40; ++step) {
      sql -= under_way.front();
      under_way.pop_front();
      cell -= under_way.emplace_back(random() % 10);
      if (step >= 20) window.see(sql, cell);
    }
    const Quantity correction = drift(window);
    CHECK(correction >= std::min<Quantity>(leaked, 0));
    CHECK(correction <= std::max<Quantity>(leaked, 0));
    found += correction != 0;
  }
  CHECK(found > 1000);
}
