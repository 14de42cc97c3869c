#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace support {

/// A name that no other test, in any run, will use.
std::string unique_name();

/// Polls until `condition` holds. False if it never did.
bool eventually(const std::function<bool()>& condition,
                std::chrono::seconds patience = std::chrono::seconds(30));

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& content);

class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// A child process. It dies with this object, or with the thread that started it.
class Process {
 public:
  struct Streams {
    std::string in = "/dev/null";
    std::string out = "/dev/null";  // appended to, like `err`
    std::string err = "/dev/null";
  };

  Process(const std::vector<std::string>& command, const Streams& streams);
  /// Forks, and exits with what `body` returns.
  explicit Process(const std::function<int()>& body);
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  void signal(int number) const;
  /// Returns once all of its threads have stopped.
  void freeze() const;
  [[nodiscard]] bool running();
  /// The exit code, or 128 plus the signal.
  int wait();

 private:
  bool reap(int flags);

  pid_t pid_ = 0;  // 0 once it has been waited for
  int code_ = 0;
};

struct Output {
  int code = 0;
  std::string out;
  std::string err;
};

/// Runs a command to its end.
Output run(const std::vector<std::string>& command, const std::string& input = {});

}  // namespace support
