#pragma once

#include <functional>
#include <mutex>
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

  // What SQL showed at `read_at`.
  Row row = Row::unknown;
  Quantity available = 0;
  Rules rules{};
  Reason window = Reason::none;  // `not_open` or `closed`, if that will stay so for a while
  Deadline read_at{};

  /// When the last probe began that found no overdue hold, so that `available` is all there is.
  Deadline verified_at{};
  /// The SKU's rules have lately refused an order, so others are likely to be refused too.
  Deadline refusing_until{};
  /// The database has lately rejected a command that named this SKU.
  Deadline suspect_until{};
  /// Somebody else is holding the row's lock.
  bool locked = false;
  /// The sale was found closed under the row lock, so no sale from before is still in flight.
  bool closed_under_lock = false;
};

/// How long a probe's word is taken for orders that cannot be retries.
inline constexpr std::chrono::milliseconds probe_lifetime{250};

/// The states of a bounded number of SKUs. Thread-safe.
class SkuStates {
 public:
  [[nodiscard]] SkuState get(std::string_view sku) const;
  /// One for each line.
  [[nodiscard]] std::vector<SkuState> get(std::span<const Line> lines) const;
  void update(const std::string& sku, const std::function<void(SkuState&)>& change);

  /// Takes in what SQL showed of `skus` at `read_at`.
  void saw(std::span<const std::string> skus, const Snapshot& snapshot, Deadline read_at);
  /// Takes in why an order was refused.
  void saw(const Decision& decision);

 private:
  SkuState& entry(const std::string& sku);

  mutable std::mutex mutex_;
  StringMap<SkuState> states_;
};

}  // namespace stockcas::detail
