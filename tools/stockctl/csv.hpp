#pragma once

#include <vector>

#include "stockctl/output.hpp"

namespace stockctl {

/// Prints one row of CSV. Text that a spreadsheet would run as a formula gets an apostrophe in
/// front, also after a semicolon inside a value, because buyers choose their own names.
void print_csv(const std::vector<Value>& row);

}  // namespace stockctl
