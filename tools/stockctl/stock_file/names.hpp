#pragma once

// What exports call their columns. Names are compared in their folded() form.

#include <string_view>

namespace stockctl {

bool names_sku(std::string_view header);
bool names_quantity(std::string_view header);
/// Whether a header says "stock on hand" in other words. It loses to one that names_quantity().
bool describes_stock(std::string_view header);
/// Whether a unit means single pieces, as "pcs" does.
bool names_pieces(std::string_view unit);
/// Whether a header is for numbers that are not stock, such as a price.
bool names_other_figure(std::string_view header);

/// Whether a SKU name loses to a header that says "SKU" outright, as "Reference" does.
bool yields_to_sku(std::string_view header);
/// Whether a quantity name often means something else: a ledger, a pack size, or yes and no.
bool is_weak_quantity_name(std::string_view header);

/// Whether a header contains "SKU".
bool mentions_sku(std::string_view header);
/// Whether a header contains a word such as "code" or "item".
bool mentions_code(std::string_view header);
/// Whether a header contains a word such as "stock" or "qty".
bool mentions_quantity(std::string_view header);
/// Whether a header contains a word such as "reserved" or "opening".
bool mentions_other_stock(std::string_view header);

}  // namespace stockctl
