#include "counter/routing.hpp"

#include <array>

#include <stockcas/errors.hpp>
#include <stockcas/limits.hpp>

#include "support/checks.hpp"

using namespace stockcas;
using namespace stockcas::detail;

TEST_CASE("the key of a SKU is fixed") {
  CHECK(key_for("stock:", "PHONE-128") == "stock:PHONE-128");
  CHECK(key_for("stock:", "a b") == "stock:~YSBi");
  CHECK(key_for("stock:", "茶壶 小号") == "stock:~6Iy25aO2IOWwj-WPtw");
  CHECK(key_for("stock:", "~YSBi") == "stock:~fllTQmk");
}

TEST_CASE("the longest SKU fits in a memcached key behind the longest prefix") {
  const std::string prefix(limits::key_prefix_bytes, 'p');
  CHECK(key_for(prefix, std::string(limits::id_bytes, '~')).size() <= 250);
}

TEST_CASE("the server of a SKU is fixed") {
  const std::array servers{stable_hash("a:11211"), stable_hash("b:11211"), stable_hash("c:11211")};
  std::string routes;
  for (int i = 0; i < 24; ++i) routes += std::to_string(route(servers, "SKU-" + std::to_string(i)));
  CHECK(routes == "100121022011212221000101");
}

TEST_CASE("routing ignores the order of the list, and a new server takes only its share") {
  const std::array three{stable_hash("a:1"), stable_hash("b:1"), stable_hash("c:1")};
  const std::array four{three[2], three[1], three[0], stable_hash("d:1")};
  int moved = 0;
  int shuffled = 0;
  for (int i = 0; i < 4000; ++i) {
    const std::size_t now = route(four, std::to_string(i));
    moved += now == 3;
    shuffled += now != 3 && four[now] != three[route(three, std::to_string(i))];
  }
  CHECK(shuffled == 0);
  CHECK(moved > 900);
  CHECK(moved < 1100);
}

TEST_CASE("an address has one canonical name") {
  CHECK(parse_address("Cache-1").name == "cache-1:11211");
  CHECK(parse_address("10.0.0.1:9").name == "10.0.0.1:9");
  CHECK(parse_address("[::1]").name == "[::1]:11211");
  CHECK(parse_address("[::1]:5").host == "::1");
  CHECK(parse_address("/run/memcached.sock").kind == Address::Kind::memcached_socket);
  const Address login = parse_address("memcached://me:p%40ss@Cache-1");
  CHECK(login.name == "cache-1:11211");
  CHECK(login.password == "p@ss");
  const Address redis = parse_address("redis://me:p%40ss@[::1]:7/2");
  CHECK(redis.name == "redis://[::1]:7/2");
  CHECK(redis.user == "me");
  CHECK(redis.password == "p@ss");
}

TEST_CASE("a bad address is refused, and its password is not repeated") {
  for (const char* text : {"",
                           ":1",
                           "a:",
                           "a:0",
                           "a:65536",
                           "a:-1",
                           "a b:1",
                           "::1",
                           "[::1",
                           "[::1]x",
                           "a:1:2",
                           "redis://",
                           "memcached://:secret@a",
                           "memcached://secret@a",
                           "memcached://me:secret@a/1",
                           "redis://a:0",
                           "redis://a/x",
                           "me:secret@a:1",
                           "rediss://:secret@a",
                           "redis://:secret@b@a",
                           "redis://me:1/secret@a",
                           "redis://:secret@a?x=1"}) {
    CAPTURE(text);
    CHECK(!support::contains(support::thrown<ConfigError>([&] { parse_address(text); }), "secret"));
  }
}
