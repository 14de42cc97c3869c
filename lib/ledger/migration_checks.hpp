#pragma once

// The cases in which finishing an upgrade could stop a shop from selling. These throw sql::Error.

#include "ledger/layout.hpp"

namespace stockcas::detail {

/// Release 1.0 let the order tables be used with our stock table and a user's alike. Recording the
/// wrong one would lock the shop out, so ours is not presumed if the history does not add up to it.
void require_history_fits_our_table(sql::Connection& connection, const Layout& layout);

/// A running program uses the new tables as soon as the version changes. So on MySQL, each account
/// that was granted the orders table by name must have been granted those too. We leave that to the
/// DBA, because a GRANT there can create an account.
void require_grants_on_new_tables(sql::Connection& connection, const std::string& prefix);

}  // namespace stockcas::detail
