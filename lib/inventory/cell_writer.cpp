#include "inventory/cell_writer.hpp"

#include "core/outcomes.hpp"

namespace stockcas::detail {

void CellWriter::write(const CellWrite& write) {
  const std::lock_guard lock(mutex_);
  if (write.request.op != Op::deduct) {
    flush(write.sku);
    return send_(write);
  }
  const auto entry = held_back_.find(write.sku);
  Quantity sum = 0;
  if (entry != held_back_.end() &&
      !__builtin_add_overflow(entry->second, write.request.quantity, &sum)) {
    entry->second = sum;
    return;
  }
  send_(write);
  held_back_.try_emplace(write.sku);
  if (idle_.exchange(false)) schedule_flush();
}

void CellWriter::flush(const std::string& sku) {
  if (idle_) return;
  const std::lock_guard lock(mutex_);
  const auto entry = held_back_.find(sku);
  if (entry == held_back_.end() || entry->second == 0) return;
  send_({sku, {Op::deduct, std::exchange(entry->second, 0)}});
}

void CellWriter::schedule_flush() {
  const auto later = [this](bool ran) { flush_all(ran); };
  if (!try_to_allocate([&] { background_.add(std::chrono::milliseconds(100), nullptr, later); })) {
    flush_all(false);
  }
}

/// A SKU that had nothing held back has gone quiet, so its next deduction is sent at once.
void CellWriter::flush_all(bool again) {
  const std::lock_guard lock(mutex_);
  std::erase_if(held_back_, [](const auto& entry) { return entry.second == 0; });
  for (const auto& [sku, units] : held_back_) flush(sku);
  if (!again) held_back_.clear();
  idle_ = held_back_.empty();
  if (!idle_) schedule_flush();
}

}  // namespace stockcas::detail
