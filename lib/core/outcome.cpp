#include <stockcas/outcome.hpp>

#include <stockcas/errors.hpp>

#include "core/outcomes.hpp"

namespace stockcas {

std::string_view to_string(Effect effect) {
  switch (effect) {
    case Effect::applied: return "applied";
    case Effect::not_applied: return "not_applied";
    case Effect::in_doubt: return "in_doubt";
  }
  return {};
}

std::string_view to_string(Reason reason) {
  switch (reason) {
    case Reason::none: return "none";
    case Reason::insufficient: return "insufficient";
    case Reason::not_seeded: return "not_seeded";
    case Reason::already_seeded: return "already_seeded";
    case Reason::stale_receipt: return "stale_receipt";
    case Reason::overflow: return "overflow";
    case Reason::corrupt: return "corrupt";
    case Reason::contended: return "contended";
    case Reason::overloaded: return "overloaded";
    case Reason::timed_out: return "timed_out";
    case Reason::unavailable: return "unavailable";
    case Reason::shutting_down: return "shutting_down";
    case Reason::misconfigured: return "misconfigured";
    case Reason::rejected: return "rejected";
    case Reason::id_conflict: return "id_conflict";
    case Reason::unknown_order: return "unknown_order";
    case Reason::cancelled: return "cancelled";
    case Reason::expired: return "expired";
    case Reason::refunded: return "refunded";
    case Reason::already_sold: return "already_sold";
    case Reason::not_sold: return "not_sold";
    case Reason::over_refund: return "over_refund";
    case Reason::not_open: return "not_open";
    case Reason::closed: return "closed";
    case Reason::over_limit: return "over_limit";
    case Reason::buyer_required: return "buyer_required";
    case Reason::too_old: return "too_old";
    case Reason::partly_applied: return "partly_applied";
  }
  return {};
}

bool Outcome::retryable() const {
  switch (reason_) {
    case Reason::contended:
    case Reason::overloaded:
    case Reason::timed_out:
    case Reason::unavailable:
    case Reason::shutting_down: return true;
    case Reason::partly_applied: return false;
    default: return effect_ == Effect::in_doubt;
  }
}

void detail::throw_error(const Outcome& failure) {
  const std::string message =
      failure.detail().empty() ? std::string(to_string(failure.reason())) : failure.detail();
  if (failure.effect() == Effect::in_doubt) throw InDoubtError(message);
  switch (failure.reason()) {
    case Reason::misconfigured:
    case Reason::rejected:
    case Reason::overflow: throw ConfigError(message);
    default: throw UnavailableError(message);
  }
}

}  // namespace stockcas
