#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <functional>
#include <list>
#include <string>
#include <system_error>

namespace stockbench {

/// Returns a system call's result, or throws if it failed.
inline int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

/// A forked process that runs `body`. It is killed with this object, or with its parent.
class Child {
 public:
  /// REQUIRES: the process has no other thread.
  explicit Child(const std::function<void()>& body) : pid_(checked(fork(), "fork")) {
    if (pid_ == 0) run(body);
  }
  ~Child() {
    if (!running()) return;
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  bool running() {
    if (pid_ != 0 && waitpid(pid_, &status_, WNOHANG) != 0) pid_ = 0;
    return pid_ != 0;
  }
  bool failed() { return !running() && status_ != 0; }

 private:
  // An exception must end the child, and not unwind into the parent's code.
  [[noreturn]] static void run(const std::function<void()>& body) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGINT, SIG_IGN);  // The parent hears it too, and cleans up.
    body();
    _exit(0);
  }

  pid_t pid_;
  int status_ = 0;
};

/// Adds a process on a free loopback port that passes TCP connections on to `server`, and adds
/// `round_trip` to every exchange. It knows no protocol. Connecting is not delayed. Returns the
/// server's address, with the relay's host and port in it.
std::string start_relay(const std::string& server, std::chrono::nanoseconds round_trip,
                        std::list<Child>& relays);

}  // namespace stockbench
