#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <stockcas/outcome.hpp>

#include "counter/routing.hpp"

namespace stockcas::detail {

/// The connection failed or a command was refused (`unavailable`), or the server is of no use
/// (`misconfigured`).
struct StoreError : std::runtime_error {
  StoreError(Reason reason, const std::string& message) : runtime_error(message), reason(reason) {}
  Reason reason;
};

inline constexpr const char* no_room_message = "it is out of memory, or refuses writes";

/// What a read found under one key.
struct Stored {
  std::optional<std::string> value;  // nothing: a miss
  std::uint64_t token = 0;           // for `swap`
  bool miss_unconfirmed = false;
};

enum class Write {
  stored,
  conflict,  // the key changed since it was read; for `add`, it exists
  unknown,   // no answer: the write may have landed, or may yet
};

/// One connection to one cache server, for one thread. After a StoreError or `unknown` it must be
/// thrown away: a driver that reconnects by itself would reuse a dead server's token.
class CasStore {
 public:
  using Keys = std::span<const std::string_view>;

  virtual ~CasStore() = default;

  /// Reads `keys` for a later `swap`, in one round trip. The first `hints` of them are only hints,
  /// which a failure may turn into misses; the server has confirmed every other miss.
  virtual std::vector<Stored> read(Keys keys, std::size_t hints) = 0;
  /// Reads keys that will not be swapped.
  virtual std::vector<Stored> peek(Keys keys) { return read(keys, 0); }

  /// These two throw StoreError only if it is certain that nothing was stored.
  virtual Write swap(std::string_view key, std::string_view value, std::uint64_t token) = 0;
  virtual Write add(std::string_view key, std::string_view value) = 0;
  virtual void erase(std::string_view key) = 0;

  // A `post` does not wait for an answer. Only a later read can tell what became of it.

  /// REQUIRES: the server is memcached. Redis watches keys for a whole connection, not one by one.
  virtual void post_swap(std::string_view key, std::string_view value, std::uint64_t token) = 0;
  virtual void post_add(std::string_view key, std::string_view value) = 0;
  /// Sets a key that expires in a second or two.
  virtual void post_hint(std::string_view key, std::string_view value) = 0;
};

std::unique_ptr<CasStore> open_memcached(const Address& address, std::chrono::milliseconds timeout);
std::unique_ptr<CasStore> open_redis(const Address& address, std::chrono::milliseconds timeout);

}  // namespace stockcas::detail
