#include "counter/fairness.hpp"

#include "support/checks.hpp"

using namespace stockcas::detail;
using namespace std::chrono_literals;

namespace {

const std::uint64_t distant = new_writer(0x10);
const std::uint64_t nearby = new_writer(0x20);

/// Reads the cell every 10 ms over a 1 ms round trip and loses, while others write `writes` times.
/// Returns how many races it lost before it claimed the cell.
int losses_until_claim(std::uint64_t writes) {
  Fairness fairness;
  Cell cell;
  for (int losses = 1;; ++losses) {
    cell.version += writes;
    fairness.saw(cell, 1ms, Deadline(losses * 10ms));
    if (const auto claim = fairness.lost(distant)) {
      CHECK(claim->version == cell.version);
      CHECK(claim->pause > 1ms);
      return losses;
    }
  }
}

}  // namespace

TEST_CASE("a writer that cannot keep pace claims soon, and an equal one only in the end") {
  CHECK(losses_until_claim(100) == 6);
  CHECK(losses_until_claim(5) > 12);
  CHECK(losses_until_claim(5) < stockcas::Backoff().max_attempts / 10);
}

TEST_CASE("a claim is heeded once, for a bounded time, and not after its writer has won") {
  Fairness fairness;
  Cell cell{.version = 5};
  const Deadline now(1h);
  const Claim claim{distant, 5, 3ms};
  CHECK(!fairness.heed(claim, cell, distant, now));
  CHECK(fairness.heed(claim, cell, nearby, now));
  CHECK(fairness.paused_until() == now + 3ms);
  CHECK(!fairness.heed(claim, cell, nearby, now));

  CHECK(fairness.heed({distant, 5, 1h}, cell, nearby, now));
  CHECK(fairness.paused_until() == now + Fairness::longest_pause);

  stamp(cell, distant, WallTime());
  CHECK(!fairness.heed(claim, cell, nearby, now));
}

TEST_CASE("a stream of claims does not starve the writer that heeds them") {
  Fairness fairness;
  std::uint64_t version = 0;
  while (version < 100 && fairness.heed({distant, version, 1ms}, {}, nearby, Deadline())) ++version;
  CHECK(version < 100);
}

TEST_CASE("pausing for claims does not make a writer post one") {
  Fairness fairness;
  for (std::uint64_t version = 0; version < 15; ++version) {
    REQUIRE(fairness.heed({distant, version, 1ms}, {}, nearby, Deadline()));
  }
  CHECK(!fairness.lost(nearby));
}

TEST_CASE("a claim reads back as it was written, and anything else is no claim") {
  const Claim claim{distant, 7, 1500us};
  CHECK(parse_claim(to_text(claim)) == claim);
  for (const char* text : {"", "1 2", "1 2 -3", "1 2 3 4", "a b c"}) CHECK(!parse_claim(text));
}
