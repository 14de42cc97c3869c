#pragma once

#include <optional>
#include <vector>

#include <stockcas/counter.hpp>

#include "core/dispatcher.hpp"
#include "counter/cell.hpp"

namespace stockcas::detail {

using CellDispatcher = Dispatcher<std::string, CellRequest, TakeResult>;
using CellCalls = CellDispatcher::Calls;

/// What one SKU's calls would do to its stock, and what they would be told. No I/O.
///
/// Calls are decided in order, against the cell's quantity and its tickets together. While a roll
/// is on sale, one write can reach only one of the two, so the deciding stops at the first call
/// that needs the other. The calls from there on are left for the next attempt.
class CellChange {
 public:
  explicit CellChange(CellCalls& calls) : calls_(&calls) {}

  /// Decides the calls against `found`. True if there is something to write. A write takes in a
  /// roll that is no longer on sale. REQUIRES: the roll has been read, if there is one.
  bool decide(const Found& found);
  /// Seals the calls, lets in those that have arrived since, and stamps the cell. If units were
  /// taken, the rest go into the roll `offer`, if any. False if the calls that changed the cell
  /// have run out of time. REQUIRES: `decide` has just returned true for `found`.
  bool seal(const Found& found, std::uint64_t writer, std::uint64_t offer = 0);
  /// The cell to write, and its tickets. REQUIRES: `seal` returned true.
  [[nodiscard]] const Found& after() const { return after_; }
  [[nodiscard]] const Cell& cell() const;
  /// The stock would be higher than it was.
  [[nodiscard]] bool raises() const { return raises_; }

  /// How many tickets the first calls need, less what the put-backs among them bring. Calls that
  /// change nothing may be among them only if `found` is `fresh`: read after they were made.
  Quantity plan_draw(const Found& found, bool fresh);
  /// Whether any of those calls is for more than one unit.
  [[nodiscard]] bool wants_several() const;
  /// Decides those calls again, now that `found` has the tickets that were left before the draw,
  /// and `drawn` of them are ours. Returns the units that are left over.
  Quantity apply_draw(const Found& found, Quantity wanted, Quantity drawn);

  /// How many calls, from the first, have been decided.
  [[nodiscard]] std::size_t size() const { return decided_.size(); }
  /// Answers them. REQUIRES: their write has landed; or they need none, and the read was fresh.
  void answer();
  /// Answers the calls that the write was for, and the doubted ones. The others are in no doubt,
  /// and are decided afresh.
  void in_doubt(const Outcome& doubt);

 private:
  struct Decided {
    CellDecision decision;
    std::optional<Quantity> available;
    std::uint64_t generation;
  };

  void start_from(const Found& found, Quantity floor);
  void decide_up_to(std::size_t count);
  Quantity end_at_lowest(Quantity stock);

  CellCalls* calls_;
  Found after_;
  std::vector<Decided> decided_;
  Quantity floor_ = 0;  // the part of the stock that this write cannot reach
  bool fresh_ = true;
  bool changed_ = false;
  bool took_ = false;
  bool raises_ = false;
};

}  // namespace stockcas::detail
