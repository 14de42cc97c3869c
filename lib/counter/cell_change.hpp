#pragma once

#include <optional>
#include <vector>

#include <stockcas/counter.hpp>

#include "core/dispatcher.hpp"
#include "counter/cell.hpp"
#include "counter/spares.hpp"

namespace stockcas::detail {

using CellDispatcher = Dispatcher<std::string, CellRequest, TakeResult>;
using CellCalls = CellDispatcher::Calls;

/// What one SKU's calls would do to its cell, and what they would be told. No I/O.
///
/// It holds the process's spare units of the SKU from `decide` until `landed`, `in_doubt` or
/// `discard`.
class CellChange {
 public:
  CellChange(CellCalls& calls, Spares& spares) : calls_(&calls), spares_(&spares) {}

  [[nodiscard]] CellCalls& calls() const { return *calls_; }

  /// Decides the calls against `found`. True if they change the cell.
  bool decide(const Found& found);
  /// Seals the calls and lets in those that have arrived since, takes a block of spare units, and
  /// stamps the cell. Late calls may join only a write: its cas proves that the cell was current
  /// for them. False if the calls that changed the cell have run out of time.
  /// REQUIRES: `decide` has just returned true for `found`.
  bool seal(const Found& found, std::uint64_t writer, WallTime now);

  /// The cell to write. REQUIRES: `seal` returned true.
  [[nodiscard]] const Cell& cell() const;
  /// The cell would hold more than it did.
  [[nodiscard]] bool raises() const { return raises_; }

  /// Answers calls that change nothing. REQUIRES: `found` was read after all of them were made.
  void answer_unchanged();
  /// The cell was written: answers the calls.
  void landed();
  /// Answers the calls that the write was for. The others are in no doubt, and are decided afresh.
  void in_doubt(const Outcome& doubt);
  /// Nothing was written, and nothing will be.
  void discard();

 private:
  struct Decided {
    CellDecision decision;
    std::optional<Quantity> available;
    std::uint64_t generation;
  };

  void start_from(const Found& found);
  void decide_rest();
  void answer();

  CellCalls* calls_;
  Spares* spares_;
  Found after_;
  std::vector<Decided> decided_;
  bool changed_ = false;
  bool raises_ = false;
  Quantity sold_ = 0;
  SpareUnits returned_;
  SpareUnits block_;
};

}  // namespace stockcas::detail
