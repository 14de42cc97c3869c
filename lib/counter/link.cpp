#include "counter/link.hpp"

#include "core/backoff.hpp"
#include "core/clock.hpp"
#include "core/log.hpp"
#include "counter/cell.hpp"

namespace stockcas::detail {

constexpr std::chrono::milliseconds rest_after_failure{100};

std::unique_ptr<CasStore> Server::connect() const {
  if (memory_) return open_memory(*memory_);
#ifdef STOCKCAS_WITH_REDIS
  if (is_redis()) return open_redis(address_, options_.io_timeout);
#endif
  return open_memcached(address_, options_.io_timeout);
}

std::string Server::describe(std::string_view what) const {
  return "cache " + address_.name + ": " + std::string(what);
}

std::optional<Outcome> Server::fail_fast() {
  if (!down_) return std::nullopt;
  const std::lock_guard lock(mutex_);
  if (Clock::now() < next_try_) return failure_;
  next_try_ = Clock::now() + options_.io_timeout + rest_after_failure;
  return std::nullopt;
}

void Server::mark_up() {
  if (down_ && down_.exchange(false)) log(options_.log, LogLevel::info, describe("back up"));
}

void Server::mark_down(const Outcome& failure) {
  {
    const std::lock_guard lock(mutex_);
    failure_ = failure;
    next_try_ = Clock::now() + rest_after_failure;
  }
  if (!down_.exchange(true)) log(options_.log, LogLevel::warning, failure.detail());
}

std::uint64_t Server::writer() {
  std::uint64_t id = writer_;
  if (id == 0) writer_ = id = new_writer(random_bits());
  return id;
}

}  // namespace stockcas::detail
