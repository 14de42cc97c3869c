// Selling straight through hiredis: a connection per thread, and a bare number per SKU.

#include <hiredis/hiredis.h>

#include <cstdlib>
#include <iterator>
#include <stdexcept>
#include <utility>

#include <fmt/compile.h>

#include "counter/src/routing.hpp"
#include "schemes.hpp"

namespace stockbench {
namespace {

using stockcas::Quantity;
using Command = std::initializer_list<std::string_view>;
using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

class Redis {
 public:
  explicit Redis(const std::string& server) {
    const auto address = stockcas::detail::parse_address(server);
    const timeval wait{patience.count(), 0};
    context_.reset(redisConnectWithTimeout(address.host.c_str(), address.port, wait));
    if (!context_) throw std::bad_alloc();
    if (context_->err != 0 || redisSetTimeout(context_.get(), wait) != REDIS_OK) {
      fail(context_->errstr);
    }
    if (address.password) {
      address.user.empty() ? run({"AUTH", *address.password})
                           : run({"AUTH", address.user, *address.password});
    }
    if (address.database != 0) run({"SELECT", std::to_string(address.database)});
  }

  /// Queues a command; the next `receive` sends all that are queued in one write. Formatting it
  /// here spares the allocations that hiredis makes, which a deep pipeline would feel.
  void send(Command command) {
    fmt::memory_buffer text;
    fmt::format_to(std::back_inserter(text), FMT_COMPILE("*{}\r\n"), command.size());
    for (const std::string_view word : command) {
      fmt::format_to(std::back_inserter(text), FMT_COMPILE("${}\r\n{}\r\n"), word.size(), word);
    }
    redisAppendFormattedCommand(context_.get(), text.data(), text.size());
  }

  /// The last of the next `count` replies.
  Reply receive(int count = 1) {
    Reply reply(nullptr, freeReplyObject);
    while (count-- > 0) {
      void* next = nullptr;
      if (redisGetReply(context_.get(), &next) != REDIS_OK) fail(context_->errstr);
      reply.reset(static_cast<redisReply*>(next));
      // Only the error's code: the rest may quote a password.
      if (reply->type == REDIS_REPLY_ERROR) {
        const std::string_view error = reply->str;
        fail("the server answered " + std::string(error.substr(0, error.find(' '))));
      }
    }
    return reply;
  }

  Reply run(Command command) {
    send(command);
    return receive();
  }

  static Quantity quantity(const Reply& reply) {
    if (reply->type != REDIS_REPLY_STRING) fail("a key has vanished");
    return std::atoll(reply->str);
  }

 private:
  [[noreturn]] static void fail(const std::string& what) {
    throw std::runtime_error("Redis: " + what);
  }

  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, redisFree};
};

class RedisStore final : public Store {
 public:
  explicit RedisStore(const Site& site) : site_(site) {}

  void fill() override {
    Redis server(site_.cache);
    for (std::size_t i = 0; i < site_.stock.size(); ++i) {
      server.run({"SET", site_.key(i), std::to_string(site_.stock[i].quantity)});
    }
  }

  std::vector<Quantity> left() override {
    Redis server(site_.cache);
    std::vector<Quantity> left;
    for (std::size_t i = 0; i < site_.stock.size(); ++i) {
      left.push_back(Redis::quantity(server.run({"GET", site_.key(i)})));
    }
    return left;
  }

  void clear() override {
    Redis server(site_.cache);
    for (std::size_t i = 0; i < site_.stock.size(); ++i) server.run({"DEL", site_.key(i)});
  }

 private:
  const Site& site_;
};

/// Two round trips an attempt, like gets/cas.
class WatchLoop final : public BlockingSeller {
 public:
  explicit WatchLoop(const Site& site) : site_(site), server_(site.cache) {}

 private:
  Answer sell(std::size_t sku) override {
    const std::string key = site_.key(sku);
    for (;; ++conflicts, pause_after_conflict()) {
      server_.send({"WATCH", key});
      server_.send({"GET", key});
      if (Redis::quantity(server_.receive(2 + std::exchange(unread_, 0))) < 1) {
        server_.send({"UNWATCH"});
        unread_ = 1;
        return Answer::insufficient;
      }
      server_.send({"MULTI"});
      server_.send({"DECR", key});
      server_.send({"EXEC"});
      if (server_.receive(3)->type == REDIS_REPLY_ARRAY) return Answer::sold;
    }
  }

  const Site& site_;
  Redis server_;
  int unread_ = 0;  // an UNWATCH travels with the next call, and costs no round trip
};

class Lua final : public Seller {
 public:
  explicit Lua(const Site& site) : site_(site), server_(site.cache) {
    sha_ =
        server_.run({"SCRIPT", "LOAD", site.stock[0].quantity > 0 ? take_first : look_first})->str;
  }

  void serve(std::span<Call> calls) override {
    for (const Call& call : calls) server_.send({"EVALSHA", sha_, "1", site_.key(call.sku)});
    for (Call& call : calls) {
      call.answer = server_.receive()->integer >= 0 ? Answer::sold : Answer::insufficient;
      call.answered = Clock::now();
    }
  }

 private:
  // Both are exact. Each load gets the one that answers its usual case with a single command.
  static constexpr std::string_view take_first =
      "local n = redis.call('DECR', KEYS[1]) if n < 0 then redis.call('INCR', KEYS[1]) end return "
      "n";
  static constexpr std::string_view look_first =
      "if tonumber(redis.call('GET', KEYS[1])) < 1 then return -1 end "
      "return redis.call('DECR', KEYS[1])";

  const Site& site_;
  Redis server_;
  std::string sha_;
};

}  // namespace

std::unique_ptr<Store> redis_store(const Site& site) { return std::make_unique<RedisStore>(site); }
std::unique_ptr<Shop> watch_shop(const Site& site) {
  return std::make_unique<UnsharedShop<WatchLoop>>(site);
}
std::unique_ptr<Shop> lua_shop(const Site& site) {
  return std::make_unique<UnsharedShop<Lua>>(site);
}

}  // namespace stockbench
