#include "sql/driver.hpp"

#include <poll.h>

#include <algorithm>
#include <cerrno>

#include "core/clock.hpp"

namespace stockcas::sql {

bool wait_for_socket(int socket, short events, std::chrono::milliseconds timeout) {
  const detail::Deadline deadline = detail::Clock::now() + timeout;
  pollfd watch{socket, events, 0};
  int ready = 0;
  while ((ready = poll(&watch, 1, static_cast<int>(timeout.count()))) < 0 && errno == EINTR) {
    timeout = std::chrono::ceil<std::chrono::milliseconds>(
        std::max(deadline - detail::Clock::now(), detail::Clock::duration::zero()));
  }
  return ready > 0;
}

std::string fill_placeholders(std::string_view text,
                              const std::function<void(std::string&, std::size_t)>& append) {
  std::string result;
  result.reserve(text.size());
  char quote = 0;
  std::size_t index = 0;
  for (const char c : text) {
    if (c == quote) {
      quote = 0;
    } else if (quote == 0 && (c == '"' || c == '\'' || c == '`')) {
      quote = c;
    }
    if (c == '?' && quote == 0) {
      append(result, index++);
    } else {
      result += c;
    }
  }
  return result;
}

}  // namespace stockcas::sql
