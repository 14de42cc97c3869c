#include "faults/recorder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <system_error>

#include "faults/history.hpp"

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

std::string Recorder::unanswered(const std::string& process) const {
  const std::lock_guard lock(mutex_);
  std::string lines;
  for (const auto& [key, line] : open_calls_) {
    if (key.starts_with(process + '\t')) lines += line + '\n';
  }
  return lines;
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
    std::unique_lock lock(mutex_);
    if (size > 0) text_.append(buffer.data(), static_cast<std::size_t>(size));
    for (std::size_t end = 0; (end = text_.find('\n', next)) != text_.npos; next = end + 1) {
      if (end == next) return;
      follow({&text_[next], end - next});
    }
    lock.unlock();
    // Let lines pile up: waking for each would take time from the sale.
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

/// A call and its answer both start with their kind, their process and their number.
void Recorder::follow(std::string_view line) {
  const bool is_call = line.starts_with("call\t");
  if (!is_call && !line.starts_with("answer\t")) return;
  const std::size_t start = line.find('\t') + 1;
  const std::size_t end = line.find('\t', line.find('\t', start) + 1);
  const std::string key(line.substr(start, end - start));
  if (is_call) {
    open_calls_[key] = line;
    return;
  }
  const auto entry = open_calls_.extract(key);
  const History pair = parse_history(entry.mapped() + '\n' + std::string(line));
  for (const auto& [target, calls] : pair.all_calls()) {
    for (const Call& call : *calls) operations_ += call.is_operation();
  }
  for (const Call& call : pair.calls) {
    if (call.own_sql) continue;
    applied_ += call.applied();
    doubts_ += call.effect == "in_doubt";
    outages_ += call.reason == "unavailable";
  }
}

}  // namespace faults
