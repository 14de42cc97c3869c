#pragma once

// A cache server as all workers see it, and one worker's connection to it.

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include <stockcas/counter.hpp>

#include "core/backoff.hpp"
#include "core/clock.hpp"
#include "core/text.hpp"
#include "core/threads.hpp"
#include "counter/cell.hpp"
#include "counter/store.hpp"

namespace stockcas::detail {

/// What this process knows of one SKU's cell. Only the worker that has the SKU's lane may touch it.
struct KnownCell {
  /// How long a read may justify a write. A proxy can hide a restart of memcached, after which an
  /// old token could match a new cell.
  static constexpr std::chrono::seconds token_life{1};
  /// Two writers that come this close to each other are racing.
  static constexpr std::chrono::milliseconds race_gap{20};
  /// How long a race is taken to go on, after the last sign of it.
  static constexpr std::chrono::seconds race_life{1};

  std::string key;

  // The last read. It may justify a write, because the cas checks it, but never a refusal or a peek
  // for a call that was made since.
  Found found{};
  Token token{};  // nothing once it is used
  std::uint64_t epoch = 0;
  Deadline read_at{};
  bool miss_unconfirmed = false;
  bool read_for_waiting_calls = false;  // they were put back only to write in the next round trip

  // The race.
  double loss_rate = 0;    // a moving average over recent writes, which sets the back-off
  int losses = 0;          // since the last win
  Stamp rival{};           // the cell's last writer, when we last lost
  Deadline alone_until{};  // until then it shares no round trip, and each cas is answered
  Deadline raced_until{};  // until then it is worth a roll

  // The roll.
  Deadline counted_at{};           // when `found.tickets` was last brought up to date
  Deadline ended_at{};             // when it was first seen to be off sale
  std::uint64_t closed_roll = 0;   // the last one that this process closed
  std::uint64_t emptied_roll = 0;  // the last one whose last ticket this process drew

  [[nodiscard]] bool goes_alone(Deadline now) const {
    return now < alone_until || now < raced_until || found.roll().id != 0;
  }
};

/// Thread-safe.
class Server {
 public:
  static constexpr std::size_t max_known_cells = 16'384;

  Server(Address where, const CounterOptions& its_options)
      : address(std::move(where)), options(its_options) {}

  [[nodiscard]] bool is_redis() const { return address.kind == Address::Kind::redis; }
  [[nodiscard]] std::shared_ptr<CasStore> connect() const {
#ifdef STOCKCAS_WITH_REDIS
    if (is_redis()) return open_redis(address, options.io_timeout);
#endif
    return memory_ ? memory_ : open_memcached(address, options.io_timeout);
  }
  /// `what`, behind the server's name.
  [[nodiscard]] std::string describe(std::string_view what) const {
    return "cache " + address.name + ": " + std::string(what);
  }
  [[nodiscard]] std::string roll_key(std::uint64_t id) const {
    return roll_key_for(options.key_prefix, id);
  }

  /// Any cell may be forgotten at any time, which costs only a read.
  std::shared_ptr<KnownCell> recall(const std::string& sku) {
    const std::lock_guard lock(mutex_);
    if (known_.size() > max_known_cells) known_.clear();
    std::shared_ptr<KnownCell>& known = known_[sku];
    if (!known) known = std::make_shared<KnownCell>(KnownCell{key_for(options.key_prefix, sku)});
    return known;
  }

  /// While the server is down, the answer to give at once. Now and then it lets one call through,
  /// to see whether the server is back.
  std::optional<Outcome> fail_fast() {
    if (!down_) return std::nullopt;
    const std::lock_guard lock(mutex_);
    if (Clock::now() < next_try_) return failure_;
    next_try_ = Clock::now() + options.io_timeout + rest_after_failure;
    return std::nullopt;
  }
  void mark_up() {
    if (down_ && down_.exchange(false)) log(options.log, LogLevel::info, describe("back up"));
  }
  void mark_down(const Outcome& failure) {
    std::unique_lock lock(mutex_);
    failure_ = failure;
    next_try_ = Clock::now() + rest_after_failure;
    lock.unlock();
    if (!down_.exchange(true)) log(options.log, LogLevel::warning, failure.detail());
  }

  /// The id that this process stamps cells with. A SKU has one attempt at a time, so one id does.
  std::uint64_t writer() {
    std::uint64_t id = writer_;
    if (id == 0) writer_ = id = new_writer(random_bits());
    return id;
  }
  /// After a doubt: the write may still land, and must not be taken for a later one.
  void retire_writer() { writer_ = 0; }

  const Address address;
  const CounterOptions& options;
  /// The owner is being destroyed, and must not wait for a frozen server twice.
  std::atomic<bool> closing{false};
  /// A restarted memcached hands out the same tokens again, and any connection's opening or failure
  /// may be the only sign of a restart. Each begins a new epoch, and a remembered token is good
  /// only in the one that it was asked for in.
  std::atomic<std::uint64_t> epoch{1};

 private:
  static constexpr std::chrono::milliseconds rest_after_failure{100};

  const std::shared_ptr<CasStore> memory_ =
      address.kind == Address::Kind::memory ? open_memory() : nullptr;
  std::atomic<std::uint64_t> writer_{0};
  std::atomic<bool> down_{false};
  std::mutex mutex_;
  StringMap<std::shared_ptr<KnownCell>> known_;
  Outcome failure_;
  Deadline next_try_;
};

/// One thread's connection: opened when it is needed, and thrown away after any failure.
class Link {
 public:
  explicit Link(Server& to) : server(to) {}

  [[nodiscard]] bool open() const { return store_ != nullptr; }
  /// Whether a token that was asked for in `epoch`, on any connection, is good on this one.
  [[nodiscard]] bool accepts(std::uint64_t epoch) const { return open() && epoch == server.epoch; }

  /// Runs `exchange(CasStore&)`, which must be safe to repeat, on a live connection. False if it
  /// fails, and `failure` is then the answer for the calls that were waiting.
  template <class Exchange>
  bool run(Exchange exchange) {
    // A reused connection may be stale. Reconnect once before marking the server down.
    const bool reused = open();
    if (run_once(exchange) || (reused && !server.closing && run_once(exchange))) return true;
    server.mark_down(failure);
    return false;
  }

  /// The same, for an exchange that must not be repeated.
  template <class Exchange>
  bool run_once(Exchange exchange) {
    try {
      const bool opening = !open();
      if (opening) store_ = server.connect();
      exchange(*store_);
      if (opening) ++server.epoch;
      server.mark_up();
      return true;
    } catch (const StoreError& error) {
      store_.reset();
      ++server.epoch;
      failure = refused(error.reason, server.describe(error.what()));
      return false;
    }
  }

  /// Makes one write, `send(CasStore&)`, which waits for the server's answer. If it is refused,
  /// `failure` says why. REQUIRES: the connection is open, and any token is good on it.
  template <class Send>
  Write write(Send send) {
    Write result = Write::refused;  // if it throws, nothing was stored
    run_once([&](CasStore& store) {
      result = send(store);
      if (result == Write::unknown || result == Write::refused) throw StoreError(no_room_message);
    });
    return result;
  }

  Server& server;
  Outcome failure;
  std::vector<std::uint64_t> dead_rolls;  // to be deleted when there is a connection

 private:
  std::shared_ptr<CasStore> store_;
};

}  // namespace stockcas::detail
