#pragma once

// Judges a run by its history and its tables alone. It shares no code with the library.

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "faults/history.hpp"
#include "faults/ledger.hpp"

namespace faults {

/// How long a call may outlive its deadline, not counting the time that its process stood still.
inline constexpr std::chrono::milliseconds deadline_margin{500};
/// How long before a `first_attempt` order its SKU may last have been short.
inline constexpr std::chrono::milliseconds sold_out_staleness{250};
/// The fewest one-trip transactions that a run on a database server must commit.
inline constexpr std::size_t least_optimistic_commits = 100;
/// The database keeps whole milliseconds.
inline constexpr std::chrono::milliseconds rounding{2};

/// The promises, in the words that the report uses.
namespace promise {
inline constexpr auto never_negative = "stock is never negative";
inline constexpr auto conserved = "units are conserved";
inline constexpr auto applied_once = "every applied answer is in SQL once";
inline constexpr auto no_effect = "nothing that was not applied took effect";
inline constexpr auto whole_carts = "no cart is partial";
inline constexpr auto within_limit = "no buyer is over the limit";
inline constexpr auto holds_last = "no hold expires early";
inline constexpr auto holds_end = "only confirm_late uses a hold that has run out";
inline constexpr auto true_counts = "a count applies the difference from the books";
inline constexpr auto true_reasons = "refusals give a true reason";
inline constexpr auto true_sold_out = "sold out is true";
inline constexpr auto no_event_missed = "no event is missed";
inline constexpr auto true_events = "every event is a change that happened";
inline constexpr auto events_in_order = "an order's events come in order";
inline constexpr auto on_time = "no call outlives its deadline";
inline constexpr auto sells_out = "all remaining stock can be sold";
inline constexpr auto progress = "enough succeeded";
}  // namespace promise

struct Verdict {
  /// For each promise that was broken, how.
  std::map<std::string, std::vector<std::string>> broken{};
  std::chrono::microseconds worst_overrun{};
  /// The `insufficient` answers that only commits lost in a promotion can explain.
  std::size_t excused_refusals = 0;

  void require(bool kept, const char* promise, const std::string& subject, const char* otherwise) {
    if (!kept) broken[promise].push_back(subject + ": " + otherwise);
  }
};

class Evidence {
 public:
  Evidence(const Catalogue& catalogue, const History& history, const Tables& tables);

  /// The calls with this `subject`.
  [[nodiscard]] const std::vector<const Call*>& calls_of(const std::string& id) const;

  const Catalogue& catalogue;
  const History& history;
  const Tables& tables;
  const Ledger ledger;

 private:
  std::unordered_map<std::string, std::vector<const Call*>> calls_;
};

/// That the tables agree with themselves, with the limits and with the counts.
void check_tables(const Evidence& evidence, Verdict& verdict);
/// That the answers agree with the tables.
void check_calls(const Evidence& evidence, Verdict& verdict);
/// That every `insufficient` came while a SKU was short.
void check_sold_out(const Evidence& evidence, Verdict& verdict);
/// That the consumer received each change of each order, in order, and nothing else.
void check_events(const Evidence& evidence, Verdict& verdict);

/// How often each kind of work succeeded before the faults ended.
std::map<std::string, std::size_t> work_done(const History& history);
/// The kinds of work that a run must do, and has not yet done often enough.
std::vector<std::string> work_missing(const History& history);

Verdict check(const Catalogue& catalogue, const History& history, const Tables& tables);

/// When a caller was first told that the row had been committed.
Moment reported_at(const MovementRow& row, const Evidence& evidence);

}  // namespace faults
