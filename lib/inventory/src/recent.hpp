#pragma once

#include <mutex>
#include <string_view>

#include "core/src/clock.hpp"
#include "core/src/text.hpp"

namespace stockcas::detail {

/// A set that forgets each entry after a while, and all of them when it is full. For hints, where
/// forgetting costs only speed. Thread-safe.
class Recent {
 public:
  explicit Recent(Clock::duration lifetime = std::chrono::seconds(1)) : lifetime_(lifetime) {}

  [[nodiscard]] bool contains(std::string_view key) const {
    const std::lock_guard lock(mutex_);
    const auto found = until_.find(key);
    return found != until_.end() && Clock::now() < found->second;
  }

  /// Adds the key, or renews it.
  void add(std::string_view key) {
    const std::lock_guard lock(mutex_);
    entry(key) = Clock::now() + lifetime_;
  }

  /// True at most once in each lifetime.
  bool add_if_absent(std::string_view key) {
    const std::lock_guard lock(mutex_);
    const Deadline now = Clock::now();
    Deadline& until = entry(key);
    if (now < until) return false;
    until = now + lifetime_;
    return true;
  }

  void remove(const std::string& key) {
    const std::lock_guard lock(mutex_);
    until_.erase(key);
  }

 private:
  static constexpr std::size_t capacity = 16'384;

  Deadline& entry(std::string_view key) {
    if (const auto found = until_.find(key); found != until_.end()) return found->second;
    if (until_.size() == capacity) until_.clear();
    return until_[std::string(key)];
  }

  const Clock::duration lifetime_;
  mutable std::mutex mutex_;
  StringMap<Deadline> until_;
};

}  // namespace stockcas::detail
