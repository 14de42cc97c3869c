#pragma once

// What keeps a MySQL login safe: the TLS settings, and a limit on failed handshakes.

#include <chrono>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "core/clock.hpp"
#include "sql/statement.hpp"

namespace stockcas::sql {

/// What the user has asked of TLS for one MySQL connection: in the option files, then in the URL.
///
/// Connector/C reads the option files too, but it ignores `ssl` and `ssl-mode`, takes a bare
/// `ssl-verify-server-cert` as "off", and lets the files override what a program has set. So we
/// read the TLS lines ourselves, and give it a file that includes the usual ones and has the last
/// word.
class MysqlTls {
 public:
  /// Throws an Error for a value that it does not know. `can_verify_ca` says that the connector can
  /// check a certificate without checking its host name; if not, VERIFY_CA checks both.
  MysqlTls(const std::map<std::string, std::string>& url_options, bool can_verify_ca);
  ~MysqlTls();
  MysqlTls(const MysqlTls&) = delete;
  MysqlTls& operator=(const MysqlTls&) = delete;

  /// The login plugin that the option file puts first while `unguarded()`.
  static constexpr const char* guard_plugin = "stockcas_tls_guard";

  static bool is_url_option(std::string_view name);

  [[nodiscard]] bool specified() const { return mode_ != Mode::unspecified; }
  [[nodiscard]] bool required() const { return mode_ >= Mode::required; }
  /// TLS is on without the connector's full check, so nothing in it minds a server that has none.
  [[nodiscard]] bool unguarded() const { return mode_ >= Mode::preferred && !verify_; }
  /// The option files' `restricted-auth`, or empty.
  [[nodiscard]] const std::string& allowed_plugins() const { return allowed_plugins_; }
  /// Changes with the settings, and when a file that they name is replaced.
  [[nodiscard]] std::string fingerprint() const;
  /// A path that the connector can read once, while this object lives. REQUIRES: `specified()`.
  [[nodiscard]] std::string option_file() const;

 private:
  enum class Mode { unspecified, disabled, preferred, required, verify_ca, verify_identity };

  void read_file(const std::filesystem::path& path, int depth);
  void read_option(std::string_view line);
  void set(const std::string& name, std::string_view value);
  void write_option_file(bool can_verify_ca);

  Mode mode_ = Mode::unspecified;
  std::map<std::string, std::string> files_;  // ssl-ca and the like, as an option file spells them
  std::string allowed_plugins_;
  bool verify_ = false;
  int pipe_ = -1;
};

/// The right to try one handshake.
///
/// After 100 broken handshakes in a row (`max_connect_errors`), a server bans the client's whole
/// machine until an admin steps in. The count never decays, so pauses within each process would
/// only put the ban off. Instead the processes take turns through a shared memory file. Eight
/// handshakes may run at once, and after one has failed over TLS, each pause is half as long again
/// as the last. That comes to fewer than 60 in a year.
class HandshakeTurn {
 public:
  /// `subject` names the server and the settings. During a pause, throws the last failure.
  HandshakeTurn(const std::string& subject, std::chrono::milliseconds patience);
  /// Unless `failed` was called, this ends the pauses.
  ~HandshakeTurn();
  HandshakeTurn(const HandshakeTurn&) = delete;
  HandshakeTurn& operator=(const HandshakeTurn&) = delete;

  void failed(const Error& error);

 private:
  bool lock(short type, off_t first, off_t count) const;
  bool read_trouble();
  void start_pause(std::chrono::milliseconds length);
  void leave() const;

  std::string name_;
  int file_;
  bool failed_ = false;
  struct Trouble {
    std::chrono::milliseconds pause{100};
    detail::Deadline until;  // the steady clock is the same for all processes
    bool on_trial = false;
    Fault fault{};
    char message[400]{};
  } trouble_;
};

}  // namespace stockcas::sql
