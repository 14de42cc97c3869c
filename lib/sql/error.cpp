#include "sql/error.hpp"

#include <stockcas/ids.hpp>

#include "core/outcomes.hpp"
#include "core/text.hpp"

namespace stockcas::sql {

Error::Error(Fault fault, std::string_view message)
    : runtime_error(printable(detail::cut(message, '\n'))), fault(fault) {}

bool Error::transient() const {
  return fault == Fault::lost || fault == Fault::race || fault == Fault::duplicate ||
         fault == Fault::busy || fault == Fault::read_only;
}

Outcome Error::outcome() const {
  using detail::refused;
  switch (fault) {
    case Fault::unknown: return {Effect::in_doubt, Reason::unavailable, what()};
    case Fault::unavailable:
    case Fault::read_only:
    case Fault::lost: return refused(Reason::unavailable, what());
    case Fault::race:
    case Fault::duplicate:
    case Fault::busy: return refused(Reason::contended, what());
    case Fault::overflow: return refused(Reason::overflow, what());
    case Fault::rejected: return refused(Reason::rejected, what());
    case Fault::denied:
    case Fault::misconfigured: break;
  }
  return refused(Reason::misconfigured, what());
}

}  // namespace stockcas::sql
