#include "inventory/src/cell_writer.hpp"

namespace stockcas::detail {

void CellWriter::write(const CellWrite& write) {
  const std::lock_guard lock(mutex_);
  if (write.request.op != Op::deduct) {
    flush(write.sku);
    return send_(write);
  }
  const auto [entry, is_first] = held_back_.try_emplace(write.sku);
  Quantity sum = 0;
  if (!is_first && !__builtin_add_overflow(entry->second, write.request.quantity, &sum)) {
    entry->second = sum;
    return;
  }
  send_(write);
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
  background_.add(std::chrono::milliseconds(100), nullptr, [this](bool ran) { flush_all(ran); });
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
