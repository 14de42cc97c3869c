#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <new>

#include <stockcas/errors.hpp>

#include "stockctl/commands.hpp"
#include "stockctl/output.hpp"

namespace stockctl {
namespace {

bool writing = false;
bool something_changed = false;

/// If the caller closed a standard stream, the next socket would take its number and receive our
/// output. This fills the gap with a descriptor that refuses writes.
void reserve_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

Exit print_help(const Arguments& arguments) {
  if (arguments.has("version")) {
    print_line("stockctl " STOCKCAS_VERSION);
  } else if (arguments.has("help")) {
    print_text(help_text(arguments.command));
  } else {
    std::cerr << help_text(nullptr);
    return Exit::bad_input;
  }
  return Exit::done;
}

Exit dispatch(const Arguments& arguments) {
  const bool help = !arguments.command || arguments.has("help") || arguments.has("version");
  const Exit exit = help ? print_help(arguments) : arguments.command->run(arguments);
  if (flush_output()) return exit;
  warn(writing && exit == Exit::done
           ? "the command succeeded, but could not write to standard output"
           : "could not write to standard output");
  // For a command that only reads, the output is the whole result, so losing it is a failure.
  return writing ? exit : std::max(exit, Exit::bad_input);
}

Exit run_and_catch(std::span<char*> words) {
  try {
    return dispatch(parse_arguments(words));
  } catch (const stockcas::InDoubtError& error) {
    warn(std::string("in doubt, so run the same command again: ") + error.what());
    return Exit::in_doubt;
  } catch (const stockcas::UnavailableError& error) {
    warn(error.what());
    return Exit::unavailable;
  } catch (const std::bad_alloc&) {
    warn(writing ? "ran out of memory, and the work may be partly done; run the same command again "
                   "with more memory, which finishes it"
                 : "ran out of memory; name fewer SKUs, or allow stockctl more memory");
    return writing ? Exit::in_doubt : Exit::bad_input;
  } catch (const std::exception& error) {
    warn(error.what());
    return Exit::bad_input;
  }
}

Exit run_stockctl(std::span<char*> words) {
  reserve_standard_streams();
  const Exit exit = run_and_catch(words);
  if (exit != Exit::bad_input || !something_changed) return exit;
  warn("part of the work was done; put that right, and run the same command again");
  return Exit::in_doubt;
}

}  // namespace

void prepare_to_write() {
  writing = true;
  // A closed pipe or a full file must not kill the command half-way through its work.
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
}

void note_change() { something_changed = true; }

}  // namespace stockctl

int main(int argc, char** argv) {
  return static_cast<int>(stockctl::run_stockctl({argv, static_cast<std::size_t>(argc)}));
}
