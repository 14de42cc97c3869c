#include "stockctl/output.hpp"

#include <unistd.h>
#include <utf8proc.h>

#include <algorithm>
#include <atomic>
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "stockctl/values.hpp"

namespace stockctl {
namespace {

using namespace std::chrono_literals;

std::atomic<bool> progress_shown{false};  // the library's threads warn too

bool is_terminal(int stream) {
  const char* term = std::getenv("TERM");
  return isatty(stream) != 0 && (term == nullptr || std::string_view(term) != "dumb");
}

void clear_progress() {
  if (progress_shown.exchange(false)) std::fputs("\r\033[K", stderr);
}

std::string coloured(const std::string& text, Tone tone) {
  static const bool wanted = [] {
    const char* off = std::getenv("NO_COLOR");
    return is_terminal(STDOUT_FILENO) && (off == nullptr || *off == '\0');
  }();
  if (!wanted || tone == Tone::plain) return text;
  return fmt::format("\033[{}m{}\033[0m",
                     tone == Tone::good      ? 32
                     : tone == Tone::notable ? 33
                                             : 31,
                     text);
}

/// The width of `text` in terminal columns.
/// REQUIRES: `text` is valid UTF-8, as printable() makes it.
std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto bytes = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                        static_cast<utf8proc_ssize_t>(text.size()), &code);
    assert(bytes > 0);
    width += static_cast<std::size_t>(utf8proc_charwidth(code));
    text.remove_prefix(static_cast<std::size_t>(bytes));
  }
  return width;
}

void print_raw(std::string_view text) {
  clear_progress();
  std::fwrite(text.data(), 1, text.size(), stdout);
}

}  // namespace

Value::Value(std::chrono::system_clock::time_point time) : held(format_time(time)) {}

void print_text(std::string_view text) {
  static const bool terminal = isatty(STDOUT_FILENO) != 0;
  if (!terminal) return print_raw(text);
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    print_line(line);
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
}

void print_line(std::string_view text) { print_raw(stockcas::printable(text) + '\n'); }

void print_either(const Arguments& arguments, std::string_view type, const Fields& fields,
                  std::string_view line) {
  arguments.has("json") ? print_json(type, fields) : print_line(line);
}

void warn(std::string_view text) {
  clear_progress();
  std::fflush(stdout);
  const std::string line = "stockctl: " + stockcas::printable(without_password(std::string(text)));
  std::fputs((line + '\n').c_str(), stderr);
}

bool flush_output() { return std::fflush(stdout) == 0 && std::ferror(stdout) == 0; }

void start_screen(std::string_view title) {
  if (is_terminal(STDOUT_FILENO)) print_raw("\033[H\033[2J");
  print_line(title);
}

std::string count_of(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Exit exit_for(const stockcas::Outcome& outcome) {
  using enum stockcas::Reason;
  if (outcome.effect() == stockcas::Effect::in_doubt) return Exit::in_doubt;
  switch (outcome.reason()) {
    case none: return Exit::done;
    case misconfigured: return Exit::bad_input;
    case contended:
    case overloaded:
    case timed_out:
    case unavailable:
    case shutting_down: return Exit::unavailable;
    default: return Exit::refused;
  }
}

Table::Table(std::vector<std::string_view> headers, std::string_view remark)
    : headers_(std::move(headers)), remark_(remark), columns_(headers_.size() + 1) {}

void Table::add(const std::vector<Value>& values, Tone tone) {
  Row row{{}, tone};
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto* number = std::get_if<std::int64_t>(&values[i].held);
    const auto* text = std::get_if<std::string>(&values[i].held);
    columns_[i].numeric |= number != nullptr;
    row.cells.push_back(number ? std::to_string(*number) : text ? stockcas::printable(*text) : "-");
  }
  rows_.push_back(std::move(row));
  if (rows_.size() >= 10'000) flush();
}

void Table::flush() {
  if (!rows_.empty() && !headers_.empty()) {
    const auto has_remark = [](const Row& row) { return !row.cells.back().empty(); };
    if (!remark_.empty() && std::ranges::any_of(rows_, has_remark)) headers_.push_back(remark_);
    rows_.insert(rows_.begin(), {{headers_.begin(), headers_.end()}, Tone::plain});
    headers_.clear();
  }
  for (const Row& row : rows_) {
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      columns_[i].width = std::max(columns_[i].width, width_of(row.cells[i]));
    }
  }
  for (const Row& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < row.cells.size(); ++i) {
      const std::size_t padding = columns_[i].width - width_of(row.cells[i]);
      line.append(columns_[i].numeric ? padding : 0, ' ').append(row.cells[i]);
      line.append(columns_[i].numeric ? 2 : padding + 2, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
    print_raw(coloured(line, row.tone) + '\n');
  }
  rows_.clear();
}

Progress::Progress(std::string label)
    : label_(std::move(label)), next_(std::chrono::steady_clock::now() + 500ms) {}

Progress::~Progress() { clear_progress(); }

void Progress::step() {
  if (++count_ % 1000 != 0 || std::chrono::steady_clock::now() < next_) return;
  next_ = std::chrono::steady_clock::now() + 100ms;
  show();
}

void Progress::show() const {
  if (!is_terminal(STDERR_FILENO)) return;
  const std::string count = count_ == 0 ? "..." : ": " + count_of(count_, "SKU");
  std::fputs(("\r\033[K" + label_ + count).c_str(), stderr);
  progress_shown = true;
}

Exit repeat_every(std::chrono::milliseconds pause, const std::function<Exit()>& step) {
  while (true) {
    Exit exit = Exit::unavailable;
    try {
      exit = step();
    } catch (const stockcas::UnavailableError& error) {
      warn(error.what());
    }
    if (!flush_output() || exit == Exit::bad_input || exit == Exit::refused) return exit;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace stockctl
