#include <hiredis/hiredis.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <new>
#include <string_view>

#include "counter/store.hpp"

namespace stockcas::detail {
namespace {

using Reply = std::unique_ptr<redisReply, decltype(&freeReplyObject)>;

std::string_view text_of(const redisReply& reply) { return {reply.str, reply.len}; }

bool is_error(const redisReply& reply, std::string_view code = {}) {
  return reply.type == REDIS_REPLY_ERROR && text_of(reply).starts_with(code);
}

/// Redis gives these errors to any command, so they say nothing about the one that was sent.
bool is_passing_error(const redisReply& reply) {
  constexpr std::array codes{"ERR max number of clients", "LOADING", "BUSY", "MASTERDOWN"};
  return std::ranges::any_of(codes, [&](const char* code) { return is_error(reply, code); });
}

void check_reply(const redisReply& reply) {
  if (!is_error(reply)) return;
  const bool denied = is_error(reply, "NOAUTH") || is_error(reply, "NOPERM") ||
                      is_error(reply, "ERR unknown command");
  throw StoreError(printable(text_of(reply)), denied ? Reason::misconfigured : Reason::unavailable);
}

Stored stored_in(const redisReply& reply) {
  if (reply.type == REDIS_REPLY_NIL) return {};
  if (reply.type == REDIS_REPLY_STRING) return {std::string(text_of(reply)), 0};
  if (is_error(reply, "WRONGTYPE")) return {"", 0};  // there, but not a cell
  check_reply(reply);
  throw StoreError("a reply to another command");
}

/// WATCH plays the part of the cas token.
///
/// A SET that follows a refused MULTI would run unguarded. So MULTI goes out with the read, and its
/// answer is known before any SET is sent.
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
      const Reply reply = receive();
      if (is_passing_error(*reply)) check_reply(*reply);
      // The server's own words may quote the password.
      if (is_error(*reply)) throw StoreError("the login was refused", Reason::misconfigured);
    }
    if (address.database != 0) {
      send({"SELECT", std::to_string(address.database)});
      const Reply reply = receive();
      if (is_error(*reply, "ERR") && !is_passing_error(*reply)) {
        throw StoreError("no such database", Reason::misconfigured);
      }
      check_reply(*reply);
    }
  }

  // Not MGET, which reports a key of another type as a miss.
  std::vector<Stored> read(Keys keys, bool for_swap) override {
    if (for_swap) send({"WATCH", keys.back()});
    for (const std::string_view key : keys) send({"GET", key});
    if (for_swap) send({"MULTI"});
    if (for_swap) check_reply(*receive());
    std::vector<Stored> found;
    while (found.size() < keys.size()) found.push_back(stored_in(*receive()));
    if (for_swap) multi_ = receive();
    return found;
  }

  /// REQUIRES: if there is a token, the last call was the `read` of this key.
  Write swap(std::string_view key, std::string_view value, Token token) override {
    if (!token) {
      send({"SET", key, value, "NX"});
      const Reply reply = try_receive();
      return reply ? result_of(*reply) : Write::unknown;
    }
    if (!multi_) throw std::logic_error("a swap on Redis must follow a read");
    check_reply(*Reply(std::move(multi_)));
    send({"SET", key, value});
    send({"EXEC"});
    const Reply queued = try_receive();
    const Reply done = try_receive();
    if (!done) return Write::unknown;
    if (is_error(*queued)) return result_of(*queued);
    return result_of(done->elements == 1 ? *done->element[0] : *done);
  }

  Write increment(std::string_view key, std::uint64_t step, std::uint64_t& counter) override {
    send({"INCRBY", key, std::to_string(step)});
    const Reply reply = try_receive();
    if (!reply) return Write::unknown;
    if (is_error(*reply, "ERR value is not an integer")) return Write::conflict;
    counter = static_cast<std::uint64_t>(reply->integer);
    return result_of(*reply);
  }

  Write append(std::string_view key, std::string_view text) override {
    send({"APPEND", key, text});
    const Reply reply = receive();
    return is_error(*reply, "NOPERM") ? Write::refused : result_of(*reply);
  }

  void erase(std::string_view key) override {
    send({"DEL", key});
    check_reply(*receive());
  }

  void post_swap(std::string_view key, std::string_view value, Token token) override {
    token ? void(swap(key, value, token)) : post({"SET", key, value, "NX"});
  }

  // It takes both commands to reach `start`, so an ACL that forbids either leaves us with the loop.
  void post_counter(std::string_view key, std::uint64_t start) override {
    post({"APPEND", key, "1"});
    post({"INCRBY", key, std::to_string(start - 1)});
  }

  void post_erase(std::string_view key) override {
    post({"DEL", key});
    for (int done = 0; done == 0;) {
      if (redisBufferWrite(context_.get(), &done) != REDIS_OK) fail();
    }
  }

 private:
  [[noreturn]] void fail() { throw StoreError(context_->errstr); }

  static Write result_of(const redisReply& reply) {
    if (is_error(reply, "OOM") || is_error(reply, "READONLY")) return Write::refused;
    if (reply.type == REDIS_REPLY_NIL || is_error(reply, "WRONGTYPE")) return Write::conflict;
    check_reply(reply);
    const bool stored = reply.type == REDIS_REPLY_STATUS || reply.type == REDIS_REPLY_INTEGER;
    return stored ? Write::stored : Write::unknown;
  }

  /// Sends a command whose reply will be skipped.
  void post(std::initializer_list<std::string_view> command) {
    send(command);
    ++ignored_replies_;
  }

  /// Only buffers: everything goes out at the next `receive`.
  void send(std::initializer_list<std::string_view> command) {
    // First, close the transaction of a read that no swap followed. It is empty, so EXEC only
    // unwatches.
    if (multi_) post({is_error(*Reply(std::move(multi_))) ? "UNWATCH" : "EXEC"});
    std::vector<const char*> words;
    std::vector<std::size_t> lengths;
    for (const std::string_view word : command) {
      words.push_back(word.data());
      lengths.push_back(word.size());
    }
    if (redisAppendCommandArgv(context_.get(), static_cast<int>(words.size()), words.data(),
                               lengths.data()) != REDIS_OK) {
      throw std::bad_alloc();
    }
  }

  /// The next reply that is not to be ignored, or null if the connection has failed.
  Reply try_receive() {
    while (true) {
      void* next = nullptr;
      const bool received = redisGetReply(context_.get(), &next) == REDIS_OK;
      Reply reply(received ? static_cast<redisReply*>(next) : nullptr, freeReplyObject);
      if (!received || ignored_replies_ == 0) return reply;
      --ignored_replies_;
    }
  }

  Reply receive() {
    Reply reply = try_receive();
    const bool hung_up = !reply && (context_->err == REDIS_ERR_EOF || errno == ECONNRESET);
    if (hung_up && !has_answered_) throw StoreError(hung_up_message);
    if (!reply) fail();
    has_answered_ = true;
    return reply;
  }

  std::unique_ptr<redisContext, decltype(&redisFree)> context_{nullptr, redisFree};
  Reply multi_{nullptr, freeReplyObject};  // the answer to MULTI, until its transaction ends
  std::size_t ignored_replies_ = 0;
  bool has_answered_ = false;
};

}  // namespace

std::shared_ptr<CasStore> open_redis(const Address& address, std::chrono::milliseconds timeout) {
  return std::make_shared<RedisStore>(address, timeout);
}

}  // namespace stockcas::detail
