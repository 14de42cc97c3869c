#pragma once

#include <atomic>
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

  /// Calls begun so far.
  [[nodiscard]] std::uint64_t calls() const { return calls_; }
  /// Answers so far with the reason `unavailable`.
  [[nodiscard]] std::uint64_t outages() const { return outages_; }
  /// All that was written. The writers must have ended.
  std::string finish();

 private:
  void read();

  std::string pipe_;
  int fd_ = -1;
  std::string text_;
  std::atomic<std::uint64_t> calls_{0};
  std::atomic<std::uint64_t> outages_{0};
  std::thread reader_;
};

}  // namespace faults
