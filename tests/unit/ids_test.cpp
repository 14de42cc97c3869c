#include <stockcas/ids.hpp>

#include <doctest/doctest.h>

using stockcas::id_problem;
using stockcas::printable;

TEST_CASE("an id is 1 to 128 bytes of UTF-8") {
  CHECK(!id_problem("A"));
  CHECK(!id_problem("茶壶 小号 🫖"));
  CHECK(!id_problem(std::string(128, 'x')));
  CHECK(id_problem("") == "is empty");
  CHECK(id_problem(std::string(129, 'x')) == "is longer than 128 bytes");
  // A stray byte, a cut character, an overlong form, a surrogate, past U+10FFFF.
  for (const char* text : {"a\xff", "\xe8\x8c", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80"}) {
    CHECK(id_problem(text) == "is not valid UTF-8");
  }
}

TEST_CASE("an id has no control characters, and no space at either end") {
  for (const char* text : {"a\r\nb", "a\tb", "\x7f", "a\xc2\x85"}) {
    CHECK(id_problem(text) == "contains a control character");
  }
  CHECK(id_problem(std::string_view("a\0b", 3)) == "contains a control character");
  CHECK(id_problem(" a") == "starts or ends with a space");
  CHECK(id_problem("a ") == "starts or ends with a space");
}

TEST_CASE("printable text cannot steer a terminal") {
  CHECK(printable("茶 ok") == "茶 ok");
  CHECK(printable("\x1b[2J\n\xff\xc2\x9b") == R"(\x1b[2J\x0a\xff\xc2\x9b)");
}

TEST_CASE("a direction override is valid in an id, but is escaped for a terminal") {
  const std::string right_to_left{'\xe2', '\x80', '\xae'};
  CHECK(!id_problem("a" + right_to_left + "b"));
  CHECK(printable("a" + right_to_left + "b") == R"(a\xe2\x80\xaeb)");
  CHECK(printable(std::string{'\xe2', '\x81', '\xa7', '\xd8', '\x9c'}) ==
        R"(\xe2\x81\xa7\xd8\x9c)");
  CHECK(printable("שלום") == "שלום");
}
