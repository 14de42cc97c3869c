#include "sql/mysql_login.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cassert>
#include <cstdlib>
#include <fstream>
#include <set>
#include <thread>
#include <vector>

#include "core/backoff.hpp"
#include "core/require.hpp"
#include "core/text.hpp"

namespace stockcas::sql {
namespace {

namespace fs = std::filesystem;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string_view stripped(std::string_view text, std::string_view of = " \t\r") {
  text.remove_prefix(std::min(text.find_first_not_of(of), text.size()));
  return text.substr(0, text.find_last_not_of(of) + 1);
}

/// In the order in which MySQL's clients read them.
std::vector<fs::path> usual_option_files() {
  std::vector<fs::path> files{"/etc/my.cnf", "/etc/mysql/my.cnf"};
  const char* server_home = std::getenv("MARIADB_HOME");
  if (server_home == nullptr) server_home = std::getenv("MYSQL_HOME");
  if (server_home != nullptr) files.push_back(fs::path(server_home) / "my.cnf");
  if (const char* home = std::getenv("HOME")) files.push_back(fs::path(home) / ".my.cnf");
  return files;
}

std::set<fs::path> option_files_in(const fs::path& directory) {
  std::set<fs::path> files;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(directory, absent)) {
    if (entry.path().extension() == ".cnf") files.insert(entry.path());
  }
  return files;
}

/// `path` as the value of an option.
std::string as_option_value(std::string_view path) {
  std::string value = "\"";
  for (const char c : path) {
    if (c == '\n' || c == '\\') value += '\\';
    value += c == '\n' ? 'n' : c;
  }
  return value + '"';
}

}  // namespace

MysqlTls::MysqlTls(const std::map<std::string, std::string>& url_options, bool can_verify_ca) {
  for (const fs::path& file : usual_option_files()) read_file(file, 0);
  // In the order of their names, so ssl-mode comes last and decides.
  for (const auto& [name, value] : url_options) {
    if (!is_url_option(name)) continue;
    if (value.empty() || value.size() > 1000) {
      throw Error(Fault::misconfigured, "MySQL: " + name + " in the URL must be 1 to 1000 bytes");
    }
    set(name, as_option_value(value));
  }
  if (specified()) write_option_file(can_verify_ca);
}

MysqlTls::~MysqlTls() {
  if (pipe_ >= 0) close(pipe_);
}

bool MysqlTls::is_url_option(std::string_view name) {
  return is_one_of(name, {"ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"});
}

std::string MysqlTls::option_file() const {
  assert(specified());
  return "/dev/fd/" + std::to_string(pipe_);
}

std::string MysqlTls::fingerprint() const {
  std::string text = std::to_string(static_cast<int>(mode_)) + allowed_plugins_;
  for (const auto& [name, value] : files_) {
    std::error_code absent;
    const auto written = fs::last_write_time(stripped(value, "\"'"), absent);
    text.append(name).append(value).append(std::to_string(written.time_since_epoch().count()));
  }
  return text;
}

void MysqlTls::read_file(const fs::path& path, int depth) {
  if (depth > 10) return;  // a file may include itself
  std::ifstream file(path);
  bool applies = false;
  for (std::string text; std::getline(file, text);) {
    std::string_view line = stripped(text);
    if (line.starts_with('!')) {
      const bool directory = detail::cut(line, ' ') == "!includedir";
      const fs::path target = stripped(line);
      for (const fs::path& included : directory ? option_files_in(target) : std::set{target}) {
        read_file(included, depth + 1);
      }
    } else if (line.starts_with('[')) {
      applies = is_one_of(detail::lower_case(stripped(detail::cut(line, ']'), "[ \t")),
                          {"client", "client-server", "client-mariadb", "stockcas"});
    } else if (applies) {
      read_option(line);
    }
  }
}

void MysqlTls::read_option(std::string_view line) {
  // Within quotes, a # is part of a path.
  if (line.find_first_of("\"'") > line.find('#')) line = detail::cut(line, '#');
  std::string name(stripped(detail::cut(line, '=')));
  std::ranges::replace(name, '_', '-');
  if (name.starts_with("loose-")) name.erase(0, name.find('-') + 1);
  const bool off = name.starts_with("skip-") || name.starts_with("disable-");
  if (off || name.starts_with("enable-")) name.erase(0, name.find('-') + 1);
  if (name.starts_with("tls-")) name.replace(0, 3, "ssl");
  set(name, off ? "0" : stripped(line));
}

void MysqlTls::set(const std::string& name, std::string_view value) {
  const std::string word = detail::lower_case(stripped(value.substr(0, value.find('#')), " \t\"'"));
  const bool on = !is_one_of(word, {"0", "off", "false"});
  if (is_one_of(name, {"ssl", "ssl-enforce"})) {
    mode_ = on ? std::max(mode_, Mode::required) : Mode::disabled;
  } else if (is_one_of(name, {"ssl-verify-server-cert", "ssl-verify-peer"})) {
    if (on) mode_ = Mode::verify_identity;
    if (!on && mode_ == Mode::verify_identity) mode_ = Mode::required;
  } else if (is_one_of(name, {"ssl-ca", "ssl-capath", "ssl-cert", "ssl-key", "ssl-cipher"})) {
    if (word.empty()) return;
    files_[name] = value;
    mode_ = std::max(mode_, Mode::required);
  } else if (is_one_of(name, {"ssl-version", "ssl-crl", "ssl-crlpath"})) {
    if (!word.empty()) mode_ = std::max(mode_, Mode::required);
  } else if (name == "restricted-auth") {
    allowed_plugins_ = word;
  } else if (name == "ssl-mode") {
    constexpr std::array<std::string_view, 5> words{"disabled", "preferred", "required",
                                                    "verify_ca", "verify_identity"};
    const auto index = std::ranges::find(words, word) - words.begin();
    if (index == std::ssize(words)) {
      throw Error(Fault::misconfigured,
                  "MySQL: ssl-mode is " + detail::in_quotes(word) +
                      "; use DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY");
    }
    mode_ = static_cast<Mode>(index + 1);
  }
}

void MysqlTls::write_option_file(bool can_verify_ca) {
  // Given a CA, the connector checks the certificate against it. Without one, only its full check
  // looks at the system's CAs.
  const bool has_ca = files_.contains("ssl-ca") || files_.contains("ssl-capath");
  verify_ = mode_ == Mode::verify_identity ||
            (has_ca ? required() && !can_verify_ca : mode_ == Mode::verify_ca);
  const bool use_tls = mode_ != Mode::disabled;

  std::string text;
  for (const fs::path& file : usual_option_files()) text += "!include " + file.string() + "\n";
  text.append("[client]\nssl-enforce=").append(use_tls ? "1" : "0");
  text.append("\nssl-verify-server-cert=").append(verify_ ? "1\n" : "0\n");
  if (unguarded()) {
    // A server that claims to know no plugins would skip the guard, so it alone is allowed at
    // first.
    text.append("default-auth=").append(guard_plugin);
    text.append("\nrestricted-auth=").append(guard_plugin).append("\n");
  }
  for (const auto& [name, value] : files_) {
    text.append(name).append("=").append(use_tls ? value : "\"\"").append("\n");
  }

  // A pipe needs no writable directory, and leaves nothing behind.
  std::array<int, 2> ends{};
  const bool opened = pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) == 0;
  const bool written = opened && write(ends[1], text.data(), text.size()) == std::ssize(text);
  if (opened) close(ends[1]);
  pipe_ = opened ? ends[0] : -1;
  // The connector would skip a file that it cannot open, and with it our checks.
  if (written && access(option_file().c_str(), R_OK) == 0) return;
  if (opened) close(pipe_);
  throw Error(Fault::unavailable, "MySQL: cannot pass the TLS options on through /dev/fd");
}

HandshakeTurn::HandshakeTurn(const std::string& subject, std::chrono::milliseconds patience)
    : name_("/stockcas-" + std::to_string(geteuid()) + "-" +
            std::to_string(std::hash<std::string>()(subject))),
      file_(shm_open(name_.c_str(), O_RDWR | O_CREAT, 0600)) {
  // With no file of our own, only Health paces the attempts.
  struct stat status {};
  if (fstat(file_, &status) != 0 || status.st_uid != geteuid()) {
    close(std::exchange(file_, -1));
    return;
  }
  // Each turn is a lock on one byte, which ends with its process.
  constexpr off_t turns = 8;
  const detail::Deadline give_up = detail::Clock::now() + patience;
  for (off_t turn = 0; !lock(F_WRLCK, turn % turns, 1); ++turn) {
    if (turn % turns != turns - 1) continue;
    if (detail::Clock::now() > give_up) {
      leave();
      throw Error(Fault::unavailable, "MySQL: the logins ahead of this one got no answer in time");
    }
    std::this_thread::sleep_for(detail::pause(Backoff{}, 1));
  }
  if (!read_trouble()) return;
  // Somebody is finding out whether the trouble is over. If it is, the file is emptied.
  while (trouble_.on_trial && detail::Clock::now() < std::min(trouble_.until, give_up)) {
    std::this_thread::sleep_for(detail::pause(Backoff{}, 0));
    if (!read_trouble()) return;
  }
  const auto left = std::chrono::ceil<std::chrono::seconds>(trouble_.until - detail::Clock::now());
  if (left.count() > 0) {
    leave();
    throw Error(trouble_.fault, std::string(trouble_.message) + " (not tried again for " +
                                    std::to_string(left.count()) + " s, unless /dev/shm" + name_ +
                                    " is removed)");
  }
  trouble_.pause += trouble_.pause / 2;
  trouble_.on_trial = true;
  start_pause(std::max(trouble_.pause, patience));  // for everybody else, while we try
}

HandshakeTurn::~HandshakeTurn() {
  if (!failed_ && ftruncate(file_, 0) == 0) shm_unlink(name_.c_str());
  leave();
}

void HandshakeTurn::failed(const Error& error) {
  failed_ = true;
  trouble_.fault = error.fault;
  const std::string_view message = error.what();
  trouble_.message[message.copy(trouble_.message, sizeof trouble_.message - 1)] = 0;
  trouble_.on_trial = false;
  start_pause(trouble_.pause);
}

bool HandshakeTurn::read_trouble() {
  std::array<char, sizeof trouble_> bytes{};
  const bool found = pread(file_, bytes.data(), bytes.size(), 0) == std::ssize(bytes);
  if (found) trouble_ = std::bit_cast<Trouble>(bytes);
  return found;
}

void HandshakeTurn::start_pause(std::chrono::milliseconds length) {
  trouble_.until = detail::Clock::now() + length;
  [[maybe_unused]] const ssize_t written = pwrite(file_, &trouble_, sizeof trouble_, 0);
}

bool HandshakeTurn::lock(short type, off_t first, off_t count) const {
  const struct flock range { type, SEEK_SET, first, count, 0 };
  return fcntl(file_, F_OFD_SETLK, &range) == 0;
}

void HandshakeTurn::leave() const {
  lock(F_UNLCK, 0, 0);  // a forked child may keep the file open
  close(file_);
}

}  // namespace stockcas::sql
