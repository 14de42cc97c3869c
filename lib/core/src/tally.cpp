#include "core/src/tally.hpp"

#include <algorithm>

namespace stockcas::detail {

void count(Stats& stats, const Outcome& outcome) {
  switch (outcome.effect()) {
    case Effect::applied: ++stats.applied; return;
    case Effect::not_applied: ++stats.not_applied; break;
    case Effect::in_doubt: ++stats.in_doubt; break;
  }
  switch (outcome.reason()) {
    case Reason::insufficient: ++stats.insufficient; break;
    case Reason::contended: ++stats.contended; break;
    case Reason::overloaded: ++stats.overloaded; break;
    case Reason::timed_out: ++stats.timed_out; break;
    case Reason::unavailable: ++stats.unavailable; break;
    default: break;
  }
}

void add(Stats& total, const Stats& part) {
  for (const auto field :
       {&Stats::attempts, &Stats::conflicts, &Stats::batched, &Stats::applied, &Stats::not_applied,
        &Stats::in_doubt, &Stats::insufficient, &Stats::contended, &Stats::overloaded,
        &Stats::timed_out, &Stats::unavailable, &Stats::pending}) {
    total.*field += part.*field;
  }
  total.largest_batch = std::max(total.largest_batch, part.largest_batch);
}

}  // namespace stockcas::detail
