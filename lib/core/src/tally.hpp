#pragma once

#include <stockcas/outcome.hpp>
#include <stockcas/stats.hpp>

namespace stockcas::detail {

void count(Stats& stats, const Outcome& outcome);
void add(Stats& total, const Stats& part);

}  // namespace stockcas::detail
