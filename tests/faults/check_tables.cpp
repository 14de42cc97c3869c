#include <algorithm>

#include "faults/checker.hpp"

namespace faults {
namespace {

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

/// Follows one order through the state machine, and returns the units that it still has.
Cart follow(const std::string& id, const OrderRow& order, const Ledger& ledger, Verdict& verdict) {
  std::string state = "new";
  Cart units;
  const auto step = [&](bool allowed, const char* next) { state = allowed ? next : "impossible"; };
  for (const Entry& entry : ledger.of(id)) {
    if (entry.kind == "sell" || entry.kind == "hold") {
      step(state == "new", entry.kind == "sell" ? "sold" : "held");
      units = entry.cart;
    } else if (entry.kind == "confirm") {
      step(state == "held", "sold");
      verdict.require(std::ranges::equal(entry.cart, units, {}, &Cart::value_type::first,
                                         &Cart::value_type::first),
                      promise::whole_carts, id, "confirmed in part");
    } else {
      for (const auto& [sku, returned] : entry.cart) {
        if ((units[sku] -= returned) == 0) units.erase(sku);
      }
      verdict.require(std::ranges::all_of(units, [](const auto& line) { return line.second > 0; }),
                      promise::conserved, id, "gave back more than it took");
      verdict.require(units.empty() || !entry.adjustment.empty(), promise::whole_carts, id,
                      "ended in part");
      if (entry.kind == "refund") {
        step(state == "sold", units.empty() ? "refunded" : "sold");
      } else {
        step(state == "held" || (state == "new" && entry.cart.empty()),
             entry.kind == "cancel" ? "cancelled" : "expired");
      }
    }
  }
  verdict.require(state == order.state, promise::conserved, id,
                  "its movements do not lead to its state");
  verdict.require(order.state != "held", promise::sells_out, id, "still held");
  return units;
}

/// Seeded plus restocked is available plus sold plus held.
void check_totals(const Evidence& evidence, Verdict& verdict) {
  Cart units = evidence.tables.stock;
  for (const auto& [id, order] : evidence.tables.orders) {
    for (const auto& [sku, kept] : follow(id, order, evidence.ledger, verdict)) units[sku] += kept;
  }
  for (const MovementRow& row : evidence.tables.movements) {
    if (row.kind == "restock") units[row.sku] -= row.delta;
  }
  for (const auto& [sku, product] : evidence.catalogue) {
    verdict.require(units[sku] == product.seeded, promise::conserved, sku,
                    "available, sold and held do not add up to seeded and restocked");
  }
}

/// Replays each buyer's purchases, so that a breach is found even if a refund later hides it.
void check_limits(const Evidence& evidence, Verdict& verdict) {
  std::unordered_map<std::string, std::chrono::milliseconds> shortest_ttl;
  for (const Call& call : evidence.history.calls) {
    if (call.action != "hold") continue;
    auto& ttl = shortest_ttl.try_emplace(call.order, call.ttl).first->second;
    ttl = std::min(ttl, call.ttl);
  }

  struct Purchase {
    std::int64_t units = 0;
    Moment counts_until = Moment::max();
  };
  std::map<std::pair<std::string, std::string>, std::map<std::string, Purchase>> by_sku_and_buyer;
  for (const MovementRow& row : evidence.tables.movements) {
    const auto product = evidence.catalogue.find(row.sku);
    const auto order = evidence.tables.orders.find(row.order);
    if (product == evidence.catalogue.end() || product->second.per_buyer == 0) continue;
    if (order == evidence.tables.orders.end()) continue;

    auto& purchases = by_sku_and_buyer[{row.sku, order->second.buyer}];
    purchases[row.order].units -= row.delta;
    if (row.delta >= 0) continue;
    // A hold that has run out gives the allowance back even before it is released.
    if (row.kind == "hold" && evidence.ledger.find(row.order, "confirm") == nullptr) {
      purchases[row.order].counts_until = row.created + shortest_ttl[row.order];
    }
    std::int64_t owned = 0;
    for (const auto& [id, purchase] : purchases) {
      if (row.created < purchase.counts_until) owned += purchase.units;
    }
    verdict.require(owned <= product->second.per_buyer, promise::within_limit, row.order,
                    "took its buyer over the limit");
  }
}

}  // namespace

void check_tables(const Evidence& evidence, Verdict& verdict) {
  check_balances(evidence, verdict);
  check_totals(evidence, verdict);
  check_limits(evidence, verdict);
}

}  // namespace faults
