#pragma once

#include <string>
#include <utility>

#include <stockcas/outcome.hpp>

namespace stockcas::detail {

inline Outcome applied() { return {Effect::applied, Reason::none}; }

inline Outcome refused(Reason reason, std::string detail = {}) {
  return {Effect::not_applied, reason, std::move(detail)};
}

/// For functions that report failure by exception: throws the Error that fits `failure`.
[[noreturn]] void throw_error(const Outcome& failure);

}  // namespace stockcas::detail
