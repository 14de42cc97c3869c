#pragma once

// From the arguments of Inventory's calls to commands. Each throws std::invalid_argument.

#include <stockcas/inventory.hpp>

#include "inventory/command.hpp"

namespace stockcas::detail {

Command sell_command(Order order);
Command hold_command(Order order, std::chrono::milliseconds ttl);
/// For the calls that take nothing but the order's id.
Command order_command(Action action, std::string_view order_id);
Command amend_command(std::string_view order_id, std::string_view amend_id,
                      std::vector<Line> lines);
Command extend_command(std::string_view order_id, std::chrono::milliseconds ttl);
Command refund_command(std::string_view order_id, Restock restock);
Command refund_command(std::string_view order_id, std::string_view refund_id,
                       std::vector<Line> lines, Restock restock);
Command adjust_command(std::string_view id, std::vector<Line> changes, std::string_view note,
                       Create create);
Command restock_command(std::string_view id, std::vector<Line> lines, std::size_t max_lines);
Command count_command(std::string_view id, std::vector<Line> on_hand, std::optional<Time> as_of,
                      DryRun dry_run);
Command rules_command(std::string_view sku, const Rules& rules);

std::string checked_id(std::string_view what, std::string_view id);

}  // namespace stockcas::detail
