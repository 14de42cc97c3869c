#include "faults/tap.hpp"

#include <array>
#include <thread>

#include "faults/history.hpp"

namespace faults {

using namespace std::chrono_literals;

std::string Tap::add(const std::string& server) {
  support::Proxy& proxy = proxies_.emplace_back(server);
  proxy.script([this](std::string_view request) { return carry(request); });
  return proxy.address();
}

void Tap::await_draw() const {
  const std::uint64_t before = counter_draws_;
  const Moment end = now() + 500ms;
  while (counter_draws_ == before && now() < end) std::this_thread::sleep_for(1ms);
}

support::Fate Tap::carry(std::string_view request) {
  using enum support::Fate;
  const auto has = [&](std::string_view word) { return request.find(word) != request.npos; };
  // On Redis, an APPEND and an INCRBY together create a roll.
  if (has("incr ") || (has("INCRBY") && !has("APPEND"))) {
    const std::string_view target = has("counter:") ? api::counter : api::gate;
    recorder_.record(tally_line(std::string(target) + ": draw from a roll"));
    counter_draws_ += target == api::counter;
  }

  std::unique_lock lock(dice_mutex_);
  const bool mishap = lossy_ && dice_.percent(10);
  const std::array fates{pass, drop_request, drop_reply, cut_request, cut_reply, tear_reply};
  const support::Fate fate = mishap ? dice_.one_of(fates) : pass;
  // A delayed request mostly arrives after its sender has given up on the connection.
  const auto delay = mishap && fate == pass ? dice_.milliseconds(50, 300) : 1ms;
  lock.unlock();
  mishaps_ += mishap;
  std::this_thread::sleep_for(delay);
  return fate;
}

}  // namespace faults
