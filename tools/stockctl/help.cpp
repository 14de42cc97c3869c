// The three manuals: --help, the man page and bash completion.

#include <sstream>

#include "stockctl/output.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

constexpr std::string_view tagline =
    "seed, audit and sell stock that is kept in SQL behind a cache";
constexpr std::string_view settings =
    "Global options go before or after the command. Each can also come from the environment "
    "(STOCKCTL_CACHE, STOCKCTL_KEY_PREFIX, ...) or, failing that, from the --config file. A "
    "DURATION is a "
    "number of seconds, or has a unit: 500ms, 15m, 2h, 30d. A TIME is now, or RFC 3339 with an "
    "offset: 2030-11-11T00:00:00+08:00.";
constexpr std::string_view exit_codes =
    "0 done, clean or fully repaired; 1 refused, or drift found; 2 bad usage or input, and nothing "
    "was changed; "
    "3 a server is unavailable; 4 in doubt, so run the same command again.";

std::string heading(const Option& option) {
  return fmt::format("--{}{}{}", option.name, option.value.empty() ? "" : " ", option.value);
}

std::string explanation(const Option& option) {
  if (option.fallback.empty()) return std::string(option.help);
  return fmt::format("{} (default {})", option.help, option.fallback);
}

/// Wraps `text` at 80 columns. Its first line is taken to hold `indent` characters already.
std::string wrapped(std::string_view text, std::size_t indent = 0) {
  std::istringstream words{std::string(text)};
  std::string result;
  std::size_t column = indent;
  for (std::string word; words >> word; column += word.size()) {
    if (column + 1 + word.size() > 80) {
      result.append("\n").append(indent, ' ');
      column = indent;
    } else if (!result.empty()) {
      result += ' ';
      ++column;
    }
    result += word;
  }
  return result + '\n';
}

std::string option_list(std::string_view title, std::span<const Option> options) {
  if (options.empty()) return {};
  std::string text = fmt::format("\n{}:\n", title);
  for (const Option& option : options) {
    text += fmt::format("  {:<24}{}", heading(option), wrapped(explanation(option), 26));
  }
  return text;
}

std::string roff(std::string_view text) {
  // A line that starts with a point or an apostrophe would be read as a request.
  std::string escaped = text.find_first_of(".'") == 0 ? "\\&" : "";
  for (const char c : text) escaped += c == '-' ? std::string("\\-") : std::string(1, c);
  return escaped;
}

std::string roff(std::span<const Option> options) {
  std::string text;
  for (const Option& option : options) {
    text += fmt::format(".TP\n.B {}\n{}\n", roff(heading(option)), roff(explanation(option)));
  }
  return text;
}

std::string names(std::span<const Option> options, bool only_with_value = false) {
  std::string text;
  for (const Option& option : options) {
    if (!only_with_value || !option.value.empty()) text += fmt::format("--{} ", option.name);
  }
  return text;
}

}  // namespace

std::string help_text(const Command* command) {
  const std::string globals = option_list("Global options", global_options());
  if (command != nullptr) {
    return fmt::format("Usage: stockctl {} {}\n\n{}{}\nExample:\n  {}\n{}", command->name,
                       command->usage,
                       wrapped(fmt::format("{}. {}", command->summary, command->details)),
                       option_list("Options", command->options), command->example, globals);
  }
  std::string text =
      fmt::format("stockctl: {}\n\nUsage: stockctl COMMAND [OPTION...]\n\nCommands:\n", tagline);
  for (const Command& each : commands())
    text += fmt::format("  {:<12}{}\n", each.name, each.summary);
  return fmt::format("{}{}\n{}\n{}\nFor more: stockctl COMMAND --help, stockctl --version\n", text,
                     globals, wrapped(settings),
                     wrapped(fmt::format("Exit codes: {}", exit_codes)));
}

Exit run_man(const Arguments& /*arguments*/) {
  print_text(
      fmt::format(".TH STOCKCTL 1 \"\" \"stockcas {}\"\n.nh\n.ad l\n.SH NAME\nstockctl \\- {}\n"
                  ".SH SYNOPSIS\n.B stockctl\n.I COMMAND\n[\\fIOPTION\\fR...]\n.SH COMMANDS\n",
                  STOCKCAS_VERSION, tagline));
  for (const Command& command : commands()) {
    print_text(fmt::format(".SS {} {}\n{}. {}\n{}.PP\nExample:\n.B {}\n", command.name,
                           roff(command.usage), command.summary, roff(command.details),
                           roff(command.options), roff(command.example)));
  }
  print_text(fmt::format(".SH GLOBAL OPTIONS\n{}\n{}.SH EXIT STATUS\n{}\n", roff(settings),
                         roff(global_options()), exit_codes));
  return Exit::done;
}

Exit run_completion(const Arguments& /*arguments*/) {
  std::string all;
  std::string cases;
  std::string with_value = names(global_options(), true);
  for (const Command& command : commands()) {
    all += fmt::format("{} ", command.name);
    cases += fmt::format("      {0}) command={0} options='{1}' ;;\n", command.name,
                         names(command.options));
    with_value += names(command.options, true);
  }
  print_text(
      fmt::format(R"(# bash completion for stockctl. Where it offers nothing, bash offers files.
_stockctl() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} command='' options='' i
  COMPREPLY=()
  for ((i = 1; i <= COMP_CWORD; i++)); do
    if [[ ' {}' == *" ${{COMP_WORDS[i - 1]}} "* ]]; then
      ((i == COMP_CWORD)) && return
      continue
    fi
    [[ $i -lt $COMP_CWORD && -z $command ]] && case ${{COMP_WORDS[i]}} in
{}    esac
  done
  if [[ $current == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "$options {}--help --version" -- "$current")
  elif [[ -z $command ]]; then
    mapfile -t COMPREPLY < <(compgen -W '{}' -- "$current")
  fi
}}
complete -o default -F _stockctl stockctl
)",
                  with_value, cases, names(global_options()), all));
  return Exit::done;
}

}  // namespace stockctl
