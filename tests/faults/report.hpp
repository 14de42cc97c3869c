#pragma once

// What a run prints.

#include <string>

#include "faults/checker.hpp"

namespace faults {

/// The operations that began before the faults ended, by their answers.
Counts count_answers(const History& history);

void print_counts(const std::string& title, const Counts& counts);
/// The run's row of the table in docs/testing.md, under that table's heading.
void print_summary(const History& history, const Tables& tables, const Counts& faults,
                   const Verdict& verdict);
void print_verdict(const Verdict& verdict);

}  // namespace faults
