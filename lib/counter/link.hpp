#pragma once

// A cache server as all workers see it, and one worker's connection to it.

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include <stockcas/counter.hpp>

#include "core/clock.hpp"
#include "core/outcomes.hpp"
#include "counter/store.hpp"

namespace stockcas::detail {

/// Thread-safe.
class Server {
 public:
  Server(Address address, const CounterOptions& options)
      : address_(std::move(address)), options_(options) {}

  [[nodiscard]] const CounterOptions& options() const { return options_; }
  [[nodiscard]] bool is_redis() const { return address_.kind == Address::Kind::redis; }
  [[nodiscard]] std::unique_ptr<CasStore> connect() const;
  /// `what`, behind the server's name.
  [[nodiscard]] std::string describe(std::string_view what) const;
  /// The answer for a write that the server refused.
  [[nodiscard]] Outcome no_room() const {
    return refused(Reason::unavailable, describe(no_room_message));
  }
  [[nodiscard]] std::string roll_key(std::uint64_t id) const {
    return roll_key_for(options_.key_prefix, id);
  }

  /// While the server is down, the answer to give at once. Now and then it lets one call through,
  /// to see whether the server is back.
  std::optional<Outcome> fail_fast();
  void mark_up();
  void mark_down(const Outcome& failure);

  /// The owner is being destroyed, and must not wait for a frozen server twice.
  void close() { closing_ = true; }
  [[nodiscard]] bool closing() const { return closing_; }

  /// The id that this process stamps cells with. A SKU has one attempt at a time, so one id does.
  std::uint64_t writer();
  /// After a doubt: the write may still land, and must not be taken for a later one.
  void retire_writer() { writer_ = 0; }

  /// A restarted memcached hands out the same tokens again, so a token may be used only on a
  /// connection that was already open when it was asked for. Epochs put the two in order: one
  /// begins whenever a connection has opened or failed.
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  std::uint64_t begin_epoch() { return ++epoch_; }
  /// Behind a proxy, one connection's failure may be the only sign of a restart.
  void revoke_tokens() { revoked_before_ = begin_epoch(); }
  [[nodiscard]] bool revoked(std::uint64_t epoch) const { return epoch < revoked_before_; }

 private:
  const Address address_;
  const CounterOptions& options_;
  const std::shared_ptr<Memory> memory_ =
      address_.kind == Address::Kind::memory ? new_memory() : nullptr;
  std::atomic<std::uint64_t> writer_{0};
  std::atomic<std::uint64_t> epoch_{1};
  std::atomic<std::uint64_t> revoked_before_{1};

  std::atomic<bool> closing_{false};
  std::atomic<bool> down_{false};
  std::mutex mutex_;
  Outcome failure_;
  Deadline next_try_;
};

/// One thread's connection: opened when it is needed, and thrown away after any failure.
class Link {
 public:
  explicit Link(Server& server) : server_(server) {}

  [[nodiscard]] Server& server() const { return server_; }
  [[nodiscard]] bool open() const { return store_ != nullptr; }
  /// Whether a token that was asked for in `epoch`, on any connection, is good on this one.
  [[nodiscard]] bool accepts(std::uint64_t epoch) const {
    return open() && opened_in_ <= epoch && !server_.revoked(epoch);
  }

  /// Runs `exchange(CasStore&)`, which must be safe to repeat, on a live connection. If it fails,
  /// returns the answer for the calls that were waiting.
  template <class Exchange>
  std::optional<Outcome> run(Exchange exchange) {
    // A reused connection may be stale. Reconnect once before marking the server down.
    const bool reused = open();
    std::optional<Outcome> failure = run_once(exchange);
    if (failure && reused && !server_.closing()) failure = run_once(exchange);
    if (failure) server_.mark_down(*failure);
    return failure;
  }

  /// The same, for an exchange that must not be repeated.
  template <class Exchange>
  std::optional<Outcome> run_once(Exchange exchange) {
    try {
      const bool opening = !open();
      if (opening) store_ = server_.connect();
      exchange(*store_);
      if (opening) opened_in_ = server_.begin_epoch();
      server_.mark_up();
      return std::nullopt;
    } catch (const StoreError& error) {
      close();
      return refused(error.reason, server_.describe(error.what()));
    }
  }

  struct Written {
    Write result;
    Outcome refusal{};  // for `Write::refused`
  };

  /// Makes one write, `send(CasStore&)`, which waits for the server's answer.
  /// REQUIRES: the connection is open, and any token is good on it.
  template <class Send>
  Written write(Send send) {
    try {
      const Write result = send(*store_);
      if (result == Write::unknown || result == Write::refused) close();
      return {result, result == Write::refused ? server_.no_room() : Outcome()};
    } catch (const StoreError& error) {
      close();
      return {Write::refused, refused(error.reason, server_.describe(error.what()))};
    }
  }

 private:
  void close() {
    store_.reset();
    server_.revoke_tokens();
  }

  Server& server_;
  std::unique_ptr<CasStore> store_;
  std::uint64_t opened_in_ = 0;
};

}  // namespace stockcas::detail
