#include <hiredis/hiredis.h>

#include <algorithm>
#include <new>
#include <string_view>

#include "core/src/outcomes.hpp"
#include "counter/src/cas_store.hpp"

namespace stockcas::detail {
namespace {

using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

std::string_view text_of(const redisReply& reply) { return {reply.str, reply.len}; }

bool is_error(const redisReply& reply, std::string_view code = {}) {
  return reply.type == REDIS_REPLY_ERROR && text_of(reply).starts_with(code);
}

/// WATCH plays the part of the cas token.
class RedisStore final : public CasStore {
 public:
  RedisStore(const Address& address, std::chrono::milliseconds timeout) {
    const timeval wait{timeout.count() / 1000, timeout.count() % 1000 * 1000};
    context_.reset(redisConnectWithTimeout(address.host.c_str(), address.port, wait));
    if (!context_) throw std::bad_alloc();
    if (context_->err != 0 || redisSetTimeout(context_.get(), wait) != REDIS_OK) fail();

    if (address.password) {
      address.user.empty() ? send({"AUTH", *address.password})
                           : send({"AUTH", address.user, *address.password});
      // The server's own words may quote the password.
      if (is_error(*receive())) throw StoreError(Reason::misconfigured, "the login was refused");
    }
    if (address.database != 0) {
      send({"SELECT", std::to_string(address.database)});
      if (is_error(*receive())) throw StoreError(Reason::misconfigured, "no such database");
    }
  }

  Value read(const std::string& key) override {
    send({"UNWATCH"});
    send({"WATCH", key});
    send({"GET", key});
    check(*receive());
    check(*receive());
    return receive_value();
  }

  Write swap(const std::string& key, const std::string& value) override {
    send({"MULTI"});
    send({"SET", key, value});
    send({"EXEC"});
    return receive_write(3);
  }

  Write add(const std::string& key, const std::string& value) override {
    send({"SET", key, value, "NX"});
    return receive_write(1);
  }

  void erase(const std::string& key) override {
    send({"DEL", key});
    check(*receive());
  }

  // Not MGET, which reports a key of another type as a miss.
  std::vector<Value> read_many(std::span<const std::string> keys) override {
    for (const std::string& key : keys) send({"GET", key});
    std::vector<Value> values(keys.size());
    for (Value& value : values) value = receive_value();
    return values;
  }

  void add_many(std::span<const std::string> keys, std::span<const std::string> values) override {
    for (std::size_t i = 0; i < keys.size(); ++i) send({"SET", keys[i], values[i], "NX"});
    for (std::size_t i = 0; i < keys.size(); ++i) check(*receive());
  }

 private:
  [[noreturn]] void fail() { throw StoreError(Reason::unavailable, context_->errstr); }

  static void check(const redisReply& reply) {
    if (!is_error(reply)) return;
    const bool denied = is_error(reply, "NOAUTH") || is_error(reply, "NOPERM");
    throw StoreError(denied ? Reason::misconfigured : Reason::unavailable,
                     printable(text_of(reply)));
  }

  /// Only buffers: everything goes out at the next `receive`.
  void send(std::initializer_list<std::string_view> command) {
    std::vector<const char*> words;
    std::vector<std::size_t> lengths;
    for (const std::string_view word : command) {
      words.push_back(word.data());
      lengths.push_back(word.size());
    }
    redisAppendCommandArgv(context_.get(), static_cast<int>(words.size()), words.data(),
                           lengths.data());
  }

  Reply receive() {
    void* reply = nullptr;
    if (redisGetReply(context_.get(), &reply) != REDIS_OK) fail();
    return {static_cast<redisReply*>(reply), freeReplyObject};
  }

  Value receive_value() {
    const Reply reply = receive();
    if (is_error(*reply, "WRONGTYPE")) return "";  // there, but not a cell
    check(*reply);
    return reply->type == REDIS_REPLY_NIL ? Value() : Value(text_of(*reply));
  }

  /// The last of `replies` decides.
  Write receive_write(int replies) {
    try {
      while (--replies > 0) receive();
      const Reply reply = receive();
      if (reply->type == REDIS_REPLY_NIL) return Write::conflict;
      if (is_error(*reply)) return Write::no_room;
      const redisReply& set = reply->elements == 1 ? *reply->element[0] : *reply;
      return set.type == REDIS_REPLY_STATUS ? Write::stored : Write::unknown;
    } catch (const StoreError&) {
      return Write::unknown;
    }
  }

  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, redisFree};
};

}  // namespace

std::unique_ptr<CasStore> open_redis(const Address& address, std::chrono::milliseconds timeout) {
  return std::make_unique<RedisStore>(address, timeout);
}

}  // namespace stockcas::detail
