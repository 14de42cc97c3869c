#pragma once

// What a process remembers of each SKU, and from that, where a command goes next and in which lane
// it waits there. No I/O. `states` always has one entry for each of the command's lines.

#include <compare>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "inventory/command.hpp"

namespace stockcas::detail {

/// All that this process remembers of one SKU. It only chooses an order's way, and SQL checks it
/// again before any sale, so forgetting it costs nothing but speed.
struct SkuState {
  enum class Row { unknown, absent, present };

  // What SQL last showed.
  Row row = Row::unknown;
  Quantity available = 0;
  Rules rules{};
  Reason window = Reason::none;  // `not_open` or `closed`, if that will stay so for a while
  Deadline read_at{};            // the rules were read no earlier than this
  Deadline true_at{};            // and nothing that SQL showed before this is newer

  /// When the last probe began that found no overdue hold, so that `available` is all there is.
  Deadline verified_at{};
  /// The SKU's rules have lately refused an order, so others are likely to be refused too.
  Deadline refusing_until{};
  /// The database has lately rejected a command that named this SKU.
  Deadline suspect_until{};
  /// When a peek last asked SQL, because the cell had more than `available`.
  Deadline compared_at{};
  /// Somebody else is holding the row's lock, and this was its quantity.
  std::optional<Quantity> locked_at{};
  /// The sale was found closed under the row lock, so no sale from before is still in flight.
  bool closed_under_lock = false;
};

/// How long a probe's word is taken for orders that cannot be retries.
inline constexpr std::chrono::milliseconds probe_lifetime{250};

/// The states of a bounded number of SKUs. Thread-safe.
class SkuStates {
 public:
  /// A SKU that this process has not met is taken to be plentiful, as most are.
  [[nodiscard]] SkuState get(std::string_view sku) const;
  /// One for each line.
  [[nodiscard]] std::vector<SkuState> get(std::span<const Line> lines) const;
  void update(const std::string& sku, const std::function<void(SkuState&)>& change);

  /// Takes in what SQL showed of `skus`, in a read that began at `read_at`. A transaction's figures
  /// stay true until it ends, at `true_at`.
  void saw(std::span<const std::string> skus, const Snapshot& snapshot, Deadline read_at,
           Deadline true_at);
  /// Takes in why an order was refused.
  void saw(const Decision& decision);
  /// A transaction was spent on a SKU that does not exist. For a while, those that have not been
  /// met count as scarce, so that a crowd of them is turned away by probes.
  void distrust_strangers();

 private:
  [[nodiscard]] SkuState find(std::string_view sku) const;
  SkuState& entry(const std::string& sku);

  mutable std::mutex mutex_;
  StringMap<SkuState> states_;
  Deadline distrust_until_{};
};

enum class Step {
  take,    // ask the cache for the scarce lines
  probe,   // read SQL without a lock, to see whether a write is needed at all
  commit,  // decide and write, under the row locks
};

Step first_step(const Command& command, std::span<const SkuState> states, bool has_cache,
                Deadline now);

/// The lines that the cache must admit, to be taken from the back. Those that are likely to be
/// refused are there, so a cart with a sold-out line takes no units of its other SKUs.
std::vector<const Line*> lines_to_take(const Command& order, std::span<const SkuState> states);

// These refuse an order with no SQL, on the word of a probe that began after `since`. That is safe
// only for a first attempt: a retry has to learn whether its order is on record.

/// Because a sale is not open.
std::optional<Decision> known_closed(const Command& order, std::span<const SkuState> states,
                                     Deadline since);
/// Because a line is sold out, or is not seeded.
std::optional<Decision> known_short(const Command& order, const Line& line, const SkuState& state,
                                    Deadline since);
/// For either reason, on any line.
std::optional<Decision> known_refusal(const Command& order, std::span<const SkuState> states,
                                      Deadline since);

/// Commands in one lane share their statements, and with them their fate. So whatever could fail or
/// hold up a statement waits in a lane apart.
struct Lane {
  enum class Kind {
    shared,
    unproven,  // probes of SKUs never read before, which the key column may be unable to hold
    isolated,  // a count, commands like one that was rejected, or half of a rejected batch
    expiry,    // releases of overdue holds, and probes that wait for them
    blocked,   // commands for a SKU, or else an order, whose row somebody else has locked
  };

  Kind kind = Kind::shared;
  std::uint64_t number = 0;  // tells isolated lanes apart
  std::string sku{};         // what a blocked lane, or a lane of waiting probes, is waiting for

  auto operator<=>(const Lane&) const = default;

  /// An isolated lane that nothing else is in.
  static Lane fresh();
};

Lane probe_lane(std::span<const SkuState> states);
Lane commit_lane(const Command& command, std::span<const SkuState> states, Deadline now);

}  // namespace stockcas::detail
