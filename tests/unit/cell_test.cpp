#include "counter/cell.hpp"

#include <limits>

#include <doctest/doctest.h>

using namespace stockcas;
using namespace stockcas::detail;

namespace {

const std::uint64_t us = new_writer(0xa);
constexpr WallTime noon(std::chrono::hours(12));
constexpr WallTime much_later = noon + std::chrono::minutes(1);

Cell written_by(Cell cell, std::uint64_t writer, WallTime now = noon) {
  stamp(cell, writer, now);
  return cell;
}

/// Each writes a minute after the last, unless they all write `at` one time.
Cell after_other_writers(Cell cell, std::size_t count, std::optional<WallTime> at = {}) {
  for (std::size_t i = 0; i < count; ++i) {
    stamp(cell, new_writer(100 + 2 * i), at.value_or(much_later + std::chrono::minutes(i)));
  }
  return cell;
}

}  // namespace

TEST_CASE("the stored form of a cell is fixed") {
  Cell cell{0x9f3c5a, 7, 493, 2, {{0xc41d, 5}, {0x7be2, 7}}};
  CHECK(parse_cell("stockcas/1 gen=9f3c5a ver=7 qty=493 dropped=2 stamps=c41d:5,7be2:7") == cell);
  CHECK(to_text(cell) == "stockcas/2 gen=9f3c5a ver=7 qty=493 dropped=2 stamps=c41d:5,7be2:7");
  cell.roll = {0x51e0, 40};
  const std::string text =
      "stockcas/2 gen=9f3c5a ver=7 qty=493 roll=51e0:40 dropped=2 stamps=c41d:5,7be2:7";
  CHECK(to_text(cell) == text);
  CHECK(parse_cell(text) == cell);
  CHECK(parse_cell("stockcas/1 gen=1 ver=1 qty=0 dropped=0 stamps=") == Cell{1, 1, 0});
}

TEST_CASE("anything else is corrupt, and never read as a quantity") {
  for (const char* text :
       {"", "5", "stockcas/2 gen=1 ver=1 qty=1 roll=a:-1 dropped=0 stamps=",
        "stockcas/2 gen=1 ver=1 qty=9223372036854775807 roll=a:1 dropped=0 stamps=", "stockcas/1",
        "stockcas/1 gen=1 ver=1 qty=-1 dropped=0 stamps=",
        "stockcas/1 gen=1 ver=1 qty=9223372036854775808 dropped=0 stamps=",
        "stockcas/1 gen=1 ver=1 qty=1 dropped=2 stamps=",
        "stockcas/1 gen=1 ver=1 qty=1 dropped=0 stamps=a:2",
        "stockcas/1 gen=1 ver=1 qty=1 dropped=0 stamps=a:1,",
        "stockcas/1 gen=1 ver=18446744073709551615 qty=1 dropped=0 stamps="}) {
    CAPTURE(text);
    CHECK(examine(text).problem == Reason::corrupt);
  }
  CHECK(examine(std::nullopt).problem == Reason::not_seeded);
}

TEST_CASE("the stored form of a roll is fixed") {
  const Cell cell{.quantity = 3, .roll = {1, 10}};
  const auto with = [&](const std::optional<std::string>& roll) {
    return examine(to_text(cell), cell.roll, roll);
  };
  CHECK(with("1000000000000000004").stock() == 9);
  CHECK(with("1000002000000000004").tickets.state == Tickets::State::open);
  CHECK(with("1000000000000000004!").stock() == 9);
  CHECK(with("1000000000000000004!").tickets.state == Tickets::State::closed);
  CHECK(with("1000000000000000011").tickets.state == Tickets::State::spent);
  CHECK(with("1000001000000000011!").tickets.state == Tickets::State::overdrawn);
  CHECK(with("1000001000000000011").stock() == 3);
  for (const char* recreated : {"4", "!", ""}) CHECK(with(recreated).problem == Reason::not_seeded);
  CHECK(with(std::nullopt).problem == Reason::not_seeded);
  CHECK(examine(to_text(cell) + "?!?").problem == Reason::not_seeded);
  CHECK(examine(to_text(cell) + "??").cell == cell);
  CHECK(examine(to_text(cell) + "??").asked_for_roll);
}

TEST_CASE("the stored form of a deduction is fixed") {
  const std::string text = "stockcas/1 gen=1 ver=7 qty=10 dropped=0 stamps=a:7";
  CHECK(parse_cell(text + "-3?-1") == Cell{1, 9, 6, 0, {{0xa, 7}}});
  CHECK(examine(text + "-9223372036854775807-9223372036854775807").stock() == 0);
  CHECK(examine(text + "!-3").problem == Reason::not_seeded);
  CHECK(!examine(text + "-3").asked_for_roll);
  for (const char* marks : {"-", "--3", "-0", "-3x", "-3,b:7", "-9223372036854775808"}) {
    CAPTURE(marks);
    CHECK(examine(text + marks).problem == Reason::corrupt);
  }

  const Cell rolled{.quantity = 3, .roll = {1, 10}};
  CHECK(examine(to_text(rolled) + "-5", rolled.roll, "1000000000000000004").stock() == 4);
  CHECK(examine(to_text(rolled) + "-12", rolled.roll, "1000000000000000004").stock() == 0);
}

TEST_CASE("a renewal voids receipts, and leaves the stamps their meaning") {
  Found found{written_by({.generation = 0x7ffff, .quantity = 5}, us)};
  const Cell sent = found.cell.value_or(Cell());
  CHECK(decide(found, {Op::renew, -9, 0x7ffff}, 0).changed);
  CHECK(found.stock() == 0);
  CHECK(decide(found, {Op::renew, 1, 0x7ffff}, 0).reason == Reason::stale_receipt);
  CHECK(decide(found, {Op::put_back, 1, 0x7ffff}, 0).reason == Reason::stale_receipt);
  CHECK(judge(sent, found.cell) == Verdict::applied);
}

TEST_CASE("a lowering that names a generation leaves any other alone") {
  Found found{Cell{.generation = 2, .quantity = 5}};
  CHECK(decide(found, {Op::lower_to, 0, 1}, 0).reason == Reason::stale_receipt);
  CHECK(decide(found, {Op::lower_to, 4, 2}, 0).changed);
  CHECK(decide(found, {Op::lower_to, 3}, 0).changed);
  CHECK(found.stock() == 3);
}

TEST_CASE("a cell in a later format is never replaced") {
  Found found = examine("stockcas/3 something new");
  CHECK(decide(found, {Op::load, 5}, 1).reason == Reason::misconfigured);
  CHECK(!found.cell);
}

TEST_CASE("a quantity never overflows") {
  Found found{Cell{.generation = 1, .quantity = std::numeric_limits<Quantity>::max() - 1}};
  CHECK(decide(found, {Op::restock, 2}, 0).reason == Reason::overflow);
  CHECK(decide(found, {Op::put_back, 1, 1}, 0).changed);
  CHECK(decide(found, {Op::put_back, 1, 1}, 0).reason == Reason::overflow);
}

TEST_CASE("the list of stamps is bounded, and remembers the highest version pushed off") {
  const Cell cell = after_other_writers({}, Cell::usual_stamps + 3);
  CHECK(cell.stamps.size() == Cell::usual_stamps);
  CHECK(cell.dropped == 3);
  const Cell again = written_by(cell, new_writer(100 + 2 * 7));
  CHECK(again.stamps.size() == Cell::usual_stamps);
  CHECK(again.dropped == 3);
}

TEST_CASE("a recent stamp outlasts a crowd, for a few seconds") {
  const Cell read = written_by({.generation = 1}, us);
  const Cell sent = written_by(read, us);
  CHECK(judge(sent, after_other_writers(read, 200, noon)) == Verdict::not_applied);
  CHECK(judge(sent, after_other_writers(sent, 200, noon)) == Verdict::applied);
  CHECK(find_stamp(after_other_writers(sent, 100, much_later), us) == nullptr);
}

TEST_CASE("a crowd's stamps are bounded, and go once they are old") {
  const Cell crowded = after_other_writers({}, 300, noon);
  CHECK(crowded.stamps.size() == Cell::max_stamps);
  CHECK(is_crowded(crowded));
  CHECK(!is_crowded(written_by(crowded, us, much_later)));
}

TEST_CASE("the lost-reply rule") {
  const Cell read{.generation = 1, .version = 10, .quantity = 5};
  const Cell sent = written_by(read, us);

  SUBCASE("a miss is in doubt") { CHECK(judge(sent, std::nullopt) == Verdict::in_doubt); }
  SUBCASE("another generation is in doubt, whatever its stamps say") {
    Cell other = sent;
    other.generation = 2 << 16;
    CHECK(judge(sent, other) == Verdict::in_doubt);
  }
  SUBCASE("our stamp at our version is applied") {
    CHECK(judge(sent, sent) == Verdict::applied);
    CHECK(judge(sent, after_other_writers(sent, Cell::usual_stamps - 1)) == Verdict::applied);
  }
  SUBCASE("an unchanged version means that the write may still land") {
    CHECK(judge(sent, read) == Verdict::send_again);
    CHECK(judge(written_by(sent, us), sent) == Verdict::send_again);
  }
  SUBCASE("a deduction takes a write's place, as another writer does") {
    CHECK(judge(sent, parse_cell(to_text(read) + "-1")) == Verdict::not_applied);
    CHECK(judge(sent, parse_cell(to_text(sent) + "-1")) == Verdict::applied);
  }
  SUBCASE("no stamp, where none that recent was dropped, is not applied") {
    CHECK(judge(sent, after_other_writers(read, 1)) == Verdict::not_applied);
    CHECK(judge(sent, after_other_writers(read, Cell::usual_stamps)) == Verdict::not_applied);
  }
  SUBCASE("an older stamp of ours is not applied, whatever was dropped") {
    const Cell now{.generation = 1, .version = 30, .dropped = 20, .stamps = {{us, 9}}};
    CHECK(judge(sent, now) == Verdict::not_applied);
  }
  SUBCASE("once our version was dropped, either history is in doubt") {
    CHECK(judge(sent, after_other_writers(sent, Cell::usual_stamps)) == Verdict::in_doubt);
    CHECK(judge(sent, after_other_writers(read, Cell::usual_stamps + 1)) == Verdict::in_doubt);
  }
}
