#include "counter/cell_change.hpp"

#include <cassert>
#include <limits>

#include "counter/receipts.hpp"

namespace stockcas::detail {

bool CellChange::decide(const Found& found) {
  discard();
  returned_ = spares_->withdraw(calls_->key());
  start_from(found);
  decide_rest();
  raises_ = after_.cell && (!found.cell || after_.cell->quantity > found.cell->quantity);
  return changed_;
}

void CellChange::start_from(const Found& found) {
  after_ = found;
  decided_.clear();
  decided_.reserve(calls_->size());
  changed_ = false;
  sold_ = 0;
  if (returned_.units == 0) return;
  // Spare units end with the cell that they came from.
  const CellRequest put_back{Op::put_back, returned_.units, returned_.generation};
  if (!detail::decide(after_, put_back, 0).changed) returned_ = {};
}

void CellChange::decide_rest() {
  const std::uint64_t new_generation = random_bits();
  for (std::size_t i = decided_.size(); i < calls_->size(); ++i) {
    const CellRequest& request = (*calls_)[i];
    const CellDecision decision = detail::decide(after_, request, new_generation);
    changed_ |= decision.changed || (request.op == Op::give_back && returned_.units > 0);
    if (request.op == Op::take && decision.changed) {
      sold_ += std::min(request.quantity, std::numeric_limits<Quantity>::max() / 2 - sold_);
    }
    decided_.push_back({decision, after_.cell ? std::optional(after_.cell->quantity) : std::nullopt,
                        after_.cell ? after_.cell->generation : 0});
  }
}

bool CellChange::seal(const Found& found, std::uint64_t writer, WallTime now) {
  assert(changed_);
  calls_->seal();
  if (calls_->size() != decided_.size()) start_from(found);
  calls_->gather();
  decide_rest();
  if (!changed_ || !after_.cell) {
    discard();
    return false;
  }
  Cell& cell = *after_.cell;
  block_ = {sold_ > 0 ? spares_->block_size(calls_->key(), cell.quantity) : 0, cell.generation};
  cell.quantity -= block_.units;
  raises_ = !found.cell || cell.quantity > found.cell->quantity;
  stamp(cell, writer, now);
  return true;
}

const Cell& CellChange::cell() const {
  if (!calls_->sealed() || !after_.cell) throw std::logic_error("a write must be sealed first");
  return *after_.cell;
}

void CellChange::answer_unchanged() {
  assert(!changed_);
  discard();
  answer();
}

void CellChange::landed() {
  returned_ = {};
  spares_->wrote(calls_->key(), block_, sold_, cell().quantity);
  answer();
}

void CellChange::in_doubt(const Outcome& doubt) {
  returned_ = {};  // They may be in the cell again, so they must not be sold from here too.
  for (std::size_t i = 0; i < decided_.size(); ++i) {
    if (decided_[i].decision.changed) calls_->answer(i, doubt);
  }
}

void CellChange::discard() { spares_->restore(calls_->key(), std::exchange(returned_, {})); }

void CellChange::answer() {
  for (std::size_t i = 0; i < decided_.size(); ++i) {
    const auto& [decision, available, generation] = decided_[i];
    TakeResult& result = calls_->answer(i, outcome_for(decision.reason), available);
    Receipts::note_generation(result, generation);
    if ((*calls_)[i].op == Op::take && result.applied()) {
      Receipts::issue(result, calls_->key(), (*calls_)[i].quantity, generation);
    }
  }
}

}  // namespace stockcas::detail
