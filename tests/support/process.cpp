#include "support/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>
#include <thread>

namespace support {
namespace {

pid_t fork_child() {
  const pid_t pid = fork();
  if (pid < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid == 0) prctl(PR_SET_PDEATHSIG, SIGKILL);
  return pid;
}

}  // namespace

std::string unique_name() {
  std::random_device random;
  return "stockcas_" + std::to_string(random()) + std::to_string(random());
}

bool eventually(const std::function<bool()>& condition, std::chrono::seconds patience) {
  const auto end = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  return content.str();
}

void write_file(const std::filesystem::path& path, const std::string& content) {
  std::ofstream(path) << content;
}

TempDir::TempDir() : path_(std::filesystem::temp_directory_path() / unique_name()) {
  std::filesystem::create_directory(path_);
  // PostgreSQL runs as another user when the tests run as root.
  std::filesystem::permissions(path_, std::filesystem::perms(0711));
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Process::Process(const std::vector<std::string>& command, const Streams& streams) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  pid_ = fork_child();
  if (pid_ != 0) return;
  dup2(open(streams.in.c_str(), O_RDONLY), STDIN_FILENO);
  dup2(open(streams.out.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644), STDOUT_FILENO);
  dup2(open(streams.err.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644), STDERR_FILENO);
  closefrom(STDERR_FILENO + 1);
  execvp(arguments[0], arguments.data());
  _exit(127);
}

Process::Process(const std::function<int()>& body) : pid_(fork_child()) {
  if (pid_ != 0) return;
  try {
    _exit(body());
  } catch (...) {
    _exit(126);
  }
}

Process::~Process() {
  signal(SIGKILL);
  wait();
}

void Process::signal(int number) const {
  if (pid_ != 0) kill(pid_, number);
}

void Process::freeze() const {
  signal(SIGSTOP);
  siginfo_t ignored{};
  if (pid_ != 0) waitid(P_PID, static_cast<id_t>(pid_), &ignored, WSTOPPED | WEXITED | WNOWAIT);
}

bool Process::running() { return !reap(WNOHANG); }

int Process::wait() {
  while (!reap(0)) continue;
  return code_;
}

bool Process::reap(int flags) {
  int status = 0;
  if (pid_ != 0 && waitpid(pid_, &status, flags) == pid_) {
    pid_ = 0;
    code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  return pid_ == 0;
}

Output run(const std::vector<std::string>& command, const std::string& input) {
  const TempDir dir;
  write_file(dir / "in", input);
  const int code = Process(command, {dir / "in", dir / "out", dir / "err"}).wait();
  return {code, read_file(dir / "out"), read_file(dir / "err")};
}

}  // namespace support
