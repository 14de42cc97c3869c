#pragma once

#include <stockcas/inventory.hpp>

#include "site.hpp"

namespace stockbench {

/// The library's options for a site. They are the defaults, but for the length of the cache's queue
/// and what the scheme's Variant sets.
stockcas::InventoryOptions options_for(const Site& site);

Answer answer_for(const stockcas::Outcome& outcome);

/// Throws unless a step that sets a run up, or counts its stock, was applied.
void require_applied(const stockcas::Outcome& outcome);

}  // namespace stockbench
