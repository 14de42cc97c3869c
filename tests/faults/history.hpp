#pragma once

// What the buyers asked and were told, and the text that carries it from them to the checker.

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

/// Units by SKU.
using Cart = std::map<std::string, std::int64_t>;

struct Request {
  std::string action{};  // sell, hold, confirm, extend, cancel, refund or restock
  std::string order{};
  std::string adjustment{};  // the id of a restock or a partial refund
  std::string buyer{};
  Cart cart{};
  std::chrono::milliseconds ttl{};
  std::chrono::milliseconds timeout{};
  bool first_attempt = false;

  [[nodiscard]] bool places_order() const { return action == "sell" || action == "hold"; }
};

struct Answer {
  std::string effect = "in_doubt";
  std::string reason = "unanswered";
  bool replay = false;

  [[nodiscard]] bool applied() const { return effect == "applied"; }
  /// Neither applied nor a business refusal: it says nothing of other attempts.
  [[nodiscard]] bool unsettled() const;
};

struct Call : Request, Answer {
  std::string process{};
  Moment start{};
  Moment end = Moment::max();  // of the process, if it was killed first
};

/// A time for which a process did not run.
struct Pause {
  Moment start;
  Moment end;
};

struct History {
  std::vector<Call> calls{};
  std::map<std::string, std::vector<Pause>> pauses{};  // by process
  std::map<std::string, std::size_t> chores{};         // completed runs of seed and of audit
  Moment faults_ended = Moment::max();
};

// One line each. A `number` tells a process's calls apart.
std::string call_line(const std::string& process, std::uint64_t number, const Request& request);
std::string answer_line(const std::string& process, std::uint64_t number, const Answer& answer,
                        Moment start, Moment end);
std::string pause_line(const std::string& process, Pause pause);
std::string killed_line(const std::string& process);
std::string chore_line(const std::string& chore);
std::string faults_ended_line();

/// Throws std::runtime_error for a line that none of the above wrote.
History parse_history(std::string_view text);

}  // namespace faults
