// Selling straight through libmemcached: a connection per thread, and a bare number per SKU.

#include <libmemcached/memcached.h>

#include <cstdlib>
#include <stdexcept>

#include "counter/src/routing.hpp"
#include "schemes.hpp"

namespace stockbench {
namespace {

using stockcas::Quantity;
using stockcas::detail::Address;

class Memcached {
 public:
  struct Item {
    Quantity quantity = 0;
    std::uint64_t token = 0;
  };

  explicit Memcached(const std::string& server) {
    const Address address = stockcas::detail::parse_address(server);
    memcached_behavior_set(handle(), MEMCACHED_BEHAVIOR_TCP_NODELAY, 1);
    memcached_behavior_set(handle(), MEMCACHED_BEHAVIOR_SUPPORT_CAS, 1);
    check(address.kind == Address::Kind::memcached_socket
              ? memcached_server_add_unix_socket(handle(), address.host.c_str())
              : memcached_server_add(handle(), address.host.c_str(), address.port));
    memcached_result_create(handle(), &result_);
  }
  ~Memcached() { memcached_result_free(&result_); }

  Item gets(const std::string& key) {
    const char* const text = key.data();
    const std::size_t size = key.size();
    check(memcached_mget(handle(), &text, &size, 1));
    std::optional<Item> item;
    memcached_return_t code{};
    while (memcached_fetch_result(handle(), &result_, &code) != nullptr) {
      item = {std::atoll(memcached_result_value(&result_)), memcached_result_cas(&result_)};
    }
    if (!item) fail(code);
    if (item->token == 0) throw std::runtime_error("memcached: the server has cas turned off");
    return *item;
  }

  /// False if another writer came first.
  bool cas(const std::string& key, Item item) {
    const std::string value = std::to_string(item.quantity);
    const memcached_return_t code = memcached_cas(handle(), key.data(), key.size(), value.data(),
                                                  value.size(), 0, 0, item.token);
    if (code == MEMCACHED_DATA_EXISTS) return false;
    check(code);
    return true;
  }

  /// The new value, which stops at zero.
  std::uint64_t decr(const std::string& key) {
    std::uint64_t value = 0;
    check(memcached_decrement(handle(), key.data(), key.size(), 1, &value));
    return value;
  }

  void set(const std::string& key, Quantity quantity) {
    const std::string value = std::to_string(quantity);
    check(memcached_set(handle(), key.data(), key.size(), value.data(), value.size(), 0, 0));
  }

  void erase(const std::string& key) {
    const memcached_return_t code = memcached_delete(handle(), key.data(), key.size(), 0);
    if (code != MEMCACHED_NOTFOUND) check(code);
  }

 private:
  memcached_st* handle() { return handle_.get(); }

  [[noreturn]] void fail(memcached_return_t code) {
    throw std::runtime_error(std::string("memcached: ") + memcached_strerror(handle(), code));
  }
  void check(memcached_return_t code) {
    if (code != MEMCACHED_SUCCESS) fail(code);
  }

  std::unique_ptr<memcached_st, decltype(&memcached_free)> handle_{memcached_create(nullptr),
                                                                   memcached_free};
  memcached_result_st result_{};
};

class MemcachedStore final : public Store {
 public:
  explicit MemcachedStore(const Site& site) : site_(site) {}

  void fill() override {
    Memcached server(site_.cache);
    for (std::size_t i = 0; i < site_.stock.size(); ++i) {
      server.set(site_.key(i), site_.stock[i].quantity);
    }
  }

  std::vector<Quantity> left() override {
    Memcached server(site_.cache);
    std::vector<Quantity> left;
    for (std::size_t i = 0; i < site_.stock.size(); ++i) {
      left.push_back(server.gets(site_.key(i)).quantity);
    }
    return left;
  }

  void clear() override {
    Memcached server(site_.cache);
    for (std::size_t i = 0; i < site_.stock.size(); ++i) server.erase(site_.key(i));
  }

 private:
  const Site& site_;
};

class CasLoop final : public BlockingSeller {
 public:
  explicit CasLoop(const Site& site) : site_(site), server_(site.cache) {}

 private:
  Answer sell(std::size_t sku) override {
    const std::string key = site_.key(sku);
    for (;; ++conflicts, pause_after_conflict()) {
      const auto [quantity, token] = server_.gets(key);
      if (quantity < 1) return Answer::insufficient;
      if (server_.cas(key, {quantity - 1, token})) return Answer::sold;
    }
  }

  const Site& site_;
  Memcached server_;
};

class Decr final : public BlockingSeller {
 public:
  explicit Decr(const Site& site) : site_(site), server_(site.cache) {}

 private:
  // decr never refuses: the buyer who empties the cell hears 0, like all who come later. Turning
  // them all away loses the last unit; the other reading would oversell without limit.
  Answer sell(std::size_t sku) override {
    return server_.decr(site_.key(sku)) > 0 ? Answer::sold : Answer::insufficient;
  }

  const Site& site_;
  Memcached server_;
};

}  // namespace

std::unique_ptr<Store> memcached_store(const Site& site) {
  return std::make_unique<MemcachedStore>(site);
}
std::unique_ptr<Shop> cas_loop_shop(const Site& site) {
  return std::make_unique<UnsharedShop<CasLoop>>(site);
}
std::unique_ptr<Shop> decr_shop(const Site& site) {
  return std::make_unique<UnsharedShop<Decr>>(site);
}

}  // namespace stockbench
