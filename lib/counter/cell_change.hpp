#pragma once

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <vector>

#include "core/dispatcher.hpp"
#include "counter/receipts.hpp"

namespace stockcas::detail {

using CellDispatcher = Dispatcher<std::string, CellRequest, TakeResult>;
using CellCalls = CellDispatcher::Calls;

/// What one SKU's calls would do to the stock that was `found`, and what they would be told. No
/// I/O.
///
/// Calls are decided in order, against the cell's quantity and its tickets together. While a roll
/// is on sale, one write can reach only one of the two, so the deciding stops at the first call
/// that needs the other. The calls from there on are left for the next attempt.
class CellChange {
 public:
  CellChange(CellCalls& calls, const Found& found) : calls_(calls), found_(found) {}

  /// Decides the calls. True if there is something to write. A write takes in a roll that is no
  /// longer on sale. REQUIRES: the roll has been read, if there is one.
  bool decide() {
    fresh_ = true;
    start(found_.tickets.on_sale() ? found_.tickets.left : 0, calls_.size());
    return changed_;
  }

  /// Seals the calls, lets in those that have arrived since, and stamps the cell. If units were
  /// taken, the rest go into the roll `offer`, if any. False if the calls that changed the cell
  /// have run out of time. REQUIRES: `decide` has just returned true.
  bool seal(std::uint64_t writer, std::uint64_t offer) {
    const std::size_t count = calls_.size();
    calls_.seal();
    if (calls_.size() != count) decide();
    // The cas proves that the cell was current for late calls too. It proves nothing about a roll.
    if (!found_.tickets.on_sale()) calls_.gather();
    decide_up_to(calls_.size());
    if (!changed_ || !after_.cell) return false;

    Cell& cell = *after_.cell;
    raises_ = !found_.cell || cell.quantity > found_.stock();
    if (!found_.tickets.on_sale()) {
      const Quantity size = offer != 0 && took_ ? std::min(cell.quantity, Roll::max_size) : 0;
      cell.roll = size > 0 ? Roll{offer, size} : Roll();
      after_.tickets = size > 0 ? Tickets{Tickets::State::open, size} : Tickets();
    }
    cell.quantity -= after_.tickets.left;
    stamp(cell, writer, wall_time());
    return true;
  }

  /// The cell to write, and its tickets. REQUIRES: `seal` returned true.
  [[nodiscard]] const Found& after() const { return after_; }
  [[nodiscard]] const Cell& cell() const {
    if (!calls_.sealed() || !after_.cell) throw std::logic_error("a write must be sealed first");
    return *after_.cell;
  }
  /// The stock would be higher than it was.
  [[nodiscard]] bool raises() const { return raises_; }

  /// How many tickets the first calls need, less what the put-backs among them bring. Calls that
  /// change nothing may be among them only if the read is `fresh`: made after they were.
  Quantity plan_draw(bool fresh) {
    fresh_ = fresh;
    return spend(found_.tickets.left, calls_.size());
  }

  /// Whether any of those calls is for more than one unit.
  [[nodiscard]] bool wants_several() const {
    for (std::size_t i = 0; i < decided_.size(); ++i) {
      if (decided_[i].decision.changed && calls_[i].quantity > 1) return true;
    }
    return false;
  }

  /// Decides those calls again, now that `found` has the tickets that were left before the draw,
  /// and `drawn` of them are ours. Returns the units that are left over.
  Quantity apply_draw(Quantity wanted, Quantity drawn) {
    fresh_ &= drawn == wanted;  // a take is not refused while its tickets are still in our hands
    return drawn - spend(drawn, decided_.size());
  }

  /// How many calls, from the first, have been decided.
  [[nodiscard]] std::size_t size() const { return decided_.size(); }

  /// Answers them. REQUIRES: their write has landed; or they need none, and the read was fresh.
  void answer() {
    for (std::size_t i = 0; i < decided_.size(); ++i) {
      const auto& [decision, available, generation] = decided_[i];
      TakeResult& result = calls_.answer(i, outcome_for(decision.reason), available);
      const bool taken = calls_[i].op == Op::take && result.applied();
      Receipts::issue(result, calls_.key(), taken ? calls_[i].quantity : 0, generation);
    }
  }

  /// Answers the calls that the write was for, and the doubted ones. The others are in no doubt,
  /// and are decided afresh.
  void in_doubt(const Outcome& doubt) {
    for (std::size_t i = 0; i < decided_.size(); ++i) {
      if (decided_[i].decision.changed || calls_.doubted(i)) calls_.answer(i, doubt);
    }
  }

 private:
  struct Decided {
    CellDecision decision;
    std::optional<Quantity> available;
    std::uint64_t generation;
  };

  /// Decides the first `count` calls afresh, for a write that cannot take the stock below `floor`.
  void start(Quantity floor, std::size_t count) {
    after_ = found_;
    if (after_.cell) after_.cell->quantity = found_.stock().value_or(0);
    floor_ = floor;
    decided_.clear();
    decided_.reserve(count);
    changed_ = found_.tickets.state == Tickets::State::ours;
    took_ = false;
    decide_up_to(count);
  }

  void decide_up_to(std::size_t count) {
    const std::uint64_t new_generation = after_.cell ? 0 : random_bits();
    for (std::size_t i = decided_.size(); i < count; ++i) {
      const Op op = calls_[i].op;
      const Quantity quantity = after_.cell ? after_.cell->quantity : 0;
      const std::uint64_t generation = after_.cell ? after_.cell->generation : new_generation;
      const CellDecision decision = detail::decide(after_, calls_[i], new_generation);
      if (!after_.cell) {
        decided_.push_back({decision, std::nullopt, 0});
        continue;
      }
      Cell& cell = *after_.cell;
      // What these three do depends on the exact stock, so no ticket may be drawn meanwhile.
      const bool needs_whole_stock = op == Op::raise_to || op == Op::lower_to || op == Op::renew;
      const bool out_of_reach = cell.quantity < floor_ || needs_whole_stock;
      if (after_.tickets.on_sale() && (decision.changed ? out_of_reach : !fresh_)) {
        cell.quantity = quantity;
        cell.generation = generation;
        return;
      }
      changed_ |= decision.changed;
      took_ |= decision.changed && op == Op::take;
      decided_.push_back({decision, cell.quantity, cell.generation});
    }
  }

  /// Serves the first `count` calls from so many `tickets`, and returns how many they use. A draw
  /// ends where the stock is lowest, since put-backs behind that have no take to go to.
  Quantity spend(Quantity tickets, std::size_t count) {
    const Quantity stock = found_.stock().value_or(0);
    start(stock - tickets, count);
    const auto lowest = std::ranges::min_element(decided_, {}, &Decided::available);
    const Quantity used = lowest == decided_.end() ? 0 : stock - lowest->available.value_or(stock);
    decided_.erase(used > 0 ? lowest + 1 : decided_.begin(), decided_.end());
    return std::max<Quantity>(used, 0);
  }

  CellCalls& calls_;
  const Found& found_;
  Found after_;
  std::vector<Decided> decided_;
  Quantity floor_ = 0;  // the part of the stock that this write cannot reach
  bool fresh_ = true;
  bool changed_ = false;
  bool took_ = false;
  bool raises_ = false;
};

}  // namespace stockcas::detail
