#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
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

  /// Answers so far, to all that the report counts as operations.
  [[nodiscard]] std::uint64_t operations() const { return operations_; }
  /// The inventory's answers so far that were applied.
  [[nodiscard]] std::uint64_t applied() const { return applied_; }
  /// Those that were in doubt.
  [[nodiscard]] std::uint64_t doubts() const { return doubts_; }
  /// Those with the reason `unavailable`.
  [[nodiscard]] std::uint64_t outages() const { return outages_; }
  /// The lines of the calls that `process` has made, and that have no answer so far.
  [[nodiscard]] std::string unanswered(const std::string& process) const;
  /// The whole lines so far.
  [[nodiscard]] std::string text() const;
  /// All that was written. The writers must have ended.
  std::string finish();

 private:
  void read();
  void follow(std::string_view line);

  std::string pipe_;
  int fd_ = -1;
  mutable std::mutex mutex_;
  std::string text_;                               // changed only by the reader, under the mutex
  std::map<std::string, std::string> open_calls_;  // likewise; lines by "process\tnumber"
  std::atomic<std::uint64_t> operations_{0};
  std::atomic<std::uint64_t> applied_{0};
  std::atomic<std::uint64_t> doubts_{0};
  std::atomic<std::uint64_t> outages_{0};
  std::thread reader_;
};

}  // namespace faults
