// What keeps a MySQL login safe: the TLS settings, and a limit on failed handshakes.

#include "sql/mysql_login.hpp"

#include <errmsg.h>
#include <fcntl.h>
#include <mysql/plugin_auth.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>
#include <tuple>

#include "core/backoff.hpp"
#include "core/require.hpp"
#include "sql/connection.hpp"

namespace stockcas::sql {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

struct File {
  explicit File(int descriptor) : fd(descriptor) {}
  ~File() { close(fd); }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  const int fd;
};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string_view stripped(std::string_view text, std::string_view of = " \t\r") {
  text.remove_prefix(std::min(text.find_first_not_of(of), text.size()));
  return text.substr(0, text.find_last_not_of(of) + 1);
}

const char* or_default(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

/// In the order in which MySQL's clients read them.
std::vector<fs::path> usual_option_files() {
  std::vector<fs::path> files{"/etc/my.cnf", "/etc/mysql/my.cnf"};
  const char* server_home = std::getenv("MARIADB_HOME");
  if (server_home == nullptr) server_home = std::getenv("MYSQL_HOME");
  if (server_home != nullptr) files.push_back(fs::path(server_home) / "my.cnf");
  if (const char* home = std::getenv("HOME")) files.push_back(fs::path(home) / ".my.cnf");
  return files;
}

/// What the user has asked of TLS: in the option files, then in the URL.
///
/// Connector/C reads the option files too, but it ignores `ssl` and `ssl-mode`, takes a bare
/// `ssl-verify-server-cert` as "off", and lets the files override what a program has set. So we
/// read the TLS lines ourselves, and give it a file that includes the usual ones and has the last
/// word.
struct Tls {
  enum Mode { unspecified, disabled, preferred, required, verify_ca, verify_identity };

  explicit Tls(const detail::Url& url) {
    for (const fs::path& file : usual_option_files()) read_file(file, 0);
    // In the order of their names, so ssl-mode comes last and decides.
    for (const auto& [name, value] : url.query) {
      if (name == "socket") continue;
      detail::require_option(
          is_one_of(name, {"ssl-mode", "ssl-ca", "ssl-cert", "ssl-key"}),
          "a MySQL URL takes only socket, ssl-mode, ssl-ca, ssl-cert and ssl-key; "
          "put other options in ~/.my.cnf");
      if (value.empty() || value.size() > 1000) {
        throw Error(Fault::misconfigured, "MySQL: " + name + " in the URL must be 1 to 1000 bytes");
      }
      set(name, '"' + replaced(replaced(value, '\\', "\\\\"), '\n', "\\n") + '"');
    }
  }

  void read_file(const fs::path& path, int depth) {
    if (depth > 10) return;  // a file may include itself
    std::ifstream file(path);
    bool applies = false;
    for (std::string text; std::getline(file, text);) {
      std::string_view line = stripped(text);
      if (line.starts_with("!includedir ")) {
        std::error_code absent;
        const fs::directory_iterator entries(stripped(line.substr(line.find(' '))), absent);
        for (const fs::path& entry : std::set<fs::path>(begin(entries), end(entries))) {
          if (entry.extension() == ".cnf") read_file(entry, depth + 1);
        }
      } else if (line.starts_with("!include ")) {
        read_file(stripped(line.substr(line.find(' '))), depth + 1);
      } else if (line.starts_with('[')) {
        applies = is_one_of(detail::lower_case(stripped(detail::cut(line, ']'), "[ \t")),
                            {"client", "client-server", "client-mariadb", "stockcas"});
      } else if (applies) {
        read_option(line);
      }
    }
  }

  void read_option(std::string_view line) {
    // Within quotes, a # is part of a path.
    if (line.find_first_of("\"'") > line.find('#')) line = detail::cut(line, '#');
    std::string name = replaced(stripped(detail::cut(line, '=')), '_', "-");
    if (name.starts_with("loose-")) name.erase(0, name.find('-') + 1);
    const bool off = name.starts_with("skip-") || name.starts_with("disable-");
    if (off || name.starts_with("enable-")) name.erase(0, name.find('-') + 1);
    if (name.starts_with("tls-")) name.replace(0, 3, "ssl");
    set(name, off ? "0" : stripped(line));
  }

  void set(const std::string& name, std::string_view value) {
    const std::string word =
        detail::lower_case(stripped(value.substr(0, value.find('#')), " \t\"'"));
    const bool on = !is_one_of(word, {"0", "off", "false"});
    if (is_one_of(name, {"ssl", "ssl-enforce"})) {
      mode = on ? std::max(mode, required) : disabled;
    } else if (is_one_of(name, {"ssl-verify-server-cert", "ssl-verify-peer"})) {
      if (on || mode == verify_identity) mode = on ? verify_identity : required;
    } else if (is_one_of(name, {"ssl-ca", "ssl-capath", "ssl-cert", "ssl-key", "ssl-cipher"})) {
      if (word.empty()) return;
      files[name] = value;
      mode = std::max(mode, required);
    } else if (is_one_of(name, {"ssl-version", "ssl-crl", "ssl-crlpath"})) {
      if (!word.empty()) mode = std::max(mode, required);
    } else if (name == "restricted-auth") {
      allowed_plugins = word;
    } else if (name == "ssl-mode") {
      constexpr std::array<std::string_view, 5> words{"disabled", "preferred", "required",
                                                      "verify_ca", "verify_identity"};
      const auto index = std::ranges::find(words, word) - words.begin();
      if (index == std::ssize(words)) {
        throw Error(Fault::misconfigured,
                    "MySQL: ssl-mode is " + detail::in_quotes(word) +
                        "; use DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY");
      }
      mode = static_cast<Mode>(index + 1);
    }
  }

  Mode mode = unspecified;
  std::map<std::string, std::string> files;  // ssl-ca and the like, as an option file spells them
  std::string allowed_plugins;
};

/// The settings of the login that this thread is making.
thread_local const Tls* tls_of_login = nullptr;
constexpr const char* guard_plugin = "stockcas_tls_guard";

bool lacks_tls(const MYSQL* db) { return (db->server_capabilities & CLIENT_SSL) == 0; }

/// A login plugin, because nothing else runs between the server's greeting and our first byte.
/// Without it the connector goes on in plain text, believes that it is on TLS, and so lets
/// caching_sha2_password send the password itself.
int guard_tls(MYSQL_PLUGIN_VIO* wire, MYSQL* db) {
  if (lacks_tls(db) && tls_of_login->mode >= Tls::required) return CR_ERROR;
  // The server answers an empty password by switching to the account's own plugin.
  if (wire->write_packet(wire, nullptr, 0) != 0) return CR_ERROR;
  db->options.use_ssl = lacks_tls(db) ? 0 : 1;
  mysql_options(db, MARIADB_OPT_RESTRICTED_AUTH, or_default(tls_of_login->allowed_plugins));
  return CR_OK;
}

bool start_connector() {
  // Debian's client_plugin.h, which has this type and these numbers, does not compile.
  static struct {
    st_mysql_client_plugin header{};
    decltype(&guard_tls) authenticate = guard_tls;
    void* hash_password = nullptr;
  } plugin;
  plugin.header.type = 2;  // authentication
  plugin.header.interface_version = 0x0101;
  plugin.header.name = guard_plugin;
  MYSQL errors{};
  return mysql_library_init(0, nullptr, nullptr) == 0 &&
         mysql_client_register_plugin(&errors, &plugin.header) != nullptr;
}

/// Whether to ask for the connector's full check of the certificate, host name and all.
bool needs_full_check(const Tls& tls) {
  if (tls.mode == Tls::verify_identity) return true;
  // Without a CA, only the full check looks at the system's.
  if (!tls.files.contains("ssl-ca") && !tls.files.contains("ssl-capath"))
    return tls.mode == Tls::verify_ca;
  // Built with GnuTLS, or in the early releases of 3.4, the connector otherwise accepts any signer.
  const char* library = nullptr;
  mariadb_get_infov(nullptr, MARIADB_TLS_LIBRARY, &library);
  const unsigned long version = mysql_get_client_version();
  const bool checks_ca = library != nullptr && std::string_view(library).starts_with("OpenSSL") &&
                         (version < 30400 || version >= 30410);
  return tls.mode >= Tls::required && !checks_ca;
}

/// Has the connector read the usual option files and then `tls`, from a file in memory.
void pass_on(MYSQL* db, const Tls& tls, const File& memory) {
  const bool on = tls.mode != Tls::disabled;
  const bool full_check = needs_full_check(tls);
  std::string text;
  for (const fs::path& file : usual_option_files()) text += "!include " + file.string() + "\n";
  text.append("[client]\nssl-enforce=").append(on ? "1" : "0");
  text.append("\nssl-verify-server-cert=").append(full_check ? "1\n" : "0\n");
  // Only the full check minds a server that has no TLS. A server that claims to know no plugins
  // would skip our guard, so that alone is allowed at first.
  if (on && !full_check) {
    text.append("default-auth=").append(guard_plugin);
    text.append("\nrestricted-auth=").append(guard_plugin).append("\n");
  }
  for (const auto& [name, value] : tls.files) text += name + "=" + (on ? value : "\"\"") + "\n";

  // The connector would skip a file that it cannot open, and with it our checks.
  const std::string path = "/dev/fd/" + std::to_string(memory.fd);
  if (write(memory.fd, text.data(), text.size()) != std::ssize(text) ||
      access(path.c_str(), R_OK) != 0) {
    throw Error(Fault::unavailable, "MySQL: cannot pass the TLS options on through /dev/fd");
  }
  mysql_options(db, MYSQL_READ_DEFAULT_FILE, path.c_str());
}

/// Counts this machine's handshakes with one server and one set of TLS settings.
///
/// After 100 broken handshakes in a row (`max_connect_errors`), a server bans the client's whole
/// machine until an admin steps in. The count never decays, so pauses within each process would
/// only put the ban off. Instead the processes share a file, in which each handshake counts as
/// broken until one has turned out not to be. The first eight are free, and then each pause is half
/// as long again as the last. That comes to fewer than 60 in a year.
class Handshakes {
 public:
  Handshakes(const std::string& server, const Tls& tls)
      : name_(name_for(server, tls)), file_(shm_open(name_.c_str(), O_RDWR | O_CREAT, 0600)) {
    struct stat status {};
    ours_ = fstat(file_.fd, &status) == 0 && status.st_uid == geteuid();
  }

  /// Waits for the handshakes under way if there are too many. During a pause, throws the last
  /// failure. With no file of our own, only the Session paces the attempts.
  void begin(detail::Deadline give_up) {
    while (ours_ && !try_to_begin()) {
      if (const auto left = record_.next - detail::Clock::now();
          record_.message[0] != 0 && left > 0s) {
        throw Error(record_.fault, std::string(record_.message) + " (not tried again for " +
                                       std::to_string(whole_seconds(left)) + " s, unless /dev/shm" +
                                       name_ + " is removed)");
      }
      if (detail::Clock::now() > give_up) {
        throw Error(Fault::unavailable,
                    "MySQL: the logins ahead of this one got no answer in time");
      }
      std::this_thread::sleep_for(detail::random_between(1ms, 5ms));
    }
  }

  /// Leaves the count standing, and tells the others why.
  void broke(const Error& error) {
    Record news{.fault = error.fault};
    std::string_view(error.what()).copy(news.message, sizeof news.message - 1);
    constexpr std::size_t start = offsetof(Record, fault);
    const char* bytes = reinterpret_cast<const char*>(&news);
    if (ours_) std::ignore = pwrite(file_.fd, bytes + start, sizeof news - start, start);
  }

  /// Those who wait have the file open, so it is emptied for them before it is removed.
  void reset() {
    if (ours_ && ftruncate(file_.fd, 0) == 0) shm_unlink(name_.c_str());
  }

 private:
  struct Record {
    int count = 0;
    detail::Deadline next{};  // the steady clock is the same for all processes
    Fault fault{};
    char message[400]{};
  };

  /// Changes with the settings, and when a file that they name is replaced.
  static std::string name_for(std::string subject, const Tls& tls) {
    subject += std::to_string(tls.mode) + tls.allowed_plugins;
    for (const auto& [name, value] : tls.files) {
      std::error_code absent;
      const auto written = fs::last_write_time(stripped(value, "\"'"), absent);
      subject.append(name).append(value).append(std::to_string(written.time_since_epoch().count()));
    }
    return "/stockcas-" + std::to_string(geteuid()) + "-" +
           std::to_string(std::hash<std::string>()(subject));
  }

  bool try_to_begin() {
    constexpr int free = 8;
    if (flock(file_.fd, LOCK_EX | LOCK_NB) != 0) return false;
    if (pread(file_.fd, &record_, sizeof record_, 0) <= 0) record_ = {};
    const bool due = detail::Clock::now() >= record_.next;
    if (due && ++record_.count >= free) {
      const auto pause = 100ms * std::pow(1.5, record_.count - free);
      record_.next = detail::Clock::now() + std::chrono::ceil<std::chrono::milliseconds>(pause);
    }
    if (due) std::ignore = pwrite(file_.fd, &record_, offsetof(Record, fault), 0);
    flock(file_.fd, LOCK_UN);
    return due;
  }

  const std::string name_;
  const File file_;
  bool ours_;
  Record record_;
};

}  // namespace

MysqlHandle log_in(const detail::Url& url, std::chrono::milliseconds patience,
                   unsigned reply_seconds) {
  const detail::Deadline give_up = detail::Clock::now() + patience;
  [[maybe_unused]] static const bool started = start_connector();
  MysqlHandle handle(mysql_init(nullptr), mysql_close);
  MYSQL* db = handle.get();
  if (db == nullptr) throw std::bad_alloc();
  const unsigned off = 0;
  mysql_options(db, MYSQL_OPT_LOCAL_INFILE, &off);
  mysql_options(db, MYSQL_OPT_READ_TIMEOUT, &reply_seconds);
  mysql_options(db, MYSQL_OPT_WRITE_TIMEOUT, &reply_seconds);
  mysql_options(db, MYSQL_SET_CHARSET_NAME, "utf8mb4");
  mysql_options(db, MYSQL_READ_DEFAULT_GROUP, "stockcas");
  const std::string socket = url.query.contains("socket") ? url.query.at("socket") : "";
  // Otherwise "localhost" would mean the Unix socket, whatever the port.
  const unsigned tcp = MYSQL_PROTOCOL_TCP;
  if (url.port && socket.empty()) mysql_options(db, MYSQL_OPT_PROTOCOL, &tcp);
  const Tls tls(url);
  const File options(memfd_create("stockcas.cnf", MFD_CLOEXEC));
  if (tls.mode != Tls::unspecified) pass_on(db, tls, options);

  const unsigned port = url.port.value_or(0);
  Handshakes handshakes(url.user + "@" + url.host + ":" + std::to_string(port) + socket, tls);
  handshakes.begin(give_up);
  // To the connector, 0 would mean for ever.
  const unsigned left =
      whole_seconds(std::max<detail::Clock::duration>(give_up - detail::Clock::now(), 1s));
  mysql_options(db, MYSQL_OPT_CONNECT_TIMEOUT, &left);
  tls_of_login = &tls;
  const bool logged_in = mysql_real_connect(db, or_default(url.host), or_default(url.user),
                                            url.password ? url.password->c_str() : nullptr,
                                            or_default(url.path), port, or_default(socket),
                                            CLIENT_FOUND_ROWS | CLIENT_MULTI_STATEMENTS) != nullptr;
  tls_of_login = nullptr;

  // Trouble with TLS lasts until somebody mends it. A lost connection may be over at any moment,
  // and a refusal of the server's own, such as that of a wrong password, does not lead to a ban.
  const bool greeted = !logged_in && db->server_capabilities != 0;
  const bool no_tls = greeted && tls.mode >= Tls::required && lacks_tls(db);
  const Error error = no_tls ? Error(Fault::misconfigured,
                                     "MySQL: TLS was asked for, but the server does not offer it")
                             : Error(Fault::unavailable, std::string("MySQL: ") + mysql_error(db));
  if (no_tls || (greeted && mysql_errno(db) == CR_SSL_CONNECTION_ERROR)) {
    handshakes.broke(error);
  } else {
    handshakes.reset();
  }
  if (!logged_in) throw Error(error);
  // An option file may have turned reconnecting on, which would carry on outside our transaction.
  mysql_options(db, MYSQL_OPT_RECONNECT, &off);
  return handle;
}

}  // namespace stockcas::sql
