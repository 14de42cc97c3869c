#include "faults/wire.hpp"

#include <algorithm>
#include <set>
#include <thread>
#include <utility>

namespace faults {
namespace {

/// Recognises, on one connection, the requests that run a statement with some words in it.
///
/// A prepared statement's text is sent only once, so the connection is watched from its start:
/// PostgreSQL then runs it by the name that came with the text, and MySQL by a number that rises
/// with each statement prepared.
class Spotter {
 public:
  explicit Spotter(std::string_view words) : words_(words) {}

  bool spots(std::string_view request, bool postgres) {
    return postgres ? spots_postgres(request) : spots_mysql(request);
  }

 private:
  // Parse is "name\0text\0", and Bind is "portal\0name\0". Our names are "s" and a number.
  bool spots_postgres(std::string_view request) {
    if (const std::size_t text = request.find(words_); text != request.npos) {
      const std::size_t end = request.rfind('\0', text);
      const std::size_t start = request.rfind('s', end);
      if (start < end) handles_.insert('\0' + std::string(request.substr(start, end - start + 1)));
    }
    return std::ranges::any_of(
        handles_, [&](const std::string& name) { return request.find(name) != request.npos; });
  }

  // The fifth byte is the command. The number is in the server's reply, which is not seen here, but
  // a statement is always run straight after it is prepared.
  bool spots_mysql(std::string_view request) {
    constexpr char query = 0x03, prepare = 0x16, execute = 0x17;
    if (request.size() < 9) return false;
    const bool has_words = request.find(words_) != request.npos;
    if (request[4] == prepare) just_prepared_ = has_words;
    if (request[4] != execute) return request[4] == query && has_words;
    const std::string number(request.substr(5, 4));
    if (std::exchange(just_prepared_, false)) handles_.insert(number);
    return handles_.contains(number);
  }

  std::string_view words_;
  std::set<std::string> handles_;
  bool just_prepared_ = false;
};

}  // namespace

Wire::Wire(std::string server)
    : postgres_(server.starts_with("postgres")), proxy_(std::move(server)) {
  proxy_.script([this](std::string_view request) { return inspect(request); });
}

bool Wire::spring(Trap trap) {
  std::unique_lock lock(mutex_);
  trap_ = std::move(trap);
  sprung_.wait_for(lock, std::chrono::seconds(3), [this] { return !trap_; });
  return !std::exchange(trap_, std::nullopt);
}

support::Fate Wire::inspect(std::string_view request) {
  // The proxy gives each connection a thread.
  thread_local Spotter locks("FOR UPDATE");
  thread_local Spotter commits("COMMIT");
  const bool is_lock = locks.spots(request, postgres_);
  const bool is_commit = commits.spots(request, postgres_) && !request.ends_with("COMMITTED");

  std::unique_lock lock(mutex_);
  if (!trap_ || !(trap_->statement == Statement::lock ? is_lock : is_commit)) {
    return support::Fate::pass;
  }
  const Trap trap = *std::exchange(trap_, std::nullopt);
  if (trap.action) trap.action();
  lock.unlock();
  sprung_.notify_one();
  std::this_thread::sleep_for(trap.delay);
  return trap.fate;
}

}  // namespace faults
