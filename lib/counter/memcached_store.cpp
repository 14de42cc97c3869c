#include <libmemcached/memcached.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <ctime>
#include <limits>
#include <new>

#include "counter/store.hpp"

static_assert(LIBMEMCACHED_VERSION_HEX >= 0x001001004,
              "libmemcached before 1.1.4 can pair a late reply with the wrong request");

namespace stockcas::detail {
namespace {

bool is_no_room(memcached_return_t code) {
  return code == MEMCACHED_E2BIG || code == MEMCACHED_SERVER_MEMORY_ALLOCATION_FAILURE;
}

// Compared exactly: only these codes prove anything about a write.
Write classify(memcached_return_t code) {
  if (is_no_room(code)) return Write::refused;
  switch (code) {
    case MEMCACHED_SUCCESS: return Write::stored;
    case MEMCACHED_DATA_EXISTS:
    case MEMCACHED_NOTFOUND:
    case MEMCACHED_NOTSTORED: return Write::conflict;
    default: return Write::unknown;
  }
}

class MemcachedStore final : public CasStore {
 public:
  MemcachedStore(const Address& address, std::chrono::milliseconds timeout) {
    if (!handle_) throw std::bad_alloc();
    set(MEMCACHED_BEHAVIOR_SUPPORT_CAS, 1);
    set(MEMCACHED_BEHAVIOR_VERIFY_KEY, 1);
    set(MEMCACHED_BEHAVIOR_TCP_NODELAY, 1);
    set(MEMCACHED_BEHAVIOR_POLL_TIMEOUT, static_cast<std::uint64_t>(timeout.count()));
    set(MEMCACHED_BEHAVIOR_CONNECT_TIMEOUT, static_cast<std::uint64_t>(timeout.count()));
    check(address.kind == Address::Kind::memcached_socket
              ? memcached_server_add_unix_socket(handle(), address.host.c_str())
              : memcached_server_add(handle(), address.host.c_str(), address.port));
    if (address.password) log_in(address.user + " " + *address.password);
  }

  std::vector<Stored> read(Keys keys, bool /*for_swap*/) override {
    for (int tries = 0; tries < 8; ++tries) {
      std::vector<Stored> found = fetch(keys);
      if (confirm_misses(keys, found)) return found;
    }
    throw StoreError("the server holds a key that it will not return");
  }

  Write swap(std::string_view key, std::string_view value, Token token) override {
    return classify(cas(key, value, token));
  }

  Write increment(std::string_view key, std::uint64_t step, std::uint64_t& counter) override {
    // Only this form takes a step of 64 bits.
    const memcached_return_t code = memcached_increment_by_key(
        handle(), key.data(), key.size(), key.data(), key.size(), step, &counter);
    return code == MEMCACHED_CLIENT_ERROR && server_said("non-numeric") ? Write::conflict
                                                                        : classify(code);
  }

  Write append(std::string_view key, std::string_view text) override {
    const memcached_return_t code = send_append(key, text);
    if (classify(code) == Write::unknown) fail(code);
    return classify(code);
  }

  void erase(std::string_view key) override {
    const memcached_return_t code = memcached_delete(handle(), key.data(), key.size(), 0);
    if (code != MEMCACHED_NOTFOUND) check(code);
  }

  void post_swap(std::string_view key, std::string_view value, Token token) override {
    post([&] { return cas(key, value, token); });
  }

  void post_append(std::string_view key, std::string_view text) override {
    post([&] { return send_append(key, text); });
  }

  void post_erase(std::string_view key) override {
    post([&] { return memcached_delete(handle(), key.data(), key.size(), 0); });
  }

 private:
  /// `memcached -Y` takes the value of a `set` as the login. A server that wants none would store
  /// the password, so the item has an expiry date in 1970.
  void log_in(std::string_view login) {
    constexpr std::string_view key = "login";
    constexpr std::time_t long_ago = 31 * 24 * 60 * 60;
    const memcached_return_t code =
        memcached_set(handle(), key.data(), key.size(), login.data(), login.size(), long_ago, 0);
    if (code == MEMCACHED_CLIENT_ERROR) {
      throw StoreError("the login was refused", Reason::misconfigured);
    }
    if (!is_no_room(code)) check(code);
  }

  bool server_said(std::string_view words) {
    return std::string_view(memcached_last_error_message(handle())).find(words) != words.npos;
  }

  /// The driver reports some errors as a miss of all the keys that were still to come. So a miss is
  /// real only if a hit follows it, or if a cas that cannot match finds no such key. False if one
  /// of the keys is there after all.
  bool confirm_misses(Keys keys, std::span<Stored> found) {
    constexpr std::uint64_t no_such_token = std::numeric_limits<std::int64_t>::max();
    // That is a round trip for each key. Beyond this many, which only a bulk read asks for, an
    // audit of an empty cache would take too long.
    constexpr std::size_t most_probes = 256;
    const std::size_t step = keys.size() > most_probes ? keys.size() / 8 : 1;
    for (std::size_t back = 1; back <= keys.size(); ++back) {
      const std::size_t i = keys.size() - back;
      if (found[i].value) break;
      if ((back - 1) % step != 0) continue;
      const auto code = cas(keys[i], "", no_such_token);
      if (code == MEMCACHED_DATA_EXISTS) return false;
      // A server with no room for the probe has shown only that it is answering.
      found[i].miss_unconfirmed = is_no_room(code);
      if (code != MEMCACHED_NOTFOUND && !is_no_room(code)) fail(code);
    }
    return true;
  }

  /// Sends a command without waiting for a reply. Each costs a system call, as libmemcached
  /// buffers only `set`.
  template <class Command>
  void post(Command command) {
    set(MEMCACHED_BEHAVIOR_NOREPLY, 1);
    check(command());
    set(MEMCACHED_BEHAVIOR_NOREPLY, 0);
  }

  memcached_st* handle() { return handle_.get(); }

  void set(memcached_behavior_t behavior, std::uint64_t value) {
    check(memcached_behavior_set(handle(), behavior, value));
  }

  void check(memcached_return_t code) {
    if (code != MEMCACHED_SUCCESS) fail(code);
  }

  [[noreturn]] void fail(memcached_return_t code) {
    if (code == MEMCACHED_CLIENT_ERROR && server_said("unauthenticated")) {
      throw StoreError("it wants a login: use memcached://user:password@host:port",
                       Reason::misconfigured);
    }
    // The driver has an errno for a connection that was closed, and none for one that was refused.
    if (code == MEMCACHED_CONNECTION_FAILURE && !has_answered_ &&
        memcached_last_error_errno(handle()) == ECONNRESET) {
      throw StoreError(hung_up_message);
    }
    switch (code) {
      case MEMCACHED_TIMEOUT: throw StoreError("no answer in time");
      case MEMCACHED_HOST_LOOKUP_FAILURE: throw StoreError("unknown host");
      case MEMCACHED_UNKNOWN_READ_FAILURE:
        throw StoreError("a reply that is not memcached's (Redis needs redis://)");
      case MEMCACHED_ERRNO:
      case MEMCACHED_CONNECTION_FAILURE:
      case MEMCACHED_SERVER_TEMPORARILY_DISABLED: throw StoreError("connection refused or closed");
      default: throw StoreError(memcached_strerror(handle(), code));
    }
  }

  memcached_return_t cas(std::string_view key, std::string_view value, Token token) {
    if (!token)
      return memcached_add(handle(), key.data(), key.size(), value.data(), value.size(), 0, 0);
    return memcached_cas(handle(), key.data(), key.size(), value.data(), value.size(), 0, 0,
                         *token);
  }

  memcached_return_t send_append(std::string_view key, std::string_view text) {
    return memcached_append(handle(), key.data(), key.size(), text.data(), text.size(), 0, 0);
  }

  std::vector<Stored> fetch(Keys keys) {
    std::vector<const char*> names;
    std::vector<std::size_t> lengths;
    for (const std::string& key : keys) {
      names.push_back(key.data());
      lengths.push_back(key.size());
    }
    check(memcached_mget(handle(), names.data(), lengths.data(), keys.size()));

    std::vector<Stored> values(keys.size());
    // On the stack, because libmemcached frees a result on the heap when the stream ends.
    memcached_result_st item{};
    const std::unique_ptr<memcached_result_st, decltype(&memcached_result_free)> owner(
        memcached_result_create(handle(), &item), memcached_result_free);
    memcached_return_t code = MEMCACHED_SUCCESS;
    // Hits come back in the order asked, except through some proxies.
    for (auto next = keys.begin(); memcached_fetch_result(handle(), &item, &code); ++next) {
      const std::string_view key(memcached_result_key_value(&item),
                                 memcached_result_key_length(&item));
      next = std::find(next, keys.end(), key);
      if (next == keys.end()) next = std::find(keys.begin(), keys.end(), key);
      if (next == keys.end()) throw StoreError("a reply for another key");
      const std::uint64_t token = memcached_result_cas(&item);
      if (token == 0) {
        throw StoreError("cas is turned off; run memcached without -C", Reason::misconfigured);
      }
      values[static_cast<std::size_t>(next - keys.begin())] = {
          std::string(memcached_result_value(&item), memcached_result_length(&item)), token};
    }
    if (code != MEMCACHED_END && code != MEMCACHED_NOTFOUND) fail(code);
    check(memcached_last_error(handle()));
    has_answered_ = true;
    return values;
  }

  std::unique_ptr<memcached_st, decltype(&memcached_free)> handle_{memcached_create(nullptr),
                                                                   memcached_free};
  bool has_answered_ = false;
};

}  // namespace

std::shared_ptr<CasStore> open_memcached(const Address& address,
                                         std::chrono::milliseconds timeout) {
  return std::make_shared<MemcachedStore>(address, timeout);
}

}  // namespace stockcas::detail
