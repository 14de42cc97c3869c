#include "counter/cell_memory.hpp"

#include "counter/routing.hpp"

namespace stockcas::detail {

std::shared_ptr<KnownCell> CellMemory::recall(const std::string& sku, Deadline now) {
  const std::lock_guard lock(mutex_);
  if (const auto found = index_.find(sku); found != index_.end()) {
    entries_.splice(entries_.end(), entries_, found->second);
    entries_.back().used_at = now;
    return entries_.back().cell;
  }

  if (index_.size() == max_cells) forget_oldest();
  // Forgetting up to two for each new one shrinks the memory after a burst, with no long sweep.
  for (int i = 0; i < 2 && !entries_.empty(); ++i) {
    if (now - entries_.front().used_at > KnownCell::token_life) forget_oldest();
  }
  std::list<Entry> added{{sku, std::make_shared<KnownCell>(), now}};
  added.front().cell->key = key_for(key_prefix_, sku);
  index_.emplace(added.front().sku, added.begin());
  entries_.splice(entries_.end(), added);
  return entries_.back().cell;
}

void CellMemory::forget_oldest() {
  index_.erase(entries_.front().sku);
  entries_.pop_front();
}

bool CellMemory::must_go_alone(const std::string& sku, Deadline now) const {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(sku);
  return found != index_.end() && now < found->second->cell->alone_until;
}

std::size_t CellMemory::size() const {
  const std::lock_guard lock(mutex_);
  return index_.size();
}

}  // namespace stockcas::detail
