#pragma once

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

namespace faults {

/// Collects the history from a named pipe that every process writes to. A pipe keeps the lines of a
/// process that is killed, and still takes them when the disk is full.
class Recorder {
 public:
  explicit Recorder(std::string pipe);
  ~Recorder();

  [[nodiscard]] const std::string& pipe() const { return pipe_; }
  void record(const std::string& line) const;

  /// Answers so far that were applied.
  [[nodiscard]] std::uint64_t applied() const { return applied_; }
  /// Answers so far that were in doubt.
  [[nodiscard]] std::uint64_t doubts() const { return doubts_; }
  /// Answers so far with the reason `unavailable`.
  [[nodiscard]] std::uint64_t outages() const { return outages_; }
  /// The whole lines so far.
  [[nodiscard]] std::string text() const;
  /// All that was written. The writers must have ended.
  std::string finish();

 private:
  void read();

  std::string pipe_;
  int fd_ = -1;
  mutable std::mutex mutex_;
  std::string text_;  // changed only by the reader, under the mutex
  std::atomic<std::uint64_t> applied_{0};
  std::atomic<std::uint64_t> doubts_{0};
  std::atomic<std::uint64_t> outages_{0};
  std::thread reader_;
};

}  // namespace faults
