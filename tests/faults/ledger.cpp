#include "faults/ledger.hpp"

#include <algorithm>

namespace faults {
namespace {

std::string state_after(const std::string& state, const Entry& entry) {
  const std::string& kind = entry.kind;
  if (state == "new" && kind == "sell") return "sold";
  if (state == "new" && kind == "hold") return "held";
  if (state == "new" && kind == "cancel" && entry.deltas.empty()) return "cancelled";
  if (state == "held" && kind == "amend") return "held";
  if (state == "held" && kind == "confirm") return "sold";
  if (state == "held" && kind == "cancel") return "cancelled";
  if (state == "held" && kind == "expire") return "expired";
  if (state == "expired" && kind == "confirm_late") return "sold";
  if (state == "expired" && kind == "cancel") return "expired for good";
  if (state == "sold" && kind == "refund") return entry.units.empty() ? "refunded" : "sold";
  return "impossible";
}

/// Fills in what an order has, and its state, after each of its entries.
void follow(std::vector<Entry>& entries) {
  std::string state = "new";
  Cart units;
  for (Entry& entry : entries) {
    for (const auto& [sku, delta] : entry.deltas) units[sku] -= delta;
    entry.units = nonzero(units);
    state = state_after(state, entry);
    // Cancelling an expired hold rules out confirm_late, but leaves the stored state as it is.
    entry.state = state == "expired for good" ? "expired" : state;
  }
}

}  // namespace

Ledger::Ledger(const Tables& tables) {
  for (const MovementRow& row : tables.movements) {
    const bool write_off = row.kind == "write_off";
    const std::string kind = write_off ? "refund" : row.kind;
    std::vector<Entry>& entries = entries_[subject(row)];
    auto entry = std::ranges::find_if(entries, [&](const Entry& known) {
      return known.kind == kind && known.adjustment == row.adjustment;
    });
    if (entry == entries.end()) entry = entries.insert(entry, {kind, row.adjustment, row.created});
    Cart& lines = write_off ? entry->written_off : entry->deltas;
    if (!lines.emplace(row.sku, write_off ? -row.delta : row.delta).second) entry->repeated = true;
  }
  for (const auto& [id, order] : tables.orders) {
    std::vector<Entry>& entries = entries_[id];
    if (entries.empty()) entries.push_back({"cancel", "", order.created});
    follow(entries);
  }
}

const std::vector<Entry>& Ledger::of(const std::string& id) const {
  static const std::vector<Entry> none;
  const auto found = entries_.find(id);
  return found == entries_.end() ? none : found->second;
}

const Entry* Ledger::find(const std::string& id, const std::string& kind,
                          const std::string& adjustment) const {
  for (const Entry& entry : of(id)) {
    if (entry.kind == kind && entry.adjustment == adjustment) return &entry;
  }
  return nullptr;
}

Cart Ledger::last_cart(const std::string& id) const {
  Cart cart;
  for (const Entry& entry : of(id)) {
    if (entry.kind == "sell" || entry.kind == "hold" || entry.kind == "amend") cart = entry.units;
  }
  return cart;
}

}  // namespace faults
