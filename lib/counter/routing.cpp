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

std::string host_and_port(const Address& address) {
  const bool ipv6 = address.host.find(':') != std::string::npos;
  return (ipv6 ? "[" + address.host + "]" : address.host) + ":" + std::to_string(address.port);
}

Address redis_address([[maybe_unused]] std::string_view text) {
#ifdef STOCKCAS_WITH_REDIS
  const Url url = parse_url(text);
  const auto database = url.path.empty() ? 0 : parse_number<unsigned>(url.path);
  Address address{.kind = Address::Kind::redis,
                  .host = lower_case(url.host),
                  .port = url.port.value_or(6379),
                  .user = url.user,
                  .password = url.password,
                  .database = database.value_or(0)};
  require_option(is_host(address.host) && database && url.query.empty(),
                 "a Redis URL is redis://[[user]:password@]host[:port][/database]");
  address.name = "redis://" + host_and_port(address) + "/" + std::to_string(address.database);
  return address;
#else
  throw ConfigError("this stockcas was built without Redis support");
#endif
}

/// It is named as it would be with no login, so that adding one moves no SKU.
Address memcached_address(std::string_view text) {
  const Url url = parse_url(text);
  Address address{.host = lower_case(url.host),
                  .port = url.port.value_or(11211),
                  .user = url.user,
                  .password = url.password};
  require_option(is_host(address.host) && url.path.empty() && url.query.empty() &&
                     url.user.empty() != url.password.has_value(),
                 "a memcached URL is memcached://[user:password@]host[:port]");
  address.name = host_and_port(address);
  return address;
}

Address socket_address(std::string_view path) {
  require_option(path.size() < sizeof(sockaddr_un::sun_path) && !id_problem(path),
                 in_quotes(path) + " cannot be the path of a socket");
  return {.kind = Address::Kind::memcached_socket,
          .host = std::string(path),
          .name = std::string(path)};
}

Address tcp_address(std::string_view text) {
  const std::string problem = "cache server " + in_quotes(text) + " is not ";
  // The port's colon is the first one past any brackets.
  const bool bracketed = text.starts_with('[');
  const std::size_t colon = text.find(':', bracketed ? text.find(']') : 0);
  std::string_view host = text.substr(0, colon);
  if (bracketed && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  Address address{.host = lower_case(host), .port = 11211};
  require_option(is_host(address.host), problem + "HOST:PORT, [IPV6]:PORT or a socket path");
  if (colon != std::string_view::npos) {
    address.port = parse_number<std::uint16_t>(text.substr(colon + 1)).value_or(0);
    require_option(address.port != 0, problem + "HOST:PORT with a port from 1 to 65535");
  }
  address.name = host_and_port(address);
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
  if (text.starts_with("redis://")) return redis_address(text);
  if (text.starts_with("memcached://")) return memcached_address(text);
  if (text == "memory:") return {.kind = Address::Kind::memory, .name = std::string(text)};
  // Neither is repeated in the message: it may hold a password.
  require_option(text.find("://") == std::string_view::npos &&
                     (text.starts_with('/') || text.find('@') == std::string_view::npos),
                 "a cache server is HOST:PORT, a socket path, a memcached:// or redis:// URL, or "
                 "memory: (for TLS, reach the server through stunnel)");
  return text.find('/') != std::string_view::npos ? socket_address(text) : tcp_address(text);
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
