#include <cstdio>
#include <iostream>

#include <stockcas/errors.hpp>

#include "stockctl/commands.hpp"
#include "stockctl/output.hpp"

namespace stockctl {
namespace {

Exit dispatch(const Arguments& arguments) {
  if (arguments.has("version")) {
    print_line("stockctl " STOCKCAS_VERSION);
  } else if (arguments.has("help")) {
    print_raw(help_text(arguments.command));
  } else if (arguments.command == nullptr) {
    std::cerr << help_text(nullptr);
    return Exit::bad_input;
  } else {
    return arguments.command->run(arguments);
  }
  return Exit::done;
}

Exit run(std::span<char*> words) {
  try {
    const Exit exit = dispatch(parse_arguments(words));
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return exit;
    warn("could not write to standard output");
    return std::max(exit, Exit::bad_input);
  } catch (const stockcas::InDoubtError& error) {
    warn(std::string("the commit got no answer; run the same command again (") + error.what() +
         ")");
    return Exit::in_doubt;
  } catch (const stockcas::UnavailableError& error) {
    warn(error.what());
    return Exit::unavailable;
  } catch (const std::exception& error) {
    warn(error.what());
    return Exit::bad_input;
  }
}

}  // namespace
}  // namespace stockctl

int main(int argc, char** argv) {
  return static_cast<int>(stockctl::run({argv, static_cast<std::size_t>(argc)}));
}
