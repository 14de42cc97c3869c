#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <stockcas/options.hpp>

namespace support {

/// Keeps what the library logs. It may be destroyed before the object that logs to it.
class LogBook {
 public:
  [[nodiscard]] stockcas::Log sink() const {
    return [pages = pages_](stockcas::LogLevel, std::string_view message) {
      const std::lock_guard lock(pages->mutex);
      pages->messages.emplace_back(message);
    };
  }

  /// How many messages so far contain `words`.
  [[nodiscard]] std::ptrdiff_t count(std::string_view words) const {
    const std::lock_guard lock(pages_->mutex);
    return std::ranges::count_if(pages_->messages, [&](const std::string& message) {
      return message.find(words) != std::string::npos;
    });
  }

 private:
  struct Pages {
    std::mutex mutex;
    std::vector<std::string> messages;
  };
  std::shared_ptr<Pages> pages_ = std::make_shared<Pages>();
};

}  // namespace support
