#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>

#include <stockcas/options.hpp>

#include "core/clock.hpp"
#include "sql/error.hpp"

namespace stockcas::sql {

/// What the sessions of one Database have learnt about its server. It paces their reconnects, tells
/// them all of a failover, and logs each outage and recovery once. Thread-safe.
class Health {
 public:
  explicit Health(Log log) : log_(std::move(log)) {}

  /// Goes up when the primary is found demoted. Connections from an earlier epoch must not be used.
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  /// Some connection has reached a server that takes writes. From then on, a read-only server
  /// counts as a demoted one, whose data may be stale, and not as a replica that the user chose.
  [[nodiscard]] bool had_primary() const { return had_primary_; }

  /// Call before connecting. Repeats the last failure if there have been too many lately.
  void throw_if_paced() const;
  void connected(bool read_only);
  void connect_failed(const Error& error);
  /// A connection that was opened to the primary in `epoch` has found it read-only.
  void demoted(std::uint64_t epoch, const Error& error);

 private:
  /// REQUIRES: `mutex_` is held. True if this starts an outage.
  bool record_failure(const Error& error);

  const Log log_;
  std::atomic<std::uint64_t> epoch_{0};
  std::atomic<bool> had_primary_{false};

  mutable std::mutex mutex_;
  enum class State { never_reached, up, down } state_ = State::never_reached;
  std::optional<Error> last_failure_;
  detail::Deadline next_connect_ = detail::Deadline::min();
};

}  // namespace stockcas::sql
