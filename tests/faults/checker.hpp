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
/// How old the reading may be on which a gate, or a `first_attempt` order, is refused.
inline constexpr std::chrono::milliseconds staleness{250};
/// The fewest one-trip transactions that a run on a database server must commit.
inline constexpr std::size_t least_optimistic_commits = 100;
/// The fewest times that the counters, and the gates, must each draw from a roll of tickets.
inline constexpr std::size_t least_draws = 50;
/// The database keeps whole milliseconds.
inline constexpr std::chrono::milliseconds rounding{2};

/// The promises, in the words that the report uses.
namespace promise {
inline constexpr auto never_negative = "stock is never negative";
inline constexpr auto conserved = "units are conserved";
inline constexpr auto applied_once = "every applied answer is in SQL once";
inline constexpr auto no_effect = "nothing that was not applied took effect";
inline constexpr auto last_word = "no order exists after a final refusal";
inline constexpr auto paid_once = "the shop's rows and its confirm commit together";
inline constexpr auto within_hours = "nothing is sold outside the opening hours";
inline constexpr auto safe_prune = "a prune takes only whole, old orders";
inline constexpr auto true_figures = "reported figures are true";
inline constexpr auto true_replays = "a gate replays only orders that exist";
inline constexpr auto not_overdrawn = "a counter gives out no more than it was given";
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
  /// The answers that only commits lost in a promotion can explain.
  std::size_t excused_answers = 0;

  void require(bool kept, const char* promise, const std::string& subject, const char* otherwise) {
    if (!kept) broken[promise].push_back(subject + ": " + otherwise);
  }
  /// The same for an answer, unless it may rest on commits of which the tables keep no trace.
  void require_of(const Call& call, const History& history, bool kept, const char* promise,
                  const char* otherwise);
};

/// What is known of one shop's sale: the inventory's, or the one behind the gates.
class Evidence {
 public:
  Evidence(const Catalogue& catalogue, const History& history, const std::vector<Call>& calls,
           const Tables& tables);

  /// The calls with this `subject`.
  [[nodiscard]] const std::vector<const Call*>& calls_of(const std::string& id) const;
  /// The latest cut-off of any prune that had begun by then.
  [[nodiscard]] Moment pruned_before(Moment time) const;

  const Catalogue& catalogue;
  const History& history;
  const std::vector<Call>& calls;
  const Tables& tables;
  const Ledger ledger;

 private:
  std::unordered_map<std::string, std::vector<const Call*>> calls_;
  std::map<Moment, Moment> cut_offs_{{Moment::min(), Moment::min()}};  // by the prune's start
};

/// That each balance follows from the one before, and that the last is zero.
void check_balances(const Evidence& evidence, Verdict& verdict);
/// That the tables agree with themselves, and with the limits.
void check_tables(const Evidence& evidence, Verdict& verdict);
/// That each count made the right correction.
void check_counts(const Evidence& evidence, Verdict& verdict);
/// That the answers agree with the tables.
void check_calls(const Evidence& evidence, Verdict& verdict);
/// That every `insufficient` came while a SKU was short.
void check_sold_out(const Evidence& evidence, Verdict& verdict);
/// That orders were taken, and refused, by the opening and closing times that were in force.
void check_hours(const Evidence& evidence, Verdict& verdict);
/// That prunes took only what they may, and left the totals as they were.
void check_prunes(const Evidence& evidence, Verdict& verdict);
/// That the consumer received each change of each order, in order, and nothing else.
void check_events(const Evidence& evidence, Verdict& verdict);

/// How often each kind of work succeeded before the faults ended.
Counts work_done(const History& history);
/// The kinds of work that a run must do, and has not yet done often enough.
std::vector<std::string> work_missing(const History& history);

// The verdict on a run is that of these four.
void check_inventory(const Catalogue& catalogue, const History& history, const Tables& tables,
                     Verdict& verdict);
void check_gate(const Catalogue& catalogue, const History& history, const Tables& tables,
                Verdict& verdict);
void check_counter(const History& history, Verdict& verdict);
/// That calls were answered in time, and that enough of them succeeded.
void check_service(const History& history, Verdict& verdict);

/// The time in which the facts behind a refusal must have been true.
Interval time_judged(const Call& call);

/// When a caller was first told that the row had been committed.
Moment reported_at(const MovementRow& row, const Evidence& evidence);

}  // namespace faults
