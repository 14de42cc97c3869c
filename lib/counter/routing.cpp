#include "counter/routing.hpp"

#include <arpa/inet.h>
#include <sys/un.h>

#include <algorithm>
#include <array>

#include <stockcas/errors.hpp>

#include "core/require.hpp"
#include "core/text.hpp"
#include "core/url.hpp"

namespace stockcas::detail {
namespace {

std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

bool is_host(const std::string& host) {
  if (!is_graphic_ascii(host) || host.empty() || host.size() > 253) return false;
  in6_addr ignored{};
  return inet_pton(AF_INET6, host.c_str(), &ignored) == 1 ||
         host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == std::string::npos;
}

/// It is named as it would be with no login, so that adding one moves no SKU.
Address url_address(std::string_view text) {
  const bool redis = text.starts_with("redis://");
  const Url url = parse_url(text);
  const auto database = url.path.empty() ? 0 : parse_number<unsigned>(url.path);
  Address address{.kind = redis ? Address::Kind::redis : Address::Kind::memcached,
                  .host = lower_case(url.host),
                  .port = url.port.value_or(redis ? 6379 : 11211),
                  .user = url.user,
                  .password = url.password,
                  .database = database.value_or(0)};
  const bool ipv6 = address.host.find(':') != std::string::npos;
  address.name =
      (ipv6 ? "[" + address.host + "]" : address.host) + ":" + std::to_string(address.port);
  const bool valid = is_host(address.host) && url.query.empty();
  if (redis) {
    require_option(valid && database,
                   "a Redis URL is redis://[[user]:password@]host[:port][/database]");
    address.name = "redis://" + address.name + "/" + std::to_string(address.database);
  } else {
    require_option(valid && url.path.empty() && url.user.empty() != url.password.has_value(),
                   "a memcached URL is memcached://[user:password@]host[:port]");
  }
  return address;
}

void append_base64url(std::string& text, std::string_view bytes) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  unsigned buffer = 0;
  int bits = 0;
  for (const char byte : bytes) {
    buffer = (buffer << 8) | static_cast<unsigned char>(byte);
    for (bits += 8; bits >= 6; bits -= 6) text += digits[(buffer >> (bits - 6)) % 64];
  }
  if (bits > 0) text += digits[(buffer << (6 - bits)) % 64];
}

}  // namespace

Address parse_address(std::string_view text) {
#ifndef STOCKCAS_WITH_REDIS
  require_option(!text.starts_with("redis://"), "this stockcas was built without Redis support");
#endif
  if (text.starts_with("redis://") || text.starts_with("memcached://")) return url_address(text);
  if (text == "memory:") return {.kind = Address::Kind::memory, .name = std::string(text)};
  // Neither is repeated in the message: it may hold a password.
  require_option(text.find("://") == std::string_view::npos &&
                     (text.starts_with('/') || text.find('@') == std::string_view::npos),
                 "a cache server is HOST:PORT, a socket path, a memcached:// or redis:// URL, or "
                 "memory: (for TLS, reach the server through stunnel)");
  if (text.find('/') != std::string_view::npos) {
    require_option(text.size() < sizeof(sockaddr_un::sun_path) && !id_problem(text),
                   in_quotes(text) + " cannot be the path of a socket");
    return {.kind = Address::Kind::memcached_socket,
            .host = std::string(text),
            .name = std::string(text)};
  }
  const std::string problem =
      "cache server " + in_quotes(text) +
      " is not HOST:PORT or [IPV6]:PORT with a port from 1 to 65535, or a socket path";
  require_option(!text.ends_with(':') && text.find_first_of("?%") == text.npos, problem);
  try {
    return url_address("memcached://" + std::string(text));
  } catch (const ConfigError&) {
    throw ConfigError(problem);
  }
}

std::string key_for(std::string_view prefix, std::string_view sku) {
  std::string key(prefix);
  if (is_graphic_ascii(sku) && !sku.starts_with('~')) {
    key += sku;
  } else {
    key += '~';
    append_base64url(key, sku);
  }
  return key;
}

std::string roll_key_for(std::string_view prefix, std::uint64_t id) {
  std::array<char, 16> digits{};
  std::string key = std::string(prefix) + "~#";  // '#' is not in base64url
  return key.append(digits.data(), std::to_chars(digits.begin(), digits.end(), id, 16).ptr);
}

std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return mix(hash);
}

std::size_t route(std::span<const std::uint64_t> servers, std::string_view sku) {
  if (servers.size() == 1) return 0;
  const std::uint64_t hash = stable_hash(sku);
  const auto score = [hash](std::uint64_t server) { return mix(server ^ hash); };
  return static_cast<std::size_t>(std::ranges::max_element(servers, {}, score) - servers.begin());
}

}  // namespace stockcas::detail
