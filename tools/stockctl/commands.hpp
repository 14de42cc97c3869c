#pragma once

// What stockctl accepts, as data. Parsing, --help, the man page and completion all come from it.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace stockctl {

/// The exit codes, from 0. If several apply, the highest wins.
enum class Exit { done, refused, bad_input, unavailable, in_doubt };

struct Option {
  std::string_view name;
  std::string_view value;  // its name in the help; empty for a flag
  std::string_view help;
  std::string_view fallback{};
};

struct Operands {
  std::size_t least, most = SIZE_MAX;
};

struct Arguments;

struct Command {
  std::string_view name;
  std::string_view usage;
  std::string_view summary;
  std::string_view details;
  std::string_view example;
  Exit (*run)(const Arguments&);
  Operands operands;
  std::vector<Option> options{};
};

std::span<const Option> global_options();
std::span<const Option> stock_file_options();
std::span<const Command> commands();

struct Arguments {
  std::string program;
  const Command* command = nullptr;
  std::vector<std::string> operands;
  std::map<std::string, std::string, std::less<>> options;  // a flag's value is empty
  std::set<std::string, std::less<>> typed;  // those that were on the command line itself

  [[nodiscard]] bool has(std::string_view name) const { return options.contains(name); }
  /// Throws std::invalid_argument if it was not given and has no fallback.
  [[nodiscard]] const std::string& get(std::string_view name) const;
  [[nodiscard]] std::string get_or_empty(std::string_view name) const {
    return has(name) ? get(name) : "";
  }
};

/// The command line, then the environment, then the --config file. Throws std::invalid_argument.
Arguments parse_arguments(std::span<char*> words);

std::string help_text(const Command* command);

/// A command calls this before it may change SQL or the cache. From then on, the exit code says
/// what became of the change, even if the output is lost.
void prepare_to_write();
/// A command that works in steps calls this once a step has changed something. From then on an
/// error cannot end it with `bad_input`, which promises that nothing was changed.
void note_change();

Exit run_init(const Arguments& arguments);
Exit run_prune(const Arguments& arguments);
Exit run_seed(const Arguments& arguments);
Exit run_show(const Arguments& arguments);
Exit run_audit(const Arguments& arguments);
Exit run_sell(const Arguments& arguments);
Exit run_hold(const Arguments& arguments);
Exit run_amend(const Arguments& arguments);
Exit run_extend(const Arguments& arguments);
Exit run_confirm(const Arguments& arguments);
Exit run_cancel(const Arguments& arguments);
Exit run_expire(const Arguments& arguments);
Exit run_refund(const Arguments& arguments);
Exit run_restock(const Arguments& arguments);
Exit run_adjust(const Arguments& arguments);
Exit run_count(const Arguments& arguments);
Exit run_rules(const Arguments& arguments);
Exit run_close(const Arguments& arguments);
Exit run_order(const Arguments& arguments);
Exit run_orders(const Arguments& arguments);
Exit run_history(const Arguments& arguments);
Exit run_events(const Arguments& arguments);
Exit run_completion(const Arguments& arguments);
Exit run_man(const Arguments& arguments);

}  // namespace stockctl
