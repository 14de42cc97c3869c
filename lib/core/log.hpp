#pragma once

#include <string_view>

#include <stockcas/options.hpp>

namespace stockcas::detail {

inline void log(const Log& sink, LogLevel level, std::string_view message) noexcept {
  try {
    if (sink) sink(level, message);
  } catch (...) {
    // A broken logger must not cost anybody an answer, and there is nowhere left to report it.
  }
}

}  // namespace stockcas::detail
