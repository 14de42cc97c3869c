#include "faults/ledger.hpp"

#include <algorithm>
#include <cstdlib>

namespace faults {

Ledger::Ledger(const Tables& tables) {
  for (const MovementRow& row : tables.movements) {
    balances_[row.sku].emplace(row.created, row.balance);
    std::vector<Entry>& entries = entries_[subject(row)];
    auto entry = std::ranges::find_if(entries, [&](const Entry& known) {
      return known.kind == row.kind && known.adjustment == row.adjustment;
    });
    if (entry == entries.end())
      entry = entries.insert(entry, {row.kind, row.adjustment, row.created});
    if (!entry->cart.emplace(row.sku, std::abs(row.delta)).second) entry->repeated = true;
  }
  for (const auto& [id, order] : tables.orders) {
    if (!entries_.contains(id)) entries_[id].push_back({"cancel", "", order.created});
  }
}

const std::vector<Entry>& Ledger::of(const std::string& id) const {
  static const std::vector<Entry> none;
  const auto found = entries_.find(id);
  return found == entries_.end() ? none : found->second;
}

bool Ledger::ran_short(const std::string& sku, std::int64_t units, Moment from, Moment to) const {
  const auto found = balances_.find(sku);
  if (found == balances_.end()) return false;
  for (auto next = found->second.upper_bound(to); next != found->second.begin();) {
    const auto [time, balance] = *--next;
    if (balance < units) return true;
    if (time < from) break;
  }
  return false;
}

const Entry* Ledger::find(const std::string& id, const std::string& kind,
                          const std::string& adjustment) const {
  for (const Entry& entry : of(id)) {
    if (entry.kind == kind && entry.adjustment == adjustment) return &entry;
  }
  return nullptr;
}

}  // namespace faults
