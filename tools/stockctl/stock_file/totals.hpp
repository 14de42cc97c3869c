#pragma once

#include <cstddef>
#include <map>
#include <string_view>

#include "stockctl/stock_file/header.hpp"
#include "stockctl/stock_file/values.hpp"

namespace stockctl {

/// How sure it is that a row is a total.
enum class Total { no, possible, likely, certain };

/// The totals that is_total() does not know by their label, by line. Such a row's quantity is the
/// sum of the rows above or below it, and its SKU is not shaped like theirs.
std::map<std::size_t, Total> find_totals(std::string_view text, const Header& header,
                                         DecimalMark mark);

}  // namespace stockctl
