#pragma once

// A cache server as all workers see it, and one worker's connection to it.

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include <stockcas/counter.hpp>

#include "core/src/clock.hpp"
#include "core/src/outcomes.hpp"
#include "counter/src/cas_store.hpp"

namespace stockcas::detail {

/// Thread-safe.
class Server {
 public:
  Server(Address address, const CounterOptions& options)
      : address_(std::move(address)), options_(options) {}

  [[nodiscard]] const CounterOptions& options() const { return options_; }
  [[nodiscard]] std::unique_ptr<CasStore> connect() const;
  /// `what`, behind the server's name.
  [[nodiscard]] std::string describe(std::string_view what) const;

  /// While the server is down, the answer to give at once. Now and then it lets one call through,
  /// to see whether the server is back.
  std::optional<Outcome> fail_fast();
  void mark_up();
  void mark_down(const Outcome& failure);

  /// The id that this process stamps cells with. A SKU has one attempt at a time, so one id does.
  std::uint64_t writer();
  /// After a doubt: the write may still land, and must not be taken for a later one.
  void retire_writer() { writer_ = 0; }

 private:
  const Address address_;
  const CounterOptions& options_;
  std::atomic<std::uint64_t> writer_{0};

  std::atomic<bool> down_{false};
  std::mutex mutex_;
  Outcome failure_;
  Deadline next_try_;
};

class Link {
 public:
  explicit Link(Server& server) : server_(server) {}

  [[nodiscard]] Server& server() const { return server_; }

  /// Runs `exchange`, which must be safe to repeat, on a live connection. If it fails, returns
  /// the answer for the calls that were waiting.
  template <class Exchange>
  std::optional<Outcome> run(Exchange exchange) {
    while (true) {
      // A reused connection may be stale. Reconnect once before marking the server down.
      const bool fresh = !store_;
      try {
        if (fresh) store_ = server_.connect();
        exchange(*store_);
        server_.mark_up();
        return std::nullopt;
      } catch (const StoreError& error) {
        store_.reset();
        if (!fresh) continue;
        const Outcome failure = refused(error.reason, server_.describe(error.what()));
        server_.mark_down(failure);
        return failure;
      }
    }
  }

  /// Writes on the connection that the last `run` read from: adds if `read` found nothing.
  Write write(const std::string& key, const CasStore::Value& read, const std::string& value) {
    const Write result = read ? store_->swap(key, value) : store_->add(key, value);
    if (result == Write::unknown || result == Write::no_room) store_.reset();
    return result;
  }

 private:
  Server& server_;
  std::unique_ptr<CasStore> store_;
};

inline constexpr std::string_view no_room_message = "it is out of memory, or refuses writes";

}  // namespace stockcas::detail
