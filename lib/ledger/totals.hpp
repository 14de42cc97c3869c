#pragma once

// The totals table holds a checkpoint for each SKU with a long or a pruned history: what its
// movements add up to, through one movement id. A reader adds only the movements after that id.
//
// A checkpoint needs no lock. A SKU's movements are written under its stock row's lock, so once one
// of them is visible, all with lower ids are. The exception is a movement with no balance: a
// confirm, or one written while the row was gone. A checkpoint is not moved onto a recent one.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "ledger/layout.hpp"

namespace stockcas::detail {

/// What the movement `m` adds to the quantity in the stock row.
inline constexpr std::string_view stock_change =
    "CASE WHEN m.balance IS NULL THEN 0 ELSE m.delta END";
/// What it adds to the units that orders hold or own. A write-off names the order that was
/// refunded, but is not part of it.
inline constexpr std::string_view order_change =
    "CASE WHEN m.order_id IS NULL OR m.kind = 'write_off' THEN 0 ELSE -m.delta END";

/// A query for the `sku` and `units` of all live holds. It reads no other order.
std::string select_held_units(const sql::Dialect& dialect, const OrderTables& tables);

// These use short transactions of their own, are safe from many processes at once, and throw
// sql::Error.

/// Brings the checkpoints of `skus` up to date.
void roll_totals(sql::Connection& connection, const OrderTables& tables,
                 std::span<const std::string> skus);

/// Moves a checkpoint up to the movement `id`, unless it is there already.
/// REQUIRES: no movement of the SKU with a lower id is still uncommitted.
void roll_totals_through(sql::Connection& connection, const OrderTables& tables,
                         const std::string& sku, std::int64_t id);

}  // namespace stockcas::detail
