#include "faults/history.hpp"

#include <algorithm>
#include <stdexcept>

namespace faults {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

std::string field(const std::string& text) { return text; }
std::string field(std::uint64_t number) { return std::to_string(number); }
std::string field(milliseconds time) { return std::to_string(time.count()); }
std::string field(Moment moment) { return std::to_string(moment.time_since_epoch().count()); }

std::string field(const Cart& cart) {
  std::string text;
  for (const auto& [sku, units] : cart) text += sku + "=" + std::to_string(units) + ",";
  return text;
}

std::string line(std::string kind, const auto&... fields) {
  ((kind += '\t', kind += field(fields)), ...);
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

}  // namespace

Moment now() { return std::chrono::floor<microseconds>(std::chrono::system_clock::now()); }

bool Answer::unsettled() const {
  return effect == "in_doubt" || reason == "timed_out" || reason == "unavailable" ||
         reason == "contended" || reason == "overloaded" || reason == "shutting_down";
}

std::string call_line(const std::string& process, std::uint64_t number, const Request& request) {
  return line("call", process, number, request.action, request.order, request.adjustment,
              request.buyer, request.cart, request.ttl, request.timeout, request.first_attempt,
              now());
}

std::string answer_line(const std::string& process, std::uint64_t number, const Answer& answer,
                        Moment start, Moment end) {
  return line("answer", process, number, answer.effect, answer.reason, answer.replay, start, end);
}

std::string pause_line(const std::string& process, Pause pause) {
  return line("pause", process, pause.start, pause.end);
}

std::string killed_line(const std::string& process) { return line("killed", process, now()); }
std::string chore_line(const std::string& chore) { return line("chore", chore); }
std::string faults_ended_line() { return line("faults_ended", now()); }

History parse_history(std::string_view text) {
  History history;
  std::map<std::string, std::map<std::int64_t, std::size_t>> open_calls;
  for (Reader lines{text}; !lines.rest.empty();) {
    Reader in{lines.until('\n')};
    const std::string kind = in.word();
    if (kind == "call") {
      const std::string process = in.word();
      open_calls[process][in.number()] = history.calls.size();
      const Request request{in.word(),
                            in.word(),
                            in.word(),
                            in.word(),
                            in.cart(),
                            milliseconds(in.number()),
                            milliseconds(in.number()),
                            in.number() != 0};
      Call& call = history.calls.emplace_back();
      static_cast<Request&>(call) = request;
      call.process = process;
      call.start = in.moment();
    } else if (kind == "answer") {
      auto& open = open_calls[in.word()];
      const auto entry = open.extract(in.number());
      if (!entry) throw std::runtime_error("the history has an answer to no call");
      Call& call = history.calls[entry.mapped()];
      static_cast<Answer&>(call) = {in.word(), in.word(), in.number() != 0};
      call.start = in.moment();
      call.end = in.moment();
    } else if (kind == "pause") {
      auto& pauses = history.pauses[in.word()];
      pauses.push_back({in.moment(), in.moment()});
    } else if (kind == "killed") {
      const auto& open = open_calls[in.word()];
      const Moment death = in.moment();
      for (const auto& [number, index] : open) history.calls[index].end = death;
    } else if (kind == "chore") {
      ++history.chores[in.word()];
    } else if (kind == "faults_ended") {
      history.faults_ended = in.moment();
    } else {
      throw std::runtime_error("the history has a line of the unknown kind " + kind);
    }
  }
  return history;
}

}  // namespace faults
