#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include <stockcas/outcome.hpp>

#include "counter/src/routing.hpp"

namespace stockcas::detail {

/// The connection failed (`unavailable`), or the server is of no use (`misconfigured`).
struct StoreError : std::runtime_error {
  StoreError(Reason reason, const std::string& message) : runtime_error(message), reason(reason) {}
  Reason reason;
};

enum class Write {
  stored,
  conflict,  // the key changed since it was read; for `add`, it exists
  no_room,   // the server said that it stored nothing
  unknown,   // no answer: the write may have landed, or may yet
};

/// One connection to one cache server, for one thread. After a StoreError, `no_room` or `unknown`
/// it must be thrown away: a driver that reconnects by itself would reuse a dead server's token.
class CasStore {
 public:
  using Value = std::optional<std::string>;

  virtual ~CasStore() = default;

  /// Nothing means that the server confirmed a miss. Keeps the token for the next `swap`.
  virtual Value read(const std::string& key) = 0;
  virtual Write swap(const std::string& key, const std::string& value) = 0;
  virtual Write add(const std::string& key, const std::string& value) = 0;
  virtual void erase(const std::string& key) = 0;

  virtual std::vector<Value> read_many(std::span<const std::string> keys) = 0;
  /// Does not wait for each answer: read the keys back to learn which were added.
  virtual void add_many(std::span<const std::string> keys, std::span<const std::string> values) = 0;
};

std::unique_ptr<CasStore> open_memcached(const Address& address, std::chrono::milliseconds timeout);
std::unique_ptr<CasStore> open_redis(const Address& address, std::chrono::milliseconds timeout);

}  // namespace stockcas::detail
