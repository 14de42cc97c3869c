#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <sstream>
#include <stdexcept>

#include <boost/program_options.hpp>

#include "stockctl/commands.hpp"
#include "stockctl/values.hpp"

namespace stockctl {
namespace {

namespace po = boost::program_options;

constexpr const char* operand_key = "operand list";  // cannot be mistaken for an option

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j] ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replaced, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

[[noreturn]] void unknown(std::string_view what, std::string_view word,
                          const std::vector<std::string>& known) {
  word = word.substr(0, 40);
  const auto distance = [&](const std::string& name) {
    return word.size() > 3 && name.starts_with(word) ? 0 : edit_distance(word, name);
  };
  const std::string& nearest = *std::ranges::min_element(known, {}, distance);
  refuse("unknown {} '{}'; {}", what, word,
         distance(nearest) <= 2 ? "did you mean '" + nearest + "'?" : "see stockctl --help");
}

void describe(po::options_description& description, std::span<const Option> options) {
  for (const Option& option : options) {
    const std::string name(option.name);
    if (description.find_nothrow(name, false) != nullptr) continue;
    if (option.value.empty()) {
      description.add_options()(name.c_str(), po::bool_switch());
    } else {
      description.add_options()(name.c_str(), po::value<std::string>());
    }
  }
}

/// Options that are set already stay as they are.
void take(const po::parsed_options& parsed, Arguments& arguments) {
  po::variables_map values;
  po::store(parsed, values);
  for (const auto& [name, value] : values) {
    if (name == operand_key) {
      arguments.operands = value.as<std::vector<std::string>>();
    } else if (value.value().type() == typeid(std::string)) {
      arguments.options.emplace(name, value.as<std::string>());
    } else if (value.as<bool>()) {
      arguments.options.emplace(name, "");
    }
  }
}

void read_command_line(std::span<char*> words, Arguments& arguments) {
  // The command may come after its options, so the parser must know those of every command.
  po::options_description all;
  describe(all, global_options());
  for (const Command& command : commands()) describe(all, command.options);
  all.add_options()("help,h", po::bool_switch())("version", po::bool_switch());
  std::vector<std::string> names;
  for (const auto& option : all.options()) names.push_back("--" + option->long_name());
  all.add_options()(operand_key, po::value<std::vector<std::string>>());

  // No abbreviations: a new option would break the scripts that use them.
  constexpr int style =
      po::command_line_style::default_style ^ po::command_line_style::allow_guessing;
  try {
    take(po::command_line_parser(static_cast<int>(words.size()), words.data())
             .options(all)
             .positional(po::positional_options_description().add(operand_key, -1))
             .style(style)
             .run(),
         arguments);
  } catch (const po::unknown_option& error) {
    const std::string word = error.get_option_name();
    unknown("option", word.substr(0, word.find('=')), names);
  }
  for (const auto& [name, value] : arguments.options) arguments.typed.insert(name);
}

/// "STOCKCTL_KEY_PREFIX" gives "key-prefix", and a variable that is not ours gives nothing.
std::string option_for_variable(const std::string& variable) {
  for (const Option& option : global_options()) {
    std::string ours = "STOCKCTL_";
    for (const char c : option.name) ours += c == '-' ? '_' : static_cast<char>(c - 'a' + 'A');
    if (variable == ours) return std::string(option.name);
  }
  return {};
}

void unquote(std::string& value) {
  if (value.size() >= 2 && value.front() == value.back() && (value[0] == '"' || value[0] == '\'')) {
    value = value.substr(1, value.size() - 2);
  }
}

std::string read_config(const std::string& path) {
  constexpr std::size_t limit = 64 << 10;
  std::ifstream file = open_file(path);
  std::string text(limit + 1, '\0');
  text.resize(static_cast<std::size_t>(file.read(text.data(), limit + 1).gcount()));
  if (file.bad()) refuse("cannot read '{}'", path);
  if (text.size() > limit) refuse("{}: the file is larger than {} KiB", path, limit >> 10);
  if (text.find('\0') != text.npos) refuse("{}: the file is not UTF-8 text", path);
  return text.starts_with("\uFEFF") ? text.substr(3) : text;
}

void read_settings(Arguments& arguments) {
  po::options_description globals;
  describe(globals, global_options());
  take(po::parse_environment(globals, option_for_variable), arguments);
  if (!arguments.has("config")) return;
  std::istringstream file(read_config(arguments.get("config")));
  try {
    po::parsed_options parsed = po::parse_config_file(file, globals);
    for (po::option& option : parsed.options) unquote(option.value.front());
    take(parsed, arguments);
  } catch (const po::invalid_config_file_syntax&) {
    // Boost would quote the line, which may hold a password.
    refuse("{}: each line must be NAME = VALUE", arguments.get("config"));
  } catch (const po::error& error) {
    refuse("{}: {}", arguments.get("config"), error.what());
  }
}

void find_command(Arguments& arguments) {
  std::vector<std::string>& operands = arguments.operands;
  if (!operands.empty() && operands.front() == "help") {
    operands.erase(operands.begin());
    arguments.options.emplace("help", "");
  }
  if (operands.empty()) return;
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (names.emplace_back(command.name) == operands.front()) arguments.command = &command;
  }
  if (arguments.command == nullptr) unknown("command", without_password(operands.front()), names);
  operands.erase(operands.begin());
}

void fit_to_command(Arguments& arguments) {
  const Command& command = *arguments.command;
  std::vector<Option> options(global_options().begin(), global_options().end());
  options.insert(options.end(), command.options.begin(), command.options.end());
  for (const std::string& name : arguments.typed) {
    if (std::ranges::find(options, name, &Option::name) == options.end()) {
      refuse("{0} has no option --{1}; see stockctl {0} --help", command.name, name);
    }
  }
  for (const Option& option : options) {
    if (!option.fallback.empty()) arguments.options.emplace(option.name, option.fallback);
  }
  const std::size_t count = arguments.operands.size();
  if (count < command.operands.least || count > command.operands.most) {
    refuse("usage: stockctl {} {}", command.name, command.usage);
  }
}

}  // namespace

const std::string& Arguments::get(std::string_view name) const {
  const auto found = options.find(name);
  if (found == options.end()) refuse("{} needs --{}", command->name, name);
  return found->second;
}

Arguments parse_arguments(std::span<char*> words) {
  Arguments arguments;
  arguments.program = words.front();
  try {
    read_command_line(words, arguments);
    find_command(arguments);
    if (arguments.command == nullptr || arguments.has("help") || arguments.has("version")) {
      return arguments;
    }
    read_settings(arguments);
  } catch (const po::error& error) {
    refuse("{}", error.what());
  }
  fit_to_command(arguments);
  return arguments;
}

}  // namespace stockctl
