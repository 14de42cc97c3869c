#include "faults/report.hpp"

#include <algorithm>
#include <iomanip>
#include <iostream>

namespace faults {
namespace {

/// The sum of the counts whose names contain `word`.
std::size_t total(const Counts& counts, std::string_view word = {}) {
  std::size_t sum = 0;
  for (const auto& [name, count] : counts) sum += name.find(word) != name.npos ? count : 0;
  return sum;
}

std::string with_commas(std::size_t number) {
  std::string text = std::to_string(number);
  for (std::size_t end = text.size(); end > 3;) text.insert(end -= 3, ",");
  return text;
}

}  // namespace

Counts count_answers(const History& history) {
  Counts counts;
  for (const auto& [target, calls] : history.all_calls()) {
    for (const Call& call : *calls) {
      if (call.start >= history.faults_ended || !call.is_operation()) continue;
      ++counts[std::string(target) + ": " + call.effect +
               (call.applied() ? "" : ", " + call.reason) + (call.replay ? " (replay)" : "")];
    }
  }
  return counts;
}

void print_counts(const std::string& title, const Counts& counts) {
  std::cout << title << ": " << total(counts) << '\n';
  for (const auto& [name, count] : counts) {
    std::cout << std::setw(10) << count << "  " << name << '\n';
  }
}

void print_summary(const History& history, const Tables& tables, const Counts& faults,
                   const Verdict& verdict) {
  const Counts answers = count_answers(history);
  const Counts work = work_done(history);
  std::size_t pruned = 0;
  for (const auto& [id, order] : tables.orders) pruned += order.pruned != Moment::max();
  std::size_t violations = 0;
  for (const auto& [promise, cases] : verdict.broken) violations += cases.size();

  std::cout << "| Database | Operations | Of a gate | Of a counter | Faults | Failovers "
               "| One-trip commits | Draws from rolls | Orders pruned | Worst overrun | Excused "
               "| Violations |\n| "
            << history.database;
  for (const std::size_t figure :
       {total(answers), total(answers, "gate:"), total(answers, "counter:"), total(faults),
        total(faults, "promoted"), total(work, "optimistic"), total(work, "roll"), pruned}) {
    std::cout << " | " << with_commas(figure);
  }
  std::cout << " | " << std::chrono::ceil<std::chrono::milliseconds>(verdict.worst_overrun).count()
            << " ms | " << with_commas(verdict.excused_answers) << " | " << with_commas(violations)
            << " |\n";
}

void print_verdict(const Verdict& verdict) {
  for (const auto& [promise, cases] : verdict.broken) {
    std::cout << "broken: " << promise << " (" << cases.size() << " cases)\n";
    for (std::size_t i = 0; i < std::min<std::size_t>(cases.size(), 5); ++i) {
      std::cout << "  " << cases[i] << '\n';
    }
  }
  std::cout << "verdict: " << (verdict.broken.empty() ? "pass" : "FAIL") << std::endl;
}

}  // namespace faults
