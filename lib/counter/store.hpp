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
  explicit StoreError(const std::string& message, Reason reason = Reason::unavailable)
      : runtime_error(message), reason(reason) {}
  Reason reason;
};

inline constexpr const char* no_room_message = "it is out of memory, or refuses writes";
inline constexpr const char* hung_up_message =
    "it closed a new connection without an answer. If it wants TLS, reach it through stunnel";

/// What a read gives to a `swap`. Nothing means that the key is absent.
using Token = std::optional<std::uint64_t>;

/// What a read found under one key.
struct Stored {
  std::optional<std::string> value;  // nothing: a miss
  Token token;
  bool miss_unconfirmed = false;
};

enum class Write {
  stored,
  conflict,  // the key changed since it was read, or is absent
  refused,   // the server has no room, or takes no writes
  unknown,   // no answer: the write may have landed, or may yet
};

/// One connection to one cache server, for one thread. After a StoreError or `unknown` it must be
/// thrown away: a driver that reconnects by itself would reuse a dead server's token.
class CasStore {
 public:
  using Keys = std::span<const std::string>;

  virtual ~CasStore() = default;

  /// Reads `keys` in order, in one round trip. The server has confirmed each miss. On Redis, which
  /// watches keys for a whole connection, only the last key of a read `for_swap` can be swapped.
  virtual std::vector<Stored> read(Keys keys, bool for_swap) = 0;

  /// These two throw StoreError only if it is certain that nothing was stored.
  virtual Write swap(std::string_view key, std::string_view value, Token token) = 0;
  /// Sets `counter` to the sum. A value that is not a number is a `conflict`.
  virtual Write increment(std::string_view key, std::uint64_t step, std::uint64_t& counter) = 0;

  /// These two are safe to repeat, so they throw if there is no answer. Redis creates an absent key
  /// to append to, as it does to increment.
  virtual Write append(std::string_view key, std::string_view text) = 0;
  virtual void erase(std::string_view key) = 0;

  // A `post` need not wait for an answer. Only a later read can tell what became of it.

  virtual void post_swap(std::string_view key, std::string_view value, Token token) {
    swap(key, value, token);
  }
  /// Creates a counter, unless this user could not `increment` it and `append` to it.
  virtual void post_counter(std::string_view key, std::uint64_t start) {
    post_swap(key, std::to_string(start), std::nullopt);
  }
  virtual void post_append(std::string_view key, std::string_view text) { append(key, text); }
  virtual void post_erase(std::string_view key) { erase(key); }
};

std::shared_ptr<CasStore> open_memcached(const Address& address, std::chrono::milliseconds timeout);
std::shared_ptr<CasStore> open_redis(const Address& address, std::chrono::milliseconds timeout);
/// This one is thread-safe, and every worker shares it.
std::shared_ptr<CasStore> open_memory();

}  // namespace stockcas::detail
