#pragma once

#include <new>
#include <string>
#include <utility>

#include <stockcas/outcome.hpp>

namespace stockcas::detail {

inline Outcome applied() { return {Effect::applied, Reason::none}; }

inline Outcome refused(Reason reason, std::string detail = {}) {
  return {Effect::not_applied, reason, std::move(detail)};
}

/// The text is short enough to need no memory itself.
inline Outcome out_of_memory() { return refused(Reason::unavailable, "out of memory"); }

/// Runs `step`. False if it threw std::bad_alloc.
template <class Step>
bool try_to_allocate(Step step) {
  try {
    step();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

/// An outcome with the detail of `cause`, if there is one and there is memory to copy it.
inline Outcome restate(Effect effect, Reason reason, const Outcome* cause) {
  std::string detail;
  if (cause != nullptr) try_to_allocate([&] { detail = cause->detail(); });
  return {effect, reason, std::move(detail)};
}

/// The exception being handled, as the answer `unavailable`. Its detail starts with `context`.
Outcome current_failure(std::string_view context) noexcept;

/// For functions that report failure by exception: throws the Error that fits `failure`.
[[noreturn]] void throw_error(const Outcome& failure);

}  // namespace stockcas::detail
