#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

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

  static bool is_url_option(std::string_view name);

  [[nodiscard]] bool specified() const { return mode_ != Mode::unspecified; }
  [[nodiscard]] bool required() const { return mode_ >= Mode::required; }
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
  int pipe_ = -1;
};

}  // namespace stockcas::sql
