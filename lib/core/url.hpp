#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace stockcas::detail {

/// scheme://user:password@host:port/path?name=value, with every part percent-decoded.
struct Url {
  std::string user;
  std::optional<std::string> password;
  std::string host;
  std::optional<std::uint16_t> port;
  std::string path;  // without its leading slash
  std::map<std::string, std::string> query;
};

/// Throws ConfigError, which does not repeat `text`: it may hold a password.
Url parse_url(std::string_view text);

}  // namespace stockcas::detail
