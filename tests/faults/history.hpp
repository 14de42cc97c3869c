#pragma once

// What the processes asked and were told, and the text that carries it from them to the checker.

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace faults {

/// By the system clock, which the databases on this machine share.
using Moment = std::chrono::sys_time<std::chrono::microseconds>;
Moment now();
/// A number that all processes agree on, and that moves on every `period`.
inline std::int64_t tick(std::chrono::milliseconds period, Moment time = now()) {
  return time.time_since_epoch() / period;
}

struct Interval {
  Moment start;
  Moment end;
};
/// Whether any of `intervals` shares a moment with `time`.
bool overlaps(const std::vector<Interval>& intervals, Interval time);

/// Each process writes a heartbeat this often. A longer gap is time for which it did not run.
inline constexpr std::chrono::milliseconds heartbeat{20};

/// How often each thing happened, by its name.
using Counts = std::map<std::string, std::size_t>;

/// Units by SKU.
using Cart = std::map<std::string, std::int64_t>;

/// What a call was made to. Each has its own list in the history.
namespace api {
inline constexpr std::string_view inventory = "inventory";
inline constexpr std::string_view admin = "admin";  // `set_rules` and `prune`
inline constexpr std::string_view gate = "gate";
inline constexpr std::string_view counter = "counter";
}  // namespace api

struct Request {
  std::string action{};      // the name of the library's call
  std::string order{};       // for a take and its put-back, a name for the receipt
  std::string adjustment{};  // the id of an amend, partial refund, restock, adjust or count
  std::string buyer{};
  Cart cart{};
  std::chrono::milliseconds ttl{};
  std::chrono::milliseconds timeout{};
  bool first_attempt = false;
  bool write_off = false;        // a refund keeps its units out of stock
  Moment as_of = Moment::max();  // of a prune, or a count: by default, whenever it is applied
  Interval hours{Moment::min(), Moment::max()};  // the opening and closing time of a set_rules
  bool own_sql = false;                          // the shop does this in a transaction of its own

  [[nodiscard]] bool places_order() const { return action == "sell" || action == "hold"; }
  /// It is the library's work, or its SQL, and not only the shop's.
  [[nodiscard]] bool is_operation() const { return !own_sql || action == "confirm"; }
};

struct Answer {
  std::string effect = "in_doubt";
  std::string reason = "unanswered";
  bool replay = false;
  std::string sku{};  // the line that was refused, if the answer names one
  Cart figures{};     // what a count says that it changed, or a peek that it found

  [[nodiscard]] bool applied() const { return effect == "applied"; }
  [[nodiscard]] bool refused() const { return effect == "not_applied"; }
  /// Neither applied nor a business refusal, so it says nothing about other attempts.
  [[nodiscard]] bool retryable() const;
};

struct Call : Request, Answer {
  std::string process{};
  Moment start{};
  Moment end = Moment::max();  // of the process, if it was killed first
};

/// An event, as the consumer received it.
struct Event {
  std::int64_t id = 0;
  std::string order{};
  std::string change{};
  std::string state{};
  std::string buyer{};
  Moment created{};

  bool operator==(const Event&) const = default;
};

struct History {
  std::string database{};     // sqlite, postgres or mariadb
  std::vector<Call> calls{};  // to the inventory
  std::vector<Call> admin_calls{};
  std::vector<Call> gate_calls{};
  std::vector<Call> counter_calls{};
  std::vector<Event> events{};  // in the order of delivery, repeats included
  /// The times for which each process was frozen or got no CPU, oldest first.
  std::map<std::string, std::vector<Interval>> pauses{};
  /// Counts of the work that is not a call, such as finished audits.
  Counts tallies{};
  /// The times for which a primary showed commits that a promotion then undid.
  std::vector<Interval> lost_commits{};
  /// The times at which a cache server may have lost keys.
  std::vector<Interval> lost_keys{};
  Moment faults_ended = Moment::max();

  [[nodiscard]] auto all_calls() const {
    return std::array{std::pair(api::inventory, &calls), std::pair(api::admin, &admin_calls),
                      std::pair(api::gate, &gate_calls), std::pair(api::counter, &counter_calls)};
  }
};

// One line each. A `number` tells a process's calls apart.
std::string database_line(const std::string& database);
std::string call_line(const std::string& process, std::uint64_t number, std::string_view target,
                      const Request& request);
std::string answer_line(const std::string& process, std::uint64_t number, const Answer& answer,
                        Interval time);
std::string event_line(const Event& event);
std::string heartbeat_line(const std::string& process, Moment time);
std::string killed_line(const std::string& process, Moment time);
std::string tally_line(const std::string& name, std::uint64_t count = 1);
std::string lost_commits_line(Interval time);
std::string lost_keys_line(Interval time);
std::string faults_ended_line();

/// Throws std::runtime_error for a line that none of the above wrote.
History parse_history(std::string_view text);

}  // namespace faults
