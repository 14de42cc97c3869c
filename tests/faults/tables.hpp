#pragma once

// The tables that the run adds to the library's: the shop's own, and those that keep the evidence.
//
// A prune deletes movements, and the back office leaves none. So a trigger copies each movement to
// a journal, in which the shop records its own writes too. Each is added under its stock row's
// lock, so the journal has every balance in order. Another trigger notes each order that is pruned.

#include "faults/ledger.hpp"
#include "support/database.hpp"

namespace faults {

/// A stock table, and the journal of its changes.
struct Books {
  const char* stock;
  const char* journal;
};
inline constexpr Books inventory_books{"stockcas_stock", "inventory_journal"};
inline constexpr Books gate_books{"shop_goods", "gate_journal"};
inline constexpr auto journal_columns =
    "sku, kind, order_id, adjustment_id, delta, balance, created_at";

/// What the shop behind the gates sells. The first SKU never runs out.
const Catalogue& goods();

/// REQUIRES: the inventory's tables exist, and have no movements.
void create_tables(support::Database& database);

/// Whether every unit has been sold, every hold has ended, and every event has been acknowledged.
bool is_cleared(support::Database& database);

Tables read_inventory_tables(support::Database& database);
Tables read_gate_tables(support::Database& database);

}  // namespace faults
