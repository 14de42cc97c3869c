#pragma once

// Which key, on which server, holds a SKU. Clients of every release must agree on both.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace stockcas::detail {

struct Address {
  enum class Kind { memcached, memcached_socket, redis, memory };

  Kind kind = Kind::memcached;
  std::string host{};  // or the socket's path
  std::uint16_t port = 0;
  std::string name{};  // canonical, for routing and messages; has no password

  std::string user{};
  std::optional<std::string> password{};
  unsigned database = 0;  // Redis only
};

/// Throws ConfigError.
Address parse_address(std::string_view text);

/// The prefix, then the SKU itself if it is graphic ASCII and does not start with '~'; otherwise
/// '~' and the SKU in unpadded base64url.
std::string key_for(std::string_view prefix, std::string_view sku);

/// The prefix, "~#" and the roll's id in hex. No SKU has this as its key.
std::string roll_key_for(std::string_view prefix, std::uint64_t id);

/// FNV-1a, finished by SplitMix64.
std::uint64_t stable_hash(std::string_view text);

/// Rendezvous hashing: the index of the server, given by the hash of its name, that scores highest
/// for the SKU. The list's order is irrelevant, and adding a server moves SKUs only to it.
std::size_t route(std::span<const std::uint64_t> servers, std::string_view sku);

}  // namespace stockcas::detail
