#include <cstdint>
#include <cstdlib>

#include <stockcas/errors.hpp>
#include <stockcas/ids.hpp>

#include "counter/routing.hpp"

using stockcas::printable;
using stockcas::detail::parse_address;

// An address is refused with a printable message, or has a printable name that is its own name.
// Nothing is contacted.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string name;
  try {
    name = parse_address(std::string(data, data + size)).name;
  } catch (const stockcas::ConfigError& error) {
    if (printable(error.what()) != error.what()) std::abort();
    return 0;
  }
  if (printable(name) != name || parse_address(name).name != name) std::abort();
  return 0;
}
