#include <algorithm>

#include "faults/checker.hpp"

namespace faults {
namespace {

void check_steps(const std::string& id, const OrderRow& order, const Ledger& ledger,
                 Verdict& verdict) {
  const auto sku_of = &Cart::value_type::first;
  const auto is_positive = [](const auto& line) { return line.second > 0; };
  for (const Entry& entry : ledger.of(id)) {
    verdict.require(std::ranges::all_of(entry.units, is_positive), promise::conserved, id,
                    "gave back more than it took");
    verdict.require(entry.written_off.empty() || entry.written_off == entry.deltas,
                    promise::conserved, id, "wrote off other units than it refunded");
    if (entry.kind == "confirm" || entry.kind == "confirm_late") {
      verdict.require(entry.units == ledger.last_cart(id) &&
                          std::ranges::equal(entry.deltas, entry.units, {}, sku_of, sku_of),
                      promise::whole_carts, id, "confirmed in part");
    } else if (entry.kind == "cancel" || entry.kind == "expire" || entry.kind == "refund") {
      verdict.require(entry.units.empty() || !entry.adjustment.empty(), promise::whole_carts, id,
                      "ended in part");
    }
  }
  verdict.require(ledger.of(id).back().state == order.state, promise::conserved, id,
                  "its movements do not lead to its state");
  verdict.require(order.state != "held", promise::sells_out, id, "still held");
}

/// Every unit that was seeded, or that a restock, adjust or count added and none took away, is
/// available, sold, held or written off.
void check_totals(const Evidence& evidence, Verdict& verdict) {
  Cart units = evidence.tables.stock;
  for (const auto& [id, order] : evidence.tables.orders) {
    check_steps(id, order, evidence.ledger, verdict);
    for (const auto& [sku, kept] : evidence.ledger.of(id).back().units) units[sku] += kept;
  }
  for (const MovementRow& row : evidence.tables.movements) {
    if (row.kind == "restock" || row.kind == "adjust" || row.kind == "count" ||
        row.kind == "write_off") {
      units[row.sku] -= row.delta;
    }
  }
  for (const auto& [sku, product] : evidence.catalogue) {
    verdict.require(units[sku] == product.seeded, promise::conserved, sku,
                    "available, sold, held and written off do not add up to what was supplied");
  }
}

/// How long a hold certainly counted towards its buyer's limit. One that has run out gives the
/// allowance back even before it is released.
Moment counts_until(const std::string& id, const Evidence& evidence) {
  const Moment placed = evidence.ledger.of(id).front().created;
  Moment expiry = Moment::max();
  bool confirmed_in_time = evidence.ledger.find(id, "confirm") != nullptr;
  for (const Call* call : evidence.calls_of(id)) {
    if (call->action == "hold") expiry = std::min(expiry, placed + call->ttl);
    if (call->action == "confirm_late") confirmed_in_time = false;
  }
  return confirmed_in_time ? Moment::max() : expiry;
}

/// Replays each buyer's purchases, so that a breach is found even if a refund later hides it.
void check_limits(const Evidence& evidence, Verdict& verdict) {
  struct Purchase {
    std::int64_t units = 0;
    Moment counts_until = Moment::max();
  };
  std::map<std::pair<std::string, std::string>, std::map<std::string, Purchase>> by_sku_and_buyer;
  std::map<std::string, Moment> clocks;  // a shop's confirm can be written down after later sales
  for (const MovementRow& row : evidence.tables.movements) {
    const auto product = evidence.catalogue.find(row.sku);
    const auto order = evidence.tables.orders.find(row.order);
    if (product == evidence.catalogue.end() || product->second.per_buyer == 0) continue;
    if (order == evidence.tables.orders.end() || row.kind == "write_off") continue;

    const Moment time = clocks[row.sku] = std::max(clocks[row.sku], row.created);
    auto& purchases = by_sku_and_buyer[{row.sku, order->second.buyer}];
    Purchase& purchase = purchases[row.order];
    purchase.units -= row.delta;
    if (row.kind == "hold" || row.kind == "amend") {
      purchase.counts_until = counts_until(row.order, evidence);
    } else if (row.kind == "confirm" || row.kind == "confirm_late") {
      purchase.counts_until = Moment::max();
    }
    if (row.delta >= 0 && row.kind != "confirm") continue;
    std::int64_t owned = 0;
    for (const auto& [id, other] : purchases) {
      if (id == row.order || time < other.counts_until) owned += other.units;
    }
    verdict.require(owned <= product->second.per_buyer, promise::within_limit, row.order,
                    "took its buyer over the limit");
  }
}

}  // namespace

void check_balances(const Evidence& evidence, Verdict& verdict) {
  Cart balances;
  for (const auto& [sku, product] : evidence.catalogue) balances[sku] = product.seeded;
  for (const MovementRow& row : evidence.tables.movements) {
    const std::string name = row.sku + " at the " + row.kind + " of " + subject(row);
    std::int64_t& balance = balances[row.sku];
    verdict.require(balance + row.delta >= 0, promise::never_negative, name, "below zero");
    verdict.require(balance + row.delta == row.balance, promise::conserved, name,
                    "the balance does not follow from the one before");
    balance = row.balance;
  }
  for (const auto& [sku, available] : evidence.tables.stock) {
    verdict.require(available >= 0, promise::never_negative, sku, "below zero");
    verdict.require(available == balances[sku], promise::conserved, sku,
                    "the stock is not the last balance");
    verdict.require(available <= 0, promise::sells_out, sku, "units are left");
  }
}

void check_tables(const Evidence& evidence, Verdict& verdict) {
  check_totals(evidence, verdict);
  check_limits(evidence, verdict);
}

}  // namespace faults
