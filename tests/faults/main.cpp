// fault_run: a sale under faults, judged by an independent checker. See docs/testing.md.

#include <charconv>
#include <iomanip>
#include <iostream>
#include <optional>
#include <set>

#include "faults/checker.hpp"
#include "faults/customer.hpp"
#include "faults/report.hpp"
#include "faults/schedule.hpp"
#include "faults/tables.hpp"

namespace faults {
namespace {

constexpr auto usage =
    "usage: fault_run sqlite|postgres|mariadb|mysql [--seed N] [--applied N] [--operations N]\n"
    "                 [--faults N] [--history FILE]\n";

struct Options {
  std::string database{};
  std::uint64_t seed = std::random_device()();
  Goal goal{.applied = 10'000, .faults = 27};
  std::string history{};
};

std::optional<Options> parse(const std::vector<std::string>& words) {
  if (words.size() % 2 == 0) return std::nullopt;
  const std::set<std::string> databases{"sqlite", "postgres", "mariadb", "mysql"};
  if (!databases.contains(words[0])) return std::nullopt;
  Options options{words[0]};
  for (std::size_t i = 1; i < words.size(); i += 2) {
    const std::string& value = words[i + 1];
    const auto number = [&](const char* name, auto& target) {
      if (words[i] != name) return false;
      const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), target);
      return error == std::errc() && *end == '\0';
    };
    if (words[i] == "--history") {
      options.history = value;
    } else if (!number("--seed", options.seed) && !number("--faults", options.goal.faults) &&
               !number("--applied", options.goal.applied) &&
               !number("--operations", options.goal.operations)) {
      return std::nullopt;
    }
  }
  return options;
}

bool run(const Options& options) {
  std::cout << "database: " << options.database << "\nseed: " << options.seed << std::endl;
  Stage stage(options.database, options.seed);
  const Moment start = now();
  Counts faults;
  Moment calm;
  try {
    faults = inflict(stage, options.seed, options.goal);
    calm = now();
    stage.sell_out();
  } catch (const std::exception&) {
    // The answers so far usually show why the run could not go on.
    const std::string text = stage.recorder.text();
    if (!options.history.empty()) support::write_file(options.history, text);
    print_counts("operations", count_answers(parse_history(text)));
    throw;
  }
  const std::chrono::duration<double> sale = calm - start;
  const std::chrono::duration<double> clearance = now() - calm;

  const std::string text = stage.recorder.finish();
  if (!options.history.empty()) support::write_file(options.history, text);
  const History history = parse_history(text);
  print_counts("operations", count_answers(history));
  print_counts("faults", faults);
  print_counts("work done", work_done(history));
  std::cout << "events delivered: " << history.events.size() << '\n';
  std::cout << std::fixed << std::setprecision(1) << "time: " << sale.count()
            << " s under faults, then " << clearance.count() << " s to sell the rest" << std::endl;

  Verdict verdict;
  const Tables tables = read_inventory_tables(*stage.database);
  check_inventory(catalogue(), history, tables, verdict);
  check_gate(goods(), history, read_gate_tables(*stage.database), verdict);
  check_counter(history, verdict);
  check_service(history, verdict);
  print_summary(history, tables, faults, verdict);
  print_verdict(verdict);
  return verdict.broken.empty();
}

}  // namespace
}  // namespace faults

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (!words.empty() && words[0] == "--actor") {
    faults::act(faults::Role::parse({words.begin() + 1, words.end()}));
    return 0;
  }
  if (const auto options = faults::parse(words)) return faults::run(*options) ? 0 : 1;
  std::cerr << faults::usage;
  return 2;
} catch (const std::exception& error) {
  std::cerr << "fault_run: " << error.what() << '\n';
  return 1;
}
