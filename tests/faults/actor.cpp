#include "faults/actor.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <utility>

namespace faults {

using namespace std::chrono_literals;

stockcas::InventoryOptions Role::options(std::string_view target) const {
  return {.cache = {.servers = caches,
                    .key_prefix = std::string(target) + ":",
                    .timeout = 500ms,
                    .io_timeout = 100ms},
          .sql = {.database = database, .timeout = 2s, .io_timeout = 1s}};
}

std::vector<std::string> Role::command() const {
  std::vector<std::string> words{"/proc/self/exe",
                                 "--actor",
                                 std::to_string(static_cast<int>(part)),
                                 name,
                                 std::to_string(seat),
                                 std::to_string(seed),
                                 std::to_string(began.time_since_epoch().count()),
                                 directory,
                                 database};
  words.insert(words.end(), caches.begin(), caches.end());
  return words;
}

Role Role::parse(const std::vector<std::string>& words) {
  return {.part = static_cast<Part>(std::stoi(words.at(0))),
          .name = words.at(1),
          .seat = std::stoi(words.at(2)),
          .seed = std::stoull(words.at(3)),
          .began = Moment(Moment::duration(std::stoll(words.at(4)))),
          .directory = words.at(5),
          .database = words.at(6),
          .caches = {words.begin() + 7, words.end()}};
}

Actor::Actor(Role given) : role(std::move(given)) {
  record(heartbeat_line(role.name, now()));
  watcher_ = std::jthread([this](const std::stop_token& done) { watch(done); });
}

/// Follows the cues, and writes the heartbeats that show when the whole process stood still.
void Actor::watch(const std::stop_token& done) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const auto open = [&](const char* cue) { return std::ifstream(role.directory + "/" + cue); };
  while (!done.stop_requested()) {
    rlimit limit = usual;
    if (rlim_t size = 0; open(cue::disk_full) >> size) limit.rlim_cur = size;
    setrlimit(RLIMIT_FSIZE, &limit);
    lull_ = open(cue::lull).is_open();
    clearing_ = open(cue::clear).is_open();
    stopping_ = open(cue::stop).is_open();
    std::this_thread::sleep_for(heartbeat);
    record(heartbeat_line(role.name, now()));
  }
}

void Actor::sit_out_lull() const {
  while (lull_) std::this_thread::sleep_for(100ms);
}

void Actor::show_clearing_sign() const { std::ofstream(role.clearing_sign()).close(); }

Answer Actor::call(std::string_view target, const Request& request,
                   const std::function<Answer()>& send) {
  const std::uint64_t number = ++calls_;
  record(call_line(role.name, number, target, request));
  const Moment start = now();
  Answer answer = send();
  record(answer_line(role.name, number, answer, {start, now()}));
  return answer;
}

void record(const std::string& line) {
  if (write(STDOUT_FILENO, line.data(), line.size()) < 0) std::abort();
}

bool attempt(const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const stockcas::UnavailableError&) {
    std::this_thread::sleep_for(50ms);
  } catch (const stockcas::InDoubtError&) {
    std::this_thread::sleep_for(50ms);
  }
  return false;
}

void in_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

std::int64_t await_tick(std::chrono::milliseconds period) {
  const std::int64_t next = tick(period) + 1;
  std::this_thread::sleep_until(Moment(next * period));
  return next;
}

void rest_after(Moment start) {
  std::this_thread::sleep_for(std::min<Moment::duration>(3 * (now() - start), 2s));
}

std::vector<stockcas::Line> lines_of(const Cart& cart) {
  std::vector<stockcas::Line> lines;
  for (const auto& [sku, units] : cart) lines.push_back({sku, units});
  return lines;
}

Answer answer_of(const stockcas::Outcome& outcome, bool replay, const std::string& sku) {
  return {std::string(to_string(outcome.effect())), std::string(to_string(outcome.reason())),
          replay, sku};
}

void act(const Role& role) {
  std::signal(SIGXFSZ, SIG_IGN);  // so that a write past the limit fails, as on a full disk
  Actor actor(role);
  switch (role.part) {
    case Part::buyer: return buy(actor);
    case Part::caretaker: return take_care(actor);
    case Part::consumer: return consume(actor);
    case Part::shopkeeper: return keep_shop(actor);
    case Part::taker: return take_places(actor);
  }
}

}  // namespace faults
