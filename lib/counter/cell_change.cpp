#include "counter/cell_change.hpp"

#include <algorithm>
#include <stdexcept>

#include "counter/receipts.hpp"

namespace stockcas::detail {
namespace {

/// What these do depends on the exact stock, so no ticket may be drawn meanwhile.
bool needs_whole_stock(Op op) {
  return op == Op::raise_to || op == Op::lower_to || op == Op::renew;
}

}  // namespace

void CellChange::start_from(const Found& found, Quantity floor) {
  after_ = found;
  if (after_.cell) after_.cell->quantity += found.tickets.left;
  floor_ = floor;
  decided_.clear();
  decided_.reserve(calls_->size());
  changed_ = found.tickets.state == Tickets::State::ours;
  took_ = false;
}

void CellChange::decide_up_to(std::size_t count) {
  const bool on_sale = after_.tickets.on_sale();
  const std::uint64_t new_generation = after_.cell ? 0 : random_bits();
  for (std::size_t i = decided_.size(); i < count; ++i) {
    const CellRequest& request = (*calls_)[i];
    const Quantity quantity = after_.cell ? after_.cell->quantity : 0;
    const std::uint64_t generation = after_.cell ? after_.cell->generation : new_generation;
    const CellDecision decision = detail::decide(after_, request, new_generation);
    if (!after_.cell) {
      decided_.push_back({decision, std::nullopt, 0});
      continue;
    }
    Cell& cell = *after_.cell;
    const bool out_of_reach = cell.quantity < floor_ || needs_whole_stock(request.op);
    if (on_sale && (decision.changed ? out_of_reach : !fresh_)) {
      cell.quantity = quantity;
      cell.generation = generation;
      return;
    }
    changed_ |= decision.changed;
    took_ |= decision.changed && request.op == Op::take;
    decided_.push_back({decision, cell.quantity, cell.generation});
  }
}

bool CellChange::decide(const Found& found) {
  fresh_ = true;
  start_from(found, found.tickets.on_sale() ? found.tickets.left : 0);
  decide_up_to(calls_->size());
  return changed_;
}

bool CellChange::seal(const Found& found, std::uint64_t writer, std::uint64_t offer) {
  const std::size_t count = calls_->size();
  calls_->seal();
  if (calls_->size() != count) start_from(found, floor_);
  // The cas proves that the cell was current for late calls too. It proves nothing about a roll.
  if (!found.tickets.on_sale()) calls_->gather();
  decide_up_to(calls_->size());
  if (!changed_ || !after_.cell) return false;

  Cell& cell = *after_.cell;
  raises_ = !found.cell || cell.quantity > found.stock();
  if (!found.tickets.on_sale()) {
    const Quantity size = offer != 0 && took_ ? std::min(cell.quantity, Roll::max_size) : 0;
    cell.roll = size > 0 ? Roll{offer, size} : Roll();
    after_.tickets = size > 0 ? Tickets{Tickets::State::open, size} : Tickets();
  }
  cell.quantity -= after_.tickets.left;
  stamp(cell, writer, wall_time());
  return true;
}

const Cell& CellChange::cell() const {
  if (!calls_->sealed() || !after_.cell) throw std::logic_error("a write must be sealed first");
  return *after_.cell;
}

Quantity CellChange::plan_draw(const Found& found, bool fresh) {
  const Quantity stock = found.stock().value_or(0);
  fresh_ = fresh;
  start_from(found, stock - found.tickets.left);
  decide_up_to(calls_->size());
  return end_at_lowest(stock);
}

/// A draw ends where the stock is lowest, since put-backs behind that have no take to go to.
/// Returns how far below `stock` that is.
Quantity CellChange::end_at_lowest(Quantity stock) {
  const auto lowest = std::ranges::min_element(decided_, {}, &Decided::available);
  const Quantity used = lowest == decided_.end() ? 0 : stock - lowest->available.value_or(stock);
  decided_.erase(used > 0 ? lowest + 1 : decided_.begin(), decided_.end());
  return std::max<Quantity>(used, 0);
}

bool CellChange::wants_several() const {
  for (std::size_t i = 0; i < decided_.size(); ++i) {
    if (decided_[i].decision.changed && (*calls_)[i].quantity > 1) return true;
  }
  return false;
}

Quantity CellChange::apply_draw(const Found& found, Quantity wanted, Quantity drawn) {
  const std::size_t planned = decided_.size();
  fresh_ &= drawn == wanted;  // a take is not refused while its tickets are still in our hands
  start_from(found, found.stock().value_or(0) - drawn);
  decide_up_to(planned);
  return drawn - end_at_lowest(found.stock().value_or(0));
}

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

void CellChange::in_doubt(const Outcome& doubt) {
  for (std::size_t i = 0; i < decided_.size(); ++i) {
    if (decided_[i].decision.changed || calls_->doubted(i)) calls_->answer(i, doubt);
  }
}

}  // namespace stockcas::detail
