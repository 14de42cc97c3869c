#pragma once

// What the processes asked and were told, and the text that carries it from them to the checker.

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace faults {

/// By the system clock, which the databases on this machine share.
using Moment = std::chrono::sys_time<std::chrono::microseconds>;
Moment now();

/// Each process writes a heartbeat this often. A longer gap is time for which it did not run.
inline constexpr std::chrono::milliseconds heartbeat{20};

/// Units by SKU.
using Cart = std::map<std::string, std::int64_t>;

struct Request {
  std::string action{};  // the name of the Inventory call
  std::string order{};
  std::string adjustment{};  // the id of an amend, partial refund, restock, adjust or count
  std::string buyer{};
  Cart cart{};
  std::chrono::milliseconds ttl{};
  std::chrono::milliseconds timeout{};
  bool first_attempt = false;
  bool write_off = false;        // a refund keeps its units out of stock
  Moment as_of = Moment::max();  // of a count; by default, whenever it is applied

  [[nodiscard]] bool places_order() const { return action == "sell" || action == "hold"; }
};

struct Answer {
  std::string effect = "in_doubt";
  std::string reason = "unanswered";
  bool replay = false;
  Cart changes{};  // what a count says that it changed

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

struct Interval {
  Moment start;
  Moment end;
};

struct History {
  std::string database{};  // sqlite, postgres or mariadb
  std::vector<Call> calls{};
  std::vector<Event> events{};  // in the order of delivery, repeats included
  /// The times for which each process was frozen or got no CPU, oldest first.
  std::map<std::string, std::vector<Interval>> pauses{};
  /// Counts of the work that is not a call, such as finished audits.
  std::map<std::string, std::size_t> tallies{};
  /// The times for which a primary showed commits that a promotion then undid.
  std::vector<Interval> lost_commits{};
  Moment faults_ended = Moment::max();
};

// One line each. A `number` tells a process's calls apart.
std::string database_line(const std::string& database);
std::string call_line(const std::string& process, std::uint64_t number, const Request& request);
std::string answer_line(const std::string& process, std::uint64_t number, const Answer& answer,
                        Interval time);
std::string event_line(const Event& event);
std::string heartbeat_line(const std::string& process, Moment time);
std::string killed_line(const std::string& process, Moment time);
std::string tally_line(const std::string& name, std::uint64_t count = 1);
std::string lost_commits_line(Interval time);
std::string faults_ended_line();

/// Throws std::runtime_error for a line that none of the above wrote.
History parse_history(std::string_view text);

}  // namespace faults
