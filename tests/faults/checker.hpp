#pragma once

// Judges a run by its history and its tables alone. It shares no code with the library.

#include <map>
#include <string>
#include <vector>

#include "faults/history.hpp"
#include "faults/ledger.hpp"

namespace faults {

/// How long a call may outlive its deadline, not counting the time that its process stood still.
inline constexpr std::chrono::milliseconds deadline_margin{500};

/// The promises, in the words that the report uses.
namespace promise {
inline constexpr auto never_negative = "stock is never negative";
inline constexpr auto conserved = "units are conserved";
inline constexpr auto applied_once = "every applied answer is in SQL once";
inline constexpr auto no_effect = "nothing that was not applied took effect";
inline constexpr auto whole_carts = "no cart is partial";
inline constexpr auto within_limit = "no buyer is over the limit";
inline constexpr auto holds_last = "no hold expires early";
inline constexpr auto true_reasons = "refusals give a true reason";
inline constexpr auto on_time = "no call outlives its deadline";
inline constexpr auto sells_out = "all remaining stock can be sold";
inline constexpr auto progress = "enough succeeded";
}  // namespace promise

struct Verdict {
  /// For each promise that was broken, how.
  std::map<std::string, std::vector<std::string>> broken{};
  std::chrono::microseconds worst_overrun{};

  void require(bool kept, const char* promise, const std::string& subject, const char* otherwise) {
    if (!kept) broken[promise].push_back(subject + ": " + otherwise);
  }
};

struct Evidence {
  const Catalogue& catalogue;
  const History& history;
  const Tables& tables;
  const Ledger ledger{tables};
};

/// That the tables agree with themselves, and with the limits.
void check_tables(const Evidence& evidence, Verdict& verdict);
/// That the answers agree with the tables, and came in time.
void check_calls(const Evidence& evidence, Verdict& verdict);

inline Verdict check(const Catalogue& catalogue, const History& history, const Tables& tables) {
  const Evidence evidence{catalogue, history, tables};
  Verdict verdict;
  check_tables(evidence, verdict);
  check_calls(evidence, verdict);
  return verdict;
}

}  // namespace faults
