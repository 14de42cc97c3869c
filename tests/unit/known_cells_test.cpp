#include <doctest/doctest.h>

#include "counter/server.hpp"

using namespace stockcas::detail;

TEST_CASE("remembered cells are bounded, and one that is in use stays valid") {
  const stockcas::CounterOptions options;
  stockcas::detail::Server server(parse_address("memory:"), options);
  const auto busy = server.recall("busy");
  const std::weak_ptr<KnownCell> idle = server.recall("idle");
  CHECK(server.recall("busy") == busy);
  for (std::size_t i = 0; i < stockcas::detail::Server::max_known_cells; ++i)
    server.recall(std::to_string(i));
  CHECK(idle.expired());
  CHECK(busy->key == "stock:busy");
}
