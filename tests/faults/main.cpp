// fault_run: a sale under faults, judged by an independent checker. See docs/testing.md.

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <iostream>
#include <optional>

#include "faults/checker.hpp"
#include "faults/customer.hpp"
#include "faults/schedule.hpp"

namespace faults {
namespace {

constexpr auto usage =
    "usage: fault_run sqlite|postgres|mariadb [--seed N] [--applied N] [--faults N]\n"
    "                 [--history FILE]\n";

struct Options {
  std::string database{};
  std::uint64_t seed = std::random_device()();
  Goal goal{.applied = 15'000, .faults = 30};
  std::string history{};
};

std::optional<Options> parse(const std::vector<std::string>& words) {
  if (words.size() % 2 == 0) return std::nullopt;
  if (words[0] != "sqlite" && words[0] != "postgres" && words[0] != "mariadb") return std::nullopt;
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
               !number("--applied", options.goal.applied)) {
      return std::nullopt;
    }
  }
  return options;
}

void print_counts(const std::string& title, const std::map<std::string, std::size_t>& counts) {
  std::size_t total = 0;
  for (const auto& [name, count] : counts) total += count;
  std::cout << title << ": " << total << '\n';
  for (const auto& [name, count] : counts)
    std::cout << std::setw(10) << count << "  " << name << '\n';
}

std::map<std::string, std::size_t> count_answers(const History& history) {
  std::map<std::string, std::size_t> counts;
  for (const Call& call : history.calls) {
    if (call.start >= history.faults_ended) continue;
    ++counts[call.effect + (call.applied() ? "" : ": " + call.reason) +
             (call.replay ? " (replay)" : "")];
  }
  return counts;
}

void print_verdict(const Verdict& verdict) {
  std::cout << "worst deadline overrun: "
            << std::chrono::ceil<std::chrono::milliseconds>(verdict.worst_overrun).count()
            << " ms (margin " << deadline_margin.count() << " ms)\n"
            << "refusals excused by lost commits: " << verdict.excused_refusals << '\n';
  for (const auto& [promise, cases] : verdict.broken) {
    std::cout << "broken: " << promise << " (" << cases.size() << " cases)\n";
    for (std::size_t i = 0; i < std::min<std::size_t>(cases.size(), 5); ++i) {
      std::cout << "  " << cases[i] << '\n';
    }
  }
  std::cout << "verdict: " << (verdict.broken.empty() ? "pass" : "FAIL") << std::endl;
}

bool run(const Options& options) {
  std::cout << "database: " << options.database << "\nseed: " << options.seed << std::endl;
  Stage stage(options.database, options.seed);
  const Moment start = now();
  std::map<std::string, std::size_t> faults;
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
            << " s under faults, then " << clearance.count() << " s to sell the rest\n";
  const Verdict verdict = check(catalogue(), history, stage.read_tables());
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
