#include "faults/recorder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <system_error>

namespace faults {

Recorder::Recorder(std::string pipe) : pipe_(std::move(pipe)) {
  // Open for writing too, so that the pipe does not end when a process does.
  if (mkfifo(pipe_.c_str(), 0600) == 0) fd_ = open(pipe_.c_str(), O_RDWR | O_CLOEXEC);
  if (fd_ < 0) throw std::system_error(errno, std::generic_category(), pipe_);
  reader_ = std::thread([this] { read(); });
}

Recorder::~Recorder() {
  if (reader_.joinable()) finish();
  close(fd_);
}

void Recorder::record(const std::string& line) const {
  while (write(fd_, line.data(), line.size()) < 0 && errno == EINTR) continue;
}

std::string Recorder::text() const {
  const std::lock_guard lock(mutex_);
  return text_.substr(0, text_.rfind('\n') + 1);
}

std::string Recorder::finish() {
  record("\n");
  reader_.join();
  text_.pop_back();
  return std::move(text_);
}

/// Until an empty line.
void Recorder::read() {
  std::array<char, 65536> buffer{};
  for (std::size_t next = 0;;) {
    const ssize_t size = ::read(fd_, buffer.data(), buffer.size());
    if (size > 0) {
      const std::lock_guard lock(mutex_);
      text_.append(buffer.data(), static_cast<std::size_t>(size));
    }
    for (std::size_t end = 0; (end = text_.find('\n', next)) != text_.npos; next = end + 1) {
      const std::string_view line(&text_[next], end - next);
      if (line.empty()) return;
      if (!line.starts_with("answer\t")) continue;
      if (line.find("\tapplied\t") != line.npos) ++applied_;
      if (line.find("\tin_doubt\t") != line.npos) ++doubts_;
      if (line.find("\tunavailable\t") != line.npos) ++outages_;
    }
    // Let lines pile up: waking for each would take time from the sale.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

}  // namespace faults
