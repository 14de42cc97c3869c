// Selling straight through libmemcached and hiredis: a connection per thread, and a number per SKU.

#include <hiredis/hiredis.h>
#include <libmemcached/memcached.h>

#include <atomic>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <random>
#include <stdexcept>
#include <thread>
#include <utility>

#include <fmt/compile.h>
#include <fmt/format.h>

#include "schemes.hpp"

namespace stockbench {
namespace {

using stockcas::Quantity;

class Memcached {
 public:
  struct Item {
    Quantity quantity = 0;
    std::uint64_t token = 0;
  };

  explicit Memcached(const std::string& server) {
    memcached_behavior_set(handle(), MEMCACHED_BEHAVIOR_TCP_NODELAY, 1);
    memcached_behavior_set(handle(), MEMCACHED_BEHAVIOR_SUPPORT_CAS, 1);
    if (server.find('/') != std::string::npos) {
      check(memcached_server_add_unix_socket(handle(), server.c_str()));
    } else {
      const auto address = address_of(server);
      check(memcached_server_add(handle(), address.host.c_str(), *address.port));
    }
    memcached_result_create(handle(), &result_);
  }
  ~Memcached() { memcached_result_free(&result_); }

  Item gets(const std::string& key) {
    const char* const text = key.data();
    const std::size_t size = key.size();
    check(memcached_mget(handle(), &text, &size, 1));
    Item item;
    memcached_return_t code{};
    while (memcached_fetch_result(handle(), &result_, &code) != nullptr) {
      item = {std::atoll(memcached_result_value(&result_)), memcached_result_cas(&result_)};
    }
    if (item.token == 0) throw std::runtime_error("memcached: no value with a cas token came");
    return item;
  }

  /// False if another writer came first.
  bool cas(const std::string& key, Item item) {
    const std::string value = std::to_string(item.quantity);
    const memcached_return_t code = memcached_cas(handle(), key.data(), key.size(), value.data(),
                                                  value.size(), 0, 0, item.token);
    if (code != MEMCACHED_DATA_EXISTS) check(code);
    return code == MEMCACHED_SUCCESS;
  }

  Quantity get(const std::string& key) { return gets(key).quantity; }
  void set(const std::string& key, Quantity quantity) {
    const std::string value = std::to_string(quantity);
    check(memcached_set(handle(), key.data(), key.size(), value.data(), value.size(), 0, 0));
  }
  void erase(const std::string& key) {
    check(memcached_delete(handle(), key.data(), key.size(), 0));
  }

  memcached_st* handle() { return handle_.get(); }

  void check(memcached_return_t code) {
    if (code == MEMCACHED_SUCCESS) return;
    throw std::runtime_error(std::string("memcached: ") + memcached_strerror(handle(), code));
  }

 private:
  std::unique_ptr<memcached_st, decltype(&memcached_free)> handle_{memcached_create(nullptr),
                                                                   memcached_free};
  memcached_result_st result_{};
};

class Redis {
 public:
  using Command = std::initializer_list<std::string_view>;
  using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

  explicit Redis(const std::string& server) {
    auto address = address_of(server);
    const timeval wait{patience.count(), 0};
    context_.reset(redisConnectWithTimeout(address.host.c_str(), *address.port, wait));
    if (!context_) throw std::bad_alloc();
    if (context_->err != 0 || redisSetTimeout(context_.get(), wait) != REDIS_OK) {
      fail(context_->errstr);
    }
    if (address.user.empty()) address.user = "default";
    if (address.password) send({"AUTH", address.user, *address.password});
    if (!address.path.empty()) send({"SELECT", address.path});
  }

  /// Queues a command, which goes out with the next read. Formatting it here spares the allocations
  /// that hiredis makes, which a deep pipeline would feel.
  void send(Command command) {
    fmt::memory_buffer text;
    fmt::format_to(std::back_inserter(text), FMT_COMPILE("*{}\r\n"), command.size());
    for (const std::string_view word : command) {
      fmt::format_to(std::back_inserter(text), FMT_COMPILE("${}\r\n{}\r\n"), word.size(), word);
    }
    redisAppendFormattedCommand(context_.get(), text.data(), text.size());
    ++unread_;
  }

  /// The oldest reply that has not been read.
  Reply next() {
    void* raw = nullptr;
    if (redisGetReply(context_.get(), &raw) != REDIS_OK) fail(context_->errstr);
    --unread_;
    Reply reply(static_cast<redisReply*>(raw), freeReplyObject);
    if (reply->type != REDIS_REPLY_ERROR) return reply;
    // Only the error's code is shown, because the rest may quote a password.
    const std::string error = reply->str;
    fail("the server answered " + error.substr(0, error.find(' ')));
  }

  /// Sends what is queued and then `command`, in one round trip, and returns the last reply.
  Reply run(Command command) {
    send(command);
    while (unread_ > 1) next();
    return next();
  }

  Quantity get(const std::string& key) {
    const Reply reply = run({"GET", key});
    if (reply->type != REDIS_REPLY_STRING) fail("a key has vanished");
    return std::atoll(reply->str);
  }
  void set(const std::string& key, Quantity units) { run({"SET", key, std::to_string(units)}); }
  void erase(const std::string& key) { run({"DEL", key}); }

 private:
  [[noreturn]] static void fail(const std::string& what) {
    throw std::runtime_error("Redis: " + what);
  }

  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, redisFree};
  std::size_t unread_ = 0;
};

/// A plain number for each SKU.
template <class Client>
constexpr Store number_store{.fill =
                                 [](Site& site) {
                                   Client server(site.cache);
                                   for (const auto& [sku, quantity] : site.stock)
                                     server.set(site.prefix + sku, quantity);
                                 },
                             .left =
                                 [](const Site& site) {
                                   Client server(site.cache);
                                   std::vector<Quantity> left(site.load.skus);
                                   for (std::size_t i = 0; i < left.size(); ++i)
                                     left[i] = server.get(site.key(i));
                                   return left;
                                 },
                             .clear =
                                 [](const Site& site) {
                                   Client server(site.cache);
                                   for (const auto& line : site.stock)
                                     server.erase(site.prefix + line.sku);
                                 }};

// An attempt at one sale. It gives `contended` if it lost a race.

Answer try_cas(Memcached& server, const std::string& key) {
  const auto [quantity, token] = server.gets(key);
  if (quantity < 1) return Answer::insufficient;
  return server.cas(key, {quantity - 1, token}) ? Answer::sold : Answer::contended;
}

/// decr never refuses: the buyer who empties the cell hears 0, like all who come later. Turning
/// them all away loses the last unit, and accepting them would oversell without limit.
Answer try_decr(Memcached& server, const std::string& key) {
  std::uint64_t left = 0;
  server.check(memcached_decrement(server.handle(), key.data(), key.size(), 1, &left));
  return left > 0 ? Answer::sold : Answer::insufficient;
}

Answer try_watch(Redis& server, const std::string& key) {
  server.send({"WATCH", key});
  if (server.get(key) < 1) {
    server.send({"UNWATCH"});  // It travels with the next call, and costs no round trip.
    return Answer::insufficient;
  }
  server.send({"MULTI"});
  server.send({"DECR", key});
  return server.run({"EXEC"})->type == REDIS_REPLY_ARRAY ? Answer::sold : Answer::contended;
}

/// Repeats `attempt` until it wins, with the classic pause of 1-10 ms after a lost race.
template <class Client, Answer (*attempt)(Client&, const std::string&)>
Shop retrying_shop(const Site& site) {
  const auto conflicts = std::make_shared<std::atomic<std::uint64_t>>();
  const auto seller = [&site, conflicts](std::size_t id) {
    return one_by_one([&site, conflicts, server = std::make_shared<Client>(site.cache),
                       random = std::mt19937(id)](const Call& call) mutable {
      for (const std::string key = site.key(call.skus[0]);; ++*conflicts) {
        if (const Answer answer = attempt(*server, key); answer != Answer::contended) return answer;
        std::this_thread::sleep_for(std::chrono::microseconds(1000 + random() % 9000));
      }
    });
  };
  return {seller, [conflicts] { return Effort{*conflicts}; }};
}

Shop lua_shop(const Site& site) {
  // Both scripts are exact. Each load gets the one that answers its usual case with one command.
  const Load& load = site.load;
  const bool most_win =
      load.stock > 0 && load.buyers / load.skus / 2 <= static_cast<std::uint64_t>(load.stock);
  const char* script = most_win ? "local n = redis.call('DECR', KEYS[1]) "
                                  "if n < 0 then redis.call('INCR', KEYS[1]) end return n"
                                : "if tonumber(redis.call('GET', KEYS[1])) < 1 then return -1 end "
                                  "return redis.call('DECR', KEYS[1])";
  return {[&site, script](std::size_t) -> Seller {
    const auto server = std::make_shared<Redis>(site.cache);
    const std::string sha = server->run({"SCRIPT", "LOAD", script})->str;
    return [&site, server, sha](std::span<Call> calls) {
      for (const Call& call : calls) server->send({"EVALSHA", sha, "1", site.key(call.skus[0])});
      for (Call& call : calls) {
        call.answer = server->next()->integer >= 0 ? Answer::sold : Answer::insufficient;
        call.answered = Clock::now();
      }
    };
  }};
}

}  // namespace

const Method by_cas_loop{number_store<Memcached>, retrying_shop<Memcached, try_cas>};
const Method by_decr{number_store<Memcached>, retrying_shop<Memcached, try_decr>};
const Method by_watch_loop{number_store<Redis>, retrying_shop<Redis, try_watch>};
const Method by_lua{number_store<Redis>, lua_shop};

}  // namespace stockbench
