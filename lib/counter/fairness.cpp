#include "counter/fairness.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace stockcas::detail {
namespace {

/// Among equals, random back-off is fair enough, and cheaper than a claim that idles everybody.
constexpr int losses_before_claim = 14;
/// Others' writes in one of our round trips, above which no back-off will find a gap.
constexpr double hopeless_pace = 1.5;
/// A busy machine makes anybody look outpaced now and then, so it must be seen this often in a row.
constexpr int reads_before_claim = 5;
/// After this many, a writer goes ahead, so that a stream of claims cannot starve it in turn.
/// Pauses do not count as losses: if they did, each claim would breed more.
constexpr int most_pauses = 16;

}  // namespace

std::string to_text(const Claim& claim) {
  return std::to_string(claim.writer) + " " + std::to_string(claim.version) + " " +
         std::to_string(claim.pause.count());
}

std::optional<Claim> parse_claim(std::string_view text) {
  const auto writer = parse_number<std::uint64_t>(cut(text, ' '));
  const auto version = parse_number<std::uint64_t>(cut(text, ' '));
  const auto pause = parse_number<std::uint32_t>(text);
  if (!writer || !version || !pause) return std::nullopt;
  return Claim{*writer, *version, std::chrono::microseconds(*pause)};
}

void Fairness::saw(const Cell& cell, Clock::duration round_trip, Deadline now) {
  // A stall makes one trip look long, so the estimate falls at once but rises slowly.
  const bool known = round_trip_ > Clock::duration::zero();
  round_trip_ = known ? std::min(round_trip, round_trip_ + round_trip_ / 4) : round_trip;
  // While the others pause for our claim, their pace says nothing.
  const bool they_paused = claiming_ || std::exchange(won_by_claim_, false);
  if (known && !they_paused && cell.version >= version_) {
    const auto writes = static_cast<double>(cell.version - version_);
    const bool hopeless = writes * round_trip_ > hopeless_pace * (now - seen_at_);
    outpaced_ = hopeless ? outpaced_ + 1 : 0;
  }
  version_ = cell.version;
  seen_at_ = now;
}

bool Fairness::heed(const Claim& claim, const Cell& cell, std::uint64_t writer, Deadline now) {
  // Two writers that both claim go ahead, as pausing for each other would help neither.
  if (claiming_ || claim.writer == writer || std::exchange(heeded_, claim) == claim) return false;
  const Stamp* stamp = find_stamp(cell, claim.writer);
  if (std::max(stamp != nullptr ? stamp->version : 0, cell.dropped) > claim.version) return false;
  paused_until_ = now + std::min<Clock::duration>(claim.pause, longest_pause);
  claiming_ = ++pauses_ > most_pauses;
  return true;
}

void Fairness::won() {
  losses_ = pauses_ = 0;
  won_by_claim_ = std::exchange(claiming_, false);
}

std::optional<Claim> Fairness::lost(std::uint64_t writer) {
  ++losses_;
  // A claim that failed is followed by an ordinary back-off, so that claims cannot use up a call's
  // attempts in a moment.
  claiming_ = !claiming_ && (outpaced_ >= reads_before_claim || losses_ >= losses_before_claim);
  if (!claiming_) return std::nullopt;
  // The others see the claim half a round trip from now, and our write arrives one trip later.
  const auto pause = 2 * notice + round_trip_ * 3 / 2;
  return Claim{writer, version_, std::chrono::ceil<std::chrono::microseconds>(pause)};
}

}  // namespace stockcas::detail
