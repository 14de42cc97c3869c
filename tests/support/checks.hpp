#pragma once

// What the doctest suites share.

#include <algorithm>
#include <cstdlib>
#include <future>
#include <string>
#include <thread>
#include <vector>

#include <doctest/doctest.h>

#include <stockcas/counter.hpp>

#include "support/servers.hpp"

namespace doctest {

template <class T>
struct StringMaker<std::optional<T>> {
  static String convert(const std::optional<T>& value) {
    return value ? toString(*value) : "nothing";
  }
};
template <>
struct StringMaker<stockcas::Reason> {
  static String convert(stockcas::Reason value) { return std::string(to_string(value)).c_str(); }
};
template <>
struct StringMaker<stockcas::Effect> {
  static String convert(stockcas::Effect value) { return std::string(to_string(value)).c_str(); }
};

}  // namespace doctest

namespace support {

/// CTest runs each contract suite once for every back end, and names it in the environment.
inline std::string back_end(const char* variable, const char* fallback) {
  const char* kind = std::getenv(variable);
  return kind != nullptr ? kind : fallback;
}
inline std::string cache_kind() { return back_end("STOCKCAS_TEST_CACHE", "memcached"); }
/// The shared PostgreSQL server is reached through PgBouncer.
inline bool through_pgbouncer() { return back_end("STOCKCAS_TEST_SQL", "") == "pgbouncer"; }
inline std::string sql_kind() {
  return through_pgbouncer() ? "postgres" : back_end("STOCKCAS_TEST_SQL", "sqlite");
}

/// A key prefix of the test's own, and patience enough for a busy machine.
inline stockcas::CounterOptions cache_options(std::string server = shared_server(cache_kind())) {
  return {.servers = {std::move(server)},
          .key_prefix = unique_name() + ":",
          .timeout = std::chrono::seconds(30),
          .io_timeout = std::chrono::seconds(10)};
}

/// Runs `body(i)` on `count` threads at once.
template <class Body>
void in_threads(int count, Body body) {
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<std::size_t>(count));
  for (int i = 0; i < count; ++i) threads.emplace_back([&body, i] { body(i); });
}

/// Keeps threads waiting until it is opened, or destroyed.
class Latch {
 public:
  ~Latch() { open(); }
  void open() {
    std::call_once(once_, [this] { promise_.set_value(); });
  }
  /// The latch may be destroyed during the wait.
  void wait() const { opened().wait(); }
  /// Stays valid after the latch is gone.
  [[nodiscard]] std::shared_future<void> opened() const { return opened_; }

 private:
  std::once_flag once_;
  std::promise<void> promise_;
  std::shared_future<void> opened_ = promise_.get_future().share();
};

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// The message of the `Exception` that `action` throws.
template <class Exception, class Action>
std::string thrown(Action action) {
  try {
    action();
  } catch (const Exception& error) {
    return error.what();
  }
  FAIL("nothing was thrown");
  return {};
}

}  // namespace support
