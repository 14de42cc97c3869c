#include "faults/history.hpp"

#include <algorithm>
#include <stdexcept>

namespace faults {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

std::string field(std::string_view text) { return std::string(text); }
std::string field(std::uint64_t number) { return std::to_string(number); }
std::string field(milliseconds time) { return std::to_string(time.count()); }
std::string field(Moment moment) { return std::to_string(moment.time_since_epoch().count()); }

std::string field(const Cart& cart) {
  std::string text;
  for (const auto& [sku, units] : cart) text += sku + "=" + std::to_string(units) + ",";
  return text;
}

std::string line(std::string kind, const auto&... fields) {
  ((kind += '\t' + field(fields)), ...);
  return kind + '\n';
}

struct Reader {
  std::string_view rest;

  std::string_view until(char separator) {
    const std::string_view part = rest.substr(0, rest.find(separator));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    return part;
  }
  std::string word(char separator = '\t') { return std::string(until(separator)); }
  std::int64_t number(char separator = '\t') { return std::stoll(word(separator)); }
  bool flag() { return number() != 0; }
  milliseconds duration() { return milliseconds(number()); }
  Moment moment() { return Moment(microseconds(number())); }

  Cart cart() {
    Cart cart;
    for (Reader lines{until('\t')}; !lines.rest.empty();) {
      const std::string sku = lines.word('=');
      cart[sku] = lines.number(',');
    }
    return cart;
  }
};

std::vector<Call>& calls_to(std::string_view target, History& history) {
  if (target == api::admin) return history.admin_calls;
  if (target == api::gate) return history.gate_calls;
  return target == api::counter ? history.counter_calls : history.calls;
}

}  // namespace

Moment now() { return std::chrono::floor<microseconds>(std::chrono::system_clock::now()); }

bool overlaps(const std::vector<Interval>& intervals, Interval time) {
  return std::ranges::any_of(intervals, [&](Interval other) {
    return time.start <= other.end && other.start <= time.end;
  });
}

bool Answer::retryable() const {
  return effect == "in_doubt" || reason == "timed_out" || reason == "unavailable" ||
         reason == "contended" || reason == "overloaded" || reason == "shutting_down" ||
         reason == "rolled_back";
}

std::string database_line(const std::string& database) { return line("database", database); }

std::string call_line(const std::string& process, std::uint64_t number, std::string_view target,
                      const Request& request) {
  return line("call", process, number, target, request.action, request.order, request.adjustment,
              request.buyer, request.cart, request.ttl, request.timeout, request.first_attempt,
              request.write_off, request.as_of, request.hours.start, request.hours.end,
              request.own_sql, now());
}

std::string answer_line(const std::string& process, std::uint64_t number, const Answer& answer,
                        Interval time) {
  return line("answer", process, number, answer.effect, answer.reason, answer.replay, answer.sku,
              answer.figures, time.start, time.end);
}

std::string event_line(const Event& event) {
  return line("event", event.id, event.order, event.change, event.state, event.buyer,
              event.created);
}

std::string heartbeat_line(const std::string& process, Moment time) {
  return line("heartbeat", process, time);
}

std::string killed_line(const std::string& process, Moment time) {
  return line("killed", process, time);
}

std::string tally_line(const std::string& name, std::uint64_t count) {
  return line("tally", name, count);
}

std::string lost_commits_line(Interval time) { return line("lost_commits", time.start, time.end); }

std::string lost_keys_line(Interval time) { return line("lost_keys", time.start, time.end); }

std::string faults_ended_line() { return line("faults_ended", now()); }

History parse_history(std::string_view text) {
  History history;
  struct Place {
    std::vector<Call>* calls;
    std::size_t index;

    [[nodiscard]] Call& call() const { return (*calls)[index]; }
  };
  std::map<std::string, std::map<std::int64_t, Place>> open_calls;
  std::map<std::string, Moment> last_beat;
  for (Reader lines{text}; !lines.rest.empty();) {
    Reader in{lines.until('\n')};
    const std::string kind = in.word();
    if (kind == "call") {
      const std::string process = in.word();
      const std::int64_t number = in.number();
      std::vector<Call>& calls = calls_to(in.word(), history);
      open_calls[process][number] = {&calls, calls.size()};
      const Request request{in.word(),
                            in.word(),
                            in.word(),
                            in.word(),
                            in.cart(),
                            in.duration(),
                            in.duration(),
                            in.flag(),
                            in.flag(),
                            in.moment(),
                            {in.moment(), in.moment()},
                            in.flag()};
      calls.push_back({request, Answer(), process, in.moment()});
    } else if (kind == "answer") {
      auto& open = open_calls[in.word()];
      const auto entry = open.extract(in.number());
      if (!entry) throw std::runtime_error("the history has an answer to no call");
      Call& call = entry.mapped().call();
      static_cast<Answer&>(call) = {in.word(), in.word(), in.flag(), in.word(), in.cart()};
      call.start = in.moment();
      call.end = in.moment();
    } else if (kind == "event") {
      history.events.push_back(
          {in.number(), in.word(), in.word(), in.word(), in.word(), in.moment()});
    } else if (kind == "heartbeat" || kind == "killed") {
      // A process may be killed while it stands still, so its death ends a pause too.
      const std::string process = in.word();
      const Moment time = in.moment();
      Moment& last = last_beat.try_emplace(process, time).first->second;
      if (time - last > 2 * heartbeat) history.pauses[process].push_back({last + heartbeat, time});
      last = time;
      if (kind == "heartbeat") continue;
      for (const auto& [number, place] : open_calls[process]) place.call().end = time;
    } else if (kind == "tally") {
      const std::string name = in.word();
      history.tallies[name] += static_cast<std::size_t>(in.number());
    } else if (kind == "database") {
      history.database = in.word();
    } else if (kind == "lost_commits") {
      history.lost_commits.push_back({in.moment(), in.moment()});
    } else if (kind == "lost_keys") {
      history.lost_keys.push_back({in.moment(), in.moment()});
    } else if (kind == "faults_ended") {
      history.faults_ended = in.moment();
    } else {
      throw std::runtime_error("the history has a line of the unknown kind " + kind);
    }
  }
  return history;
}

}  // namespace faults
